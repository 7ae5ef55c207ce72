"""Memory that the ranks of a machine share."""

import contextlib
import gc
import os
import sys
from pathlib import Path

import psutil
import pytest
from epochs import as_bytes
from faulty import wait_until
from pictures import jpeg, noise, photo
from trainers import children, is_gone, python

from runflat import Cache
from runflat import transforms as T
from runflat.transforms.codecs import jpeg as jpegs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares it")

COUNT, IMAGE_BYTES = 64, 48 * 64 * 3
RANK = """
import sys
from pathlib import Path
from runflat import DataLoader, transforms as T
how, rank, ranks, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
samples = [{"image": file.read_bytes()} for file in sorted(folder.iterdir())]
options = {"shuffle": True, "shard": "auto" if how == "torchrun" else (rank, ranks)}
if how == "drop-in":
    from runflat.interop.torch import DataLoader
    from torch.utils.data import DistributedSampler
    options = {"sampler": DistributedSampler(samples, ranks, rank)}
loader = DataLoader(samples, 4, transform=T.Decode(), cache="memory", num_workers=1, seed=0, **options)
print("ready")
for line in sys.stdin:
    options.get("sampler", loader).set_epoch(int(line))
    list(loader)
    print(loader.stats().cache_hits)
"""


def images(first=0):
    return [jpeg(photo(seed=seed)) for seed in range(first, first + COUNT)]


@pytest.fixture(autouse=True)
def job(monkeypatch):
    """A job of its own, whatever other tests run on the machine."""
    monkeypatch.setenv("MASTER_PORT", str(os.getpid()))


@pytest.fixture(scope="module")
def samples():
    return [{"image": data} for data in images()]


@pytest.fixture
def rank_of(make_loader, samples):
    def make(rank, dataset=samples, **options):
        options = {"transform": T.Decode(), "cache": "memory", "shuffle": True} | options
        return make_loader(dataset, 4, shard=(rank, 2), **options)

    return make


@pytest.fixture
def start(tmp_path):
    for number, data in enumerate(images()):
        (tmp_path / f"{number}.jpg").write_bytes(data)
    with contextlib.ExitStack() as stack:

        def start(how, numbers, size):
            ranks = []
            for rank in numbers:
                launcher = {"RANK": str(rank), "WORLD_SIZE": str(size)} if how == "torchrun" else {}
                ranks.append(stack.enter_context(python("-c", RANK, how, rank, size, tmp_path, **launcher)))
            assert [rank.stdout.readline() or rank.stderr.read() for rank in ranks] == ["ready\n"] * len(ranks)
            return ranks

        yield start


def tell(ranks, what):
    """All of them at the same instant. Returns their hits."""
    for rank in ranks:
        print(what, file=rank.stdin, flush=True)
    return sum(int(rank.stdout.readline() or rank.stderr.read()) for rank in ranks)


def hits(loaders, epoch):
    for loader in loaders:
        loader.set_epoch(epoch)
        list(loader)
    return sum(loader.stats().cache_hits for loader in loaders)


def shared_by(pid):
    """The names of the shared segments that a process has open."""
    links = set()
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(os.readlink(entry))
    return {link.split()[0].removeprefix("/memfd:") for link in links if link.startswith("/memfd:runflat-")}


def have_sockets(names):
    return any(name in Path("/proc/net/unix").read_text() for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["shard", "torchrun", "drop-in"])
def test_eight_ranks_that_start_at_once_decode_each_image_once(start, how):
    if how == "drop-in":
        pytest.importorskip("torch")
    ranks = start(how, range(8), 8)
    assert [tell(ranks, 0), tell(ranks, 1)] == [0, COUNT]


@pytest.mark.slow
def test_the_memory_outlives_a_killed_first_rank_but_not_a_killed_job(start):
    first, second, restarted = start("shard", [0, 1, 0], 2)
    assert [tell([first], 0), tell([second], 0)] == [0, 0]
    names = shared_by(first.pid)
    processes = children(recursive=True)
    first.kill()
    first.wait()
    assert tell([second, restarted], 1) == COUNT
    assert have_sockets(names)
    processes += children(recursive=True)
    second.kill()
    restarted.kill()
    wait_until(lambda: all(map(is_gone, processes)))
    assert not have_sockets(names)


def test_a_rank_that_comes_after_the_first_has_closed_still_shares(rank_of):
    first, second = rank_of(0), rank_of(1)
    assert hits([first, second], 0) == 0
    first.close()
    assert hits([rank_of(0), second], 1) == COUNT


def test_batches_do_not_depend_on_what_another_rank_decoded(rank_of):
    other, loader = rank_of(1, seed=5), rank_of(0)
    list(other)
    assert as_bytes(loader) == as_bytes(rank_of(0, cache=None))
    assert 0 < loader.stats().cache_hits < COUNT // 2


def test_the_budget_is_for_all_ranks_together(rank_of):
    ranks = [rank_of(rank, cache=Cache(budget=10 * IMAGE_BYTES)) for rank in range(2)]
    assert [hits(ranks, 0), hits(ranks, 1)] == [0, 10]


def test_datasets_with_the_same_file_names_have_a_budget_each(rank_of, tmp_path):
    loaders = []
    for first, split in ((0, "train"), (COUNT, "val")):
        (tmp_path / split).mkdir()
        paths = [tmp_path / split / f"{number}.jpg" for number in range(COUNT)]
        for path, data in zip(paths, images(first), strict=True):
            path.write_bytes(data)
        dataset = [{"image": str(path)} for path in paths]
        loaders += [rank_of(rank, dataset, cache=Cache(budget=COUNT * IMAGE_BYTES)) for rank in range(2)]
    for loader in loaders:
        loader.transform = [lambda sample: {"image": Path(sample["image"]).read_bytes()}, T.Decode()]
    assert [hits(loaders, 0), hits(loaders, 1)] == [0, 2 * COUNT]


def test_jobs_have_a_budget_each(rank_of, monkeypatch):
    for first in (0, COUNT):
        monkeypatch.setenv("MASTER_PORT", f"{os.getpid()}{first}")
        dataset = [{"image": data} for data in images(first)]
        ranks = [rank_of(rank, dataset, cache=Cache(budget=COUNT * IMAGE_BYTES)) for rank in range(2)]
        assert [hits(ranks, 0), hits(ranks, 1)] == [0, COUNT]


def test_jobs_that_cannot_be_told_apart_get_their_own_pixels(rank_of):
    hits([rank_of(0), rank_of(1)], 0)
    others = [{"image": data} for data in images(COUNT)]
    assert as_bytes(rank_of(0, others)) == as_bytes(rank_of(0, others, cache=None))


@pytest.mark.slow  # it may have to compile the kernel
def test_ranks_share_seek_indexes_without_a_cache(rank_of, monkeypatch):
    made, make_index = [], jpegs.make_index
    monkeypatch.setattr(jpegs, "make_index", lambda *arguments: made.append(1) or make_index(*arguments))
    dataset = [{"image": jpeg(noise(200, 200, 3, seed=seed))} for seed in range(16)]
    ranks = [rank_of(rank, dataset, transform=[T.Decode(), T.CenterCrop(9)], cache=None) for rank in range(2)]
    for epoch in range(3):
        hits(ranks, epoch)
    assert len(made) == 16


def test_close_leaves_no_descriptor_or_socket(rank_of):
    gc.collect()
    before, descriptors = shared_by("self"), psutil.Process().num_fds()
    hits(ranks := [rank_of(0), rank_of(1)], 0)
    names = shared_by("self") - before
    assert have_sockets(names)
    for loader in ranks:
        loader.close()
    assert not have_sockets(names)
    assert shared_by("self") <= before
    assert psutil.Process().num_fds() <= descriptors


def test_the_forks_of_another_loader_do_not_keep_a_closed_rank_announced(rank_of, make_loader):
    before = shared_by("self")
    hits([first := rank_of(0)], 0)
    names = shared_by("self") - before
    next(batches := iter(make_loader(range(99), num_workers=1, start_method="fork")))
    first.close()
    assert names
    assert not have_sockets(names)
    del batches

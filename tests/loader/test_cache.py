import contextlib
import errno
import fcntl
import os
import resource
import signal
import threading
import time

import numpy as np
import pytest
from epochs import as_bytes
from faulty import Once, wait_until
from pictures import difference, encoded, jpeg, photo, write_files

from runflat import Cache, Outage
from runflat import transforms as T
from runflat.transforms import store
from runflat.workers import system

STEPS = [T.Decode(), T.RandomResizedCrop(24), T.RandomHorizontalFlip()]
IMAGE_BYTES = 200 * 260 * 3


def settled(*paths):
    """A file is not cached in the clock tick in which it was written."""
    wait_until(lambda: time.time() > max(os.stat(path).st_ctime for path in paths) + 0.03)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    files = {f"{n}.jpg": jpeg(photo(200, 260, seed=n), orientation=n + 1) for n in range(8)}
    root = write_files(tmp_path_factory.mktemp("images"), files | {"8.png": encoded(photo(200, 260))})
    settled(*root.iterdir())
    return [{"image": str(path)} for path in sorted(root.iterdir())] + [{"image": jpeg(photo(200, 260, seed=9))}]


def first_epoch(loader):
    loader.set_epoch(0)
    return as_bytes(loader), loader.stats().cache_hits


@pytest.mark.parametrize("max_side", [None, 100])
@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.slow
def test_a_batch_does_not_depend_on_what_is_cached(make_loader, samples, tmp_path, num_workers, in_folder, max_side):
    def build(name, budget):
        cache = Cache(tmp_path / name if in_folder else None, budget, max_side)
        return make_loader(samples, 4, transform=STEPS, cache=cache, num_workers=num_workers)

    roomy = build("roomy", None)
    missed, hits = first_epoch(roomy)
    assert hits == 0
    assert first_epoch(roomy) == (missed, 10)
    tight = build("tight", 3 * (IMAGE_BYTES if max_side is None else 77 * 100 * 3) + 500)
    assert [first_epoch(tight), first_epoch(tight)] == [(missed, 0), (missed, 3)]


def test_cached_pixels_are_the_files(make_loader, samples):
    loader = make_loader(samples, transform=T.Decode(), cache="memory")
    assert as_bytes(loader) == as_bytes(loader) == as_bytes(make_loader(samples, transform=T.Decode()))
    assert loader.stats().cache_hits == 10


@pytest.mark.parametrize(
    "steps", [[], [T.CenterCrop(90)], [T.Resize(40), T.CenterCrop(30)], [T.ColorJitter(contrast=0.4), T.Pad(5)]]
)
def test_max_side_keeps_sizes_and_labels(make_loader, samples, steps):
    labelled = [sample | {"boxes": [[80, 70, 150, 130]]} for sample in samples[:3]]
    plain, small = (
        list(make_loader(labelled, transform=[T.Decode(), *steps], cache=cache))
        for cache in (None, Cache(max_side=130))
    )
    for ours, theirs in zip(small, plain, strict=True):
        np.testing.assert_array_equal(ours["boxes"], theirs["boxes"])
        assert difference(ours["image"], theirs["image"]) < 3


def test_a_folder_serves_other_ranks_and_later_runs(make_loader, samples, tmp_path):
    for rank in range(2):
        list(make_loader(samples, transform=STEPS, cache=tmp_path, shard=(rank, 2)))
    assert first_epoch(make_loader(samples, transform=STEPS, cache=str(tmp_path)))[1] == 10


def test_a_changed_file_or_setting_is_decoded_again(make_loader, tmp_path):
    path = tmp_path / "image.bmp"
    path.write_bytes(encoded(photo(seed=1), "BMP"))
    settled(path)
    loader = make_loader([str(path)], transform=T.Decode(), cache=tmp_path / "cache")
    assert [first_epoch_hits(loader), first_epoch_hits(loader)] == [0, 1]

    before = path.stat()
    path.write_bytes(encoded(photo(seed=2), "BMP"))  # of the same size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(next(iter(loader))[0], photo(seed=2))
    loader.transform = T.Decode("L")
    assert next(iter(loader)).shape == (1, 48, 64, 1)
    path.unlink()
    loader.outage_timeout = 0.05  # with its only file, all of the dataset is gone
    with pytest.raises(Outage, match="No such file"):
        list(loader)


def first_epoch_hits(loader):
    list(loader)
    return loader.stats().cache_hits


def test_steps_and_loops_that_write_in_place_cannot_change_the_cache(make_loader, samples, num_workers):
    def darken(sample):
        sample["image"] //= 2
        return sample

    loader = make_loader(samples, transform=[T.Decode(), darken], cache="memory", num_workers=num_workers)
    expected = as_bytes(loader)
    for batch in loader:
        batch["image"][:] = 0
    assert first_epoch(loader) == (expected, 10)


def test_a_kill_in_the_middle_of_a_write_costs_nothing(make_loader, samples, tmp_path):
    def die_while_writing(_):
        def half_a_write(fd, data, offset, pwrite=os.pwrite):
            pwrite(fd, bytes(data)[: len(bytes(data)) // 2], offset)
            os.kill(os.getpid(), signal.SIGKILL)

        os.pwrite = half_a_write

    options = {"transform": STEPS, "cache": tmp_path / "cache"}
    loader = make_loader(
        samples, 2, num_workers=1, worker_init_fn=Once(tmp_path / "once", die_while_writing), **options
    )
    expected = as_bytes(make_loader(samples, 2, transform=STEPS, cache="memory"))
    # The one hit is the suspect's, which passed alone first.
    assert (first_epoch(loader), loader.stats().restarts) == ((expected, 1), 1)
    assert first_epoch(loader) == (expected, 10)
    assert not loader.quarantine


def test_a_disk_that_fills_up_only_stops_the_caching(make_loader, samples, tmp_path):
    def limit_files(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, ((256 << 20) + 3 * IMAGE_BYTES,) * 2)

    loader = make_loader(samples, 2, transform=STEPS, cache=tmp_path, num_workers=1, worker_init_fn=limit_files)
    expected, _ = first_epoch(loader)
    assert first_epoch(loader) == (expected, 2)
    assert not loader.quarantine


def test_writes_that_fail_do_not_use_up_the_budget(make_loader, samples, tmp_path, monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    options = {"transform": STEPS, "cache": Cache(tmp_path, 12 * IMAGE_BYTES)}
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", over_quota)
        expected, _ = first_epoch(make_loader(samples, 2, **options))
    later = make_loader(samples, 2, **options)
    assert [first_epoch(later), first_epoch(later)] == [(expected, 0), (expected, 10)]


@pytest.mark.parametrize("damage", ["zeroed", "cut"])
def test_a_damaged_folder_gives_the_right_pixels_and_mends_itself(make_loader, samples, tmp_path, damage):
    expected, _ = first_epoch(make_loader(samples, 2, transform=STEPS, cache=tmp_path))
    with (tmp_path / "pixels-v1.bin").open("r+b") as file:
        file.seek(-IMAGE_BYTES - 4000, os.SEEK_END)
        file.write(bytes(8000)) if damage == "zeroed" else file.truncate()
    loader = make_loader(samples, 2, transform=STEPS, cache=tmp_path)
    assert [first_epoch(loader), first_epoch(loader)] == [(expected, 8), (expected, 10)]


def test_a_folder_of_version_1_always_serves(make_loader, tmp_path):
    file = b"P6 2 1 255 abcdef"
    with (tmp_path / "pixels-v1.bin").open("wb") as cache:
        cache.seek(77595264)
        cache.write(bytes.fromhex("0a801258bd3703f3d85b678ad51f70cc00020010000000000100000002000000"))
        cache.write(bytes.fromhex("010000000200000003420000ef398e4b0000000000000000000000005a547d1b"))
        cache.seek(268435968)
        cache.write(b"abcdef")
    loader = make_loader([file], transform=T.Decode(), cache=tmp_path)
    assert [batch.tobytes() for batch in loader] == [b"abcdef"]
    assert loader.stats().cache_hits == 1


def test_a_cache_that_could_do_nothing_is_refused(make_loader, samples, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="no Decode"):
        make_loader(samples, cache="memory")
    with pytest.raises(ValueError, match="Name a folder"):
        make_loader(samples, transform=STEPS, cache=tmp_path / "file")
    with pytest.raises(TypeError, match='"memory"'):
        make_loader(samples, transform=STEPS, cache=True)
    with pytest.raises(ValueError, match="budget"):
        Cache(budget=0.5)


def dots(count):
    return [b"P6 2 1 255 " + n.to_bytes(6, "big") for n in range(count)]


def test_hits_on_a_growing_cache_do_not_use_up_descriptors(make_loader):
    def few_descriptors(_):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 50,) * 2)

    twice = [file for file in dots(400) for _ in range(2)]
    loader = make_loader(
        twice, 800, transform=T.Decode(), cache="memory", num_workers=1, worker_init_fn=few_descriptors
    )
    assert [batch.tobytes() for batch in loader] == [b"".join(file[-6:] for file in twice)]
    assert loader.stats().cache_hits == 400


def test_every_image_that_fits_the_budget_is_kept(make_loader):
    loader = make_loader(dots(3000), 500, transform=T.Decode(), cache="memory", num_workers=0)
    assert [first_epoch_hits(loader), first_epoch_hits(loader)] == [0, 3000]


def test_a_link_moved_to_a_file_of_the_same_size_and_times_is_decoded_again(make_loader, tmp_path, monkeypatch):
    def stat_in_one_tick(path, stat=os.stat, **options):
        status = stat(path, **options)
        return os.stat_result(status, {"st_mtime_ns": 1, "st_ctime_ns": 1}) if path == str(link) else status

    files, link = [tmp_path / "a", tmp_path / "b"], tmp_path / "link"
    for path, data in zip(files, dots(2), strict=True):
        path.write_bytes(data)
    monkeypatch.setattr(os, "stat", stat_in_one_tick)
    loader = make_loader([str(link)], transform=T.Decode(), cache="memory", num_workers=0)
    for path in files:
        link.unlink(missing_ok=True)
        link.symlink_to(path)
        assert [batch.tobytes() for batch in loader] == [path.read_bytes()[-6:]]


def test_a_worker_forked_while_another_thread_adds_to_a_cache_does_not_hang(make_loader, monkeypatch):
    monkeypatch.setattr(store, "_threads", threading.Lock())
    loader = make_loader(
        dots(2), 2, transform=T.Decode(), cache="memory", num_workers=1, start_method="fork", sample_timeout=5
    )
    with store._threads:
        assert [len(batch) for batch in loader] == [2]


def test_memory_means_the_same_with_a_budget():
    assert Cache("memory", budget=1000) == Cache(budget=1000)


@pytest.mark.parametrize(("refusals", "hits"), [(100, 10), (10**9, 0)], ids=["descheduled", "stopped"])
def test_a_busy_lock_is_waited_for_but_not_for_ever(make_loader, samples, monkeypatch, refusals, hits):
    tries = []

    def busy(*arguments, **options):
        tries.append(arguments)
        return contextlib.nullcontext(False) if len(tries) <= refusals else system.byte_locked(*arguments, **options)

    monkeypatch.setattr("runflat.execution.stores.byte_locked", busy)
    loader = make_loader(samples, transform=T.Decode(), cache="memory")
    assert as_bytes(loader) == as_bytes(loader)
    assert loader.stats().cache_hits == hits
    assert len(tries) <= 2 * (store._LOCK_TRIES + len(samples))  # one wait in each pass, not one for each sample


@pytest.mark.skipif(not system.LINUX, reason="elsewhere a lock ends when any descriptor of its file is closed")
def test_no_other_process_gets_the_same_space_when_a_descriptor_is_closed(make_loader, samples, monkeypatch, tmp_path):
    loader = make_loader(samples, transform=T.Decode(), cache=tmp_path)
    could_lock, ftruncate = [], os.ftruncate

    def close_a_copy_and_grow(fd, size):
        os.close(os.dup(fd))  # as another thread does when it drops a mapping
        if not (pid := os.fork()):
            try:
                fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os._exit(1)
            finally:
                os._exit(0)
        could_lock.append(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        ftruncate(fd, size)

    monkeypatch.setattr(os, "ftruncate", close_a_copy_and_grow)
    list(loader)
    assert set(could_lock) == {0}


def test_each_background_and_value_range_has_its_own_pixels(make_loader, tmp_path):
    data = [{"image": encoded(np.zeros((2, 2, 4), np.uint8))}, {"image": encoded(np.full((2, 2), 65535, np.uint16))}]
    for options, levels in [
        ({}, [255, 255]),
        ({"background": 9}, [9, 255]),
        ({"value_range": (0, 5 * 65535)}, [255, 51]),
    ]:
        loader = make_loader(data, 1, transform=T.Decode(**options), cache=tmp_path, num_workers=0)
        assert [batch["image"].max() for batch in loader] == levels


def test_a_crop_after_a_resize_has_the_same_bytes_whether_the_image_fits_the_cache_or_not(make_loader):
    sizes = np.random.default_rng(0).integers(32, 72, (150, 2)).tolist()
    images = [{"image": encoded(photo(*size), "JPEG")} for size in sizes]
    steps = [T.Decode(), T.Resize((48, 48)), T.RandomCrop(31)]
    kept, full = (make_loader(images, 50, transform=steps, cache=cache) for cache in ("memory", Cache(budget=1)))
    assert as_bytes(kept) == as_bytes(full)

"""A loader over Parquet files: the order, the bytes that it reads, and trouble with the storage."""

import os
import signal
import threading
from collections import Counter

import pytest
from epochs import all_but, as_bytes, blamed, indices, run_epoch
from parquet_files import picture, write_numbered, write_split

from runflat import Outage
from runflat import transforms as T
from runflat.shared_rows import SharedRows
from runflat.sources import Concat, Parquet, Subset, parquet_groups, split
from runflat.workers import system

SIZE = 135


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("parquet"))


@pytest.fixture
def source(folder):
    return Parquet(folder, fields=["index"])


@pytest.fixture
def loads(monkeypatch):
    """How often each group is decoded in this process."""
    counts, rows_of = Counter(), parquet_groups.rows_of
    monkeypatch.setattr(
        parquet_groups, "rows_of", lambda *args: counts.update([(args[0].path, args[1])]) or rows_of(*args)
    )
    return counts


def steps(loader):
    return [batch["index"].tolist() for batch in loader]


def pixels(batches):
    return as_bytes({name: batch[name] for name in ("image", "label", "index")} for batch in batches)


@pytest.mark.parametrize("batch_size", [1, 7, 48, 200])
def test_each_epoch_is_another_permutation(source, make_loader, loads, batch_size):
    loader = make_loader(source, batch_size=batch_size, shuffle=True)
    first, second = indices(run_epoch(loader)), indices(run_epoch(loader))
    assert sorted(first) == sorted(second) == list(range(SIZE)) != first != second
    assert set(loads.values()) == {1}


def test_a_batch_mixes_groups_and_a_rank_reads_its_own(folder, make_loader, loads):
    def rank(number, count):
        source = Parquet(folder, fields=["index"], label="label")
        return steps(make_loader(source, batch_size=18 // count, shuffle=True, shard=(number, count)))

    whole = rank(0, 1)
    assert min(len({(index // 45, index % 45 // 10) for index in step}) for step in whole[:-1]) >= 10
    loads.clear()
    assert [[*a, *b, *c] for a, b, c in zip(*(rank(number, 3) for number in range(3)), strict=True)] == whole
    assert loads.total() <= len(loads) + 2


def test_resuming(source, make_loader):
    loader, other = (make_loader(source, batch_size=8, shuffle=True) for _ in range(2))
    batches = iter(loader)
    next(batches), next(batches)
    other.load_state_dict(loader.state_dict())
    assert steps(other) == steps(batches)


def test_subsets_and_joins_keep_the_order_by_groups(source, make_loader):
    train, val = split(source, [0.8, 0.2], 0)
    others = [{"image": b"", "label": 0, "index": n, "path": ""} for n in range(SIZE, SIZE + 5)]
    order = indices(make_loader(Subset(train, range(len(train) - 1, -1, -1)), batch_size=1, shuffle=True))
    groups = [(index // 45, index % 45 // 10) for index in order]
    assert sum(map(tuple.__ne__, groups, groups[1:])) == len(set(groups)) - 1
    assert sorted(order) == train.indices.tolist()
    joined = make_loader(Concat([val, others, train]), batch_size=8, shuffle=True)
    assert sorted(indices(joined)) == list(range(SIZE + 5))


def test_partners_come_from_the_groups_at_hand(source, make_loader, loads):
    loader = make_loader(source, batch_size=2, shuffle=True, transform=[T.Decode(), Paired()])
    batch = next(iter(loader))
    assert len(loads) == 2
    assert len(batch["index"]) == 2


class Paired(T.Transform):
    draws_partners = True

    def run(self, sample, context):
        for _ in range(5):
            context.partner(lambda partner: partner)
        return sample


def test_little_memory_gives_the_same_rows_and_a_warning(tmp_path, caplog):
    source = Parquet(write_numbered(tmp_path / "a.parquet", range(300), rows=30), memory=1)
    scattered = [index * 37 % 300 for index in range(40)]
    assert [source[index]["image"] for index in scattered] == list(map(picture, scattered))
    assert caplog.text.count("scattered order") == 1


@pytest.mark.slow
def test_workers_give_the_same_batches(folder, make_loader, start_method):
    def epoch(**options):
        source = Parquet(folder, fields=["index"], memory=20_000)
        return pixels(run_epoch(make_loader(source, batch_size=4, shuffle=True, transform=T.Decode(), **options)))

    assert epoch(num_workers=2, start_method=start_method) == epoch()


@pytest.mark.slow
def test_a_worker_that_is_killed_while_it_loads_a_group_costs_nothing(source, make_loader, monkeypatch, tmp_path):
    rows_of = parquet_groups.rows_of

    def dying(file, group, *others):
        yield from rows_of(file, group, *others)
        if group == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(parquet_groups, "rows_of", dying)
    loader = make_loader(source, batch_size=4, shuffle=True, num_workers=2, start_method="fork")
    assert sorted(indices(run_epoch(loader))) == list(range(SIZE))
    assert loader.stats().restarts


@pytest.mark.slow
def test_a_stuck_group_costs_only_its_own_rows(tmp_path, make_loader, monkeypatch):
    source = Parquet(write_numbered(tmp_path / "a.parquet", range(30), rows=2), fields=["index"])
    rows_of = parquet_groups.rows_of
    monkeypatch.setattr(
        parquet_groups, "rows_of", lambda *args: threading.Event().wait(100) if args[1] == 9 else rows_of(*args)
    )
    loader = make_loader(source, batch_size=3, num_workers=2, start_method="fork", sample_timeout=1, max_failures=2)
    assert indices(run_epoch(loader)) == all_but(30, 18, 19)
    assert blamed(loader) == [(18, "timeout"), (19, "timeout")]


@pytest.mark.slow
def test_pyarrow_starts_no_thread(source):
    source[0]
    before = len(os.listdir("/proc/self/task")), threading.active_count()
    assert len(list(source)) == len(source.labels)
    assert (len(os.listdir("/proc/self/task")), threading.active_count()) == before


@pytest.mark.parametrize("method", ["forkserver", "fork"])
def test_a_remote_group_is_fetched_once_for_all_workers(source, folder, s3, make_proxy, make_loader, method):
    proxy, options = make_proxy(latency=0.01), {"batch_size": 4, "shuffle": True, "transform": T.Decode()}
    remote = Parquet(s3.upload(folder) + "/train-*.parquet", fields=["index"], storage_options=proxy.options)
    assert len([request for request in proxy.requests() if request[1] == 206]) == 4  # the footers, and a few labels
    loader = make_loader(remote, num_workers=2, start_method=method, **options)
    assert pixels(run_epoch(loader)) == pixels(make_loader(source, **options))
    assert len(proxy.requests()) == 15


@pytest.mark.skipif(not system.LINUX, reason="elsewhere the claim ends, and a group may be fetched twice")
def test_a_claim_outlasts_the_descriptors_that_come_with_a_task():
    def can_another_process_claim():
        if not (pid := os.fork()):
            try:
                with rows.claim(0) as is_ours:
                    os._exit(is_ours)
            finally:
                os._exit(2)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    rows = SharedRows(1)
    with rows.claim(0):
        os.close(os.dup(rows._memory.fd))
        assert can_another_process_claim() == 0
    assert can_another_process_claim() == 1


def test_a_cache_folder_keeps_remote_groups(folder, s3, make_proxy, make_loader, tmp_path, num_workers):
    proxy, url = make_proxy(), s3.upload(folder)
    for expected in (15, 0):
        remote = Parquet(url, fields=["index"], storage_options=proxy.options)
        proxy.requests()
        loader = make_loader(remote, batch_size=4, transform=T.Decode(), cache=tmp_path, num_workers=num_workers)
        assert (indices(loader), len(proxy.requests())) == (list(range(SIZE)), expected)


def test_a_replaced_object_fails_its_own_rows(folder, s3, make_loader, tmp_path):
    remote = Parquet(url := s3.upload(folder), fields=["index"], storage_options=s3.options)
    s3.upload(write_numbered(tmp_path / "train-00002-of-00003.parquet", range(1, 46)), url.removeprefix("s3://"))
    loader = make_loader(remote, batch_size=8, max_failures=1.0, num_workers=2)
    assert indices(run_epoch(loader)) == list(range(90))
    assert blamed(loader) == [(index, "read") for index in range(90, SIZE)]


def test_an_outage_blames_nobody_though_the_controls_are_in_memory(folder, s3, make_proxy, make_loader):
    proxy = make_proxy()
    options = proxy.options | {"retry_config": {"max_retries": 0}}
    remote = Parquet(s3.upload(folder), fields=["index"], storage_options=options)
    batches = iter(loader := make_loader(remote, batch_size=10, outage_timeout=0.2))
    next(batches)
    proxy.stop()
    with pytest.raises(Outage):
        next(batches)
    proxy.start()
    resumed = make_loader(remote, batch_size=10)
    resumed.load_state_dict(loader.state_dict())
    assert (indices(resumed), blamed(loader)) == (list(range(10, SIZE)), [])

"""The next epoch's first batches are made while this one ends, and nothing shows it but the wait."""

import errno
import math
import os
import tarfile
import threading
from dataclasses import replace

import pytest
from faulty import Raises, keep, wait_until
from pictures import encoded, noise, write_files
from trainers import kill, workers_of_this_process

from runflat import WorkerError, samplers, sources
from runflat import transforms as T
from runflat.runtime import iterator, next_epoch
from runflat.runtime.scheduler import Scheduler
from runflat.workers import Pool
from runflat.workers.supervisor import Supervisor

SIZE, BATCH, DEPTH = 24, 4, 3
STEPS = SIZE // BATCH
slow = pytest.mark.slow


class Sent(list):
    """What has gone to the workers, as (task, ticket)."""

    pool = None

    def steps(self, epoch):
        return [task.step for task, _ in self if task.epoch == epoch]

    def finish(self):
        for _, ticket in self:
            if not ticket.cancelled:
                self.pool.wait([ticket])


@pytest.fixture
def sent(monkeypatch):
    tasks, submit = Sent(), Pool.submit

    def noting(pool, snapshot, task, **placement):
        tasks.pool = pool
        tasks.append((replace(task), submit(pool, snapshot, task, **placement)))
        return tasks[-1][1]

    monkeypatch.setattr(Pool, "submit", noting)
    return tasks


@pytest.fixture(autouse=True, params=[pytest.param(math.inf, marks=slow), 0], ids=["short steps", "long steps"])
def step_length(request, monkeypatch):
    """During a long step, a thread sends the tasks."""
    monkeypatch.setattr(iterator, "_LONG_STEP_SECONDS", request.param)


@pytest.fixture
def files(tmp_path):
    write_files(tmp_path, {f"a/{number:02}.png": encoded(noise(8, 8, 3, seed=number)) for number in range(SIZE)})
    return sorted(tmp_path.glob("a/*.png"))


@pytest.fixture
def pair(make_loader, tmp_path, files):
    """A loader with workers, and one without, which prefetches nothing."""

    def make(options=lambda: {"shuffle": True}):
        return [
            make_loader(
                sources.ImageFolder(tmp_path),
                **{"batch_size": BATCH, "transform": [T.Decode(), T.RandomHorizontalFlip()]} | options(),
                num_workers=workers,
                prefetch=DEPTH,
                max_failures=1.0,
            )
            for workers in (2, 0)
        ]

    return make


@pytest.fixture
def slow_storage(monkeypatch):
    def slowly(scheduler, **arguments):
        task, result = take(scheduler, **arguments)
        return task, replace(result, reads_ahead=True)

    take = Scheduler.take
    monkeypatch.setattr(Scheduler, "take", slowly)


def outcome(loader):
    seen = [(batch["path"], batch["image"].tobytes(), loader.state_dict()) for batch in loader]
    stats = replace(loader.stats(), step_seconds={}, wait_seconds=0)
    return seen, stats, sorted((each.index, each.epoch, each.count) for each in loader.quarantine), loader.epoch


def agree(loaders):
    ours, expected = map(outcome, loaders)
    assert ours == expected


def test_the_next_epoch_is_begun_early_and_not_made_twice(pair, sent):
    loaders = pair()
    for epoch in range(3):
        if epoch == 2:
            for loader in loaders:
                loader.set_epoch(epoch)
        agree(loaders)
        assert (sent.steps(epoch), sent.steps(epoch + 1)) == (list(range(STEPS)), list(range(DEPTH)))


@slow
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"sampler": samplers.Mixture([10, 14], [1, 1]), "on_error": "replace"},
        lambda: {"batch_size": 1, "batch_sampler": samplers.Buckets([0, 1] * (SIZE // 2), BATCH)},
        lambda: {"shuffle": True, "shard": (1, 2), "batch_size": 2},
        lambda: {"shuffle": True, "cache": "memory"},
    ],
)
def test_it_works_with_samplers_ranks_and_the_cache(pair, sent, options):
    loaders = pair(options)
    for epoch in range(3):
        agree(loaders)
        assert (sent.steps(epoch), sent.steps(epoch + 1)) == (list(range(STEPS)), list(range(DEPTH)))


@slow
def test_a_loop_that_counts_its_steps_gains_too_within_the_usual_depth(pair, sent):
    loader, _ = pair()
    for taken in range(3 * STEPS):
        if taken % STEPS == 0:
            batches = iter(loader)
        next(batches)
        wait_until(lambda: len(sent) == taken + 1 + DEPTH)  # noqa: B023


@slow
def test_any_change_holds_from_the_first_batch(pair, sent, tmp_path):
    loaders = pair()
    state = loaders[1].state_dict()
    changes = [
        lambda loader: loader.set_epoch(7),
        lambda loader: setattr(loader.transform[1], "p", 1.0),
        lambda loader: setattr(loader, "batch_size", 3),
        lambda loader: setattr(loader, "batch_size", BATCH),
        lambda loader: loader.load_state_dict(state),
        lambda loader: next(iter(loader)),
        lambda loader: setattr(loader, "seed", 5),
        lambda loader: setattr(loader, "shuffle", False),
        lambda loader: setattr(loader, "dataset", sources.Subset(loader.dataset, range(SIZE)[::-1])),
        lambda loader: loader.close(),
    ]
    agree(loaders)
    for change in changes:
        sent.finish()
        sent.clear()
        for loader in loaders:
            change(loader)
        agree(loaders)


@slow
def test_an_error_of_the_pool_during_a_step_reaches_the_loop_and_no_thread_stays(pair, monkeypatch):
    loader, _ = pair()
    before, batches = set(threading.enumerate()), iter(loader)
    next(batches), next(batches)
    monkeypatch.setattr(Pool, "_submit", lambda *_: Raises(OSError, errno.ENOMEM, "no memory")(None))
    received = [None, None]
    with pytest.raises(WorkerError, match="no memory"):
        received.extend(batches)
    assert loader.state_dict()["step"] == len(received)
    assert set(threading.enumerate()) <= before


@slow
def test_a_peek_near_the_end_changes_nothing(pair):
    loaders = pair()
    for loader in loaders:
        for step, _ in enumerate(loader):
            if step == STEPS - 2:
                next(iter(loader))
    agree(loaders)


@slow
def test_files_that_change_between_epochs_are_read_again(pair, sent, files):
    loaders = pair(dict)
    agree(loaders)
    for content in encoded(noise(8, 8, 3, seed=99)), b"no image", None, encoded(noise(8, 8, 3, seed=98)):
        sent.finish()
        files[5].write_bytes(content) if content else files[5].unlink()
        agree(loaders)


@slow
def test_files_that_parquet_rows_name_are_read_again(pair, sent, files, tmp_path):
    from parquet_files import write

    table, loaders = write(tmp_path / "rows.parquet", {"image": [f"a/{file.name}" for file in files]}), pair(dict)
    for loader in loaders:
        loader.dataset = sources.Parquet(table)
    agree(loaders)
    sent.finish()
    files[1].write_bytes(encoded(noise(8, 8, 3, seed=99)))
    agree(loaders)


@slow
def test_a_bad_sample_counts_in_its_own_epoch(pair, files):
    files[0].write_bytes(b"no image")
    loaders = pair(dict)
    for epoch in range(3):
        agree(loaders)
        assert [(each.epoch, each.count) for each in loaders[0].quarantine] == [(epoch, epoch + 1)]


@slow
def test_workers_may_be_killed_between_epochs(pair):
    loaders = pair()
    agree(loaders)
    kill([worker.pid for worker in workers_of_this_process()])
    assert outcome(loaders[0])[0] == outcome(loaders[1])[0]
    assert not loaders[0].quarantine


@slow
def test_storage_that_stalls_between_epochs_is_left_to_the_workers(pair, sent, monkeypatch):
    loaders, is_back = pair(), threading.Event()
    agree(loaders)
    monkeypatch.setattr(next_epoch, "_STAT_SECONDS", 0.01)
    monkeypatch.setattr(next_epoch, "_version", lambda path: is_back.wait())
    try:
        agree(loaders)
    finally:
        is_back.set()
    assert sent.steps(1) == [*range(DEPTH), *range(STEPS)]


@slow
def test_closing_does_not_wait_for_a_prefetched_batch(pair, files, monkeypatch):
    loader, _ = pair(dict)
    for step, _ in enumerate(loader):
        if step == 0:
            files[0].unlink()
            os.mkfifo(files[0])  # which blocks its reader
    graces, stop = [], Supervisor.stop
    monkeypatch.setattr(Supervisor, "stop", lambda self, grace: (graces.append(grace), stop(self, grace)))
    loader.close()
    wait_until(lambda: not workers_of_this_process())
    assert graces == [0]


@slow
@pytest.mark.parametrize(
    "options", [{"transform": [T.Decode(), keep]}, {"sampler": range(SIZE)}, {"start_method": "fork"}]
)
def test_no_code_of_the_users_runs_early(pair, sent, options):
    agree(pair(lambda: {"start_method": "forkserver"} | options))
    assert not sent.steps(1)


@slow
def test_single_files_that_cannot_be_checked_are_not_read_early(pair, sent, request):
    agree(pair(lambda: {"transform": [T.Decode(), T.MixUp(num_classes=1)]}))
    request.getfixturevalue("slow_storage")
    agree(pair())
    assert not sent.steps(1)
    assert [task.ahead for task, _ in sent[-2:]] == [[], []]


@slow
@pytest.mark.usefixtures("slow_storage")
def test_slow_shards_are_read_ahead_across_the_epochs_end(pair, sent, files, tmp_path):
    with tarfile.open(tmp_path / "0.tar", "w") as shard:
        for file in files:
            shard.add(file, file.name)
    loaders = pair()
    for loader in loaders:
        loader.dataset = sources.TarShards(tmp_path / "0.tar", index_dir=tmp_path / "indexes")
    agree(loaders)
    agree(loaders)
    tasks = {(task.epoch, task.step): task for task, _ in sent}
    assert sent.steps(1) == list(range(STEPS))
    for step in STEPS - 2, STEPS - 1:
        own = [tasks[1, each] for each in range(step % 2, STEPS, 2)]
        assert tasks[0, step].ahead == [(each.seed, each.references) for each in own]
        assert own[0].ahead == [(each.seed, each.references) for each in own[1:]]

"""Which worker does what, and how far ahead."""

import os
import threading
import time

import pytest
from epochs import all_but, indices, run_epoch
from faulty import SHORT_TIMEOUT, At, Gate, Numbered, Visits, wait_until
from trainers import workers_of_this_process


def test_other_workers_keep_going_past_a_slow_sample(make_loader, tmp_path):
    visits = Visits(tmp_path / "visits")

    def wait_for_the_rest(sample):
        wait_until(lambda: len(visits.indices()) == 10)
        return sample

    loader = make_loader(Numbered(10), transform=[visits, At({0: wait_for_the_rest})], num_workers=2, prefetch=10)
    assert indices(run_epoch(loader)) == all_but(10)


def test_unordered_batches_overtake_a_slow_sample(make_loader, tmp_path):
    gate = Gate(tmp_path / "gate")
    batches = iter(make_loader(Numbered(60, {0: gate}), 2, num_workers=2, ordered=False))
    assert sorted(indices(next(batches) for _ in range(29))) == all_but(60, 0, 1)
    gate.open()
    assert indices(batches) == [0, 1]


def test_pause_of_the_training_loop_is_no_timeout(make_loader):
    loader = make_loader(Numbered(12), 2, num_workers=2, sample_timeout=SHORT_TIMEOUT)
    batches = iter(loader)
    first = next(batches)
    time.sleep(2 * SHORT_TIMEOUT)
    assert indices([first, *batches]) == all_but(12)
    assert not loader.quarantine


@pytest.mark.slow
def test_pause_after_a_break_restarts_no_worker(make_loader, tmp_path):
    gate = Gate(tmp_path / "gate")
    loader = make_loader(Numbered(2, {1: gate}), num_workers=1, prefetch=2, sample_timeout=2, persistent_workers=True)
    next(iter(loader))
    gate.open()  # so the reply comes when nobody is listening
    time.sleep(2.2)
    (worker,) = workers_of_this_process()
    worker.suspend()  # a worker that is slow to wake
    batches = iter(loader)
    threading.Timer(0.05, worker.resume).start()
    assert indices(batches) == [0, 1]
    assert loader.stats().restarts == 0


def test_timeout_is_for_each_sample_and_not_for_the_batch(make_loader):
    loader = make_loader(
        Numbered(60), 60, transform=lambda sample: time.sleep(0.01) or sample, num_workers=1, sample_timeout=0.5
    )
    assert indices(run_epoch(loader)) == all_but(60)


def test_slow_start_is_no_timeout(make_loader):
    options = {"worker_init_fn": lambda _: time.sleep(2 * SHORT_TIMEOUT), "sample_timeout": SHORT_TIMEOUT}
    assert indices(run_epoch(make_loader(Numbered(2), num_workers=1, **options))) == [0, 1]


@pytest.mark.parametrize("prefetch", [1, 5, 40])
def test_prefetch_is_the_number_of_batches_ahead(make_loader, tmp_path, prefetch):
    visits = Visits(tmp_path / "visits")
    batches = iter(make_loader(Numbered(100), transform=visits, num_workers=2, prefetch=prefetch))
    for taken, _ in enumerate(batches, 1):
        assert len(visits.indices()) <= taken + prefetch
        if taken == 10:
            wait_until(lambda: len(visits.indices()) >= 10 + min(prefetch, 5))
    assert sorted(visits.indices()) == all_but(100)


def test_default_prefetch_shrinks_when_memory_is_short(make_loader, tmp_path, monkeypatch):
    monkeypatch.setattr("runflat.runtime.prefetch.available_memory", lambda: 6 << 20)
    visits = Visits(tmp_path / "visits")
    loader = make_loader(Numbered(20, shape=(512, 512)), transform=visits, num_workers=2)
    for taken, _ in enumerate(loader, 1):
        assert len(visits.indices()) <= taken + 1


@pytest.mark.slow
def test_worker_init_fn_runs_once_in_each_worker_before_its_samples(make_loader, start_method, tmp_path):
    starts, gate = Visits(tmp_path / "starts"), Gate(tmp_path / "gate")

    def init(number):
        starts({"index": number})
        os.environ["WORKER_NUMBER"] = str(number)

    steps = [gate, lambda _: int(os.environ["WORKER_NUMBER"])]
    loader = make_loader(Numbered(8), transform=steps, worker_init_fn=init, num_workers=2, start_method=start_method)
    batches = iter(loader)
    pids = gate.wait_for(2)
    gate.open()
    assert {batch.item() for batch in batches} == {0, 1}
    assert (sorted(starts.indices()), set(starts.pids())) == ([0, 1], set(pids))


def test_workers_use_one_native_thread(make_loader, start_method):
    def threads(sample):
        import cv2

        return cv2.getNumThreads()

    assert next(iter(make_loader(Numbered(1), transform=threads, num_workers=1, start_method=start_method))) == 1

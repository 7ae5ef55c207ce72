"""Workers start, last and end with their loader and their trainer."""

import gc
import os
import signal
import threading

import psutil
import pytest
from epochs import all_but, as_bytes, indices, is_intact, run_epoch
from faulty import LARGE, Gate, Numbered, add_noise, fail, segfault, wait_until
from trainers import children, finish, is_gone, run_trainer, trainer, workers_of_this_process

from runflat import DataLoader, SampleError, WorkerError


def test_killed_trainer_takes_idle_busy_and_hung_workers_along(start_method, tmp_path):
    code = """
        import sys
        def spin(sample):
            while True:
                pass
        steps = [Visits(sys.argv[2]), At({1: spin, 2: hold_the_gil, 3: stop_itself})]
        batches = iter(DataLoader(Numbered(4), transform=steps, num_workers=4, start_method=sys.argv[1]))
        next(batches)
        wait_until(lambda: len(steps[0].pids()) == 4)
        if not (child := os.fork()):  # outlives the trainer, and must not keep the workers alive
            sys.stdin.read()
            os._exit(0)
        print(child)
        next(batches)
    """
    with trainer(code, start_method, tmp_path / "visits") as process:
        child = int(process.stdout.readline())
        below = [each for each in psutil.Process(process.pid).children(recursive=True) if each.pid != child]
        assert len(below) == 5
        process.kill()
        process.wait()
        wait_until(lambda: all(map(is_gone, below)), seconds=2)


def test_ctrl_c_interrupts_the_trainer_alone(start_method, tmp_path):
    code = """
        import sys
        gate = Gate(sys.argv[2])
        loader = DataLoader(Numbered(8, {1: gate, 3: gate}), 2, num_workers=2, start_method=sys.argv[1])
        try:
            list(loader)
        except KeyboardInterrupt:
            print("interrupted")
        gate.open()
        print(indices(loader), len(loader.quarantine))
    """
    gate = Gate(tmp_path / "gate")
    with trainer(code, start_method, gate.path) as process:
        gate.wait_for(2)
        os.killpg(process.pid, signal.SIGINT)
        assert finish(process) == (f"interrupted\n{all_but(8)} 0\n", "")


@pytest.mark.slow
def test_ctrl_c_at_any_moment_leaves_a_loader_that_works():
    _, errors = run_trainer("""
        import sys, psutil

        def interrupt_at(count):
            def trace(frame, event, argument):
                nonlocal count
                if frame.f_code.co_name not in ("start_for", "start_worker", "_assign", "_read_worker"):
                    return None
                count -= event == "line"
                if count == 0:
                    raise KeyboardInterrupt
                return trace
            return trace

        loader = DataLoader(Numbered(2), num_workers=1, start_method="fork")
        for count in range(1, 30):
            sys.settrace(interrupt_at(count))
            try:
                list(loader)
                print("not reached", count, file=sys.stderr)
            except KeyboardInterrupt:
                assert not psutil.Process().children()
            sys.settrace(None)
        assert indices(loader) == [0, 1]
    """)
    assert errors == ""


@pytest.mark.slow
def test_exit_without_close_is_quiet(start_method):
    code = """
        import sys
        loader = DataLoader(Numbered(50, {3: sleep_forever}, LARGE), 2, num_workers=2, start_method=sys.argv[1])
        batches = iter(loader)
        batch = next(batches)
    """
    assert run_trainer(code, start_method) == ("", "")


@pytest.mark.slow
def test_pass_after_a_break_has_no_stale_batch(make_loader, start_method):
    options = {"shuffle": True, "transform": add_noise}
    loader = make_loader(Numbered(40, shape=LARGE), 2, num_workers=2, start_method=start_method, **options)
    for _ in range(2):
        for _ in loader:
            break
    expected = make_loader(Numbered(40, shape=LARGE), 2, **options)
    expected.set_epoch(2)
    assert as_bytes(run_epoch(loader)) == as_bytes(expected)


def test_two_loaders_interleave(make_loader):
    loaders = [make_loader(Numbered(20, {bad: segfault}, LARGE), 2, num_workers=2) for bad in (3, 8)]
    first, second = zip(*zip(*loaders, strict=True), strict=True)
    assert (indices(first), indices(second)) == (all_but(20, 3), all_but(20, 8))
    assert all(map(is_intact, first + second))


@pytest.mark.slow
def test_two_live_iterators_are_two_epochs_each_with_its_own_dataset(make_loader, start_method):
    def both(**options):
        loader = make_loader(Numbered(12, shape=LARGE), 2, shuffle=True, transform=add_noise, **options)
        first = iter(loader)
        loader.dataset = Numbered(12, {5: fail})
        return as_bytes(batch for pair in zip(first, loader, strict=True) for batch in pair)

    assert both(num_workers=2, start_method=start_method) == both()


def test_two_threads_each_run_a_pass(make_loader):
    loader, seen = make_loader(Numbered(300), num_workers=2, prefetch=1), []
    threads = [threading.Thread(target=lambda it: seen.append(indices(it)), args=[iter(loader)]) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [all_but(300)] * 2


def test_workers_outlive_the_thread_that_started_them_and_the_epoch(make_loader):
    loaders = []

    def build():
        loaders.append(
            make_loader(Numbered(8), 2, transform=lambda _: os.getpid(), num_workers=1, persistent_workers=True)
        )
        loaders.append(next(iter(loaders[0])))

    thread = threading.Thread(target=build)
    thread.start()
    thread.join()
    loader, first = loaders
    assert {int(pid) for _ in range(2) for batch in loader for pid in batch} == {first[0]}


@pytest.mark.slow
def test_fork_of_the_trainer_leaves_the_workers_alone(start_method):
    code = """
        import sys
        loader = DataLoader(Numbered(60, shape=LARGE), 2, num_workers=2, start_method=sys.argv[1])
        batches = iter(loader)
        held = next(batches)
        done, tell = os.pipe()
        if not (child := os.fork()):
            os.close(tell)
            os.read(done, 1)
            assert is_intact(held)  # though the parent has let go of it
            assert indices(loader) == all_but(60)
            loader.close()
            sys.exit()
        del held
        assert indices(next(batches) for _ in range(20)) == all_but(42, 0, 1)
        os.close(tell)
        assert os.waitpid(child, 0)[1] == 0
        assert indices(batches) == list(range(42, 60))
        assert loader.stats().restarts == 0
    """
    assert run_trainer(code, start_method) == ("", "")


def test_close_ends_a_pass_loudly_and_a_new_pass_starts_new_workers(make_loader):
    with make_loader(Numbered(8), 2, num_workers=2) as loader:
        batches = iter(loader)
        next(batches)
    assert not children()
    loader.close()
    with pytest.raises(WorkerError, match="new pass"):
        next(batches)
    assert indices(run_epoch(loader)) == all_but(8)


def test_dropped_loader_stops_its_workers_without_the_collector():
    gc.disable()
    try:
        for _ in DataLoader(Numbered(8), 2, num_workers=2):
            workers = workers_of_this_process()
            break
        assert workers
        assert not children()
    finally:
        gc.enable()


@pytest.mark.slow
def test_no_descriptor_is_left_behind(start_method):
    gc.collect()
    before = psutil.Process().num_fds()
    dataset = Numbered(20, {9: segfault}, LARGE)
    with DataLoader(dataset, 2, num_workers=2, on_error="raise", start_method=start_method) as loader:
        with pytest.raises(SampleError):
            all(map(is_intact, loader))
        unfinished = iter(loader)
        next(unfinished)
    assert psutil.Process().num_fds() == before


def test_descriptors_do_not_pile_up_over_epochs(make_loader):
    dataset = Numbered(12, shape=LARGE)
    loader = make_loader(dataset, 2, num_workers=1, prefetch=1, start_method="forkserver")

    def counts_after(epochs):
        for _ in range(epochs):
            dataset.version = getattr(dataset, "version", 0) + 1
            assert all(map(is_intact, loader))
        return [each.num_fds() for each in (psutil.Process(), *children(recursive=True))]

    for early, late in zip(counts_after(3), counts_after(20), strict=True):
        assert late <= early + 4  # a slab or two


def test_tasks_that_are_taken_back_leak_no_descriptor(make_loader, tmp_path):
    gate = Gate(tmp_path / "gate")
    loader = make_loader(Numbered(12, {1: gate}), num_workers=1, prefetch=12, start_method="forkserver")
    counts = []
    for _ in range(6):
        next(iter(loader))  # the worker waits at the gate, so the next pass takes back all that is queued behind it
        gate.wait_for(len(counts) + 1)
        batches = iter(loader)
        gate.open()
        assert indices(batches) == all_but(12)
        gate.path.with_suffix(".open").unlink()
        gate.path.write_text("0 0\n" * (len(counts) + 1))
        counts.append(psutil.Process().num_fds())
    assert counts[-1] <= counts[1]


def test_python_without_memfd_create_runs_without_dev_shm():
    printed, _ = run_trainer("""
        import os, psutil
        vars(os).pop("memfd_create", None)  # as on conda-forge
        loader = DataLoader(Numbered(8, shape=LARGE), 4, num_workers=1)
        batches = list(loader)
        print(indices(batches), any("memfd:runflat" in each.path for each in psutil.Process().memory_maps()))
    """)
    assert printed == f"{all_but(8)} True\n"

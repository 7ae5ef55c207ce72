"""Workers that crash, hang or are killed."""

import collections
import contextlib
import os
import signal

import faulty
import psutil
import pytest
from epochs import all_but, as_bytes, blamed, indices, is_intact, run_epoch
from faulty import LARGE, SHORT_TIMEOUT, At, Gate, Numbered, Once, Visits, add_noise, keep
from trainers import children, is_gone, kill, needs, run_trainer, workers_of_this_process

from runflat import WorkerError
from runflat.workers import Pool, Snapshot


def test_crash_costs_one_sample(make_loader, start_method):
    causes = {1: "SIGSEGV", 6: "SIGABRT", 11: "exit code 0"}
    steps = [keep, At({6: faulty.abort, 11: faulty.exit_quietly})]
    dataset = Numbered(12, {1: faulty.segfault}, LARGE)
    loader = make_loader(dataset, 3, transform=steps, num_workers=2, start_method=start_method)
    batches = run_epoch(loader)
    assert indices(batches) == all_but(12, *causes)
    assert all(map(is_intact, batches))
    assert blamed(loader) == [(index, "crash") for index in causes]
    assert all(causes[each.index] in each.message for each in loader.quarantine)
    assert [each.step.position for each in loader.quarantine] == [0, 2, 2]
    segfault, abort, _ = loader.quarantine
    assert "in segfault" in segfault.traceback
    assert "in abort" in abort.traceback
    assert abort.inputs["x"]["range"] == [6, 6]
    assert loader.stats().restarts == 6


@pytest.mark.slow
def test_hang_costs_one_sample_and_its_worker(make_loader, start_method, tmp_path):
    visits = Visits(tmp_path / "visits")
    hangs = {1: faulty.sleep_forever, 3: faulty.hold_the_gil, 4: faulty.stop_itself}
    options = {"num_workers": 3, "start_method": start_method, "sample_timeout": SHORT_TIMEOUT}
    loader = make_loader(Numbered(8), 2, transform=[visits, At(hangs)], **options)
    assert indices(run_epoch(loader)) == all_but(8, *hangs)
    assert blamed(loader) == [(index, "timeout") for index in hangs]
    assert {each.step.position for each in loader.quarantine} == {2}
    assert "in sleep_forever" in loader.quarantine[0].traceback
    assert "in hold_the_gil" in loader.quarantine[1].traceback
    hung = {pid for index, pid in zip(visits.indices(), visits.pids(), strict=True) if index in hangs}
    assert not hung & {worker.pid for worker in workers_of_this_process()}


@pytest.mark.slow
def test_crash_or_hang_that_does_not_repeat_blames_nothing(make_loader, start_method, tmp_path):
    faults = {1: Once(tmp_path / "a", faulty.segfault), 2: Once(tmp_path / "b", faulty.sleep_forever)}
    options = {"num_workers": 2, "start_method": start_method, "sample_timeout": SHORT_TIMEOUT}
    loader = make_loader(Numbered(6, faults), 2, **options)
    assert indices(run_epoch(loader)) == all_but(6)
    assert not loader.quarantine


def test_sample_is_blamed_for_a_third_kill_but_not_for_two(make_loader, tmp_path):
    def be_killed(sample):
        os.kill(os.getpid(), signal.SIGKILL)

    steps = [At({1: Once(tmp_path / "a", be_killed)}), At({1: Once(tmp_path / "b", be_killed), 4: be_killed})]
    loader = make_loader(Numbered(6), 2, transform=steps, num_workers=1)
    assert indices(run_epoch(loader)) == all_but(6, 4)
    assert blamed(loader) == [(4, "crash")]
    assert "three times with SIGKILL" in loader.quarantine[0].message
    assert loader.stats().restarts == 5


@pytest.mark.slow
def test_kills_of_a_worker_that_has_nothing_to_do_never_add_up_to_an_error(make_loader):
    loader = make_loader(Numbered(1), transform=lambda _: os.getpid(), num_workers=2, start_method="forkserver")
    for _ in range(25):
        (busy,) = run_epoch(loader)[0]
        kill([worker.pid for worker in workers_of_this_process() if worker.pid != busy])
        while len([worker for worker in workers_of_this_process() if not is_gone(worker)]) < 2:
            assert run_epoch(loader)[0] == busy  # the pool restarts workers only during a pass


def test_second_try_works_with_an_index_of_a_local_class(make_loader, tmp_path):
    Key = collections.namedtuple("Key", "video frame")
    dataset = {Key(0, frame): {"index": frame} for frame in range(2)}
    step = At({0: Once(tmp_path / "once", faulty.segfault), 1: faulty.segfault})
    loader = make_loader(dataset, 2, sampler=list(dataset), transform=step, num_workers=1)
    assert indices(run_epoch(loader)) == [0]
    assert blamed(loader) == [(Key(0, 1), "crash")]


def test_crash_is_noticed_when_the_trainer_blocks_signals(make_loader):
    loader = make_loader(Numbered(2, {0: faulty.segfault}), num_workers=1)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        assert indices(run_epoch(loader)) == [1]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@pytest.mark.slow
def test_stack_of_a_crash_survives_a_library_with_its_own_handlers():
    needs("paddle")
    run_trainer("""
        def load_paddle(worker):
            import paddle

        loader = DataLoader(Numbered(2, {0: segfault}), num_workers=1, worker_init_fn=load_paddle)
        list(loader)
        assert "in segfault" in loader.quarantine[0].traceback
    """)


@pytest.fixture
def check_unharmed(make_loader):
    def check(loader, batches):
        expected = make_loader(Numbered(16, shape=LARGE), 2, transform=add_noise)
        expected.set_epoch(loader.stats().epoch)
        assert as_bytes(batches) == as_bytes(expected)
        assert not loader.quarantine

    return check


def test_kill_mid_sample_or_when_idle_loses_nothing(make_loader, check_unharmed, start_method, tmp_path):
    gate = Gate(tmp_path / "gate")
    dataset = Numbered(16, {1: gate}, LARGE)
    loader = make_loader(dataset, 2, transform=add_noise, num_workers=2, start_method=start_method)
    batches = iter(loader)
    kill(gate.wait_for(1))
    gate.open()
    first = next(batches)
    check_unharmed(loader, [first, *batches])
    assert loader.stats().restarts == 1

    loader.prefetch = 1
    batches = iter(loader)
    first = next(batches)
    faulty.wait_until(lambda: len(workers_of_this_process()) == 2)
    kill([worker.pid for worker in workers_of_this_process()])  # with one task out, at least one is idle
    check_unharmed(loader, [first, *batches])


def test_kill_mid_write_loses_nothing(make_loader, check_unharmed, start_method, tmp_path):
    gate = Gate(tmp_path / "gate")

    class Stall:
        """Is pickled when the batch's arrays are already in shared memory."""

        def __reduce__(self):
            gate({"index": 0})
            return str, ()

    steps = [add_noise, lambda sample: {**sample, "last": Stall()}]
    loader = make_loader(Numbered(16, shape=LARGE), 2, transform=steps, num_workers=1, start_method=start_method)
    batches = iter(loader)
    kill(gate.wait_for(1))
    gate.open()
    check_unharmed(loader, [{name: batch[name] for name in ("index", "x", "noise")} for batch in batches])


@pytest.mark.parametrize("template_too", [False, True], ids=["workers", "template"])
@pytest.mark.slow
def test_kill_of_all_at_once_loses_nothing(make_loader, check_unharmed, start_method, tmp_path, template_too):
    gate = Gate(tmp_path / "gate")
    dataset = Numbered(16, {1: gate, 3: gate}, LARGE)
    loader = make_loader(dataset, 2, transform=add_noise, num_workers=2, start_method=start_method)
    batches = iter(loader)
    pids = gate.wait_for(2)
    kill([*pids, psutil.Process(pids[0]).ppid()] if template_too else pids)
    gate.open()
    check_unharmed(loader, list(batches))
    assert loader.stats().restarts == 2


@pytest.mark.slow
def test_worker_that_is_stopped_while_idle_is_replaced(make_loader):
    loader = make_loader(Numbered(4), 2, num_workers=1, sample_timeout=SHORT_TIMEOUT, persistent_workers=True)
    run_epoch(loader)
    (worker,) = workers_of_this_process()
    worker.suspend()
    assert indices(run_epoch(loader)) == all_but(4)
    assert is_gone(worker)
    assert not loader.quarantine


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start_method", "fault", "words"),
    [
        *((method, faulty.segfault, "SIGSEGV") for method in ("forkserver", "spawn", "fork")),
        ("forkserver", faulty.fail, "a bad sample"),
        ("forkserver", faulty.exit_quietly, "exit code 0"),
    ],
)
def test_workers_that_die_at_start_are_an_error(make_loader, start_method, fault, words):
    loader = make_loader(Numbered(4), num_workers=1, worker_init_fn=fault, start_method=start_method)
    with pytest.raises(WorkerError, match=rf"(?s)(?=.*worker_init_fn)(?=.*{words})"):
        list(loader)
    assert not loader.quarantine
    assert not children()


@pytest.mark.slow
def test_workers_that_are_always_killed_are_an_error(make_loader):
    loader = make_loader(Numbered(4), num_workers=1, worker_init_fn=lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(WorkerError, match=r"no sample to blame \(SIGKILL\)"):
        list(loader)


def test_import_that_crashes_is_an_error(make_loader, tmp_path, monkeypatch):
    source = f"import os\nif os.getpid() != {os.getpid()}:\n    os._exit(3)\ndef step(sample):\n    return sample\n"
    (tmp_path / "dies_on_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    loader = make_loader(
        Numbered(4), transform=__import__("dies_on_import").step, num_workers=1, start_method="forkserver"
    )
    with pytest.raises(WorkerError, match="no sample to blame"):
        list(loader)


class Echo:
    """A pool's job."""

    def start(self, worker):
        return lambda request, outbox, progress: outbox.pack(request)

    def parts(self):
        return {}


def test_one_kill_of_the_template_is_no_error_however_many_retries_wait_for_it():
    before, snapshot = set(children()), Snapshot(Echo())
    with contextlib.closing(Pool(1, 60, "fork")) as pool:
        pool.start(snapshot)
        (template,) = set(children()) - before
        template.suspend()
        tickets = [pool.submit(snapshot, number, fresh=True) for number in range(3)]
        template.kill()
        assert [pool.wait([ticket])[0].outcome.open() for ticket in tickets] == [0, 1, 2]

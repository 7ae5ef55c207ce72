"""How the dataset and the steps reach the workers."""

import logging
import os
import sqlite3
import threading

import faulty
import numpy as np
import pytest
from epochs import all_but, indices, run_epoch
from faulty import At, Numbered, Once, Visits, segfault
from trainers import finish, python

from runflat import WorkerError

SCRIPT = """
import dataclasses, enum
from runflat import DataLoader

print("body")
OFFSET = 100

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Sample:
    value: int
    colour: Colour

class Squares:
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return Sample(index * index, Colour.RED)

def times(factor):
    return lambda sample: Sample(sample.value * factor + OFFSET, sample.colour)

loader = DataLoader(Squares(), 4, transform=times(2), num_workers=2, start_method=METHOD)
for OFFSET in (100, 200):
    (batch,) = loader
    print(isinstance(batch, Sample), batch.colour[0] is Colour.RED, batch.value.tolist())
"""
PRINTED = "body\nTrue True [100, 102, 108, 118]\nTrue True [200, 202, 208, 218]\n"


@pytest.mark.slow
def test_script_without_a_main_guard_runs_once(tmp_path, start_method):
    (tmp_path / "train.py").write_text(SCRIPT.replace("METHOD", repr(start_method)))
    with python(tmp_path / "train.py") as process:
        assert finish(process) == (PRINTED, "")


def test_module_that_reads_the_arguments_on_import_sees_the_trainers(tmp_path):
    (tmp_path / "config.py").write_text("import sys\nSEEN = sys.argv[1:]\ndef step(sample):\n    return SEEN\n")
    (tmp_path / "train.py").write_text(
        "import config, runflat\n"
        "print(*runflat.DataLoader([0], transform=config.step, num_workers=1, start_method='forkserver'))"
    )
    with python(tmp_path / "train.py", "--fast") as process:
        assert finish(process) == ("[['--fast']]\n", "")


def test_classes_and_closures_with_no_file_work():
    with python("-c", SCRIPT.replace("METHOD", "'forkserver'")) as process:
        assert finish(process) == (PRINTED, "")


@pytest.mark.slow
def test_class_redefined_as_in_a_notebook_takes_effect(make_loader, start_method):
    loader = make_loader(range(2), 2, num_workers=1, start_method=start_method)
    for factor in (2, 3):
        cell = {"__name__": "__main__"}
        exec(f"class Step:\n    def __call__(self, value):\n        return value * {factor}", cell)
        loader.transform = cell["Step"]()
        assert next(iter(loader)).tolist() == [0, factor]


@pytest.mark.parametrize("kind", ["lock", "text file", "binary file", "database"])
def test_step_that_cannot_be_sent_is_named_with_the_way_out(make_loader, tmp_path, kind):
    step = At({})
    step.handle = {
        "lock": threading.Lock,
        "text file": lambda: open(__file__),  # noqa: SIM115
        "binary file": lambda: open(tmp_path / "log", "wb"),  # noqa: SIM115
        "database": lambda: sqlite3.connect(":memory:"),
    }[kind]()
    loader = make_loader(Numbered(4), transform=[faulty.keep, step], num_workers=1, start_method="forkserver")
    with pytest.raises(WorkerError, match=r"transform\[1\]\.handle .*start_method"):
        iter(loader)
    inherited = make_loader(Numbered(4), transform=step, num_workers=1)
    assert indices(run_epoch(inherited)) == all_but(4)
    getattr(step.handle, "close", bool)()


def test_dataset_that_cannot_be_loaded_in_a_worker_is_an_error(make_loader):
    class OneWay(Numbered):
        def __setstate__(self, state):
            raise RuntimeError("no such device")

    loader = make_loader(OneWay(4), num_workers=1, start_method="forkserver")
    with pytest.raises(WorkerError, match="no such device"):
        list(loader)
    assert not loader.quarantine


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
@pytest.mark.slow
def test_lock_held_by_a_thread_of_the_trainer_does_not_stop_workers(make_loader, method):
    held, done = threading.Event(), threading.Event()

    def hold():
        with faulty.LOCK:
            held.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        held.wait()
        loader = make_loader(Numbered(4, {1: segfault}), transform=faulty.take_lock, num_workers=1, start_method=method)
        assert indices(run_epoch(loader)) == all_but(4, 1)
    finally:
        done.set()
        thread.join()


@pytest.mark.slow
def test_change_between_epochs_holds_from_the_first_batch(make_loader, start_method):
    class Mosaic:
        def __init__(self):
            self.mosaic, self.table, self.logger = True, np.zeros(10_000), logging.getLogger("mosaic")

        def __len__(self):
            return 6

        def __getitem__(self, index):
            return self.mosaic, self.table[-1]

    dataset = Mosaic()
    loader = make_loader(dataset, 2, num_workers=2, start_method=start_method)

    def seen():
        return {pair for flags, values in loader for pair in zip(flags.tolist(), values.tolist(), strict=True)}

    assert seen() == {(True, 0)}
    dataset.mosaic = False
    assert seen() == {(False, 0)}
    next(iter(loader))
    dataset.table[-1] = 7
    assert seen() == {(False, 7)}


@pytest.mark.slow
def test_restart_uses_the_snapshot_of_its_pass(make_loader, start_method, tmp_path):
    dataset = Numbered(8, {5: Once(tmp_path / "once", segfault)})
    loader = make_loader(dataset, 2, num_workers=1, prefetch=1, start_method=start_method)
    batches = iter(loader)
    dataset.shape = (9,)
    assert {batch["x"].shape for batch in batches} == {(2, 2, 3)}
    assert loader.stats().restarts == 1


def test_unchanged_dataset_is_not_sent_again(make_loader, tmp_path):
    starts, dataset = Visits(tmp_path / "starts"), Numbered(4)
    dataset.table = np.arange(10_000)[::2]
    loader = make_loader(
        dataset, num_workers=1, start_method="forkserver", worker_init_fn=lambda number: starts({"index": number})
    )
    for _ in range(3):
        run_epoch(loader)
    assert len(starts.pids()) == 1


@pytest.mark.slow
def test_workers_follow_a_change_of_directory(make_loader, start_method, tmp_path, monkeypatch):
    loader = make_loader(range(1), transform=lambda _: os.getcwd(), num_workers=1, start_method=start_method)
    run_epoch(loader)
    monkeypatch.chdir(tmp_path)
    assert run_epoch(loader) == [[os.getcwd()]]


def test_memmaps_are_mapped_again_and_not_copied(make_loader, tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(8 * 600).reshape(8, 600))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    views = {"whole": rows, "part": rows[2:, 5:], "reversed": rows[::-1, ::-3], "plain": np.asarray(rows.T)[:6]}
    loader = make_loader(
        range(6),
        6,
        transform=lambda at: {name: views[name][at] for name in views},
        num_workers=1,
        start_method="forkserver",
    )
    batches = iter(loader)
    (batch,) = batches
    for name, view in views.items():
        np.testing.assert_array_equal(batch[name], np.asarray(view[:6]), strict=True)

    huge = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(1 << 20, 1 << 18))  # 256 GB, nearly all a hole
    huge[-1, -1] = 7
    (batch,) = make_loader(huge, sampler=[len(huge) - 1], num_workers=1, start_method="forkserver")
    assert batch[0, -1] == 7
    os.remove(tmp_path / "sparse")


def test_memmap_with_private_changes_or_no_file_is_sent_by_value(make_loader, tmp_path):
    for name in "ab":
        np.save(tmp_path / name, np.zeros((2, 600)))
    changed, deleted = np.load(tmp_path / "a.npy", mmap_mode="c"), np.load(tmp_path / "b.npy", mmap_mode="r")
    changed[:] = 7
    os.remove(tmp_path / "b.npy")
    (batch,) = make_loader(
        range(2), 2, transform=lambda at: changed[at] + deleted[at], num_workers=1, start_method="forkserver"
    )
    assert (batch == 7).all()


def test_function_with_constant_slices_is_sent(make_loader):
    """From Python 3.14, a slice is one of the code's constants."""
    rows = np.arange(12).reshape(3, 4)
    (batch,) = make_loader(
        rows, 3, transform=lambda row: (lambda: row[:2])()[::-1], num_workers=1, start_method="forkserver"
    )
    assert batch.tolist() == [[1, 0], [5, 4], [9, 8]]

"""Ctrl-C at each of the places where Python looks for signals: on entering a function, and after a call into C."""

import gc
import inspect
import itertools
import json
import os
import random
import signal
import sys
import threading
import weakref

import numpy as np
import psutil
import pytest
from epochs import all_but, blamed, indices, run_epoch
from faulty import LARGE, Numbered, add_noise, fail, segfault, skip, wait_until
from trainers import children

import runflat.workers
from runflat import DataLoader
from runflat.execution.stores import Storage

LOADER, WORKERS = (os.path.dirname(package.__file__) for package in (runflat, runflat.workers))
# Python reports a Ctrl-C that strikes in a finalizer, and goes on.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Sweep:
    """Each `run` is interrupted at the first place in these files at which none has been yet."""

    def __init__(self, *files):
        self.places = set()
        self._files, self._pid = files, os.getpid()

    def run(self, function):
        """Returns whether there was such a place."""
        count = len(self.places)
        try:
            sys.setprofile(self._strike)
            function()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        return len(self.places) > count

    def _strike(self, frame, event, argument):
        # An error from here on entering a generator would pass over its `finally`, which no signal does.
        is_entry = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (is_entry or event == "c_return") and frame.f_code.co_filename.startswith(self._files):
            place = frame.f_code, frame.f_lasti
            if place not in self.places and os.getpid() == self._pid:
                self.places.add(place)
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_resume_after_ctrl_c_gives_and_counts_each_sample_once(make_loader):
    sweep, was_struck = Sweep(LOADER), True
    while was_struck:
        loader, got = make_loader(Numbered(10, {2: fail, 5: skip, 7: fail}), 2), []
        was_struck = sweep.run(lambda: got.extend(loader))  # noqa: B023
        assert loader.stats().delivered == len(indices(got))
        state = json.loads(json.dumps(loader.state_dict()))
        if state["epoch"] == 0:
            loader.load_state_dict(state)
            got += run_epoch(loader)
        stats = loader.stats()
        assert indices(got) == all_but(10, 2, 5, 7)
        assert (stats.planned, stats.delivered, stats.quarantined, stats.filtered) == (10, 7, 2, 1)
        assert blamed(loader) == [(2, "error"), (7, "error")]
    assert len(sweep.places) > 100


def test_ctrl_c_loses_nothing_of_an_iterator(make_loader):
    sweep, was_struck = (
        Sweep(*(os.path.join(LOADER, "runtime", name) for name in ("iterator", "stats", "position"))),
        True,
    )
    while was_struck:
        loader, got = make_loader(iter(range(12)), 2), []
        was_struck = sweep.run(lambda: got.extend(itertools.islice(loader, 2)))  # noqa: B023
        assert [item for batch in [*got, *loader] for item in batch] == list(range(12))
    assert len(sweep.places) > 20


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_or_descriptor():
    def use(loader):
        list(loader)
        loader.close()

    gc.collect()
    before = psutil.Process().num_fds()
    sweep = Sweep(*(os.path.join(WORKERS, name) for name in ("template", "segment", "channel")))
    was_struck = True
    while was_struck:
        with DataLoader(Numbered(2, {1: segfault}), 2, num_workers=1, start_method="fork") as loader:
            was_struck = sweep.run(lambda: use(loader))
        assert not children()
    gc.collect()
    assert psutil.Process().num_fds() == before
    assert len(sweep.places) > 30


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.slow
def test_ctrl_c_leaves_no_reader_of_a_stream():
    sweep, was_struck = Sweep(os.path.join(LOADER, "sampling", "feed"), threading.__file__), True
    before = set(threading.enumerate())
    while was_struck:
        with DataLoader(lambda: itertools.count(), num_workers=1, start_method="fork") as loader:
            passes = []
            was_struck = sweep.run(lambda: passes.append(iter(loader)))  # noqa: B023
            passes.clear()
    wait_until(lambda: set(threading.enumerate()) <= before, seconds=20)
    assert len(sweep.places) > 5


def test_ctrl_c_leaves_the_callers_generators_alone(make_loader):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist()

    sweep, before = Sweep(os.path.join(LOADER, "generators"), os.path.join(LOADER, "seeds")), states()
    while sweep.run(lambda: list(make_loader(Numbered(2), transform=add_noise))):
        assert states() == before
    assert len(sweep.places) > 20


@pytest.mark.slow
def test_letting_go_of_a_batch_runs_no_code_that_could_swallow_ctrl_c(make_loader):
    batches = iter(make_loader(Numbered(8, shape=LARGE), 2, num_workers=1))
    held = [next(batches)]
    gc.collect()
    assert not Sweep(os.path.dirname(os.__file__), WORKERS).run(held.clear)


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_ctrl_c_as_a_cache_is_dropped_leaves_no_descriptor(in_a_folder, tmp_path):
    folder = Storage(str(tmp_path / "store"), 64, 1 << 20, 0)
    gc.collect()
    sweep, was_struck, before = Sweep(weakref.__file__), True, psutil.Process().num_fds()
    while was_struck:
        owners = [folder.open() if in_a_folder else runflat.workers.machine_segment(f"test-{os.getpid()}")]
        was_struck = sweep.run(owners.clear)
    gc.collect()
    assert psutil.Process().num_fds() == before

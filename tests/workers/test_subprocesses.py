"""What a step starts ends with its worker."""

import contextlib
import functools
import subprocess
from pathlib import Path

import psutil
import pytest
from epochs import all_but, indices
from faulty import SHORT_TIMEOUT, Numbered, Once, keep, segfault, sleep_forever, wait_until
from trainers import finish, is_gone, python

from runflat.workers import system


class Sleepers:
    """A step that starts a child, a grandchild and an orphan; on Linux also in sessions of their own."""

    def __init__(self, path, then=keep):
        self.path, self.then = path, then
        path.touch()

    def __call__(self, sample):
        for own_session in {False, system.LINUX}:
            start = functools.partial(subprocess.Popen, shell=True, start_new_session=own_session)
            STARTED.append(shell := start("sleep 60 & echo $$ $!; wait", stdout=subprocess.PIPE))
            with start("sleep 60 & echo $!", stdout=subprocess.PIPE) as parent, self.path.open("ab") as file:
                file.write(shell.stdout.readline() + parent.stdout.readline())
        return self.then(sample)

    def pids(self):
        return [int(word) for word in self.path.read_text().split()]

    def living(self):
        processes = []
        for pid in self.pids():
            with contextlib.suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(pid))
        return [process for process in processes if not is_gone(process)]


STARTED = []


@pytest.mark.parametrize("fault", [segfault, pytest.param(sleep_forever, marks=pytest.mark.slow)])
def test_subprocesses_end_with_their_worker(make_loader, start_method, tmp_path, fault):
    sleepers = Sleepers(tmp_path / "pids", fault)
    timeout = SHORT_TIMEOUT if fault is sleep_forever else 60
    options = {"num_workers": 1, "persistent_workers": True, "sample_timeout": timeout}
    loader = make_loader(Numbered(4, {1: sleepers}), start_method=start_method, **options)
    assert indices(loader) == all_but(4, 1)
    assert sleepers.pids()
    wait_until(lambda: not any(map(psutil.pid_exists, sleepers.pids()) if system.LINUX else sleepers.living()), 5)


def test_living_worker_keeps_its_subprocesses_until_close(make_loader, start_method, tmp_path):
    kept, lost = Sleepers(tmp_path / "kept"), Sleepers(tmp_path / "lost", segfault)

    def crash_later(sample):
        wait_until(lambda: len(kept.pids()) == (6 if system.LINUX else 3))
        return lost(sample)

    dataset = Numbered(2, {0: Once(tmp_path / "first", kept), 1: Once(tmp_path / "once", crash_later)})
    loader = make_loader(dataset, num_workers=2, persistent_workers=True, start_method=start_method)
    assert indices(loader) == [0, 1]
    wait_until(lambda: lost.pids() and not lost.living(), seconds=5)
    assert len(kept.living()) == len(kept.pids())
    loader.close()
    wait_until(lambda: not kept.living(), seconds=5)


def test_close_ends_the_subprocesses_of_a_step_that_still_runs(make_loader, start_method, tmp_path):
    sleepers = Sleepers(tmp_path / "pids", sleep_forever)
    loader = make_loader(Numbered(1, {0: sleepers}), num_workers=1, start_method=start_method)
    batches = iter(loader)
    wait_until(lambda: len(sleepers.living()) == (6 if system.LINUX else 3))
    loader.close()
    wait_until(lambda: not sleepers.living(), seconds=5)
    del batches


@pytest.mark.slow
def test_portable_route_ends_those_in_the_workers_group(tmp_path):
    options = ["-q", "-k", "forkserver", "-p", "no:cacheprovider", "--basetemp", tmp_path]
    with python("-m", "pytest", Path(__file__), *options, RUNFLAT_PORTABLE="1") as process:
        finish(process)

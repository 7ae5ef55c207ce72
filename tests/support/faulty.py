"""Datasets and steps that go wrong on purpose. Workers import this module, so it stays light."""

import ctypes
import os
import random
import signal
import threading
import time
from pathlib import Path

import numpy as np

from runflat import Skip

# For tests with a hang. A good sample takes microseconds, and would have to overrun twice to be blamed.
SHORT_TIMEOUT = 0.4
LARGE = (128, 256)  # as float32, enough to travel in shared memory and not as a copy
LOCK = threading.Lock()


class Numbered:
    """Sample i has `index` i and an `x` full of i. `faults` maps an index to a function of its sample."""

    def __init__(self, size, faults=None, shape=(2, 3)):
        self.size = size
        self.fault = At(faults or {})
        self.shape = shape

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.fault({"index": index, "x": np.full(self.shape, index, np.float32)})


class At:
    """A step that applies a function to the samples with certain indices."""

    def __init__(self, faults):
        self.faults = faults

    def __call__(self, sample):
        return self.faults.get(sample["index"], keep)(sample)


class EachOf(At):
    """The same, as a batch step or a collate_fn."""

    def __call__(self, samples):
        return [At.__call__(self, sample) for sample in samples]


class Raises:
    def __init__(self, kind, *arguments):
        self.kind = kind
        self.arguments = arguments

    def __call__(self, sample):
        raise self.kind(*self.arguments)


class Once:
    """Applies the function the first time, in whichever process, and never again."""

    def __init__(self, marker, function):
        self.marker = marker
        self.function = function

    def __call__(self, sample):
        try:
            Path(self.marker).touch(exist_ok=False)
        except FileExistsError:
            return sample
        return self.function(sample)


class Visits:
    """A step that notes each visit in a file, with the process that made it."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def __call__(self, sample):
        with self.path.open("a") as file:
            file.write(f"{sample['index']} {os.getpid()}\n")
        return sample

    def indices(self):
        return [int(word) for word in self.path.read_text().split()[::2]]

    def pids(self):
        return [int(word) for word in self.path.read_text().split()[1::2]]


class Gate(Visits):
    """A step that notes its visit, and then waits until the test opens it."""

    def __call__(self, sample):
        super().__call__(sample)
        wait_until(self.path.with_suffix(".open").exists)
        return sample

    def wait_for(self, visitors):
        wait_until(lambda: len(self.pids()) >= visitors)
        return self.pids()

    def open(self):
        self.path.with_suffix(".open").touch()


fail = Raises(ValueError, "a bad sample")
skip = Raises(Skip)


def keep(sample):
    return sample


def give_none(sample):
    return None


def reshape(sample):
    return {**sample, "x": np.zeros((5, 7), np.float32)}


def add_noise(sample):
    return {**sample, "noise": np.array([random.random(), np.random.random()])}


def take_lock(sample):
    with LOCK:
        return sample


def segfault(sample):
    ctypes.string_at(0)


def abort(sample):
    os.abort()


def exit_quietly(sample):
    os._exit(0)


def sleep_forever(sample):
    time.sleep(3600)


def hold_the_gil(sample):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        ctypes.PyDLL(None).sleep(3600)


def stop_itself(sample):
    os.kill(os.getpid(), signal.SIGSTOP)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)

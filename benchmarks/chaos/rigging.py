"""Datasets and steps that go wrong on purpose. Workers import this module, so it stays light."""

import contextlib
import ctypes
import errno
import os
import random
import resource
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from runflat import Skip

ERRORS = {"error": ValueError, "stop": StopIteration, "system exit": SystemExit, "unreadable": OSError, "skip": Skip}
DEATHS = {
    "segfault": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "exit": lambda: os._exit(0),
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hang": lambda: time.sleep(3600),
    "hang in C": lambda: ctypes.PyDLL(None).sleep(3600),
}


@dataclass(frozen=True)
class Fault:
    name: str  # among ERRORS or DEATHS, or "none" or "odd shape"
    place: str  # "dataset", "step" or "batch step"
    times: int | None = None  # after which the sample is good; None for always

    @property
    def kind(self):
        """Of the failure that the sample deserves, if any."""
        if self.times or self.name == "skip":
            return None
        if self.name in DEATHS:
            return "timeout" if self.name.startswith("hang") else "crash"
        return {"unreadable": "read", "none": "none", "odd shape": "mismatch"}.get(self.name, "error")


@dataclass
class Trap:
    """A step that springs the faults of one place, and notes each death in `folder`.

    Without a folder it is safe in the trainer: it raises in place of dying, and has no passing faults.
    """

    faults: dict[int, Fault]
    folder: Path | None

    def __call__(self, sample):
        fault = self.faults.get(sample["id"])
        if fault is None or (fault.times and not self._is_due(sample["id"], fault.times)):
            return sample
        if fault.name == "none":
            return None
        if fault.name == "odd shape":
            return {**sample, "x": np.zeros((5, 7, 1))}
        if fault.name in DEATHS and self.folder:
            with (self.folder / "deaths").open("a") as file:
                file.write(f"{fault.name}\n")
            DEATHS[fault.name]()
        raise ERRORS.get(fault.name, RuntimeError)(fault.name)

    def on_each(self, samples):
        return [self(sample) for sample in samples]

    def _is_due(self, number, times):
        for turn in range(times if self.folder else 0):
            with contextlib.suppress(FileExistsError):
                (self.folder / f"{number}-{turn}").touch(exist_ok=False)
                return True
        return False


class Rigged:
    """A source repeated to any size, whose samples have their index as `id`."""

    def __init__(self, source, size, trap):
        self.source, self.size, self.trap = source, size, trap
        self.classes = getattr(source, "classes", [])
        self.sample_facts = getattr(source, "sample_facts", {})

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.trap({**self.source[index % len(self.source)], "id": index})

    def reads(self, index):
        return self.source.reads(index % len(self.source)) if hasattr(self.source, "reads") else []

    def stream(self):
        return (self[index] for index in range(self.size))


@dataclass
class Numbers:
    """A user's own dataset."""

    width: int
    buckets: int = 1

    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        return {"x": np.full(self.width + index % self.buckets, index, np.float32)}


class Storage:
    """A step that stands for a read. While the link `down` exists, it fails or stalls as that says."""

    def __init__(self, folder):
        self.flag = folder and str(folder / "down")

    def __call__(self, sample):
        while self.flag and os.path.lexists(self.flag):
            with contextlib.suppress(FileNotFoundError):  # it has just ended
                kind = os.readlink(self.flag)
                if kind == "half" and not sample["id"] % 2:
                    break
                if kind != "stall":
                    raise OSError(errno.EIO, "the storage is away")
                time.sleep(0.01)
        return sample


class Damage:
    """A step that harms its worker, with no fault of any sample's: by a leak, or by a crash on the next sample."""

    def __init__(self, folder, harm, culprit):
        self.folder, self.harm, self.culprit = folder, harm, culprit
        self.is_hurt = False
        self.calls = 0

    def __call__(self, sample):
        if not self.folder:
            return sample
        if self.harm == "leak":
            if not self.is_hurt:
                # A clean worker gets this step anew in each pass, and may not raise the limit that it has set.
                limit = min(psutil.Process().num_fds() + 120, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
            self.is_hurt = True
            self.calls += 1
            if self.calls % 16 == 0:  # not by id: a batch of one bucket could leak more than a fresh worker may
                os.open(os.devnull, os.O_RDONLY)
        elif self.is_hurt:
            with (self.folder / "deaths").open("a") as file:
                file.write("delayed\n")
            DEATHS["segfault"]()
        else:
            self.is_hurt = sample["id"] == self.culprit
        return sample


def stack(samples):
    """A user's own collator, which an odd shape makes raise."""
    return {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}


class Noise:
    """A step that draws from a generator of one kind."""

    KINDS = ("random", "numpy", "own")

    def __init__(self, kind):
        self.kind = kind
        self.rng = np.random.default_rng() if kind == "own" else None

    def __call__(self, sample):
        if self.kind == "own" and sample["id"] % 61 != 60:  # seldom, so that it is first needed in some later batch
            return {**sample, "noise": 0.0}
        return {**sample, "noise": {"random": random, "numpy": np.random}.get(self.kind, self.rng).random()}


def stamp(sample):
    sample["image"][:2, :2] = 255  # in place, which must reach neither the source nor the cache
    return sample


def weigh(samples):
    weight = np.random.random()
    return [{**sample, "weight": weight} for sample in samples]

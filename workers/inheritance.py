"""What a process that the trainer started now would inherit from it. None of it may leave the machine."""

import multiprocessing
import os
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Inheritance(NamedTuple):
    environment: dict[str, str]  # without the thread variables, which are the workers' own
    authkey: bytes  # a Manager asks for it

    @classmethod
    def take(cls) -> "Inheritance":
        return cls(_environment(), bytes(multiprocessing.current_process().authkey))

    def apply(self) -> None:
        for name in _environment().keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
        multiprocessing.current_process().authkey = self.authkey


def tracker_fd() -> int | None:
    """The pipe to multiprocessing's resource tracker, if one is running."""
    fd: int | None = _tracker()._fd
    return fd


def use_tracker(fd: int) -> None:
    """A tracker of the worker's own would unlink the trainer's SharedMemory when that worker dies."""
    if tracker_fd() is None:
        _tracker()._fd = os.dup(fd)


def _tracker() -> Any:
    return resource_tracker._resource_tracker


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.copy().items() if name and name not in THREAD_VARIABLES}

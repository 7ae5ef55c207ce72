"""What this process and all its descendants use: CPU time, memory and file descriptors."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import psutil

MB = 1e6

Fact = TypeVar("Fact")


class CpuSeconds(NamedTuple):
    user: float
    system: float


def cpu_seconds() -> CpuSeconds:
    # The children's times cover workers that have already ended.
    times = _ask_each(psutil.Process.cpu_times)
    return CpuSeconds(
        user=sum(time.user + time.children_user for time in times),
        system=sum(time.system + time.children_system for time in times),
    )


def total_memory_mb() -> float:
    """The sum of proportional set sizes, in which a shared page counts once. Slow: never call it while timing."""
    # Only Linux reports PSS. Elsewhere, private memory is the nearest figure.
    return sum(getattr(info, "pss", info.uss) for info in _ask_each(psutil.Process.memory_full_info)) / MB


def worker_private_mb() -> float | None:
    """The private memory of the largest worker process, if there is one. Slow: never call it while timing."""
    # A descendant with children of its own only starts workers.
    workers = [process for process in psutil.Process().children(recursive=True) if not process.children()]
    return max((worker.memory_full_info().uss / MB for worker in workers), default=None)


def open_descriptors() -> int:
    return sum(_ask_each(psutil.Process.num_fds))


def _ask_each(question: Callable[[psutil.Process], Fact]) -> list[Fact]:
    root = psutil.Process()
    facts = []
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            facts.append(question(process))
    return facts

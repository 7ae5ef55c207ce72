"""How much of the machine this process may use."""

import contextlib
import errno
import math
import resource
from collections.abc import Collection, Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# Not the hard limit, which may be a billion: some programs close every possible descriptor when they start.
_AMPLE_DESCRIPTORS = (65536, 10240)  # the second is the most that an older macOS grants


def usable_cpus(ranks: int = 1, rank_variables: Collection[str] = ()) -> int:
    """An equal share of the launcher's CPUs and of the cgroup's quota, but no more than this process's own CPUs.

    The launcher is the nearest process, from this one up, that was started without any of `rank_variables`.
    """
    counts = [_cpus_of(psutil.Process())]
    if ranks > 1:
        counts.append(_launcher_cpus(rank_variables) // ranks)
    for group in _groups("cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if quota and quota[0].isdigit():
            counts.append(math.ceil(int(quota[0]) / int(quota[1])) // ranks)
    return max(1, min(counts))


def available_memory() -> int:
    """The bytes that can still be taken before the machine or a cgroup runs out."""
    amounts = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # The page cache is left out: the kernel gives it up on demand.
            used = sum(stat.get(name, 0) for name in ("total_rss", "total_shmem")) or sum(
                stat.get(name, 0) for name in ("anon", "shmem")
            )
            amounts.append(int(limit[0]) - used)
    return max(0, min(amounts))


def allow_more_descriptors() -> None:
    """Raise the soft limit on open files. The usual 1,024 is too few for many workers, or for many loaders."""
    soft, hard = (math.inf if each == resource.RLIM_INFINITY else each for each in _descriptor_limits())
    for ample in _AMPLE_DESCRIPTORS:
        with contextlib.suppress(ValueError, OSError):
            if soft < (wanted := int(min(ample, hard))):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, _descriptor_limits()[1]))
            return


def descriptor_advice(error: BaseException) -> str | None:
    """What to do, if the error comes from the limit on open files. That also caps descriptors in transit."""
    if getattr(error, "errno", None) not in (errno.EMFILE, errno.ETOOMANYREFS):
        return None
    return (
        f"This process may have only {_descriptor_limits()[0]:,} open files. "
        "Raise the limit (ulimit -n) and its hard limit (ulimit -Hn), or lower num_workers."
    )


def _descriptor_limits() -> tuple[int, int]:
    return resource.getrlimit(resource.RLIMIT_NOFILE)


def _cpus_of(process: psutil.Process) -> int:
    return len(process.cpu_affinity() or ()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def _launcher_cpus(rank_variables: Collection[str]) -> int:
    process = psutil.Process()
    # A process whose environment cannot be read is another user's, such as Slurm's daemon, and so is no rank.
    with contextlib.suppress(psutil.Error):
        while not process.environ().keys().isdisjoint(rank_variables) and (parent := process.parent()):
            process = parent
    try:
        return _cpus_of(process)
    except psutil.Error:
        return _cpus_of(psutil.Process())


def _groups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 2 or in version 1's tree for the controller."""
    for line in _words(_MEMBERSHIP):
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                yield _CGROUPS / controllers / level


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []

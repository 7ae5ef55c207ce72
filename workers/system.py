"""Everything that differs between Linux and other POSIX systems."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import signal
import struct
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

import psutil

# The variable lets the tests run the portable route on Linux.
LINUX = sys.platform == "linux" and not os.environ.get("RUNFLAT_PORTABLE")

StartMethod = Literal["auto", "fork", "forkserver", "spawn"]
# What "auto" means for a job with nothing of the user's, and for any other. Apple's libraries do not survive a fork.
CLEAN_START_METHOD: StartMethod = "spawn" if sys.platform == "darwin" else "forkserver"
USERS_START_METHOD: StartMethod = "fork" if LINUX else CLEAN_START_METHOD

# Asks a stuck worker for its stack. Not SIGUSR1 or SIGUSR2, which schedulers send to whole jobs.
DUMP_SIGNAL = signal.SIGVTALRM

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MFD_CLOEXEC = 1
_F_OFD_SETLK, _F_OFD_SETLKW = 37, 38
_FLOCK = struct.Struct("hhqqi4x")  # the kind, whence, start, length and pid
_PR_SET_CHILD_SUBREAPER = 36
_FUTEX = {"x86_64": "202", "aarch64": "98"}.get(os.uname().machine)
_PRIVATE_WAITS = (0x80, 0x89, 0x189)  # FUTEX_WAIT and FUTEX_WAIT_BITSET, on memory that no other process has
_libc = ctypes.CDLL(None, use_errno=True)


def anonymous_file(label: str = "runflat") -> int:
    """Open a file with no name, which needs no /dev/shm and goes with its last user."""
    if LINUX:
        # Not os.memfd_create, which conda-forge's Python is built without.
        if (fd := _libc.memfd_create(label.encode(), _MFD_CLOEXEC)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return int(fd)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def grow(fd: int, size: int, new_size: int) -> None:
    """Claim the space now, so that a shortage is an OSError here and not a bus error later."""
    if LINUX:
        os.posix_fallocate(fd, size, new_size - size)
        return
    zeros = memoryview(bytes(1 << 20))
    while size < new_size:
        size += os.pwrite(fd, zeros[: new_size - size], size)


def map_shared(fd: int, size: int) -> mmap.mmap:
    # One call fills the page table far faster than a fault for each page.
    return mmap.mmap(fd, size, flags=mmap.MAP_SHARED | (mmap.MAP_POPULATE if LINUX else 0))


@contextlib.contextmanager
def byte_locked(fd: int, offset: int, *, wait: bool) -> Iterator[bool]:
    """Gives False if another process has the lock. The kernel ends a lock when its process dies.

    A POSIX lock also ends when its process closes any descriptor of the file, as a worker does with the copies that
    come with its first tasks. So on Linux the lock belongs to a descriptor of its own.
    """
    own = os.open(f"/proc/self/fd/{fd}", os.O_RDWR) if LINUX else fd

    def set_lock(is_on: bool) -> bool:
        with contextlib.suppress(BlockingIOError, PermissionError):
            if LINUX:
                lock = _FLOCK.pack(fcntl.F_WRLCK if is_on else fcntl.F_UNLCK, os.SEEK_SET, offset, 1, 0)
                fcntl.fcntl(own, _F_OFD_SETLKW if wait else _F_OFD_SETLK, lock)
            else:
                fcntl.lockf(own, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB) if is_on else fcntl.LOCK_UN, 1, offset)
            return True
        return False

    try:
        yield set_lock(True)
    finally:
        set_lock(False)  # closing is not enough if a thread has forked
        if LINUX:
            os.close(own)


def kill_group_when_closed(lifeline: int) -> None:
    """Have the kernel kill this process group when the pipe's other end closes, whatever the group is doing.

    Elsewhere the template does it when it sees the end of the pipe.
    """
    if LINUX:
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, getattr(fcntl, "F_SETSIG", 10), signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def keep_descendants() -> None:
    """Make it possible to tell later which processes this one has started, directly or not.

    On Linux it adopts their orphans, whatever their session. Elsewhere it leads a group, which they can leave.
    """
    if LINUX:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    elif os.getpgrp() != os.getpid():
        os.setpgid(0, 0)


def children(pid: int) -> set[int]:
    """On Linux; elsewhere none. Not psutil's, which reads every process of the machine."""
    found: set[int] = set()
    with contextlib.suppress(OSError):  # the process is gone
        for thread in os.listdir(f"/proc/{pid}/task") if LINUX else ():
            with contextlib.suppress(OSError):
                found.update(map(int, Path(f"/proc/{pid}/task/{thread}/children").read_bytes().split()))
    return found


def kill_orphans(dead: Collection[int], spared: Collection[int]) -> None:
    """Kill what this process's `dead` children had started. Its `spared` children keep theirs.

    It never waits, since a process that is stuck on a disk may take for ever to die. Call it again at each SIGCHLD.
    """
    for pid in () if LINUX else dead:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    for pid in children(os.getpid()).difference(spared):
        _kill({pid} | _descendants(pid))
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def kill_all_below(leader: int) -> None:
    """Kill all that the leader of a session has started, directly or not."""
    killed = {leader}
    while found := (_descendants(leader) if LINUX else _session(leader)) - killed:  # one may have forked meanwhile
        _kill(found)
        killed |= found


def _descendants(pid: int) -> set[int]:
    return {each for child in children(pid) for each in (child, *_descendants(child))}


def _session(leader: int) -> set[int]:
    members = set()
    for pid in filter(None, psutil.pids()):  # to getsid, 0 means the caller
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader:
                members.add(pid)
    return members


def _kill(pids: Collection[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def is_deadlocked(pid: int) -> bool:
    """Whether the process's only thread waits for a lock with no time limit, so that nothing can ever wake it."""
    with contextlib.suppress(OSError, ValueError):
        call, _, operation, _, limit, *_ = Path(f"/proc/{pid}/syscall").read_text().split()
        waits = call == _FUTEX and int(operation, 16) in _PRIVATE_WAITS and not int(limit, 16)
        return waits and len(os.listdir(f"/proc/{pid}/task")) == 1
    return False


def keep_freed_memory() -> None:
    """Stop glibc from handing image-sized blocks back, only to fault them in again for the next sample."""
    if LINUX:
        with contextlib.suppress(AttributeError):  # another C library
            _libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            _libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)

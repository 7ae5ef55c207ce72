"""A segment that all of one user's processes on a machine share, whoever started them.

A file in /dev/shm would outlive a killed job, and containers keep that folder small. So the memory stays nameless. Each
process that has it holds a numbered socket with an abstract name, which ends with it. A newcomer learns the id of one
of them from its socket, and opens its descriptor through /proc. Nothing is ever sent.
"""

import contextlib
import os
import socket
import struct
import time

from runflat.workers import system
from runflat.workers.interrupts import uninterrupted, when_dropped
from runflat.workers.segment import Segment

_CREDENTIALS = struct.Struct("3i")  # the process, its user and its group
_SOCKETS = 64  # further processes share the segment without one
_TRIES = 500  # about a second, since a busy machine may keep the first process off its core
_holders: dict[int, tuple[socket.socket, object]] = {}  # by descriptor, each with what closes it


@uninterrupted()
def machine_segment(name: str) -> Segment:
    """Where it cannot be shared, as on macOS or between containers, it is this process's own."""
    name = f"runflat-{os.getuid()}-{name}"
    with contextlib.suppress(OSError):
        for _ in range(_TRIES if system.LINUX else 0):
            if segment := next(filter(None, (_borrow(name, number) for number in range(_SOCKETS))), None):
                any(_announce(segment, name, number) for number in range(_SOCKETS))
                return segment
            # Of those that found nobody, only one gets the first number.
            if _announce(segment := Segment(fd=system.anonymous_file(name)), name, 0):
                return segment
            del segment
            time.sleep(0.001)
    return Segment()


def _announce(segment: Segment, name: str, number: int) -> bool:
    """False if another process has that number."""
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0{name}-{number}")
        holder.listen(socket.SOMAXCONN)
    except OSError:
        holder.close()
        return False
    _holders[holder.fileno()] = holder, when_dropped(segment, socket.SocketType.close, holder)  # the close in C
    return True


def _borrow(name: str, number: int) -> Segment | None:
    """From the process that has this number. None if there is none. Raises PermissionError if it is out of reach."""
    with socket.socket(socket.AF_UNIX) as asker:
        asker.setblocking(False)
        if asker.connect_ex(f"\0{name}-{number}"):
            return None
        pid, user, _ = _CREDENTIALS.unpack(asker.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    if not pid or user != os.getuid():  # the id is 0 for a process in another container
        raise PermissionError(name)
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if _is_named(link := f"/proc/{pid}/fd/{entry}", name):
                    segment = Segment(fd=os.open(link, os.O_RDWR))
                    if _is_named(f"/proc/self/fd/{segment.fd}", name):  # by now, that entry may be another file
                        return segment
    return None


def _is_named(link: str, name: str) -> bool:
    return os.readlink(link) == f"/memfd:{name} (deleted)"


def _drop_sockets() -> None:
    """In a fork they would go on naming the parent, after it has let go of the segment."""
    for holder, _ in _holders.values():
        holder.close()


os.register_at_fork(after_in_child=_drop_sockets)

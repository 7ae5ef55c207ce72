"""A segment that all of one user's processes on a machine share, whoever started them.

A file in /dev/shm would outlive a killed job, and containers keep that folder small. So the memory stays nameless. The
first process holds a socket with an abstract name, which ends with it. The others learn its id from that socket, and
open its descriptor through /proc. Nothing is ever sent.
"""

import contextlib
import os
import socket
import struct
import time
import weakref

from runflat.workers import system
from runflat.workers.interrupts import uninterrupted
from runflat.workers.segment import Segment

_CREDENTIALS = struct.Struct("3i")  # the process, its user and its group
_TRIES = 100


@uninterrupted()
def machine_segment(name: str) -> Segment:
    """Where it cannot be shared, as on macOS or between containers, it is this process's own."""
    name = f"runflat-{os.getuid()}-{name}"
    for _ in range(_TRIES if system.LINUX else 0):
        try:
            return _offer(name) or _join(name)
        except ConnectionRefusedError:  # its holder is about to listen, or has just ended
            time.sleep(0.001)
        except OSError:
            break
    return Segment()


def _offer(name: str) -> Segment | None:
    """None if another process was first."""
    with contextlib.ExitStack() as on_failure:
        holder = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        try:
            holder.bind(f"\0{name}")
        except OSError:
            return None
        segment = Segment(fd=system.anonymous_file(name))
        holder.listen(socket.SOMAXCONN)
        weakref.finalize(segment, on_failure.pop_all().close)
        return segment


def _join(name: str) -> Segment:
    with socket.socket(socket.AF_UNIX) as asker:
        asker.setblocking(False)
        asker.connect(f"\0{name}")
        pid, user, _ = _CREDENTIALS.unpack(asker.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    for entry in os.listdir(f"/proc/{pid}/fd") if user == os.getuid() else ():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link := f"/proc/{pid}/fd/{entry}") == f"/memfd:{name} (deleted)":
                return Segment(fd=os.open(link, os.O_RDWR))
    raise FileNotFoundError(name)

"""Small messages between two processes."""

import array
import os
import pickle
import socket
from collections.abc import Sequence
from typing import Any

MAX_MESSAGE = 1 << 15
MAX_DESCRIPTORS = 253  # in one message, on Linux
_RIGHTS_SPACE = socket.CMSG_SPACE(MAX_DESCRIPTORS * array.array("i").itemsize)


class Channel:
    """One end of a datagram socket pair. A message and its descriptors arrive whole or not at all.

    So a killed process never leaves half a message, and two readers can race for one without a lock.
    """

    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        self._socket.setblocking(True)  # whatever socket.setdefaulttimeout says

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        for end in ends:
            for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
                end.setsockopt(socket.SOL_SOCKET, option, 8 * MAX_MESSAGE)
        return cls(ends[0].detach()), cls(ends[1].detach())

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: tuple[Any, ...], fds: Sequence[int] = ()) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
        self._socket.sendmsg([pickle.dumps(message)], rights)

    def receive(self, flags: int = 0) -> tuple[tuple[Any, ...], list[int]]:
        """Wait for a message. The caller owns the descriptors."""
        data, rights, _, _ = self._socket.recvmsg(MAX_MESSAGE, _RIGHTS_SPACE, flags)
        return pickle.loads(data), [fd for _, _, fds in rights for fd in array.array("i", fds)]

    def take(self) -> tuple[Any, ...] | None:
        """The next message if there is one, without its descriptors."""
        try:
            message, fds = self.receive(socket.MSG_DONTWAIT)
        except (BlockingIOError, ConnectionError):
            return None
        for fd in fds:  # macOS installs them even for a plain recv
            os.close(fd)
        return message

    def close(self) -> None:
        self._socket.close()

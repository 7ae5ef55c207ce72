"""This process's side of `server.py`. The server starts with the first call, and a fork starts its own."""

import contextlib
import errno
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runflat.storage import server
from runflat.storage.urls import Url

_SOCKET_BYTES = 4 << 20
_MAX_STARTS = 3  # for one call
_numbers = itertools.count()


class Call:
    """One of the server's operations on a file. Its reply is thrown away if nobody keeps the call."""

    __slots__ = ("__weakref__", "connection", "file", "reply", "request")

    def __init__(self, operation: str, file: str, *arguments: object) -> None:
        self.file = file
        self.request = next(_numbers), operation, (place_of(file), *arguments)
        self.connection: _Connection | None = None
        self.reply: tuple[Any, Any, bytes] | None = None

    def result(self) -> tuple[Any, bytes]:
        """Raises OSError for trouble with the file or the storage, and ValueError for options that cannot work."""
        for _ in range(_MAX_STARTS):
            with in_use(), contextlib.suppress(ConnectionError):  # the server was killed
                if not self.reply and not (self.connection and self.connection.is_open):
                    start([self])
                while not self.reply and self.connection:
                    self.connection.receive(self)
        if not self.reply:
            raise OSError(errno.EIO, "The process that reads files dies each time, perhaps for memory", str(self.file))
        error, value, data = self.reply
        if error:
            raise OSError(*error, str(self.file)) if error[0] else ValueError(f"Cannot read {self.file}: {error[1]}.")
        return value, data


class _Connection:
    def __init__(self) -> None:
        self._calls: weakref.WeakValueDictionary[int, Call] = weakref.WeakValueDictionary()
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self.socket, theirs = socket.socketpair()
        with theirs, _ctrl_c_blocked():
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            command = [sys.executable, server.__file__, str(theirs.fileno()), *sys.path]
            environment = {"TOKIO_WORKER_THREADS": "1", "PYTHONSAFEPATH": "1"} | dict(os.environ)
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], env=environment
            )
        self.socket.settimeout(None)  # whatever default the program has set
        self.is_open = True

    def send(self, calls: Sequence[Call]) -> None:
        for call in calls:
            call.connection, self._calls[call.request[0]] = self, call
        with self._sending, self._closed_on_error():
            self.socket.sendall(pickle.dumps([call.request for call in calls]))

    def receive(self, awaited: Call) -> None:
        """At most one reply, to any call."""
        if self._receiving.locked():  # by a thread that may receive this reply, and then wait long for its own
            return time.sleep(0.001)
        with self._receiving, self._closed_on_error():
            if awaited.reply:  # another thread has received it
                return
            message_size, data_size = server.HEADER.unpack(self._exactly(server.HEADER.size))
            number, error, value = pickle.loads(self._exactly(message_size))
            reply = error, value, self._exactly(data_size)
            if call := self._calls.pop(number, None):
                call.reply = reply

    @contextlib.contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        """Half a message may have gone or come."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and error.errno == errno.EBADF:  # another thread has closed a loader
                raise ConnectionError from None
            raise

    def close(self) -> None:
        """A second call finishes one that Ctrl-C has cut short."""
        self.is_open = False
        self.process.kill()
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a thread may be stuck in a stalled disk
            self.process.wait(1)

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not self.is_open or not (part := self.socket.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionError
            data += part
        return data


@contextlib.contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A new process inherits this. A terminal's Ctrl-C reaches the server too, and would end it while Python starts."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_connection: _Connection | None = None
_lock = threading.RLock()
_users: set[object] = set()


def place_of(file: str) -> server.Place:
    return (*file.access, file.path) if isinstance(file, Url) else os.path.abspath(file)


def start(calls: Iterable[Call]) -> None:
    """Have the server begin on these, in their order. A call that was not started starts with its `result`."""
    global _connection
    with _lock:
        if not (_connection and _connection.is_open):
            _connection = _Connection()
        connection = _connection
    with contextlib.suppress(ConnectionError):  # `result` starts them again
        connection.send(list(calls))


def stop() -> None:
    """End the server. Calls that still wait for it start another."""
    if _connection:
        _connection.close()


def stop_if_idle() -> None:
    """For a finalizer, which may run at any moment."""
    if not _users:
        stop()


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    """Keeps `stop_if_idle` from ending the server, where a new one could not go on with the work."""
    user = object()
    try:
        _users.add(user)
        yield
    finally:
        _users.discard(user)


def _leave_to_the_parent() -> None:
    global _connection, _lock
    if _connection:
        _connection.is_open, _connection.process.returncode = False, 0
        _connection.socket.close()
    _connection, _lock = None, threading.RLock()


os.register_at_fork(after_in_child=_leave_to_the_parent)

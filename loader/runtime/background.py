"""A pass's thread, for what can be done during the training loop's step: copying a batch, and sending tasks."""

import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from runflat.workers import uninterrupted

_all: "weakref.WeakSet[Background]" = weakref.WeakSet()


class Call:
    """It holds its function, and so a batch's memory, until that has returned."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._functions = [function]
        # Not a Future, whose lock Ctrl-C can leave held.
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome.put((self._functions.pop()(), None))
        except BaseException as error:
            self._outcome.put((None, error))

    def result(self) -> Any:
        value, error = self._outcome.get()
        if error:
            raise error
        return value


class Background:
    """Makes calls in their order. The thread starts when there is one to make, also after `stop`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._calls: SimpleQueue[Call | None] | None = None
        _all.add(self)

    def start(self, function: Callable[[], Any]) -> Call:
        call = Call(function)
        with self._lock:
            (self._calls or self._start_thread()).put(call)
        return call

    def stop(self, *, wait: bool = True) -> None:
        """End the thread, once it has made the calls that were started."""
        with self._lock:
            thread = self._thread
            if self._calls:
                with uninterrupted():
                    self._calls.put(None)
                    self._calls = None
        if wait and thread and thread is not threading.current_thread():  # the garbage collector may run in it
            thread.join()

    @uninterrupted()
    def _start_thread(self) -> "SimpleQueue[Call | None]":
        calls: SimpleQueue[Call | None] = SimpleQueue()
        thread = threading.Thread(target=_serve, args=(calls, self._thread), name="runflat-background", daemon=True)
        thread.start()
        self._thread, self._calls = thread, calls
        return calls


def stop_all() -> None:
    for background in list(_all):
        background.stop()


def _serve(calls: "SimpleQueue[Call | None]", earlier: threading.Thread | None) -> None:
    if earlier:
        earlier.join()
    while call := calls.get():
        call.run()
        del call


os.register_at_fork(before=stop_all, after_in_child=_all.clear)  # a fork would inherit the locks that a call holds

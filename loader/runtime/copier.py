"""The thread that pins batches and copies them to a device, while the training loop works on the one before."""

import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from runflat.runtime.delivery import Delivery
from runflat.workers import uninterrupted

_copiers: "weakref.WeakSet[Copier]" = weakref.WeakSet()


class Copy:
    """One batch. It holds the worker's memory until the copy has ended."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        # Not a Future, whose lock Ctrl-C can leave held.
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self, send: Callable[[Any], Any]) -> None:
        try:
            outcome = send(self._batch), None
        except BaseException as error:
            self._outcome.put((None, error))
        else:
            self._batch = None
            self._outcome.put(outcome)

    def result(self) -> Any:
        sent, error = self._outcome.get()
        if error:
            raise error
        return sent


class Copier:
    """That of one pass. Its thread starts when there is work, and never touches the pool or the position."""

    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery
        self._lock = threading.RLock()
        self._running: tuple[threading.Thread, SimpleQueue[Copy | None]] | None = None
        _copiers.add(self)

    def start(self, batch: Any) -> Copy:
        copy = Copy(batch)
        with self._lock:
            (self._running or self._start_thread())[1].put(copy)
        return copy

    def stop(self) -> None:
        """End the thread, once it has made the copies that were started. `start` may follow."""
        if not self._running:
            return
        with uninterrupted(), self._lock:
            running, self._running = self._running, None
            if running:
                running[1].put(None)
        if running and running[0] is not threading.current_thread():  # the garbage collector may run in it
            running[0].join()

    @uninterrupted()
    def _start_thread(self) -> "tuple[threading.Thread, SimpleQueue[Copy | None]]":
        copies: SimpleQueue[Copy | None] = SimpleQueue()
        thread = threading.Thread(target=_serve, args=(self._delivery, copies), name="runflat-copier", daemon=True)
        thread.start()
        self._running = running = thread, copies
        return running


def stop_copiers() -> None:
    """Those of all loaders: a fork inherits the locks that their threads hold."""
    for copier in list(_copiers):
        copier.stop()


def _serve(delivery: Delivery, copies: "SimpleQueue[Copy | None]") -> None:
    is_ready = False

    def send(batch: Any) -> Any:
        nonlocal is_ready
        if not is_ready:  # here, so that its error reaches the loop
            delivery.enter_thread()
            is_ready = True
        return delivery.send(batch)

    while copy := copies.get():
        copy.run(send)
        del copy


os.register_at_fork(after_in_child=_copiers.clear)

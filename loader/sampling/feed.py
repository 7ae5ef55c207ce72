"""Where a pass gets its next batch to plan: at once, or from a thread that reads ahead."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Feed(Generic[Item]):
    """An error ends it like any other end. It waits in `error` until all before it has been delivered."""

    def __init__(self, source: Iterator[Item]) -> None:
        self.error: BaseException | None = None
        self._source = source
        self._peeked: deque[Item] = deque()

    def take(self, *, wait: bool) -> Item | None:
        """None at the end; and without `wait`, also if nothing has been read yet."""
        return self._peeked.popleft() if self.peek(1) else None

    def peek(self, count: int) -> list[Item]:
        """The next ones, which stay to be taken."""
        try:
            self._peeked.extend(islice(self._source, max(count - len(self._peeked), 0)))
        except Exception as error:
            self.error = error
        return list(islice(self._peeked, count))

    def stop(self) -> None:
        """Nothing is read unless it is taken."""


class ThreadedFeed(Feed[Item]):
    def __init__(self, source: Iterator[Item], size: int) -> None:
        super().__init__(source)
        self._ready: queue.SimpleQueue[Item | None] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[bool] = queue.SimpleQueue()  # its put is safe in a finalizer
        self._stopped = False
        for _ in range(size):
            self._room.put(True)
        threading.Thread(target=self._read, name="runflat-reader", daemon=True).start()

    def take(self, *, wait: bool) -> Item | None:
        with contextlib.suppress(queue.Empty):
            if (item := self._ready.get(wait)) is None:
                self._ready.put(None)  # the end stays the end
            self._room.put(True)
            return item
        return None

    def peek(self, count: int) -> list[Item]:
        return []

    def stop(self) -> None:
        """A thread that is blocked in the source ends when the source returns."""
        self._stopped = True
        self._room.put(True)

    def _read(self) -> None:
        try:
            while self._room.get() and not self._stopped and (item := next(self._source, None)) is not None:
                self._ready.put(item)
        except BaseException as error:
            self.error = error
        finally:
            self._source = iter(())  # which lets a generator close its files
            self._ready.put(None)

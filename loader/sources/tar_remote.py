"""A remote shard as a file to scan, fetched in large pieces from start to end."""

from collections.abc import Callable

from runflat.storage import client
from runflat.storage.client import Call
from runflat.storage.parts import Stamp
from runflat.storage.urls import Url

PIECE = 8 << 20


class RemoteShard:
    """The next piece is on its way while one is scanned. `on_progress` is called before each."""

    def __init__(self, url: Url, stamp: Stamp, on_progress: Callable[[], object]) -> None:
        self.name, self._stamp, self._on_progress = url, stamp, on_progress
        self._position = 0
        self._calls: dict[int, Call] = {}

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, /) -> int:
        self._position = position
        return position

    def read(self, count: int, /) -> bytes:
        data, end = b"", min(self._position + count, self._stamp[0])
        while self._position < end:
            number, start = divmod(self._position, PIECE)
            data += (more := self._piece(number)[start : start + end - self._position])
            self._position += len(more)
        return data

    def _piece(self, number: int) -> bytes:
        size = self._stamp[0]
        if number not in self._calls or (number + 1 not in self._calls and (number + 1) * PIECE < size):
            self._on_progress()
            # The one before stays, since the scan steps back to a header that it has just read.
            calls = {each: call for each, call in self._calls.items() if abs(each - number) <= 1}
            new = [each for each in (number, number + 1) if each not in calls and each * PIECE < size]
            calls |= {each: Call("read", self.name, each * PIECE, min(size, (each + 1) * PIECE)) for each in new}
            self._calls = calls
            client.start(calls[each] for each in new)
        try:
            stamp, data = self._calls[number].result()
        except ValueError as error:  # which a scan would take for a bad header
            raise OSError(str(error)) from None
        if stamp != self._stamp or len(data) != min(PIECE, size - number * PIECE):
            raise OSError(f"{self.name} changed while it was indexed. Make the TarShards again once it is written.")
        return data

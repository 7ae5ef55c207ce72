"""Sequences kept in a few arrays, which workers share. A Python list would be copied into each of them."""

import pickle
import zlib
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from runflat.storage.urls import redacted


class PackedBytes:
    def __init__(self, items: Iterable[bytes]) -> None:
        items = list(items)
        self._bytes = np.frombuffer(b"".join(items), np.uint8)
        self._starts = np.cumsum([0, *map(len, items)])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def raw(self, index: int) -> bytes:
        index = range(len(self))[index]
        return self._bytes[self._starts[index] : self._starts[index + 1]].tobytes()


class PackedStrings(PackedBytes):
    def __init__(self, strings: Iterable[str]) -> None:
        # A file's name that is not valid text has surrogates in it.
        super().__init__(string.encode(errors="surrogatepass") for string in strings)

    def __getitem__(self, index: int) -> str:
        return self.raw(index).decode(errors="surrogatepass")

    def path_checksums(self) -> NDArray[np.uint32]:
        """One for each path. Absolute ones count from the folder that has them all, since that may move."""
        data = self._bytes.tobytes()
        names = [data[start:end] for start, end in pairwise(self._starts.tolist())]
        if has_urls := b"://" in data:
            names = [redacted(self[n]).encode(errors="replace") if b"?" in x else x for n, x in enumerate(names)]
        if absolute := [name for name in names if name[:1] == b"/" or (has_urls and b"://" in name)]:
            folder, last = min(absolute).rpartition(b"/")[0] + b"/", max(absolute)
            while not last.startswith(folder):
                folder = folder[: folder.rfind(b"/", 0, -1) + 1]
            names = [name.removeprefix(folder) for name in names]
        return np.fromiter(map(zlib.crc32, names), np.uint32, len(names))


class PackedValues(PackedBytes):
    def __init__(self, values: Iterable[object]) -> None:
        super().__init__(map(pickle.dumps, values))

    def __getitem__(self, index: int) -> object:
        return pickle.loads(self.raw(index))

"""Sequences kept in a few arrays, which workers share. A Python list would be copied into each of them."""

import pickle
from collections.abc import Iterable

import numpy as np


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


class PackedValues(PackedBytes):
    def __init__(self, values: Iterable[object]) -> None:
        super().__init__(map(pickle.dumps, values))

    def __getitem__(self, index: int) -> object:
        return pickle.loads(self.raw(index))

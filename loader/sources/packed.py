"""Sequences kept in a few arrays, which workers share. A Python list would be copied into each of them."""

import os
from collections.abc import Iterable

import numpy as np


class PackedStrings:
    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [os.fsencode(string) for string in strings]
        self._bytes = np.frombuffer(b"".join(encoded), np.uint8)
        self._starts = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> str:
        index = range(len(self))[index]
        return os.fsdecode(self._bytes[self._starts[index] : self._starts[index + 1]].tobytes())

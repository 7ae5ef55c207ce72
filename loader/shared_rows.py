"""The rows of the latest row groups, in memory that a rank's workers share.

    header | where each group's entries lie | a flag | a ring of rows and entries, the newest over the oldest

Readers take no lock. Each row has a checksum, so one that was overwritten, or whose writer died, is simply missing.
"""

import contextlib
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash

from runflat.workers import Segment, byte_locked

_HEADER = struct.Struct("<QQ")  # the ring's size, and the next free place in it
_OFFSET = struct.Struct("<Q")
_ENTRY = struct.Struct("<QQQQ")  # the row's index, offset, size and checksum
_allocating = threading.Lock()  # on macOS, the kernel's locks do not keep one process's threads apart


class _Memory(Segment):
    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's workers get the same memory. Any other copy of the source starts with none."""
        return _Memory, ()


class SharedRows:
    def __init__(self, groups: int) -> None:
        self._memory: Segment = _Memory()
        self._flag = _HEADER.size + groups * _OFFSET.size
        self._ring = self._flag + _OFFSET.size

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._memory.__class__ = _Memory  # it reaches a worker as a plain Segment

    @property
    def capacity(self) -> int:
        return self._read(_HEADER, 0)[0]

    @property
    def name_files(self) -> bool:
        """Whether any process has met a row that only names its image."""
        return bool(self._read(_OFFSET, self._flag)[0])

    def note_named_file(self) -> None:
        self._memory.write(_OFFSET.pack(1), self._flag)

    def grow(self, capacity: int) -> None:
        """Memory is taken only as rows come."""
        with self._header_locked():
            size, free = self._read(_HEADER, 0)
            self._memory.write(_HEADER.pack(max(size, capacity), free), 0)

    def get(self, group: int, row: int, index: int) -> bytes | None:
        """`row` counts within the group, and `index` within the source."""
        if not (entries := self._read(_OFFSET, _HEADER.size + group * _OFFSET.size)[0]):
            return None
        owner, offset, size, checksum = self._read(_ENTRY, entries + row * _ENTRY.size)
        if owner != index + 1 or offset + size > self._memory.size:
            return None
        data = os.pread(self._memory.fd, size, offset)
        return data if xxhash.xxh3_64_intdigest(data, index) == checksum else None

    def put(self, group: int, first_index: int, pieces: Iterable[list[bytes]]) -> None:
        """The group's rows, a few at a time. None of them is found until the last has come."""
        entries, index = bytearray(), first_index
        for rows in pieces:
            offset = self._allocate(sum(map(len, rows)))
            self._memory.write(b"".join(rows), offset)
            for data in rows:
                entries += _ENTRY.pack(index + 1, offset, len(data), xxhash.xxh3_64_intdigest(data, index))
                index, offset = index + 1, offset + len(data)
        self._memory.write(memoryview(entries), offset := self._allocate(len(entries)))
        self._memory.write(_OFFSET.pack(offset), _HEADER.size + group * _OFFSET.size)

    def claim(self, group: int) -> contextlib.AbstractContextManager[bool]:
        """Gives False if another process has claimed the group."""
        return byte_locked(self._memory.fd, 1 + group, wait=False)

    def _allocate(self, size: int) -> int:
        with self._header_locked():
            capacity, free = self._read(_HEADER, 0)
            start = free if free + size <= capacity else 0
            self._memory.reserve(self._ring + start + size)
            self._memory.write(_HEADER.pack(capacity, start + size), 0)
        return self._ring + start

    def _read(self, layout: struct.Struct, offset: int) -> tuple[int, ...]:
        return layout.unpack(os.pread(self._memory.fd, layout.size, offset).ljust(layout.size, b"\0"))

    @contextlib.contextmanager
    def _header_locked(self) -> Iterator[None]:
        with _allocating, byte_locked(self._memory.fd, 0, wait=True):
            yield


def _unlock() -> None:
    global _allocating
    _allocating = threading.Lock()


os.register_at_fork(after_in_child=_unlock)

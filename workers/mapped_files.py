"""Which file lies behind a mapped array. Workers map it again by its path, which may by then name another file."""

import bisect
import functools
import hashlib
import mmap
import os
import weakref
from typing import NamedTuple

from runflat.workers import system
from runflat.workers.errors import WorkerError

FileId = tuple[int, int]  # device and inode
_PIECES, _PIECE_BYTES = 16, 4096
_first_seen: "weakref.WeakKeyDictionary[mmap.mmap, FileId | None]" = weakref.WeakKeyDictionary()


class Region(NamedTuple):
    """A line of /proc/self/maps."""

    start: int
    is_shared_for_writing: bool
    offset: int
    path: str  # as it is now: a file that was removed or replaced has " (deleted)" after it


class MappedFiles:
    """The files that one job maps."""

    def __init__(self) -> None:
        self.ids: dict[str, FileId] = {}

    def add(self, path: str, mapping: mmap.mmap, address: int) -> bool:
        """Note the file, unless the path no longer names the one that is mapped at this address."""
        if mapping not in _first_seen:
            region = self.region_at(address)
            _first_seen[mapping] = file_id(region.path if region else path)
        mapped = _first_seen[mapping]
        if mapped is None or mapped != file_id(path):
            return False
        self.ids[path] = mapped
        return True

    def region_at(self, address: int) -> Region | None:
        """None where the system does not tell."""
        position = bisect.bisect(self._regions, address, key=lambda region: region.start)
        return self._regions[position - 1] if position else None

    @functools.cached_property
    def _regions(self) -> list[Region]:
        if not system.LINUX or not os.path.exists("/proc/self/maps"):
            return []
        with open("/proc/self/maps", "rb") as file:
            lines = [os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in file]
        return [
            Region(int(span.partition("-")[0], 16), "w" in mode and "s" in mode, int(offset, 16), "".join(path))
            for span, mode, offset, _, _, *path in lines
        ]


def file_id(path: str) -> FileId | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def check_unchanged(ids: dict[str, FileId]) -> None:
    for path, expected in ids.items():
        if file_id(path) != expected:
            raise WorkerError(
                f"{path} was replaced or removed during this pass, so a new worker cannot map the values that the "
                "dataset holds. Start a new pass, and replace such files only between passes."
            )


def fingerprint(path: str) -> tuple[FileId, bytes]:
    """The file's id, and what a copy on another machine is known by: its size and some pieces from end to end."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        digest = hashlib.blake2b(str(status.st_size).encode(), digest_size=16)
        for piece in range(_PIECES):
            start = max(0, status.st_size - _PIECE_BYTES) * piece // (_PIECES - 1)
            digest.update(os.pread(file.fileno(), _PIECE_BYTES, start))
    return (status.st_dev, status.st_ino), digest.digest()

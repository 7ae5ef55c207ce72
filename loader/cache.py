"""The `cache` argument, and where its pixels are kept."""

import os
import shutil
import weakref
from collections.abc import Sized
from dataclasses import dataclass

from runflat import checks
from runflat.sampling.sharding import local_ranks
from runflat.transforms import Decode, Transform
from runflat.transforms.cache import PixelCache
from runflat.transforms.codecs.jpeg import CleanFiles
from runflat.transforms.store import FORMAT_VERSION, Store, table_bytes
from runflat.workers import Segment, available_memory, uninterrupted

_FOLDER_SLOTS = 1 << 22  # part of the format; the table is sparse, and takes space only where it is used
_STREAM_SLOTS = 1 << 18
_MAX_CLEAN_FILES, _STREAMS_CLEAN_FILES = 1 << 22, 1 << 17
_SLOTS_PER_SAMPLE = 8  # in a fuller table, some images find no slot near their own


@dataclass(frozen=True)
class Cache:
    """Keep decoded images, so that only the first epoch decodes them. Give it to a loader as `cache=`.

    Args:
        folder: Where to keep them, for other loaders and later runs too. By default they are kept in memory.
        budget: The most bytes to use, by default half of what is free. Other images are decoded each time.
        max_side: Keep larger images scaled down to this many pixels.
    """

    folder: str | os.PathLike[str] | None = None
    budget: int | None = None
    max_side: int | None = None

    def __post_init__(self) -> None:
        if self.folder == "memory":  # as in cache="memory"
            object.__setattr__(self, "folder", None)
        if self.folder is not None:  # now, since the program may change its directory
            object.__setattr__(self, "folder", os.path.abspath(os.path.expanduser(self.folder)))
        if isinstance(self.budget, float) and self.budget.is_integer():  # as in 20e9
            object.__setattr__(self, "budget", int(self.budget))
        for name in ("budget", "max_side"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.integer(name, getattr(self, name), 1))

    @classmethod
    def of(cls, value: object) -> "Cache | None":
        """From any `value` that a loader's `cache` argument takes."""
        if value is None or isinstance(value, Cache):
            return value
        if not isinstance(value, (str, os.PathLike)):
            raise TypeError(f'cache must be "memory", a folder or a Cache(...), not {value!r}.')
        return cls(value)


@dataclass(frozen=True)
class Storage:
    """A cache's place, as workers get it."""

    cache: Cache
    place: Segment | str
    slots: int
    budget: int
    floor: int  # stop adding below this much free space: other loaders and programs take from it too

    @classmethod
    def make(cls, cache: Cache, samples: int | None) -> "Storage":
        if cache.folder is None:
            slots = _STREAM_SLOTS if samples is None else min(_SLOTS_PER_SAMPLE * samples + 64, _FOLDER_SLOTS)
            free = available_memory()
            budget = cache.budget or free // 2 // local_ranks()
            return cls(cache, Segment(table_bytes(slots)), slots, budget, free // (20 if cache.budget else 4))
        folder = os.fspath(cache.folder)
        path = os.path.join(folder, f"pixels-v{FORMAT_VERSION}.bin")
        try:
            with uninterrupted():
                os.close(_open(path))
            free, used = shutil.disk_usage(folder).free, os.stat(path).st_blocks * 512
        except OSError as error:
            raise ValueError(f"Cannot use {folder} as a cache: {error}. Name a folder to write in.") from error
        # What the file holds already counts as free, or each run would take half of the rest.
        return cls(cache, path, _FOLDER_SLOTS, cache.budget or (free + used) // 2, min(free // 4, 1 << 30))

    def open(self) -> PixelCache:
        if isinstance(self.place, Segment):
            store = Store(self.place.fd, self.slots, self.budget, self._has_room, verify=False)
        else:
            with uninterrupted():
                store = Store(fd := _open(self.place), self.slots, self.budget, self._has_room, verify=True)
                weakref.finalize(store, os.close, fd)
        return PixelCache(store, self.cache.max_side)

    def _has_room(self) -> bool:
        if isinstance(self.place, Segment):
            return available_memory() > self.floor
        try:
            return shutil.disk_usage(os.path.dirname(self.place)).free > self.floor
        except OSError:  # the folder was removed
            return False


class DecodingMemory:
    """What a loader's workers share for decoding, from pass to pass."""

    def __init__(self) -> None:
        self.clean_files: Segment | None = None
        self.storage: Storage | None = None

    def provide(self, cache: Cache | None, steps: list[Transform], dataset: Sized | None) -> None:
        """`dataset` is None for a stream."""
        decodes = _decodes(steps)
        samples = None if not decodes or dataset is None else len(dataset)
        if decodes and not self.clean_files:
            files = _STREAMS_CLEAN_FILES if samples is None else min(samples, _MAX_CLEAN_FILES)
            self.clean_files = Segment(CleanFiles.BYTES_PER_FILE * (files + 64))
        if cache != (self.storage and self.storage.cache):
            self.storage = Storage.make(cache, samples) if cache else None


def check_cache(cache: Cache | None, steps: list[Transform]) -> None:
    if cache and not _decodes(steps):
        raise ValueError("cache keeps what Decode decodes, but there is no Decode among the steps. Add it.")
    if cache and cache.folder and not os.path.isdir(cache.folder):
        checks.folder("a cache", cache.folder)  # one that exists may be read-only


def _decodes(steps: list[Transform]) -> bool:
    return any(isinstance(part, Decode) for step in steps for part in step.parts)


def _open(path: str) -> int:
    """For reading alone, if that is all that is allowed: a cache that someone else filled still serves."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    writable = os.access(path, os.W_OK) or not os.path.exists(path)
    return os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, 0o666)

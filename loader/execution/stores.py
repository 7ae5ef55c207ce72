"""Where a cache's pixels and remote files, and the seek indexes of JPEG files, are kept."""

import contextlib
import hashlib
import os
import shutil
from dataclasses import dataclass, replace
from typing import NamedTuple

from runflat.cache import Cache
from runflat.dataset import Dataset, some_keys
from runflat.execution.steps import crops, has_part
from runflat.sampling.sharding import launched_as
from runflat.transforms import Decode, Transform, kept_files
from runflat.transforms.kernels import seek_format
from runflat.transforms.store import FORMAT_VERSION, Store, table_bytes
from runflat.workers import Segment, available_memory, byte_locked, machine_segment, uninterrupted, when_dropped

_FOLDER_SLOTS = 1 << 22  # part of the format; the table is sparse, and takes space only where it is used
_STREAM_SAMPLES = 1 << 17  # that the tables are made for, where the length is unknown
_PIXEL_SLOTS, _INDEX_SLOTS = 8, 4  # for each sample: in a fuller table, some files find no slot near their own
_PIXEL_SHARE, _FILE_SHARE, _INDEX_SHARE = 1 / 2, 1 / 3, 1 / 8  # of the free memory or disk
_JOB_VARIABLES = ("MASTER_PORT", "PADDLE_MASTER", "SLURM_JOB_ID")  # launchers give all ranks of a job the same
_closers: dict[int, object] = {}  # by descriptor


@dataclass(frozen=True)
class Storage:
    """The place of a store, as workers get it."""

    place: Segment | str
    slots: int
    budget: int
    floor: int  # stop adding below this much free space: other loaders and programs take from it too
    max_side: int | None = None
    shares_budget_with: "Storage | None" = None

    @classmethod
    def in_memory(cls, name: str | None, slots: int, budget: int | None, share: float) -> "Storage":
        """With a `name`, it is shared by the machine's ranks. Without a `budget`, it takes a share of what is free."""
        free, slots = available_memory(), min(slots + 64, _FOLDER_SLOTS)
        segment = machine_segment(name) if name else Segment()
        return cls(segment, slots, budget or int(free * share), free // (20 if budget else 4))

    @classmethod
    def in_folder(cls, path: str, budget: int | None, share: float) -> "Storage":
        with uninterrupted():
            os.close(_open(path))
        free, used = shutil.disk_usage(os.path.dirname(path)).free, os.stat(path).st_blocks * 512
        # What the file holds already counts as free, or each run would take its share of the rest.
        return cls(path, _FOLDER_SLOTS, budget or int((free + used) * share), min(free // 4, 1 << 30))

    def open(self) -> Store:
        settings = self.slots, self.budget, self._has_room, _try_lock
        if isinstance(self.place, Segment):
            return Store(self.place.fd, *settings, verify=False, used_elsewhere=self._used_elsewhere)
        with uninterrupted():
            store = Store(fd := _open(self.place), *settings, verify=True, used_elsewhere=self._used_elsewhere)
            _closers[fd] = when_dropped(store, os.close, fd)
        return store

    def _used_elsewhere(self) -> int:
        if not (other := self.shares_budget_with):
            return 0
        try:
            size = os.stat(other.place.fd if isinstance(other.place, Segment) else other.place).st_size
        except OSError:  # the folder was removed
            return 0
        return max(size - table_bytes(other.slots), 0)

    def _has_room(self) -> bool:
        if isinstance(self.place, Segment):
            return available_memory() > self.floor
        try:
            return shutil.disk_usage(os.path.dirname(self.place)).free > self.floor
        except OSError:  # the folder was removed
            return False


class FileStorage(NamedTuple):
    files: Storage
    notes: Storage

    def open(self) -> kept_files.KeptFiles:
        return kept_files.KeptFiles(self.files.open(), self.notes.open())


class Stores:
    """What a loader's workers share from pass to pass: the cache's pixels and files, and JPEGs' seek indexes."""

    def __init__(self) -> None:
        self.pixels: Storage | None = None
        self.files: FileStorage | None = None
        self.indexes: Storage | None = None
        self._cache: Cache | None = None

    def provide(self, cache: Cache | None, steps: list[Transform], dataset: Dataset | None, ranks: int) -> None:
        """`dataset` is None for a stream."""
        if cache == self._cache and (self.indexes or not has_part(steps, Decode)):
            return
        samples = _STREAM_SAMPLES if dataset is None else len(dataset)
        name = _shared_name(cache, dataset) if max(ranks, launched_as().world_size) > 1 else None
        self.pixels = _pixel_storage(cache, name, samples) if cache and cache.pixels else None
        self.files = _file_storage(cache, name, samples) if cache else None
        if cache and cache.budget and (pixels := self.pixels) and (kept := self.files):
            self.pixels = replace(pixels, shares_budget_with=kept.files)
            self.files = kept._replace(files=replace(kept.files, shares_budget_with=pixels))
        self.indexes, self._cache = None, cache
        if not has_part(steps, Decode):
            return
        if cache and cache.folder and crops(steps):
            with contextlib.suppress(OSError):  # a cache that someone else filled may be read-only
                path = os.path.join(cache.folder, f"seek-v{seek_format.VERSION}.bin")
                self.indexes = Storage.in_folder(path, None, _INDEX_SHARE)
        name = name and f"seek-{seek_format.VERSION}-{name}"
        self.indexes = self.indexes or Storage.in_memory(name, _INDEX_SLOTS * samples, None, _INDEX_SHARE)


def _pixel_storage(cache: Cache, name: str | None, samples: int) -> Storage:
    if cache.folder is None:
        name = name and f"pixels-{FORMAT_VERSION}-{name}"
        storage = Storage.in_memory(name, _PIXEL_SLOTS * samples, cache.budget, _PIXEL_SHARE)
    else:
        storage = _in_folder(cache.folder, f"pixels-v{FORMAT_VERSION}.bin", cache.budget, _PIXEL_SHARE)
    return replace(storage, max_side=cache.max_side)


def _file_storage(cache: Cache, name: str | None, samples: int) -> FileStorage:
    def in_memory(kind: str, budget: int | None, share: float) -> Storage:
        return Storage.in_memory(
            name and f"{kind}-{kept_files.FORMAT_VERSION}-{name}", _PIXEL_SLOTS * samples, budget, share
        )

    files, share = None, _FILE_SHARE if cache.pixels else _PIXEL_SHARE
    if cache.folder:
        try:
            files = _in_folder(cache.folder, f"files-v{kept_files.FORMAT_VERSION}.bin", cache.budget, share)
        except ValueError:
            if not cache.pixels:  # else it is a read-only folder with someone else's pixels
                raise
    return FileStorage(files or in_memory("files", cache.budget, share), in_memory("notes", None, _INDEX_SHARE))


def _in_folder(folder: str | os.PathLike[str], name: str, budget: int | None, share: float) -> Storage:
    try:
        return Storage.in_folder(os.path.join(folder, name), budget, share)
    except OSError as error:
        raise ValueError(f"Cannot use {folder} as a cache: {error}. Name a folder to write in.") from error


def _shared_name(cache: Cache | None, dataset: Dataset | None) -> str:
    """The same on a job's ranks. It only keeps budgets and tables apart: all that is stored is keyed by its file."""
    size, keys = (0, []) if dataset is None else (len(dataset), some_keys(dataset))
    facts = [os.environ.get(name) for name in _JOB_VARIABLES], type(dataset).__name__, size, keys, cache
    return hashlib.blake2b(ascii(facts).encode(), digest_size=8).hexdigest()


def _try_lock(fd: int) -> contextlib.AbstractContextManager[bool]:
    return byte_locked(fd, 0, wait=False)


def _open(path: str) -> int:
    """For reading alone, if that is all that is allowed: a cache that someone else filled still serves."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    writable = os.access(path, os.W_OK) or not os.path.exists(path)
    return os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, 0o666)

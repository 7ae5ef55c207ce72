"""Decoded images in one file, which any number of processes read and add to.

    table of 64-byte slots, found by key | pixels, appended

Pixels are written before their slot and never changed, so a writer that is killed leaves only unused space.
The lock is the kernel's, which a dead process gives up, and nobody waits long for it.
"""

import contextlib
import mmap
import os
import struct
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from runflat.transforms.codecs.block_sums import block_sums
from runflat.transforms.codecs.pixels import Array

FORMAT_VERSION = 1
SLOT_BYTES = 64
# Key, offset, stored height and width, full height and width, channels, dtype, the checksum of the pixels, the
# higher bytes of the channels, and whether it is dark.
_SLOT = struct.Struct("<16sQIIIIBcxxIHB9x")  # then four bytes, the checksum of all that
_IS_DARK = (None, False, True)
_PROBES = 8
_LOCK_TRIES = 500  # about a tenth of a second, since a busy machine may keep the holder off its core
_WRITES_PER_ROOM_CHECK = 16
_MAX_MAPPINGS = 4
_threads = threading.Lock()  # on macOS, the kernel's lock does not tell the threads of a process apart


def _renew_lock() -> None:
    """A child has none of its parent's other threads, so one that held the lock would never give it up."""
    global _threads
    _threads = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Stored(NamedTuple):
    pixels: Array  # H x W x C
    full_size: tuple[int, int]
    is_dark: bool | None = None  # as in a Context


class Store:
    """`has_room` says whether the machine can spare more. With `verify`, pixels are checked at each read, since a
    disk that lost power may have kept a slot without them. `used_elsewhere` gives what others have taken of the budget.
    `try_lock` locks the file against other processes, and gives False if one of them has it.
    """

    def __init__(
        self,
        fd: int,
        slots: int,
        budget: int,
        has_room: Callable[[], bool],
        try_lock: Callable[[int], contextlib.AbstractContextManager[bool]],
        *,
        verify: bool,
        used_elsewhere: Callable[[], int] = lambda: 0,
    ) -> None:
        self._fd = fd
        self._slots = slots
        self._start = table_bytes(slots)
        self._limit = self._start + budget
        self._has_room = has_room
        self._used_elsewhere = used_elsewhere
        self._try_lock = try_lock
        self._verify = verify
        self._memory: bytes | mmap.mmap = b""
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._writes = 0
        self._is_full = False
        self._lock_tries = _LOCK_TRIES

    def get(self, key: bytes, copy: bool = False) -> Stored | None:
        """The pixels are read-only. A few are quicker to `copy` than to map."""
        try:
            if not (slot := self._slot(key)):
                return None
            _, offset, height, width, *full_size, channels, code, checksum, more, dark = _SLOT.unpack_from(slot)
            dtype, channels = np.dtype(code), more << 8 | channels
            end = offset + height * width * channels * dtype.itemsize
            if self._verify and end > os.fstat(self._fd).st_size:  # cut short by someone else
                return None
            memory = self._memory
            if copy:
                memory, offset = os.pread(self._fd, end - offset, offset), 0
            elif end > len(memory):
                memory, offset = self._beyond_mapping(offset, end)
            pixels: Array = np.ndarray((height, width, channels), dtype, memory, offset)
        except (OSError, TypeError, ValueError):  # the last two if the file was cut short just now
            return None
        if self._verify and checksum != _checksum(pixels):
            return None
        return Stored(pixels, (full_size[0], full_size[1]), _IS_DARK[dark])

    def full_size(self, key: bytes) -> tuple[int, int] | None:
        """Whether the key is there, without reading its pixels."""
        with contextlib.suppress(OSError):
            if slot := self._slot(key):
                height, width = _SLOT.unpack_from(slot)[4:6]
                return height, width
        return None

    def link(self, key: bytes, new_key: bytes) -> None:
        """Let a second key find the pixels of the first."""
        with contextlib.suppress(OSError), self._locked():
            _, bucket = self._bucket(key)
            if (at := bucket.find(key)) >= 0 and (free := self._free_slot(new_key)) is not None:
                os.pwrite(self._fd, _with_crc(new_key + bucket[at + len(key) : at + _SLOT.size]), free)

    def takes(self, size: int) -> bool:
        if not self._writes % _WRITES_PER_ROOM_CHECK:
            self._is_full = not self._has_room()
        self._writes += 1
        return not self._is_full and self._fits(max(os.fstat(self._fd).st_size, self._start) + size)

    def put(self, key: bytes, image: Stored) -> None:
        """If it cannot be done, the image is simply decoded again next time."""
        pixels = np.ascontiguousarray(image.pixels)
        with contextlib.suppress(OSError):
            with self._locked():
                offset = -(-max(os.fstat(self._fd).st_size, self._start) // SLOT_BYTES) * SLOT_BYTES
                if not self._fits(offset + pixels.nbytes) or self._free_slot(key) is None:
                    return
                os.ftruncate(self._fd, offset + pixels.nbytes)
            written = 0
            with contextlib.suppress(OSError):
                written = os.pwrite(self._fd, pixels.data, offset)
            if written < pixels.nbytes:  # stop adding: each further try would use up more of the budget for nothing
                self._limit = 0
                return
            height, width, channels = pixels.shape
            checksum = _checksum(pixels) if self._verify else 0
            form = height, width, *image.full_size, channels & 255, pixels.dtype.char.encode()
            slot = _SLOT.pack(key, offset, *form, checksum, channels >> 8, _IS_DARK.index(image.is_dark))
            with self._locked():
                if (at := self._free_slot(key)) is not None:
                    os.pwrite(self._fd, _with_crc(slot), at)

    def _fits(self, end: int) -> bool:
        return end + self._used_elsewhere() <= self._limit

    def _beyond_mapping(self, offset: int, end: int) -> tuple[bytes | mmap.mmap, int]:
        """Memory with these bytes, and where they start in it."""
        # Each mapping holds a descriptor while a sample uses it, so a large batch could use them all up.
        if len(self._mappings) >= _MAX_MAPPINGS:
            return os.pread(self._fd, end - offset, offset), 0
        self._memory = mmap.mmap(self._fd, 0, access=mmap.ACCESS_READ)
        self._mappings.add(self._memory)
        return self._memory, offset

    def _slot(self, key: bytes) -> bytes | None:
        _, bucket = self._bucket(key)
        if (at := bucket.find(key)) < 0 or at % SLOT_BYTES:
            return None
        slot = bucket[at : at + SLOT_BYTES]
        return slot if slot == _with_crc(slot[: _SLOT.size]) else None

    def _bucket(self, key: bytes) -> tuple[int, bytes]:
        start = int.from_bytes(key[:8], "little") % self._slots * SLOT_BYTES
        return start, os.pread(self._fd, _PROBES * SLOT_BYTES, start)

    def _free_slot(self, key: bytes) -> int | None:
        """Its own, whose pixels have gone bad, or an empty one."""
        start, bucket = self._bucket(key)
        keys = [bucket[at : at + len(key)] for at in range(0, _PROBES * SLOT_BYTES, SLOT_BYTES)]
        usable = [place for place, found in enumerate(keys) if found == key or not any(found)]
        return start + usable[0] * SLOT_BYTES if usable else None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with _threads:
            for _ in range(self._lock_tries):
                with self._try_lock(self._fd) as is_ours:
                    if is_ours:
                        self._lock_tries = _LOCK_TRIES
                        yield
                        return
                time.sleep(1e-4)
            self._lock_tries = 1  # its holder may be stopped, so do not wait again for each sample
            raise TimeoutError


def table_bytes(slots: int) -> int:
    return (slots + _PROBES) * SLOT_BYTES


def _with_crc(slot: bytes) -> bytes:
    return slot + zlib.crc32(slot).to_bytes(4, "little")


def _checksum(pixels: Array) -> int:
    sums, rest = block_sums(pixels.reshape(-1).view(np.uint8).data)
    return zlib.crc32(rest, zlib.crc32(sums.data))

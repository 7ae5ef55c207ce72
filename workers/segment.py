"""A piece of shared memory."""

import mmap
import os

from runflat.workers import system
from runflat.workers.errors import WorkerError
from runflat.workers.interrupts import uninterrupted, when_dropped
from runflat.workers.resources import available_memory

ALIGNMENT = 64  # a cache line, and what JAX needs to take an array without a copy
_WORTH_ASKING = 16 << 20
_closers: dict[int, object] = {}  # by descriptor


class MemoryShortage(WorkerError):
    """A segment could not grow, or could not be mapped."""


def aligned(offset: int) -> int:
    return -(-offset // ALIGNMENT) * ALIGNMENT


class Segment:
    """Shared memory with no name. It can grow, and it is freed when the last process lets go of it.

    A segment that is part of a snapshot stays shared: workers get the same memory, not a copy.
    """

    def __init__(self, size: int = 0, *, fd: int | None = None) -> None:
        with uninterrupted():
            self.fd = system.anonymous_file() if fd is None else fd
            _closers[self.fd] = when_dropped(self, os.close, self.fd)
        self._map: mmap.mmap | None = None
        self.reserve(size)

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def reserve(self, size: int) -> None:
        """Grow to at least `size` bytes."""
        current = self.size
        if size <= current:
            return
        try:
            # The kernel would grant the request and then kill some process to honour it.
            if size - current > _WORTH_ASKING and size - current > (free := available_memory()):
                raise MemoryError(f"only {free / 1e6:,.1f} MB of memory is free")
            system.grow(self.fd, current, size)
        except (OSError, MemoryError) as error:
            raise _shortage(size, error) from error

    def shrink(self, size: int) -> None:
        """Give back all but `size` bytes. No process may be using the rest."""
        self._map = None
        os.ftruncate(self.fd, size)

    def mapping(self, size: int = 1) -> mmap.mmap:
        """A mapping of at least `size` bytes. Earlier mappings stay valid after growth."""
        if self._map is None or len(self._map) < size:
            try:
                self._map = system.map_shared(self.fd, self.size)
            except OSError as error:
                raise _shortage(self.size, error) from error
        return self._map

    def write(self, data: bytes | memoryview, offset: int) -> None:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self.fd, rest, offset)
            rest, offset = rest[written:], offset + written


def _shortage(size: int, error: Exception) -> MemoryShortage:
    """It must open no file, since the error may be that no descriptor is left."""
    return MemoryShortage(
        f"Cannot get {size / 1e6:,.1f} MB of shared memory ({error}). "
        "Lower batch_size, prefetch or num_workers, or raise the limit."
    )

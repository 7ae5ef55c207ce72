"""Reusable shared memory for payloads. A slab carries a request to a worker and the result back."""

import itertools
import math
import pickle
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runflat.workers import pickling
from runflat.workers.interrupts import when_dropped
from runflat.workers.segment import MemoryShortage, Segment, aligned

_SMALL_ARRAY = 1 << 16  # smaller arrays are copied, so that keeping the labels does not pin a slab
_MAX_LENT = 8  # with this many results kept by the caller, further ones are copied out
_WORTH_SHRINKING, _SMALL_USES = 64 << 20, 3
_numbers = itertools.count()


class Reply(NamedTuple):
    """A finished task. Call `open` once, when the result is handed on: its arrays may hold a slab from then."""

    open: Callable[[], Any]
    size: int


class Slab(Segment):
    def __init__(self) -> None:
        super().__init__(_SMALL_ARRAY)
        self.number = next(_numbers)
        self.last_worker = -1
        self.asked = 0  # the size of the last request
        self.used = 0  # and of that or its result
        self.small_uses = 0  # in a row
        self.finalizer: object = None  # returns it to the free ones, while it is leased

    def fill(self, parts: list[Any]) -> int:
        """Returns how many bytes that took."""
        *offsets, size = itertools.accumulate(map(len, parts), initial=0)
        if size > _SMALL_ARRAY:
            self.reserve(size)
        for part, offset in zip(parts, offsets, strict=True):
            self.write(part, offset)
        self.asked = size
        return size


class Lease:
    """The right to a slab, which goes back when the last reference to the lease does."""

    def __init__(self, slab: Slab, free: deque[Slab]) -> None:
        self.slab = slab
        slab.finalizer = when_dropped(self, free.append, slab)  # atomic, as it must be: it runs in any thread

    def forfeit(self) -> None:
        """Never use the slab again, as some other process may still be using it."""
        self.slab.finalizer = None


class Slabs:
    """The pool's side: hands out slabs and turns filled ones into results."""

    def __init__(self, unpickle: Callable[..., Any] = pickle.loads, free: Iterable[Slab] = ()) -> None:
        self._unpickle = unpickle
        self._free: deque[Slab] = deque(free, maxlen=1 << 10)
        self._lent: dict[Lease, object] = {}  # each for as long as the caller has its memory

    def lease(self, worker: int) -> Lease:
        # A slab that the worker has had before is already in its page table.
        slab = next((slab for slab in reversed(self._free.copy()) if slab.last_worker == worker), None)
        if slab:
            self._free.remove(slab)
        else:
            slab = self._free.pop() if self._free else Slab()
        # Not at the first small use, which may be an epoch's last batch: growing again is slow.
        slab.small_uses = slab.small_uses + 1 if slab.size > max(_WORTH_SHRINKING, 4 * slab.used) else 0
        if slab.small_uses >= _SMALL_USES:
            slab.shrink(max(slab.used, _SMALL_ARRAY))
        return Lease(slab, self._free)

    def reply(self, lease: Lease, start: int, end: int) -> Reply:
        lease.slab.used = max(end, lease.slab.asked)
        spans, data = pickle.loads(lease.slab.mapping(end)[start:end])
        return Reply(partial(self._open, lease, spans, data) if spans else partial(self._unpickle, data), end)

    def _open(self, lease: Lease, spans: list[tuple[int, int]], data: bytes) -> Any:
        # A fresh array each time: numpy makes it the base of every view, so it lives as long as any of them.
        memory = np.frombuffer(lease.slab.mapping(), np.uint8)
        buffers = [memory[start:end] for start, end in spans]
        if len(self._lent) >= _MAX_LENT:
            return self._unpickle(data, buffers=[buffer.copy() for buffer in buffers])
        self._lent[lease] = when_dropped(memory, self._lent.pop, lease)
        return self._unpickle(data, buffers=buffers)

    def give_up_free(self) -> list[Slab]:
        return [self._free.popleft() for _ in range(len(self._free))]

    def forfeit_lent(self) -> None:
        for lease in self._lent.copy():
            lease.forfeit()

    def close(self) -> None:
        self.forfeit_lent()
        self._lent.clear()
        self._free.clear()
        self._free = deque()  # so that slabs which come back later are freed too


class Outbox:
    """Where a task builds its result. This one keeps it in the process."""

    def __init__(self) -> None:
        self.packed: Any = None

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array that will reach the caller without a copy."""
        return np.empty(shape, dtype)

    def clear(self) -> None:
        """Take back the arrays given so far."""

    def check(self, value: Any) -> None:
        """Raise if the value could not make the journey."""

    def pack(self, value: Any) -> None:
        self.packed = value


class SlabOutbox(Outbox):
    """The worker's side: builds the result in a slab. `packed` is where its description lies."""

    def __init__(self, slab: Segment) -> None:
        super().__init__()
        self._slab = slab
        self._capacity = slab.size
        self.clear()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        dtype = np.dtype(dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALL_ARRAY or dtype.kind not in "biufc":
            return np.empty(shape, dtype)
        start = self._claim(size)
        array: NDArray[Any] = np.ndarray(shape, dtype, self._slab.mapping(self._end), start)
        self._placed[array.ctypes.data] = start, array  # the array keeps its address from being used again
        return array

    def clear(self) -> None:
        self._end = 0
        self._placed: dict[int, tuple[int, NDArray[Any]]] = {}

    def check(self, value: Any) -> None:
        pickle.loads(pickling.dumps(value))

    def pack(self, value: Any) -> None:
        spans = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if data.nbytes < _SMALL_ARRAY:
                return True
            placed = self._placed.get(np.frombuffer(data, np.uint8).ctypes.data)
            start = placed[0] if placed else self._append(data)
            spans.append((start, start + data.nbytes))
            return False

        data = pickling.dumps(value, in_band)
        self.packed = self._append(pickle.dumps((spans, data))), self._end

    def _append(self, data: bytes | memoryview) -> int:
        start = self._claim(len(data))
        self._slab.mapping(self._end)[start : self._end] = data
        return start

    def _claim(self, size: int) -> int:
        start = aligned(self._end)
        end = start + size
        if end > self._capacity:
            # Room for the small fields after a large one, and growth in few steps when sizes vary.
            capacity = max(end + _SMALL_ARRAY, self._capacity * 17 // 16)
            try:
                self._slab.reserve(capacity)
                self._slab.mapping(end)
            except MemoryShortage:
                self._slab.shrink(self._capacity)  # a slab is mapped whole, so even a smaller result would fail
                raise
            self._capacity = capacity
        self._end = end
        return start

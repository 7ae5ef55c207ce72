"""A job frozen in shared memory, for workers to load and for restarted workers to load again."""

import importlib
import io
import itertools
import mmap
import os
import pickle
import sys
import types
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.workers import pickling
from runflat.workers.errors import WorkerError
from runflat.workers.job import Job
from runflat.workers.object_graph import reachable
from runflat.workers.segment import Segment, aligned
from runflat.workers.settings import take_settings, undo_settings

_SMALL_BUFFER = 1024
_COMPARE_CHUNK = 1 << 18
_numbers = itertools.count(1)
_attached: list[Segment] = []  # in a worker: the segments that came with the snapshot being loaded


class Header(NamedTuple):
    """What the first bytes of a snapshot say."""

    path: list[str]
    arguments: list[str]
    directory: str
    modules: list[str]
    sizes: list[int]  # of the pickle, then of each buffer

    @classmethod
    def enter(cls, fd: int) -> tuple["Header", int]:
        """Take on the trainer's import path, arguments and directory. Returns the header and where it ends."""
        size = int.from_bytes(os.pread(fd, 8, 0), "little")
        header: Header = pickle.loads(os.pread(fd, size, 8))
        sys.path[:], sys.argv[:] = header.path, header.arguments  # some modules parse arguments on import
        os.chdir(header.directory)
        return header, 8 + size


class Snapshot:
    """A job as it was at one moment. Its arrays exist once, however many workers there are."""

    def __init__(self, job: Job, segments: list[Segment] | None = None) -> None:
        """Without segments, the job can only run where it already is: in this process or a fork of it."""
        self.number = next(_numbers)
        self.job = job
        self.segments = segments or []

    def renewed(self) -> "Snapshot":
        """The same bytes, for workers to load afresh."""
        return Snapshot(self.job, self.segments)

    @classmethod
    def take(cls, job: Job, previous: "Snapshot | None" = None) -> "Snapshot":
        """Freeze the job, or return `previous` if nothing has changed since."""
        pickler = _JobPickler()
        try:
            pickler.dump(take_settings(job.parts()))
            pickler.dump(job)
            pickler.dump(dict(pickler.copied_classes))
        except Exception as error:
            raise WorkerError(_unsendable(job, pickler.last, error)) from error
        parts = [memoryview(b"".join(pickler.parts())), *pickler.buffers]
        sizes = [len(part) for part in parts]
        header = pickle.dumps(Header(sys.path, sys.argv, os.getcwd(), sorted(pickler.modules), sizes))
        parts.insert(0, memoryview(len(header).to_bytes(8, "little") + header))
        *offsets, size = itertools.accumulate((aligned(len(part)) for part in parts), initial=0)

        if previous and previous.segments[1:] == pickler.segments and previous.segments[0].size == size:
            stored = np.frombuffer(previous.segments[0].mapping(), np.uint8)
            if all(_same(stored[at : at + len(part)], part) for at, part in zip(offsets, parts, strict=True)):
                return previous
        segment = Segment(size)
        for offset, part in zip(offsets, parts, strict=True):
            segment.write(part, offset)
        return cls(job, [segment, *pickler.segments])


def load(fds: list[int]) -> Job:
    """In a worker: the job of the snapshot with these descriptors, which stay the caller's."""
    header, end = Header.enter(fds[0])
    memory = memoryview(mmap.mmap(fds[0], 0, access=mmap.ACCESS_COPY))  # a write stays in this worker
    offsets = itertools.accumulate(map(aligned, header.sizes), initial=aligned(end))
    data, *buffers = (memory[offset : offset + size] for offset, size in zip(offsets, header.sizes, strict=False))
    _attached[:] = [Segment(fd=os.dup(fd)) for fd in fds[1:]]
    unpickler = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
    undo_settings()
    for setting in unpickler.load():  # first, since the job may read them as it loads
        setting.apply()
    job: Job = unpickler.load()
    copies = unpickler.load()
    pickling.trainer_classes.update(copies)
    pickling.trainer_ids.clear()
    pickling.trainer_ids.update({id(copy): number for number, copy in copies.items()})
    return job


class _JobPickler(pickling.Pickler):
    """Also notes what the job needs: its modules, its shared segments and the classes sent by value."""

    def __init__(self) -> None:
        self.buffers = buffers = list[memoryview]()

        def in_band(buffer: pickle.PickleBuffer) -> bool:  # not a method: a cycle would keep the buffers locked
            small = buffer.raw().nbytes < _SMALL_BUFFER
            if not small:
                buffers.append(buffer.raw())
            return small

        super().__init__(in_band)
        self.modules: set[str] = set()
        self.segments: list[Segment] = []
        self.copied_classes: dict[int, type] = {}
        self.last: Any = None
        self._generators = {id(generator): name for name, generator in pickling.global_generators().items()}

    def reducer_override(self, value: Any) -> Any:
        self.last = value
        if isinstance(value, np.ndarray):
            return _reduce_array(value)
        if id(value) in self._generators:  # `from random import random` must not bring a copy along
            return _global_generator, (self._generators[id(value)],)
        if isinstance(value, Segment):
            self.segments.append(value)
            return _attached_segment, (len(self.segments) - 1,)
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            raise TypeError("cannot pickle an open file")  # cloudpickle would send its text instead
        reduced = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
            if reduced is NotImplemented:
                self.modules.add(str(value.__module__))
            elif isinstance(value, type) and value.__module__ != "builtins":
                self.copied_classes[id(value)] = pickling.trainer_classes[id(value)] = value
        return reduced


def _reduce_array(array: NDArray[Any]) -> Any:
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    # A mapped file may be larger than memory, so workers map it again.
    if isinstance(root, np.memmap) and root.mode != "c" and os.path.exists(root.filename or ""):
        offset = root.offset + array.ctypes.data - root.ctypes.data
        mode = "r" if root.mode == "r" else "r+"
        return _mapped_array, (type(array), root.filename, mode, offset, array.shape, array.dtype, array.strides)
    if type(array) is np.ndarray and not array.flags.forc:
        return np.ascontiguousarray(array).__reduce_ex__(5)  # only contiguous data can be shared
    return NotImplemented


def _mapped_array(kind: Any, path: str, mode: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode=mode), offset, strides).view(kind)


def _global_generator(name: str) -> Any:
    importlib.import_module(name)
    return pickling.global_generators()[name]


def _attached_segment(position: int) -> Segment:
    return _attached[position]


def _same(stored: NDArray[np.uint8], part: memoryview) -> bool:
    chunks = (slice(start, start + _COMPARE_CHUNK) for start in range(0, len(part), _COMPARE_CHUNK))
    return all(stored[chunk].tobytes() == part[chunk].tobytes() for chunk in chunks)


def _unsendable(job: Job, culprit: Any, error: Exception) -> str:
    path = next((path for path, value in reachable(job.parts()) if value is culprit), "Part of the dataset or a step")
    return (
        f"{path} (a {type(culprit).__name__}) cannot be sent to the workers: {error}. Create it in the worker, on "
        'first use or in worker_init_fn; or pass start_method="fork" to let the workers inherit it.'
    )

"""Pickles a job for workers that do not inherit it, and names the part that cannot be sent."""

import importlib
import io
import mmap
import os
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.workers import pickling
from runflat.workers.channel import MAX_DESCRIPTORS
from runflat.workers.errors import WorkerError
from runflat.workers.job import Job
from runflat.workers.mapped_files import MappedFiles
from runflat.workers.object_graph import reachable
from runflat.workers.segment import Segment
from runflat.workers.sharing import Descriptor, Sharing

_SMALL_BUFFER = 1024
_MAX_SHARED = MAX_DESCRIPTORS - 3  # the message also carries a slab, the snapshot and the resource tracker


class JobPickler(pickling.Pickler):
    """Also notes what the job needs: its modules, its mapped files and what it shares."""

    def __init__(self) -> None:
        self.buffers = buffers = list[memoryview]()

        def in_band(buffer: pickle.PickleBuffer) -> bool:  # not a method: a cycle would keep the buffers locked
            small = buffer.raw().nbytes < _SMALL_BUFFER
            if not small:
                buffers.append(buffer.raw())
            return small

        super().__init__(in_band)
        self.modules: set[str] = set()
        self.files = MappedFiles()
        self.sharing = Sharing()
        self.shared: list[object] = []  # the user's objects that can be shared only on this machine
        self.needed: list[object] = []  # other objects that the pickle refers to, and does not hold
        self._copied_classes: dict[int, type] = {}
        self._last: Any = None
        self._generators = {id(generator): name for name, generator in pickling.global_generators().items()}

    def dump_job(self, job: Job) -> bytes:
        """Two pickles: the job, and then the classes that went by value, by their ids."""
        try:
            with self.sharing.spawning():
                self.dump(job)
                self.dump(dict(self._copied_classes))
        except Exception as error:
            raise WorkerError(_unsendable(job, [self._last], error)) from error
        if (count := len(self.sharing.fds)) > _MAX_SHARED:
            reason = f"the job's shared objects need {count} descriptors, and at most {_MAX_SHARED} can be sent"
            raise WorkerError(_unsendable(job, self.shared, reason))
        return b"".join(self.parts())

    def reducer_override(self, value: Any) -> Any:
        self._last = value
        if isinstance(value, np.ndarray):
            return self._reduce_array(value)
        if id(value) in self._generators:  # `from random import random` must not bring a copy along
            return _global_generator, (self._generators[id(value)],)
        if value is os.environ or value is os.environb:  # nor `from os import environ`
            return getattr, (os, "environ" if value is os.environ else "environb")
        if isinstance(value, Segment):
            self.needed.append(value)
            return _segment, (Descriptor(self.sharing.duplicate_for_child(value.fd)),)
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            raise TypeError("cannot pickle an open file")  # cloudpickle would send its text instead
        if (reduced := self.sharing.reduce(value)) is not None:
            self.shared.append(value)
            return reduced
        reduced = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
            if reduced is NotImplemented:
                self.modules.add(str(value.__module__))
            elif isinstance(value, type) and value.__module__ != "builtins":
                self._copied_classes[id(value)] = pickling.trainer_classes[id(value)] = value
        return reduced

    def _reduce_array(self, array: NDArray[Any]) -> Any:
        kind = type(array)
        if kind is not np.memmap and getattr(array, "__dict__", None):  # such as a mask, which a view would lose
            return NotImplemented
        if array.size and (place := self._place_of(array)):
            return _view, (kind, *place, array.shape, array.dtype, array.strides)
        if kind is np.memmap:  # numpy would copy a subclass's data into the stream
            return np.ndarray.view, (np.asarray(array), kind)
        if kind is np.ndarray and not array.flags.forc:
            return np.ascontiguousarray(array).__reduce_ex__(5)  # only contiguous data can be shared
        return NotImplemented

    def _place_of(self, array: NDArray[Any]) -> tuple[object, int] | None:
        """The file or shared memory that the array is a view of, and its offset there. None if it goes by value."""
        root = array
        while isinstance(root.base, np.ndarray):
            root = root.base
        owner: Any = root.base.obj if isinstance(root.base, memoryview) else root.base
        if owner is None:
            return None
        address = array.ctypes.data
        if not isinstance(owner, mmap.mmap):
            if self.sharing.reduce(owner) is None:
                return None
            self.shared.append(array)
            return owner, address - _bytes_of(owner).ctypes.data
        if isinstance(root, np.memmap):  # it may be larger than memory, so workers map it again
            if root.mode == "c" or not root.filename or not self.files.add(str(root.filename), owner, address):
                return None
            self.needed.append(owner)  # or another file might get its inode
            return _File(
                str(root.filename), "r" if root.mode == "r" else "r+"
            ), root.offset + address - root.ctypes.data
        region = self.files.region_at(address)  # as for a view of SharedMemory
        if not region or not region.is_shared_for_writing or not self.files.add(region.path, owner, address):
            return None
        self.shared.append(array)
        return _File(region.path, "r+"), region.offset + address - region.start


def name_of(job: Job, suspects: Sequence[object]) -> str:
    """The path and type of the nearest of these objects, to begin a sentence with."""
    ids = set(map(id, suspects))
    found = ((path, value) for path, value in reachable(job.parts()) if id(value) in ids)
    path, value = next(found, ("Part of the dataset or a step", suspects[0] if suspects else job))
    return f"{path} (a {type(value).__name__})"


def _unsendable(job: Job, suspects: Sequence[object], reason: object) -> str:
    return (
        f"{name_of(job, suspects)} cannot be sent to the workers: {reason}. Create it in the worker, on first use or "
        "in worker_init_fn; or, on Linux and without Ray, leave out start_method to let the workers inherit it."
    )


class _File:
    """Turns into a mapping of the whole file when it is loaded."""

    def __init__(self, path: str, mode: str) -> None:
        self._arguments = path, np.uint8, mode

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, self._arguments


def _view(kind: Any, owner: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    return np.ndarray(shape, dtype, _bytes_of(owner), offset, strides).view(kind)


def _bytes_of(owner: Any) -> Any:
    if isinstance(owner, np.memmap):
        return owner
    if (torch := sys.modules.get("torch")) and isinstance(owner, torch.Tensor):
        return torch.empty(0, dtype=torch.uint8, device="cpu").set_(owner.untyped_storage()).numpy()
    return np.frombuffer(owner, np.uint8)


def _global_generator(name: str) -> Any:
    importlib.import_module(name)
    return pickling.global_generators()[name]


def _segment(descriptor: Descriptor) -> Segment:
    return Segment(fd=descriptor.detach())

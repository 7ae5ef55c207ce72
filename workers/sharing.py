"""Keeps shared what stays shared in a process that multiprocessing spawns, by means of its own reducers."""

import contextlib
import io
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from multiprocessing import context, reduction
from typing import Any

# By name, so that a job without them does not pay for their import.
_SHARED_CLASSES = {
    "multiprocessing.connection": {"Connection"},
    "multiprocessing.heap": {"Arena"},
    "multiprocessing.managers": {"BaseProxy"},
    "multiprocessing.queues": {"Queue", "SimpleQueue"},
    "multiprocessing.shared_memory": {"SharedMemory", "ShareableList"},
    "multiprocessing.sharedctypes": {"SynchronizedBase"},
    "multiprocessing.synchronize": {"SemLock", "Condition", "Event", "Barrier"},
}
_CTYPES = {"Array", "Structure", "Union", "_SimpleCData"}
_received: list[int] = []  # in a worker: the descriptors that came with the job being loaded


class Descriptor:
    """A place in the list of descriptors that travels with a job."""

    def __init__(self, position: int) -> None:
        self._position = position

    def detach(self) -> int:
        """In a worker: the descriptor, which is then the caller's."""
        return os.dup(_received[self._position])


class Sharing:
    """What one job shares. It stands in for the process being spawned, which reducers hand their descriptors to."""

    DupFd = Descriptor

    def __init__(self) -> None:
        self.fds: list[int] = []
        self._families: dict[type, str | None] = {}

    def duplicate_for_child(self, fd: int) -> int:
        if fd not in self.fds:
            self.fds.append(fd)
        return self.fds.index(fd)

    @contextlib.contextmanager
    def spawning(self) -> Iterator[None]:
        stand_in: Any = self
        before = context.get_spawning_popen()
        context.set_spawning_popen(stand_in)
        try:
            yield
        finally:
            context.set_spawning_popen(before)

    def reduce(self, value: Any) -> Any:
        """None if the value is not shared. Otherwise how to pickle it, or NotImplemented if it knows that itself."""
        kind = type(value)
        if kind not in self._families:
            self._families[kind] = next(filter(None, map(_family, kind.__mro__)), None)
        family = self._families[kind]
        if family is None:
            return None
        if family == "torch":
            return _reduce_torch(value)
        if family == "ctypes" and not hasattr(value, "_wrapper"):  # an ordinary one, and not from RawValue
            return None
        if family == "SemLock":
            _check_lock(value)
        if family == "Arena":
            return _arena, (kind, value.size, Descriptor(self.duplicate_for_child(value.fd)))
        reducer = reduction.ForkingPickler(io.BytesIO()).dispatch_table.get(kind)
        return reducer(value) if reducer else NotImplemented


@contextlib.contextmanager
def receiving(fds: list[int]) -> Iterator[None]:
    """In a worker, around the loading of the job that came with these descriptors."""
    _received[:] = fds
    try:
        yield
    finally:
        _received.clear()


def _family(kind: type) -> str | None:
    module, name = str(kind.__module__), kind.__name__
    if module in ("torch", "torch.storage") and name in ("Tensor", "TypedStorage", "UntypedStorage"):
        return "torch"
    if module in ("_ctypes", "ctypes") and name in _CTYPES:
        return "ctypes"
    return name if name in _SHARED_CLASSES.get(module, ()) else None


def _check_lock(lock: Any) -> None:
    with contextlib.suppress(RuntimeError):  # from Python 3.11.5; before, the worker would crash
        *_, name = lock.__getstate__()
        if name is not None:
            return
    raise TypeError('it is from the fork context, and only one from multiprocessing.get_context("spawn") can be sent')


def _arena(kind: Callable[[int, int], object], size: int, descriptor: Descriptor) -> object:
    """multiprocessing's own never closes the descriptor, but a worker may load a job at every pass."""
    arena = kind(size, fd := descriptor.detach())
    weakref.finalize(arena, os.close, fd)
    return arena


def _reduce_torch(value: Any) -> Any:
    """PyTorch's reducers would move every tensor to shared memory, so they get only storage that is there already."""
    torch = sys.modules["torch"]
    reductions = torch.multiprocessing.reductions
    if isinstance(value, torch.TypedStorage):
        _, (storage, _) = reduced = reductions.reduce_typed_storage(value)
        return reduced if _is_shared(storage) else None
    if value.device.type != "cpu":
        raise TypeError(f"it is on the device {value.device}, and only what is on the CPU can be sent")
    if isinstance(value, torch.Tensor):
        # A sparse tensor or a wrapper has no storage of its own. Its parts come here in their turn.
        with contextlib.suppress(RuntimeError):
            return NotImplemented if _is_shared(value.untyped_storage()) else None
        return None
    if not _is_shared(value):
        return None
    if torch.multiprocessing.get_sharing_strategy() == "file_system":
        # PyTorch's reducer counts on one load for each dump, and would unlink the file after a few.
        return _named_storage, value._share_filename_cpu_()
    return reductions.reduce_storage(value)


def _is_shared(storage: Any) -> bool:
    if storage.device.type != "cpu" or not storage.nbytes() or not storage.is_shared():
        return False
    # One from torch.from_file also says that it is, but has no descriptor to send.
    by_name = sys.modules["torch"].multiprocessing.get_sharing_strategy() == "file_system"
    return bool(by_name or storage._share_fd_cpu_()[0] >= 0)


def _named_storage(manager: bytes, name: bytes, size: int) -> Any:
    import torch

    storage: Any = torch.UntypedStorage
    return storage._new_shared_filename_cpu(manager, name, size)

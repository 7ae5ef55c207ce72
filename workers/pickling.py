"""Pickling that sends lambdas and notebook classes by value, and leaves array data out of the stream."""

import itertools
import marshal
import pickle
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

# Classes that workers hold as copies, by their id in the trainer. Sending back the id, and not the copy,
# keeps isinstance true and stops cloudpickle from rewriting the trainer's class.
trainer_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
trainer_ids: dict[int, int] = {}  # in a worker: the id of a copy to the id of its original


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`in_band` says whether a buffer goes into the stream; if not, it must keep the buffer itself."""

    def __init__(self, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> None:
        # In a process that multiprocessing spawned, the script has this name, under which no worker can import it.
        if (main := sys.modules["__main__"]).__name__ == "__mp_main__":
            cloudpickle.register_pickle_by_value(main)
        self._parts: list[Any] = []  # large data gets here without a copy
        super().__init__(types.SimpleNamespace(write=self._parts.append), protocol=5, buffer_callback=in_band)

    def parts(self) -> list[Any]:
        """What was dumped since the last call, as buffers that may be the value's own. The next dump starts afresh."""
        parts = [part.raw() if type(part) is pickle.PickleBuffer else part for part in self._parts]
        self._parts.clear()
        self.clear_memo()
        return parts

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            return _reduce_array(value)
        if value is np.ndarray:
            return NotImplemented
        if kind is types.CodeType:  # cloudpickle would drop the file name, which tracebacks need
            # Later versions of marshal give other bytes each time, and this one cannot write every constant.
            bare = value.replace(co_consts=(None,) * len(value.co_consts))
            return _code, (marshal.dumps(bare, 2), value.co_consts)
        torch = sys.modules.get("torch")
        if torch and kind is torch.Tensor and _is_plain_tensor(value, torch):
            # As bytes, since numpy lacks some of torch's dtypes.
            flat = value.resolve_conj().resolve_neg().contiguous().view(-1)
            return _tensor, (flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy(), value.dtype, value.shape)
        return super().reducer_override(value)


class _ReplyPickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        if id(value) in trainer_ids:
            return _trainer_class, (trainer_ids[id(value)],)
        return super().reducer_override(value)


def dumps(value: Any, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    """For the way back to the trainer, which alone knows its classes by their ids."""
    pickler = _ReplyPickler(in_band)
    pickler.dump(value)
    return b"".join(pickler.parts())


def dump_in_parts(value: Any, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> list[Any]:
    """For the way to a worker. The sender may itself be a worker, if a step runs a loader."""
    pickler = Pickler(in_band)
    pickler.dump(value)
    return pickler.parts()


def global_generators() -> dict[str, Any]:
    """The generators behind `random`, `numpy.random` and, once it is imported, torch."""
    found = {"random": random.seed.__self__, "numpy": np.random.random_sample.__self__}  # type: ignore[attr-defined]
    return found | ({"torch": sys.modules["torch"].default_generator} if "torch" in sys.modules else {})


def share_classes_with_forks() -> None:
    """Enter every class that could not go by its name, since a fork will have each at the same address."""
    found: dict[int, type] = {}
    level: list[type] = [object]
    while level:
        found.update(zip(map(id, level), level, strict=True))
        children: Iterable[type] = itertools.chain.from_iterable(map(type.__subclasses__, level))
        level = [kind for kind in children if id(kind) not in found]
    trainer_classes.update({number: kind for number, kind in found.items() if not _is_importable(kind)})


def _is_importable(kind: type) -> bool:
    home = str(getattr(kind, "__module__", None))
    module = None if home in ("__main__", "__mp_main__") else sys.modules.get(home)
    return type(module) is types.ModuleType and vars(module).get(kind.__name__) is kind


def _code(bare: bytes, constants: tuple[object, ...]) -> types.CodeType:
    code: types.CodeType = marshal.loads(bare)
    return code.replace(co_consts=constants)


def _reduce_array(array: NDArray[Any]) -> Any:
    if not array.flags.writeable:  # it would arrive read-only
        array = array.copy()
    if array.flags.c_contiguous and array.dtype.isbuiltin == 1 and array.dtype.kind in "biufc":
        return np.ndarray, (
            array.shape,
            array.dtype.str,
            pickle.PickleBuffer(array.data),
        )  # a third of numpy's own time
    return array.__reduce_ex__(5)


def _is_plain_tensor(tensor: Any, torch: Any) -> bool:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor)
    return bool(tensor.is_cpu and tensor.layout is torch.strided and not special and tensor.numel())


def _tensor(data: NDArray[np.uint8], dtype: Any, shape: Any) -> Any:
    import torch

    return torch.from_numpy(data).view(dtype).view(shape)


def _trainer_class(number: int) -> type:
    return trainer_classes[number]

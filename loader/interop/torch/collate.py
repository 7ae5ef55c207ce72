"""PyTorch's batch types, stacked straight into shared memory, with runflat's judgement of what does not fit."""

import copy
from collections import UserString
from collections.abc import Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate, default_convert
from torch.utils.data._utils.collate import default_collate_fn_map

from runflat.collation import shape_check
from runflat.collation.collate import Collator, plainly_alike, shared_keys, with_keys
from runflat.collation.tree import Path, children, rebuilt
from runflat.transforms.render.clip import LAZY, PerView
from runflat.workers import WorkerError

_NUMBERS = (int, float, np.number, np.bool_)
_ARRAYS = (np.ndarray, *LAZY, Image.Image)
_TEXT = (str, bytes, UserString)
_PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}
_DTYPES = {int: np.int64, float: np.float64, bool: np.bool_}
_dtype, _size = attrgetter("dtype"), attrgetter("size")


def registered() -> dict[Any, Any]:
    """What users and libraries have added to `default_collate`."""
    stock = (default_collate.__module__, __name__)
    return {kind: how for kind, how in default_collate_fn_map.items() if getattr(how, "__module__", "") not in stock}


def stack_privately(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """For a collate_fn that calls `default_collate`, which in a worker would stack into new pages of /dev/shm."""
    return torch.stack(batch)


class TorchCollator(Collator):
    """Where PyTorch would refuse a type, a Pillow image becomes a tensor and other objects stay a list."""

    @staticmethod
    def outline(value: Any) -> Any:
        return shape_check.outline(_as_judged_deeply(value))

    def collate(self, values: Any, path: Path = ()) -> Any:
        """`values` is a tuple for a field of a sequence, which is how PyTorch leaves strings there."""
        kinds, first = set(map(type, values)), values[0]
        if not path:
            self._registered = tuple(registered())
        if self._is_ragged(path):
            return self._as_list(values)
        if shape_check.has_gaps(values, kinds, path, self._examples):
            return values
        if isinstance(first, self._registered):
            return default_collate(values)
        if self._is_left_alone:
            shape_check.judge_alone(_as_judged(first), path, self._examples, self._is_ragged)
        if (batch := self._stack_alike(values, kinds)) is not None:
            return batch
        if not (alike := plainly_alike(values, kinds)):
            shape_check.judge(list(map(_as_judged, values)), path, self._examples, self._is_ragged)

        if isinstance(first, (tuple, list)) or _is_sequence(first):
            keys = getattr(first, "_fields", range(len(first)))
            columns = zip(keys, zip(*values, strict=True), strict=True)
            return _sequence_like(first, [self.collate(column, (*path, key)) for key, column in columns])
        if isinstance(first, Mapping):
            rows = values if all(issubclass(kind, Mapping) for kind in kinds) else list(map(children, values))
            fields = self._fields(rows, path, alike)
            return _mapping_like(first if alike else with_keys(rows, fields), fields)
        if isinstance(first, _NUMBERS) or _pytorch_stacks(values, kinds):
            return default_collate(values)
        if isinstance(first, (*_ARRAYS, torch.Tensor)):
            return self._stack_arrays(values, kinds, path)
        if children(first) is None:
            return values
        fields = self._fields(list(map(children, values)), path, alike)
        return rebuilt(with_keys(values, fields), fields)

    def _fields(self, rows: Sequence[Any], path: Path, alike: bool) -> dict[Any, Any]:
        keys = rows[0] if alike else shared_keys(rows)
        fields = {key: self.collate([row[key] for row in rows], (*path, key)) for key in keys}
        return fields if alike else fields | self._partial_fields(rows, path)

    def _as_list(self, values: Sequence[Any]) -> list[Any]:
        return [default_convert(self._alone(value)) for value in values]

    def _stack_alike(self, values: Any, kinds: set[type]) -> Any:
        """The quick way for numbers, arrays or tensors of one type, shape and dtype. None for anything else."""
        first = values[0]
        if len(kinds) == 1 and type(first) in _DTYPES:
            return torch.from_numpy(np.fromiter(values, _DTYPES[type(first)], len(values)))
        if not (kinds == {np.ndarray} or kinds <= _PLAIN_TENSORS) or len(set(map(_dtype, values))) > 1:
            return None
        try:
            return self._join_arrays(values) if type(first) is np.ndarray else self._join_tensors(values)
        except WorkerError:
            raise
        except (ValueError, RuntimeError):  # other shapes or devices, or a tensor that requires a gradient
            return None

    def _join_arrays(self, values: Any) -> Any:
        first = values[0]
        if not (first.ndim and first.size and first.dtype.isnative and first.dtype.kind in "biufc"):
            return None
        if len(set(map(_size, values))) > 1:
            return None
        out = self._outbox.empty((len(values), *first.shape), first.dtype)
        # Much quicker than np.stack. It compares all dimensions but the first, which the size settles.
        np.concatenate(values, out=out.reshape(-1, *first.shape[1:]))
        return torch.from_numpy(out)

    def _join_tensors(self, values: Any) -> Any:
        first = values[0]
        if not (first.is_cpu and first.layout is torch.strided and first.numel()) or first.is_quantized:
            return None
        # As bytes, since numpy lacks some of torch's dtypes.
        memory = self._outbox.empty((len(values) * first.numel() * first.element_size(),), np.uint8)
        return torch.stack(values, out=torch.from_numpy(memory).view(first.dtype).view(len(values), *first.shape))

    def _stack_arrays(self, values: Any, kinds: set[type], path: Path) -> Any:
        if not kinds <= shape_check.ARRAYS:
            values = [value if type(value) in LAZY else np.asarray(shape_check.as_numpy(value)) for value in values]
        first = values[0]
        # Single numbers and empty arrays may be of any dtypes, and PyTorch has its own rules for promoting them.
        if (not first.shape or 0 in first.shape) and kinds.isdisjoint(LAZY) and first.dtype.kind in "biufc":
            return torch.stack([torch.from_numpy(value.astype(value.dtype.newbyteorder("="))) for value in values])
        array = self._stack(list(values), set(map(type, values)), path)
        return torch.from_numpy(array) if array.dtype.kind in "biufc" else array


def _pytorch_stacks(values: Any, kinds: set[type]) -> bool:
    """All tensors but plain ones of several dtypes, where one float64 sample would make the whole batch float64."""
    if not all(issubclass(kind, torch.Tensor) for kind in kinds):
        return False
    plain = kinds <= _PLAIN_TENSORS and all(each.is_cpu and not each.requires_grad for each in values)
    return not (plain and values[0].ndim and values[0].numel() and len(set(map(_dtype, values))) > 1)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, _TEXT)


def _as_judged(value: Any) -> Any:
    """PyTorch batches every kind of sequence and of array, where `shape_check` would see only an object."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    return list(value) if _is_sequence(value) and not isinstance(value, (tuple, list)) else value


def _as_judged_deeply(value: Any) -> Any:
    value = _as_judged(value)
    if (parts := children(value)) is None:
        return value
    parts = {key: _as_judged_deeply(part) for key, part in parts.items()}
    return list(parts.values()) if isinstance(value, (tuple, list)) and not hasattr(value, "_fields") else parts


def _sequence_like(first: Any, fields: list[Any]) -> Any:
    if isinstance(first, tuple):
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    return fields if type(first) in (list, PerView) else _container_like(first, fields, enumerate(fields))


def _mapping_like(first: Any, fields: dict[Any, Any]) -> Any:
    return fields if type(first) is dict else _container_like(first, fields, fields.items())


def _container_like(first: Any, plain: Any, parts: Iterable[tuple[Any, Any]]) -> Any:
    """PyTorch's rule: fill a copy of a mutable container, build an immutable one, and failing that stay plain."""
    try:
        if not isinstance(first, (MutableMapping, MutableSequence)):
            return type(first)(plain)
        new = copy.copy(first)
        # A wrapper's copy shares the dict or list inside it, and filling that would change the dataset's sample.
        attributes = getattr(new, "__dict__", {})
        attributes.update({name: held.copy() for name, held in attributes.items() if type(held) in (dict, list)})
        for key, part in parts:
            new[key] = part
        return new
    except TypeError:
        return plain

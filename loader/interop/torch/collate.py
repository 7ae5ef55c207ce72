"""PyTorch's batch types, stacked straight into shared memory, with runflat's judgement of what does not fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate, default_convert
from torch.utils.data._utils.collate import default_collate_fn_map

from runflat.collation import shape_check
from runflat.collation.collate import Collator, plainly_alike
from runflat.collation.tree import Path, children, field_name, rebuilt
from runflat.transforms.render.pending import Pending

_NUMBERS = (int, float, np.number, np.bool_)
_ARRAYS = (np.ndarray, Pending, Image.Image)


def registered() -> dict[Any, Any]:
    """What users and libraries have added to `default_collate`."""
    stock = (default_collate.__module__, __name__)
    return {kind: how for kind, how in default_collate_fn_map.items() if getattr(how, "__module__", "") not in stock}


def stack_privately(batch: Any, *, collate_fn_map: Any = None) -> Any:
    """For a collate_fn that calls `default_collate`, which in a worker would stack into new pages of /dev/shm."""
    return torch.stack(batch)


class TorchCollator(Collator):
    """Where PyTorch would refuse a type, a Pillow image becomes a tensor and other objects stay a list."""

    def collate(self, values: Any, path: Path = ()) -> Any:
        """`values` is a tuple for a field of a sequence, which is how PyTorch leaves strings there."""
        kinds, first = set(map(type, values)), values[0]
        if not path:
            self._registered = tuple(registered())
        if type(None) in kinds:
            shape_check.judge_nones(values, path, self._first_samples)
        if path and (path[-1] in self._ragged or field_name(path) in self._ragged):
            return [default_convert(self._alone(value)) for value in values]
        if isinstance(first, self._registered):
            return default_collate(values)
        if kinds == {torch.Tensor} and len({(value.shape, value.dtype) for value in values}) == 1:
            return self._stack_tensors(values)
        if not plainly_alike(values, kinds):
            shape_check.judge(values, path, self._first_samples)

        if isinstance(first, _NUMBERS) or all(issubclass(kind, torch.Tensor) for kind in kinds):
            return default_collate(values)
        if isinstance(first, (*_ARRAYS, torch.Tensor)):
            return self._stack_arrays(values, kinds)
        if (parts := children(first)) is None:
            return values
        if isinstance(first, (tuple, list)):
            columns = zip(parts, zip(*values, strict=True), strict=True)
            fields = [self.collate(column, (*path, key)) for key, column in columns]
            return getattr(first, "_make", list)(fields)
        rows: Any = values if isinstance(first, Mapping) else [children(value) for value in values]
        return rebuilt(first, {key: self.collate([row[key] for row in rows], (*path, key)) for key in parts})

    def _stack_tensors(self, values: Any) -> Any:
        first = values[0]
        if not (first.is_cpu and first.layout is torch.strided and first.numel()) or first.is_quantized:
            return default_collate(values)
        if any(value.requires_grad for value in values):
            return torch.stack(values)
        # As bytes, since numpy lacks some of torch's dtypes.
        memory = self._outbox.empty((len(values) * first.numel() * first.element_size(),), np.uint8)
        return torch.stack(values, out=torch.from_numpy(memory).view(first.dtype).view(len(values), *first.shape))

    def _stack_arrays(self, values: Any, kinds: set[type]) -> Any:
        if not kinds <= {np.ndarray, Pending}:
            values = [value if type(value) is Pending else np.asarray(shape_check.as_numpy(value)) for value in values]
        array = self._stack(list(values), set(map(type, values)))
        return torch.from_numpy(array) if array.dtype.kind in "biufc" else array

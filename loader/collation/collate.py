"""The default collation: a list of samples to one batch of the same structure."""

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.collation import shape_check
from runflat.collation.shape_check import ARRAYS
from runflat.collation.tree import Path, children, field_name, map_leaves, rebuilt
from runflat.transforms.render.clip import LAZY, Clip, PerView
from runflat.transforms.render.pending import Pending
from runflat.workers import Outbox

_NATIVE = {dict, tuple, list, int, float, bool, str, type(None), PerView, *ARRAYS}
_SEQUENCES = ({tuple}, {list}, {PerView})
_SMALL_ARRAY = 1 << 12  # such as boxes, which are many and need no place in the slab
_NEED_OBJECTS = ("labels", "iscrowd", "difficult")  # per-object only beside another such field: text has labels too


class Collator:
    """Raises `shape_check.Mismatch` for samples that do not fit their batch, and BatchError if most do not."""

    def __init__(
        self,
        ragged: Collection[Hashable],
        per_object: Collection[Hashable],
        outbox: Outbox,
        examples: shape_check.Examples,
        is_left_alone: bool = False,
    ) -> None:
        self._ragged = ragged
        self._per_object = per_object
        self._outbox = outbox
        self._examples = examples
        self._is_left_alone = is_left_alone  # so the one sample can only be compared with the examples

    outline = staticmethod(shape_check.outline)

    def collate(self, values: list[Any], path: Path = ()) -> Any:
        kinds = set(map(type, values))
        if not kinds <= _NATIVE:
            values = [shape_check.as_numpy(value) for value in values]
            kinds = set(map(type, values))
        if self._is_ragged(path):
            return self._as_list(values)
        if shape_check.has_gaps(values, kinds, path, self._examples):
            return values
        if self._is_left_alone:
            shape_check.judge_alone(values[0], path, self._examples, self._is_ragged)
        if not (alike := plainly_alike(values, kinds)):
            shape_check.judge(values, path, self._examples, self._is_ragged)

        first = values[0]
        if shape_check.is_number(first):
            return _numbers(values, kinds)
        if kinds <= ARRAYS:
            return self._stack(values, kinds, path)
        if shape_check.is_tensor(first):  # of a dtype that numpy lacks
            return sys.modules["torch"].stack(values)
        if (parts := children(first)) is None:
            return values
        rows: list[Any] = []
        if kinds in _SEQUENCES:
            columns: dict[Any, list[Any]] = dict(enumerate(map(list, zip(*values, strict=True))))
        else:
            rows = values if kinds == {dict} else [children(value) for value in values]
            columns = {key: [row[key] for row in rows] for key in (parts if alike else shared_keys(rows))}
        has_objects = self._has_objects(columns)
        fields = {}
        for key, column in columns.items():
            collate = self._objects if has_objects and key in self._per_object else self.collate
            fields[key] = collate(column, (*path, key))
        if alike:
            return rebuilt(first, fields)
        fields |= self._partial_fields(rows, path)
        return rebuilt(with_keys(values, fields), fields)

    def _partial_fields(self, rows: Sequence[Mapping[Any, Any]], path: Path) -> dict[Any, list[Any]]:
        """Those that only some samples have. One that stays a list anyway gets None for the others."""
        keys = dict.fromkeys(key for row in rows for key in row)
        has_objects = self._has_objects(keys)
        return {
            key: self._as_list([shape_check.as_numpy(row.get(key)) for row in rows])
            for key in keys
            if self._is_ragged((*path, key)) or (has_objects and key in self._per_object)
            if not all(key in row for row in rows)
        }

    def _has_objects(self, keys: Collection[Any]) -> bool:
        return any(key in self._per_object and key not in _NEED_OBJECTS for key in keys)

    def _as_list(self, values: Sequence[Any]) -> list[Any]:
        return [self._alone(value) for value in values]

    def _is_ragged(self, path: Path) -> bool:
        return bool(path) and (path[-1] in self._ragged or field_name(path) in self._ragged)

    def _objects(self, values: list[Any], path: Path) -> Any:
        if not (kinds := set(map(type, values))) <= _NATIVE:
            values = [shape_check.as_numpy(value) for value in values]
        if kinds == {PerView} and not self._is_ragged(path):
            return [self._objects(list(view), (*path, at)) for at, view in enumerate(zip(*values, strict=True))]
        # "labels" is also a common name for one class number, which is stacked.
        if self._is_ragged(path) or any(map(shape_check.is_number, values)):
            return self.collate(values, path)
        shape_check.has_gaps(values, kinds, path, self._examples)  # for its verdict on None
        return self._as_list(values)

    def _alone(self, value: Any) -> Any:
        """A copy, since the batch must not share memory with the dataset."""
        if type(value) is np.ndarray:
            return self._copy(value)
        if isinstance(value, (list, tuple)) and value and all(map(shape_check.is_number, value)):
            return _numbers(list(value), set(map(type, value)))
        return map_leaves(self._copy, value)

    def _copy(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.nbytes < _SMALL_ARRAY and value.dtype.isnative:
            return value.copy()
        return self._stack([value], {type(value)})[0] if type(value) in ARRAYS else value

    def _stack(self, values: list[Any], kinds: set[type], path: Path = ()) -> NDArray[Any]:
        shape = values[0].shape
        out = self._outbox.empty((len(values), *shape), shape_check.common_dtype(values, path, self._examples))
        if kinds.isdisjoint(LAZY) and shape and out.size:
            # Much less work for each sample than np.stack.
            np.concatenate(values, out=out.reshape(-1, *shape[1:]), casting="unsafe")
        elif out.size and kinds == {Pending} and len({value.dtype for value in values}) == 1:
            Pending.write_all(values, out)
        elif out.size and kinds == {Clip} and len({value.dtype for value in values}) == 1:
            Pending.write_all([frame for clip in values for frame in clip.frames], out.reshape(-1, *shape[1:]))
        elif out.size:
            for row, value in enumerate(values):
                out[row] = value.array() if type(value) in LAZY else value
        return out


def plainly_alike(values: list[Any], kinds: set[type]) -> bool:
    """A quick test that nearly every field passes."""
    if kinds <= ARRAYS:
        return len({(value.shape, value.dtype) for value in values}) == 1
    if kinds == {dict}:
        keys = values[0].keys()
        return all(value.keys() == keys for value in values)
    if kinds in _SEQUENCES:
        return len(set(map(len, values))) == 1
    return kinds <= {int, float, bool} or kinds == {str}


def shared_keys(records: Sequence[Mapping[Any, Any]]) -> list[Any]:
    """For records that passed `judge`."""
    shared = set(records[0]).intersection(*records)
    return [key for key in records[0] if key in shared]


def with_keys(records: Sequence[Any], fields: Mapping[Any, Any]) -> Any:
    """A record to model the batch's container on."""
    return next((each for each in records if set(children(each) or ()) == fields.keys()), {})


def _numbers(values: list[Any], kinds: set[type]) -> Any:
    """An array; or the list as it is, if no dtype holds every value exactly."""
    array = np.array(values)
    if array.dtype.kind in "iub" or kinds == {float}:
        return array
    if kinds == {np.ndarray} and all(value.dtype == array.dtype for value in values):
        return array
    given = (value.item() if hasattr(value, "item") else value for value in values)
    if array.dtype.kind == "O" or any(
        isinstance(b, int) and a != b for a, b in zip(array.tolist(), given, strict=True)
    ):
        return values
    # A Python 0 among float32 values does not make the batch float64.
    if typed := [value.dtype for value in values if hasattr(value, "dtype") and value.dtype.kind == "f"]:
        narrow = array.astype(np.result_type(*set(typed))) if array.dtype.kind == "f" else array
        if np.array_equal(narrow, array, equal_nan=True):
            return narrow
    return array

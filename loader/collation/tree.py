"""Nested samples and batches: dicts, dataclasses, tuples and lists."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from runflat.transforms.render.pending import Pending

Path = tuple[Any, ...]
_SOLID = frozenset((np.ndarray, Pending, int, float, bool, str, bytes))


def children(value: Any) -> Mapping[Any, Any] | None:
    """A container's parts by key, name or position; None for anything else."""
    if type(value) is dict:
        return value
    if isinstance(value, (tuple, list)):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if isinstance(value, Mapping):
        return value
    if hasattr(type(value), "__dataclass_fields__"):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def rebuilt(like: Any, parts: dict[Any, Any]) -> Any:
    """A container of the same type with other parts."""
    if type(like) is dict:
        return parts
    if isinstance(like, (tuple, list)):
        return getattr(like, "_make", tuple if isinstance(like, tuple) else list)(parts.values())
    if isinstance(like, Mapping) and not isinstance(like, MutableMapping):
        return parts
    new = copy.copy(like)  # not its constructor, which may check that it gets a single sample
    if isinstance(new, MutableMapping):
        for key, part in parts.items():  # not update, which in a Counter adds
            new[key] = part
    else:
        for name, part in parts.items():
            object.__setattr__(new, name, part)
    return new


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is list and value and type(value[0]) is str and set(map(type, value)) == {str}:
        return value  # the paths of a batch: the commonest list, and long
    parts = children(value)
    if parts is None:
        return function(value)
    return rebuilt(value, {key: map_leaves(function, part) for key, part in parts.items()})


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The fields of a sample. A long sequence, or a container far down, counts as one field."""
    parts = None if len(path) > 3 or (isinstance(value, (tuple, list)) and len(value) > 8) else children(value)
    if parts is None:
        yield path, value
    else:
        for key, part in parts.items():
            yield from leaves(part, (*path, key))


def may_hold_none(sample: Any) -> bool:
    """A quick look, which is enough for a flat sample."""
    values = sample.values() if type(sample) is dict else sample if type(sample) is tuple else [sample]
    return not _SOLID.issuperset(map(type, values))


def field_at(value: Any, path: Path) -> Any:
    """None if there is no such field."""
    for key in path:
        value = (children(value) or {}).get(key)
    return value


def field_name(path: Path) -> str:
    return ".".join(map(str, path)) or "sample"

"""The top level of a sample: a dict, a short tuple or list, or one bare value."""

import copy
import sys
from collections.abc import Callable, Mapping, Sized
from typing import Any

import numpy as np

from runflat.transforms.render.clip import LAZY, Clip, PerView
from runflat.transforms.render.pending import Pending

Fields = dict[str, Any]
_MAX_FIELDS = 16  # a longer sequence is data, not a record
_MAX_DEPTH = 4
_IMMUTABLE = frozenset((int, float, bool, str, bytes, type(None)))
_HOLD_PENDING = frozenset((Pending, Clip, PerView))
_SMALL_ARRAY = 4 << 20


def map_fields(function: Callable[[Any], Any], sample: Any) -> Any:
    """A new sample of the same type, with the function applied to each field."""
    if type(sample) is dict:
        return {name: function(value) for name, value in sample.items()}
    if isinstance(sample, dict):
        mapped = copy.copy(sample)
        for name, value in sample.items():  # not update, which in a Counter adds
            mapped[name] = function(value)
        return mapped
    if isinstance(sample, (tuple, list)) and len(sample) <= _MAX_FIELDS and type(sample) is not PerView:
        return getattr(sample, "_make", type(sample))(map(function, sample))
    return function(sample)


def map_pending(function: Callable[[Pending], Pending], sample: Any) -> Any:
    """Like `map_fields`, for the pending images alone. Every sample comes here, so a dict takes the short way."""
    if type(sample) is not dict:
        return map_fields(lambda value: _in_each(function, value), sample)
    mapped = sample.copy()
    for name, value in sample.items():
        if type(value) in _HOLD_PENDING:
            mapped[name] = function(value) if type(value) is Pending else _in_each(function, value)
    return mapped


def _in_each(function: Callable[[Pending], Pending], value: Any) -> Any:
    if type(value) is PerView:
        return PerView([_in_each(function, view) for view in value])
    return value.each(function) if type(value) in LAZY else value


def render(sample: Any) -> Any:
    """The sample with an ordinary array for each pending image, and a list for its views."""
    return sample.array() if type(sample) is Pending else map_fields(_rendered, sample)


def _rendered(value: Any) -> Any:
    if type(value) not in _HOLD_PENDING:
        return value
    return list(map(_rendered, value)) if type(value) is PerView else value.array()


def render_new(result: Any, given: Any) -> Any:
    """Like `render`, for a step whose image is either the given one or new. A new one needs no further copy."""
    if type(given) is dict and "image" in given:
        return render(result | {"image": render_new(result["image"], given["image"])})
    if type(given) is not np.ndarray or type(result) is not Pending:
        return render(result)
    if result.source is given or np.may_share_memory(result.source, given):
        return render(result)
    # Its source is new, and never read-only. A crop of it is still only a view.
    return np.ascontiguousarray(result.hwc().reshape(result.shape)) if result.layout == "HWC" else result.array()


def as_item(value: Any, container: Sized) -> Any:
    """A step's result, fit to go into a sample. It may stay pending only where `map_fields` will find it."""
    found = type(value) in _HOLD_PENDING and (isinstance(container, Mapping) or len(container) <= _MAX_FIELDS)
    return value if found else render(value)


def for_user(sample: Any) -> Any:
    """The sample as a user's function gets it: changing it in place cannot reach the dataset, or a second try."""
    return map_fields(_own, sample)


def _own(value: Any, depth: int = 0) -> Any:
    kind = type(value)
    if kind in LAZY:
        return value.array()
    if kind is np.ndarray:
        # A large array may be a whole volume, of which the function wants one patch. If it is read-only, that is safe.
        return value.copy() if value.flags.writeable or value.nbytes <= _SMALL_ARRAY else value
    if kind in _IMMUTABLE or depth > _MAX_DEPTH:
        return value
    if kind in (list, tuple) and _IMMUTABLE.issuperset(map(type, value)):
        return kind(value)
    if kind in (list, PerView):
        return [_own(item, depth + 1) for item in value]
    if isinstance(value, dict) or ((kind is tuple or hasattr(value, "_make")) and len(value) <= _MAX_FIELDS):
        return map_fields(lambda field: _own(field, depth + 1), value)
    torch = sys.modules.get("torch")
    return value.clone() if torch and isinstance(value, torch.Tensor) else value

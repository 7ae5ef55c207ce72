"""Checks of the arguments that several transforms take."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

import numpy as np

from runflat.transforms.render.resample import Filter

Size = int | Sequence[int]
Number = TypeVar("Number", int, float)
_PILLOW_FILTERS = dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")))
Choice = TypeVar("Choice", bound=str)
Margins = tuple[int, int, int, int]  # left, top, right and bottom
Fill = float | Sequence[float]
_FILTERS: tuple[Filter, ...] = get_args(Filter)


def size_pair(size: Size) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size]
    if len(sides) not in (1, 2) or not all(isinstance(side, numbers.Integral) and int(side) > 0 for side in sides):
        raise ValueError(f"size must be a positive integer or (height, width), not {size!r}.")
    return int(sides[0]), int(sides[-1])


def margins(padding: Size) -> Margins:
    sides = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(sides) not in (1, 2, 4) or not all(isinstance(side, numbers.Integral) and int(side) >= 0 for side in sides):
        raise ValueError(
            f"padding must be 1, 2 or 4 integers of at least 0 (left, top, right, bottom), not {padding!r}."
        )
    left, top, right, bottom = map(int, sides * (4 // len(sides)))
    return left, top, right, bottom


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p!r}.")
    return p


def positive_number(name: str, value: Number) -> Number:
    if not (isinstance(value, (int, float, np.number)) and value > 0):
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")
    return value


def colour(fill: Fill) -> Fill:
    if np.asarray(fill).dtype.kind not in "buif" or np.ndim(fill) > 1:
        raise ValueError(f"fill must be a number, or one for each channel, not {fill!r}.")
    return fill


def positive_range(name: str, bounds: Sequence[float]) -> tuple[float, float]:
    if not (isinstance(bounds, Sequence) and len(bounds) == 2 and 0 < bounds[0] <= bounds[1]):
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {bounds!r}.")
    return bounds[0], bounds[1]


def signed_range(name: str, bounds: float | Sequence[float]) -> tuple[float, float]:
    """(low, high); or one number, which stands for as much either way."""
    return range_around(name, bounds, 0, -np.inf, np.inf) or (0, 0)


def range_around(name: str, amount: Any, middle: float, least: float, most: float) -> tuple[float, float] | None:
    """(low, high), or one number for a distance from the middle. None where it would change nothing."""
    if amount is None:
        return None
    bounds = tuple(amount) if np.ndim(amount) else (max(middle - amount, least), middle + amount)
    if len(bounds) != 2 or not least <= bounds[0] <= bounds[1] <= most:
        raise ValueError(
            f"{name} must be a number of at least 0, or (low, high), within {least} to {most}: {amount!r}."
        )
    return None if bounds == (middle, middle) else (bounds[0], bounds[1])


def index_pairs(pairs: Sequence[Sequence[int]] | None) -> list[tuple[int, int]] | None:
    if pairs is None:
        return None
    indices = np.ravel(pairs)
    if len(pairs) and (
        np.shape(pairs)[1:] != (2,) or indices.dtype.kind not in "iu" or len(set(indices)) < len(indices)
    ):
        raise ValueError(f"keypoint_pairs must be (left, right) pairs of different indices, not {pairs!r}.")
    return [(int(left), int(right)) for left, right in pairs]


def one_of(name: str, value: object, choices: Sequence[Choice]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return choices[choices.index(value)]


def filter_name(interpolation: object, antialias: bool = True) -> Filter:
    """Takes a name, or torchvision's InterpolationMode."""
    if not antialias:
        raise ValueError("Built-in steps always antialias. To resize without, use Torchvision(step).")
    name = getattr(interpolation, "value", interpolation)
    if isinstance(name, int) and (meant := _PILLOW_FILTERS.get(name, "")) in _FILTERS:
        raise ValueError(f'interpolation takes a name. For Pillow\'s {meant.upper()}, pass interpolation="{meant}".')
    return one_of("interpolation", "nearest" if name == "nearest-exact" else name, _FILTERS)

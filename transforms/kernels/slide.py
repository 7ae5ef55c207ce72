"""Bicubic shifts and shears along the rows. All pixels of a row share four weights, where a turn needs sixteen each."""

import math

import numpy as np
from numba import float64, int64, types, uint8, void

from runflat.transforms.kernels.jit import Array, fast_inline, inline, kernel

_A = -0.75  # OpenCV's bicubic filter, which the other warps have
_ROW, _ROWS = (types.Array(uint8, dimensions, "C", readonly=True) for dimensions in (1, 2))


@inline
def _weight(distance: float) -> float:
    if distance <= 1:
        return ((_A + 2) * distance - (_A + 3)) * distance * distance + 1
    return _A * (((distance - 5) * distance + 8) * distance - 4)


@inline
def _copy(source: Array, out: Array) -> None:
    for at in range(len(out)):  # Numba's own slice assignment is not vectorised
        out[at] = source[at]


@fast_inline
def _interpolate(row: Array, channels: int, fraction: float, out: Array) -> None:
    """The row has one more pixel than `out` at its start, and two more at its end."""
    a, b, c, d = _weight(1 + fraction), _weight(fraction), _weight(1 - fraction), _weight(2 - fraction)
    second, third, fourth = row[channels:], row[2 * channels :], row[3 * channels :]
    for at in range(len(out)):
        value = a * row[at] + b * second[at] + c * third[at] + d * fourth[at] + np.float32(0.5)
        out[at] = np.int32(min(max(value, np.float32(0)), np.float32(255)))


@kernel(void(_ROWS, int64, float64, float64, _ROW, uint8[:, ::1]))
def slide_rows(rows: Array, channels: int, shift: float, slope: float, fill: Array, out: Array) -> None:
    """Move row y to the right by `shift + slope * y` pixels. `fill` is a row that is three pixels longer."""
    length = rows.shape[1]
    window = np.empty(len(fill), np.uint8)
    for y in range(len(rows)):
        position = min(max(-shift - slope * y, -3.0 - length), 3.0 + length)
        whole = math.floor(position)
        first = (whole - 1) * channels
        start, stop = max(first, 0), min(first + len(window), length)
        _copy(fill, window)
        if start < stop:
            _copy(rows[y, start:stop], window[start - first : stop - first])
        _interpolate(window, channels, position - whole, out[y])

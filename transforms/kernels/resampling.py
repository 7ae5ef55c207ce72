"""Resizing with Pillow's antialiasing filters, one axis after the other.

A weighted sum of whole rows runs along contiguous memory, and so on vectors. To resize across in the same way, a strip
of rows is transposed, summed, and transposed back.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import boolean, float32, float64, int64, types

from runflat.transforms.kernels.jit import Array, allocating, helper, inline
from runflat.transforms.kernels.vectors import LANES, TILE, add_weighted, prefetch, store, transpose_tile, zeros

_NO_WEIGHT = 1e-9  # what rounding leaves of a zero
_AHEAD = (4, 5)  # rows


class Taps(NamedTuple):
    """For each pixel of the result along one axis, the source pixels that it is made of."""

    first: Array
    counts: Array
    weights: Array


@inline
def _filter(x: float, support: int) -> float:
    """The triangle, Catmull-Rom's cubic or Lanczos' window, which reach one, two and three pixels."""
    x = abs(x)
    if x >= support:
        return 0.0
    if support == 1:
        return 1 - x
    if support == 2:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((-0.5 * x + 2.5) * x - 4) * x + 2
    return 3 * math.sin(math.pi * x) * math.sin(math.pi * x / 3) / (math.pi * x) ** 2 if x else 1.0


@allocating
def _taps(start: float, end: float, length: int, pixels: int, support: int, flipped: bool) -> Taps:
    scale = (end - start) / pixels
    stretch = max(scale, 1.0)
    reach = support * stretch
    taps = Taps(
        np.empty(pixels, np.int64), np.empty(pixels, np.int64), np.empty((pixels, int(2 * reach) + 2), np.float32)
    )
    for pixel in range(pixels):
        centre, at = start + (pixel + 0.5) * scale, pixels - 1 - pixel if flipped else pixel
        first = min(max(int(centre - reach + 0.5), 0), length - 1)
        count, total = max(min(int(centre + reach + 0.5), length) - first, 1), 0.0
        # A pixel of no weight is left out, since infinity or NaN times zero would spoil the sum.
        while count > 1 and abs(_filter((first + 0.5 - centre) / stretch, support)) < _NO_WEIGHT:
            first, count = first + 1, count - 1
        while count > 1 and abs(_filter((first + count - 0.5 - centre) / stretch, support)) < _NO_WEIGHT:
            count -= 1
        for tap in range(count):
            taps.weights[at, tap] = _filter((first + tap + 0.5 - centre) / stretch, support)
            total += taps.weights[at, tap]
        for tap in range(count):
            taps.weights[at, tap] *= float32(1 / total)
        taps.first[at], taps.counts[at] = first, count
    return taps


@helper
def _sum_rows(source: Array, taps: Taps, length: int, out: Array) -> None:
    """Each row of `out` from those of `source`, for their first `length` values. That is at least LANES."""
    for row in range(len(out)):
        first, count = taps.first[row], taps.counts[row]
        for start in range(0, length, LANES):
            at, total = min(start, length - LANES), zeros()
            for tap in range(count):
                total = add_weighted(total, source, first + tap, at, taps.weights[row, tap])
            store(out, row, at, total)
            # A crop's rows lie apart, so the processor does not load them early by itself.
            for ahead in _AHEAD:
                prefetch(source, min(first + count + ahead, len(source) - 1), at)


@helper
def _copy(source: Array, length: int, out: Array) -> None:
    for row in range(len(source)):
        for at in range(length):
            out[row, at] = source[row, at]


@helper
def _transpose(source: Array, out: Array) -> None:
    rows, columns = source.shape
    if rows < TILE or columns < TILE:
        for row in range(rows):
            for column in range(columns):
                out[column, row] = source[row, column]
        return
    for top in range(0, rows, TILE):
        for left in range(0, columns, TILE):
            y, x = min(top, rows - TILE), min(left, columns - TILE)  # the last tiles overlap those before
            transpose_tile(source, y, x, out, x, y)


@allocating
def resize_down(image: Array, taps: Taps, out: Array) -> None:
    rows, length = out.shape
    if length >= LANES:
        _sum_rows(image, taps, length, out)
        return
    padded, result = np.zeros((len(image), LANES), image.dtype), np.empty((rows, LANES), out.dtype)
    _copy(image, length, padded)
    _sum_rows(padded, taps, LANES, result)
    _copy(result, length, out)


@allocating
def resize_across(image: Array, channels: int, taps: Taps, out: Array) -> None:
    height = len(image)
    strip, result = np.zeros((image.shape[1], LANES), image.dtype), np.empty((out.shape[1], LANES), out.dtype)
    for start in range(0, height, LANES):
        top = min(start, max(height - TILE, 0))
        bottom, length = min(top + LANES, height), channels * LANES
        _transpose(image[top:bottom], strip)
        _sum_rows(strip.reshape(-1, length), taps, length, result.reshape(-1, length))
        _transpose(result[:, : bottom - top], out[top:bottom])


def signature(dtype: types.Type) -> types.Type:
    image, out = types.Array(dtype, 2, "A", readonly=True), types.Array(dtype, 2, "C")
    return types.void(image, int64, *[float64] * 4, int64, boolean, boolean, out)


def resize(
    image: Array,
    channels: int,
    x0: float,
    y0: float,
    x1: float,
    y1: float,
    support: int,
    across: bool,
    down: bool,
    out: Array,
) -> None:
    """Resize the box from (x0, y0) to (x1, y1) into `out`, and flip it. Both have contiguous rows of pixels."""
    (height, length), (rows, out_length) = image.shape, out.shape
    horizontal = _taps(x0, x1, length // channels, out_length // channels, support, across)
    vertical = _taps(y0, y1, height, rows, support, down)
    if y1 - y0 > rows:  # resizing across costs more, so it gets the fewer rows
        middle = np.empty((rows, length), image.dtype)
        resize_down(image, vertical, middle)
        resize_across(middle, channels, horizontal, out)
    else:
        middle = np.empty((height, out_length), image.dtype)
        resize_across(image, channels, horizontal, middle)
        resize_down(middle, vertical, out)

"""OpenCV's INTER_LANCZOS4 for uint8, to within a level. OpenCV's own takes several times as long."""

import math

import numpy as np
from numba import float32, int64, types, uint8

from runflat.transforms.kernels.jit import Array, allocating, kernel
from runflat.transforms.kernels.resampling import Taps, resize_across, resize_down

_REACH = 4  # source pixels, whatever the scale


@allocating
def _taps(length: int, pixels: int) -> Taps:
    """Beyond the edge, the last pixel repeats."""
    taps = Taps(np.empty(pixels, np.int64), np.empty(pixels, np.int64), np.zeros((pixels, 2 * _REACH), np.float32))
    for pixel in range(pixels):
        centre = (pixel + 0.5) * length / pixels - 0.5
        start = math.floor(centre) - _REACH + 1
        first, last, total = max(start, 0), min(start + 2 * _REACH, length) - 1, 0.0
        for at in range(start, start + 2 * _REACH):
            x = math.pi * (at - centre)
            weight = _REACH * math.sin(x) * math.sin(x / _REACH) / (x * x) if x else 1.0
            taps.weights[pixel, min(max(at, first), last) - first] += weight
            total += weight
        for tap in range(2 * _REACH):
            taps.weights[pixel, tap] *= float32(1 / total)
        taps.first[pixel], taps.counts[pixel] = first, last - first + 1
    return taps


@kernel(types.void(types.Array(uint8, 2, "A", readonly=True), int64, uint8[:, ::1]))
def resize(image: Array, channels: int, out: Array) -> None:
    """Both have contiguous rows of pixels. Between the passes are floats, which keep what overshoots."""
    (height, length), (rows, out_length) = image.shape, out.shape
    middle = np.empty((height, out_length), np.float32)
    resize_across(image, channels, _taps(length // channels, out_length // channels), middle)
    resize_down(middle, _taps(height, rows), out)

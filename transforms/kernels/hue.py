"""A shift of hue in one pass, with no HSV image in between.

It keeps each pixel's highest and lowest value. The hue is counted in sixths of a turn, times the difference of those
two, which spares every division.
"""

import numpy as np
from numba import float32, types, uint8, void

from runflat.transforms.kernels.jit import Array, fast_inline, kernel

_ZERO, _HALF, _TWO, _FOUR, _SIX = (np.float32(each) for each in (0, 0.5, 2, 4, 6))


@fast_inline
def _wrapped(hue: np.float32, chroma: np.float32) -> np.float32:
    """From less than two turns to less than one."""
    return hue - _SIX * chroma if hue >= _SIX * chroma else hue


@fast_inline
def _level(hue: np.float32, chroma: np.float32, highest: np.float32) -> np.int32:
    hue = _wrapped(hue, chroma)
    return np.int32(highest - max(min(hue, _FOUR * chroma - hue, chroma), _ZERO) + _HALF)


@kernel(void(types.Array(uint8, 1, "C", readonly=True), float32, uint8[::1]), fastmath=True)
def shift_hue(rgb: Array, sixths: np.float32, out: Array) -> None:
    """`sixths` is from 0 to 6."""
    for pixel in range(len(rgb) // 3):
        at = 3 * pixel
        red, green, blue = np.float32(rgb[at]), np.float32(rgb[at + 1]), np.float32(rgb[at + 2])
        highest = max(red, green, blue)
        chroma = highest - min(red, green, blue)
        hue = _TWO * chroma + blue - red if highest == green else _FOUR * chroma + red - green
        hue = _wrapped(_SIX * chroma + green - blue, chroma) if highest == red else hue
        hue = _wrapped(hue + sixths * chroma, chroma)
        out[at] = _level(hue + _FOUR * chroma + chroma, chroma, highest)
        out[at + 1] = _level(hue + _TWO * chroma + chroma, chroma, highest)
        out[at + 2] = _level(hue + chroma, chroma, highest)

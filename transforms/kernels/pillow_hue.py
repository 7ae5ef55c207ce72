"""A shift of hue by way of Pillow's HSV, to within a level.

That has 256 hues, and one step of them moves a channel by up to six levels. So the way there rounds as Pillow does.
"""

import numpy as np
from numba import float32, float64, int32, types, uint8

from runflat.transforms.kernels.jit import Array, fast_inline, inline, kernel

_ZERO, _HALF, _ONE, _THREE, _FOUR, _FIVE, _SIX = (np.float32(each) for each in (0, 0.5, 1, 3, 4, 5, 6))


@inline
def _hue(red: np.float32, green: np.float32, blue: np.float32, highest: np.float32, chroma: np.float32) -> int:
    """From 0 to 254."""
    start, ahead, behind = (2.0, red, blue) if highest == green else (4.0, green, red)
    start, ahead, behind = (0.0, blue, green) if highest == red else (start, ahead, behind)
    sixths = float32(start + (highest - ahead) / chroma - (highest - behind) / chroma)
    turns = float32(sixths * (1 / 6) + (1.0 if sixths < 0 else 0.0))
    return int32(turns * 255.0)  # type: ignore[no-any-return]


@fast_inline
def _level(sixths: np.float32, chroma: np.float32, highest: np.float32) -> np.int32:
    sixths = sixths - _SIX if sixths >= _SIX else sixths
    return np.int32(highest - chroma * max(min(sixths, _FOUR - sixths, _ONE), _ZERO) + _HALF)


@kernel(types.void(types.Array(uint8, 1, "C", readonly=True), float64, uint8[::1]))
def shift_hue(rgb: Array, steps: float, out: Array) -> None:
    for pixel in range(len(rgb) // 3):
        at = 3 * pixel
        red, green, blue = float32(rgb[at]), float32(rgb[at + 1]), float32(rgb[at + 2])
        highest = max(red, green, blue)
        chroma = highest - min(red, green, blue)
        hue = uint8(int32(_hue(red, green, blue, highest, max(chroma, _ONE)) + steps))
        saturation = float32(int32(chroma * float32(255) / max(highest, _ONE)))
        sixths, chroma = float32(hue) * float32(6 / 255), highest * saturation * float32(1 / 255)
        out[at] = _level(sixths + _FIVE, chroma, highest)
        out[at + 1] = _level(sixths + _THREE, chroma, highest)
        out[at + 2] = _level(sixths + _ONE, chroma, highest)

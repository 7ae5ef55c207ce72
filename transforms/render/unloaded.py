"""Sources that are not full-size pixels yet, and the part of them that a crop and resize need."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from runflat.transforms.codecs.jpeg import Jpeg, Window
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.render.resample import OPENCV_FILTERS, SUPPORT, AnyFilter, Box

Loaded = tuple[Array, Window, Box | None]  # pixels, with the window and the box in their units
_GRID = 2.0**30  # adding it rounds a float to a multiple of 2^-22
_MIN_REDUCED = 48  # pixels on each side


@dataclass(frozen=True)
class Downscaled:
    """Fewer pixels that stand for an image, which keeps its full size as far as steps and labels can tell."""

    pixels: Array
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]


def on_grid(*box: float) -> Box:
    """There, moving a box changes no bit of its fractions. So no pixel depends on which part is decoded, or cached."""
    left, top, right, bottom = (side + _GRID - _GRID for side in box)
    return left, top, right, bottom


def reach(window: Window, box: Box, size: tuple[int, int], interpolation: AnyFilter) -> Window:
    """The part of the window that has any effect on the box, once that is resized to `size`."""
    if box == window:
        return window
    left, top, right, bottom = box
    across = SUPPORT[interpolation] * max(1, (right - left) / size[1])
    down = SUPPORT[interpolation] * max(1, (bottom - top) / size[0])
    return (
        max(window[0], math.floor(left - across)),
        max(window[1], math.floor(top - down)),
        min(window[2], math.ceil(right + across)),
        min(window[3], math.ceil(bottom + down)),
    )


def from_jpeg(jpeg: Jpeg, window: Window, box: Box | None, size: tuple[int, int], interpolation: AnyFilter) -> Loaded:
    """Decoded as small as will do, and only the part that counts."""
    left, top, right, bottom = window
    if not box:
        pixels, x, y = jpeg.decode(1, window)
        return pixels, (left + x, top + y, right + x, bottom + y), None
    x0, y0, x1, y1 = box
    # While twice the output remains, the result stays within 0.6 levels of a full decode's. Not so for a tiny
    # output, which is mostly edge: there a reduced pixel holds some of what lies outside.
    rows, columns = max(2 * size[0], _MIN_REDUCED), max(2 * size[1], _MIN_REDUCED)
    antialiased = interpolation != "nearest" and interpolation not in OPENCV_FILTERS
    by = jpeg.reduction(min((x1 - x0) / columns, (y1 - y0) / rows)) if antialiased else 1
    pixels, x, y = jpeg.decode(by, reach(window, box, size, interpolation))
    window = max(left + x, 0) // by, max(top + y, 0) // by, -(-(right + x) // by), -(-(bottom + y) // by)
    return pixels, window, ((x0 + x) / by, (y0 + y) / by, (x1 + x) / by, (y1 + y) / by)


def from_downscaled(downscaled: Downscaled, window: Window, box: Box | None, interpolation: AnyFilter) -> Loaded:
    (rows, columns), (height, width) = downscaled.pixels.shape[:2], downscaled.shape[:2]
    (left, top, right, bottom), (x0, y0, x1, y1) = window, box or window
    window = left * columns // width, top * rows // height, -(-right * columns // width), -(-bottom * rows // height)
    box = x0 * columns / width, y0 * rows / height, x1 * columns / width, y1 * rows / height
    return downscaled.pixels, window, window if interpolation in OPENCV_FILTERS else box  # those take whole pixels

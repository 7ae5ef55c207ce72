"""Affine warps of pixels."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from runflat.transforms import kernels
from runflat.transforms.codecs.pixels import Array, row_of

WarpFilter = Literal["nearest", "bilinear", "bicubic"]
_OPENCV_CODES = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


def kernels_for(method: WarpFilter) -> tuple[str, ...]:
    return ("slide",) if method == "bicubic" else ()


def warp(image: Array, matrix: Array, size: tuple[int, int], method: WarpFilter, colour: Sequence[float]) -> Array:
    """The 2 x 3 matrix takes a pixel's column and row to their new values. The image must suit OpenCV."""
    if method == "bicubic" and image.dtype == np.uint8 and size == image.shape[:2]:
        (xx, xy, x), (yx, yy, y) = matrix.tolist()
        if xx == yy == 1 and yx == y == 0:
            return _slid(image, x, xy, colour)
        if xx == yy == 1 and xy == x == 0:
            return cv2.transpose(_slid(cv2.transpose(image), y, yx, colour))
    return cv2.warpAffine(image, matrix, size[::-1], flags=_OPENCV_CODES[method], borderValue=colour)


def _slid(image: Array, shift: float, slope: float, colour: Sequence[float]) -> Array:
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    fill, out = row_of(tuple(map(round, colour)), image.shape[1] + 3, image.dtype), np.empty_like(rows)
    kernels.load("slide").slide_rows(rows, len(colour), shift, slope, fill.ravel(), out)
    return out.reshape(image.shape)

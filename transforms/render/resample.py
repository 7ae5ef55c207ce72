"""Resizing with Pillow's filters, which are antialiased, or with OpenCV's, for models that were trained on those."""

from functools import lru_cache
from typing import Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from runflat.transforms import kernels
from runflat.transforms.codecs.pixels import Array, cast, flip, strips, suits_opencv, through_opencv

Box = tuple[float, float, float, float]
Filter = Literal["nearest", "bilinear", "bicubic", "lanczos"]
# How far each filter reaches, in pixels of the smaller image.
SUPPORT = {"nearest": 1, "bilinear": 1, "bicubic": 2, "lanczos": 3}
# In the order of OpenCV's codes. They take a box of whole pixels, and see nothing outside it.
OpenCVFilter = Literal["opencv-nearest", "opencv-linear", "opencv-cubic", "opencv-area", "opencv-lanczos"]
OPENCV_FILTERS: tuple[OpenCVFilter, ...] = get_args(OpenCVFilter)
AnyFilter = Filter | OpenCVFilter


def resample(
    image: Array, box: Box, size: tuple[int, int], interpolation: AnyFilter, flips: tuple[bool, bool]
) -> Array:
    """Resize the box (left, top, right, bottom) of an H x W x C image, and flip it across and down."""
    height, width, _ = image.shape
    box = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)  # rounding may overshoot
    if interpolation == "nearest":
        rows, columns = nearest_indices(box[1], box[3], size[0]), nearest_indices(box[0], box[2], size[1])
        return _picked(image, rows[::-1] if flips[1] else rows, columns[::-1] if flips[0] else columns)
    if interpolation in OPENCV_FILTERS:
        (left, top, right, bottom), code = map(round, box), OPENCV_FILTERS.index(interpolation)
        part = image[top:bottom, left:right]
        return flip(through_opencv(part, lambda planes, _: cv2.resize(planes, size[::-1], interpolation=code)), *flips)
    if image.dtype == np.uint8:
        return _antialiased("resize", image, box, size, SUPPORT[interpolation], flips)
    floats = _antialiased(
        "resize_floats", image.astype(np.float32, copy=False), box, size, SUPPORT[interpolation], flips
    )
    return floats if image.dtype == np.float32 else cast(floats, image.dtype)


def _antialiased(
    kernel: str, image: Array, box: Box, size: tuple[int, int], support: int, flips: tuple[bool, bool]
) -> Array:
    height, _, channels = image.shape
    rows, out = image.reshape(height, -1), np.empty((*size, channels), image.dtype)
    if rows.strides[1] != rows.itemsize or not rows.flags.aligned:
        rows = rows.copy()
    kernels.load(kernel).resize(rows, channels, *box, support, *flips, out.reshape(size[0], -1))
    return out


@lru_cache(maxsize=64)
def nearest_indices(start: float, end: float, count: int) -> NDArray[np.intp]:
    # The nudge settles exact ties the same way, however the box was arrived at.
    return (start + 1e-7 + (np.arange(count) + 0.5) * ((end - start) / count)).astype(np.intp)


def _picked(image: Array, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Array:
    if not suits_opencv(image):
        return image.take(rows, 0).take(columns, 1)
    out = np.empty((len(rows), len(columns), image.shape[2]), image.dtype)
    for strip in strips(out):  # picking rows is so much faster than picking columns that it pays for two transposes
        cv2.transpose(cv2.transpose(image.take(rows[strip], 0)).take(columns, 0), out[strip])
    return out

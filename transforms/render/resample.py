"""Resizing with Pillow's filters, which are antialiased, or with OpenCV's, for models that were trained on those."""

import threading
from functools import lru_cache
from typing import Any, Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from runflat.transforms.codecs.pixels import Array, cast, strips, suits_opencv, through_opencv

try:
    import cykooz_resizer as resizer
except ImportError:  # it has no wheel for Arm Linux, where Pillow does the same four times as slowly
    resizer = None

Box = tuple[float, float, float, float]
Filter = Literal["nearest", "bilinear", "bicubic", "lanczos"]
# How far each filter reaches, in pixels of the smaller image.
SUPPORT = {"nearest": 1, "bilinear": 1, "bicubic": 2, "lanczos": 3}
# In the order of OpenCV's codes. They take a box of whole pixels, and see nothing outside it.
OpenCVFilter = Literal["opencv-nearest", "opencv-linear", "opencv-cubic", "opencv-area", "opencv-lanczos"]
OPENCV_FILTERS: tuple[OpenCVFilter, ...] = get_args(OpenCVFilter)
AnyFilter = Filter | OpenCVFilter
_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}
_PIXEL_TYPES = {"B": "U8", "H": "U16", "f": "F32"}


def resample(image: Array, box: Box, size: tuple[int, int], interpolation: AnyFilter) -> Array:
    """Resize the box (left, top, right, bottom) of an H x W x C image. The result may be read-only."""
    height, width, channels = image.shape
    box = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)  # rounding may overshoot
    if interpolation == "nearest":
        return _picked(image, nearest_indices(box[1], box[3], size[0]), nearest_indices(box[0], box[2], size[1]))
    if not suits_opencv(image):
        return through_opencv(image, lambda plane, _: resample(plane, box, size, interpolation))
    if interpolation in OPENCV_FILTERS:
        left, top, right, bottom = map(round, box)
        code = OPENCV_FILTERS.index(interpolation)
        return cv2.resize(image[top:bottom, left:right], size[::-1], interpolation=code).reshape(*size, channels)
    if interpolation == "bilinear" and box == (0, 0, width, height) and size[0] >= height and size[1] >= width:
        return cv2.resize(image, size[::-1]).reshape(*size, channels)  # enlarging needs no antialiasing
    return (_with_resizer if resizer else _with_pillow)(image, box, size, interpolation)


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


def _with_resizer(image: Array, box: Box, size: tuple[int, int], interpolation: AnyFilter) -> Array:
    height, width, channels = image.shape
    state = _resizer_state(threading.get_ident(), image.dtype.char, channels, interpolation)
    options = state.options
    if box != (0, 0, width, height):
        options = options.copy()
        # Shaved, since the library refuses a box that passes the edge by a rounding error.
        options.crop_box = resizer.CropBox(box[0], box[1], box[2] - box[0] - 1e-9, box[3] - box[1] - 1e-9)
    if state.size != size:
        state.size, state.result = size, resizer.ImageData(size[1], size[0], state.pixel_type)
    state.resizer.resize(resizer.ImageData(width, height, state.pixel_type, image.tobytes()), state.result, options)
    return np.ndarray((*size, channels), image.dtype, state.result.get_buffer())


class _ResizerState:
    """The library's objects for one kind of image. They hold its working memory, so each thread has its own."""

    def __init__(self, thread: int, dtype: str, channels: int, interpolation: AnyFilter) -> None:
        self.resizer = resizer.Resizer()
        self.pixel_type = resizer.PixelType[_PIXEL_TYPES[dtype] + (f"x{channels}" if channels > 1 else "")]
        algorithm = resizer.ResizeAlg.convolution(resizer.FilterType[_FILTERS[interpolation]])
        self.options = resizer.ResizeOptions(algorithm, use_alpha=False)
        self.size = 0, 0
        self.result: Any = None


_resizer_state = lru_cache(maxsize=8)(_ResizerState)


def _with_pillow(image: Array, box: Box, size: tuple[int, int], interpolation: AnyFilter) -> Array:
    method = Image.Resampling[interpolation.upper()]
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return np.asarray(Image.fromarray(image).resize(size[::-1], method, box))
    planes = (Image.fromarray(plane) for plane in np.moveaxis(image.astype(np.float32), 2, 0))
    return cast(np.dstack([np.asarray(plane.resize(size[::-1], method, box)) for plane in planes]), image.dtype)

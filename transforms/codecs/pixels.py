"""Passes over H x W x C pixels. OpenCV does those that it can, several times faster than numpy."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # of any dtype
PaddingMode = Literal["constant", "edge", "reflect", "symmetric"]
_STRIP = 100_000
WHITE = {"uint8": 255, "uint16": 65535}  # for floats it is 1
_OPENCV_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "float32")))
_BORDERS = {"edge": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT_101, "symmetric": cv2.BORDER_REFLECT}
# For each EXIF orientation: whether to transpose, then to flip left to right, and top to bottom.
ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def suits_opencv(image: Array) -> bool:
    return image.dtype in _OPENCV_DTYPES and image.shape[2] <= 4


def through_opencv(image: Array, function: Callable[[Array, slice], Array]) -> Array:
    """Call `function(pixels, channels)` on the whole image, or if OpenCV cannot take it, on each channel as float."""
    if suits_opencv(image):
        return np.atleast_3d(function(image, slice(None)))
    channels = [slice(channel, channel + 1) for channel in range(image.shape[2])]
    return cast(np.dstack([function(image[:, :, each].astype(np.float32), each) for each in channels]), image.dtype)


def cast(image: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":
        image = np.rint(image).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return image >= 0.5 if dtype.kind == "b" else image.astype(dtype)


def paint(out: Array, colour: tuple[float, ...]) -> None:
    if not out.size:
        return
    if not is_planar(out):
        out[:] = row_of(colour, out.shape[1], out.dtype)
    elif any(colour) or out.strides[1] != out.itemsize:
        out[:] = colour
    else:
        out.transpose(2, 0, 1).view(np.uint8).fill(0)  # bytes are set twice as fast as floats


def flip(image: Array, across: bool, down: bool) -> Array:
    if not (across or down):
        return image
    if suits_opencv(image):
        return cv2.flip(image, -1 if across and down else int(across)).reshape(image.shape)
    return image[:: -1 if down else 1, :: -1 if across else 1]


def extended(image: Array, left: int, top: int, right: int, bottom: int, mode: PaddingMode) -> Array:
    """With a border that repeats or mirrors the image, by one of `np.pad`'s modes."""
    if suits_opencv(image):
        return np.atleast_3d(cv2.copyMakeBorder(image, top, bottom, left, right, _BORDERS[mode]))
    return np.asarray(np.pad(image, [(top, bottom), (left, right), (0, 0)], mode))


def reverse_channels(image: Array, _: None = None) -> Array:
    if suits_opencv(image) and image.shape[2] == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return np.ascontiguousarray(image[:, :, ::-1])


def upright(image: Array, orientation: int) -> Array:
    transpose, across, down = ORIENTATIONS[orientation]
    if transpose:
        shape = image.shape[1], image.shape[0], -1
        image = cv2.transpose(image).reshape(shape) if suits_opencv(image) else image.swapaxes(0, 1)
    return flip(image, across, down)


def palette_of(colours: bytes) -> Array:
    """256 x 3, from RGB bytes. An index beyond them is black."""
    return np.frombuffer(colours.ljust(768, b"\0"), np.uint8).reshape(-1, 3)


def coloured(indices: Array, palette: Array) -> Array:
    return cv2.applyColorMap(indices, palette[:, None])


def strips(image: Array) -> list[slice]:
    """Rows that are few enough to stay in the processor's cache from one pass to the next."""
    count = min(image.size // _STRIP, len(image) // 2) or 1
    return [slice(len(image) * at // count, len(image) * (at + 1) // count) for at in range(count)]


@lru_cache(maxsize=64)
def row_of(colour: tuple[float, ...], width: int, dtype: np.dtype[Any]) -> Array:
    """Numpy broadcasts a whole row ten times as fast as it does one pixel."""
    return np.tile(np.array(colour).astype(dtype), (width, 1))


def is_planar(image: Array) -> bool:
    return image.strides[2] > image.strides[1]

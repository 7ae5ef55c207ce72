"""Passes over H x W x C pixels. OpenCV does those that it can, several times faster than numpy."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

WHITE = {"uint8": 255, "uint16": 65535}  # for floats it is 1
_OPENCV_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "float32")))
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


def suits_opencv(image: NDArray[Any]) -> bool:
    return image.dtype in _OPENCV_DTYPES and image.shape[2] <= 4


def through_opencv(image: NDArray[Any], function: Callable[[NDArray[Any], slice], NDArray[Any]]) -> NDArray[Any]:
    """Call `function(pixels, channels)` on the whole image, or if OpenCV cannot take it, on each channel as float."""
    if suits_opencv(image):
        return np.atleast_3d(function(image, slice(None)))
    channels = [slice(channel, channel + 1) for channel in range(image.shape[2])]
    return cast(np.dstack([function(image[:, :, each].astype(np.float32), each) for each in channels]), image.dtype)


def cast(image: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind in "iu":
        image = np.rint(image).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return image >= 0.5 if dtype.kind == "b" else image.astype(dtype)


def paint(out: NDArray[Any], colour: tuple[float, ...]) -> None:
    if not out.size:
        return
    if not _is_planar(out):
        out[:] = row_of(colour, out.shape[1], out.dtype)
    elif any(colour) or out.strides[1] != out.itemsize:
        out[:] = colour
    else:
        out.transpose(2, 0, 1).view(np.uint8).fill(0)  # bytes are set twice as fast as floats


def flip(image: NDArray[Any], across: bool, down: bool) -> NDArray[Any]:
    if not (across or down):
        return image
    if suits_opencv(image):
        return cv2.flip(image, -1 if across and down else int(across)).reshape(image.shape)
    return image[:: -1 if down else 1, :: -1 if across else 1]


def reverse_channels(image: NDArray[Any], _: None = None) -> NDArray[Any]:
    if suits_opencv(image) and image.shape[2] == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return np.ascontiguousarray(image[:, :, ::-1])


def upright(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    transpose, across, down = ORIENTATIONS[orientation]
    if transpose:
        image = cv2.transpose(image).reshape(image.shape[1], image.shape[0], -1)
    return flip(image, across, down)


def write(
    picture: NDArray[Any],
    out: NDArray[Any],
    corner: tuple[int, int],
    fill: tuple[float, ...] | None,
    levels: tuple[tuple[float, ...], tuple[float, ...]] | None,
) -> None:
    """Scale the picture into `out`, and fill what is around it. `out` may be a transposed view of planes."""
    planar = _is_planar(out)
    rows, columns, _ = picture.shape
    if fill:
        top, left = corner
        band = out[top : top + rows]
        for border in (out[:top], out[top + rows :], band[:, :left], band[:, left + columns :]):
            paint(border, fill)
        out = band[:, left : left + columns]

    if planar and _is_planar(picture) and not levels:
        out[:] = picture
    elif planar and suits_opencv(picture) and rows > 1 and columns > 1:
        for channel, plane in enumerate(cv2.split(picture)):
            if levels:
                scale, offset = levels[0][channel], levels[1][channel]
                cv2.addWeighted(plane, scale, plane, 0, offset, out[:, :, channel], cv2.CV_32F)
            else:
                out[:, :, channel] = plane
    elif levels:
        np.multiply(picture, row_of(levels[0], columns, out.dtype), out=out, casting="unsafe")
        out += row_of(levels[1], columns, out.dtype)
    else:
        out[:] = picture


@lru_cache(maxsize=64)
def row_of(colour: tuple[float, ...], width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Numpy broadcasts a whole row ten times as fast as it does one pixel."""
    return np.tile(np.array(colour).astype(dtype), (width, 1))


def _is_planar(image: NDArray[Any]) -> bool:
    return image.strides[2] > image.strides[1]

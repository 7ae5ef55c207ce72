"""The last pass over a picture: its padding, scale and offset, and layout, straight into the batch."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from runflat.transforms import kernels
from runflat.transforms.codecs.pixels import Array, cast, is_planar, paint, row_of, strips, suits_opencv
from runflat.transforms.render.channels import Channels, Levels

_MIN_COLUMNS = 16  # that the kernel writes at once
_TINY = 3 * 96 * 96  # values


def write(picture: Array, out: Array, corner: tuple[int, int], fill: Channels | None, levels: Levels | None) -> None:
    """Scale the picture into `out`, and fill what is around it. `out` may be a transposed view of planes."""
    rows, columns, channels = picture.shape
    planar, (top, left) = is_planar(out), corner
    by_opencv = suits_opencv(picture) and rows > 1 and columns > 1
    if fill:
        if by_opencv and not levels and channels > 1 and out.flags.c_contiguous:
            cv2.copyMakeBorder(
                picture, top, len(out) - top - rows, left, out.shape[1] - left - columns, cv2.BORDER_CONSTANT, out, fill
            )
            return None
        band = out[top : top + rows]
        for border in (out[:top], out[top + rows :], band[:, :left], band[:, left + columns :]):
            paint(border, fill)
        out = band[:, left : left + columns]

    if not levels and (not planar or is_planar(picture) or not by_opencv):
        out[:] = picture
        return None
    if not levels and picture.flags.c_contiguous:  # nothing is read twice, so strips would only add calls
        return _write_planes(picture, out, None)
    if levels and _suits_kernel(picture, out, levels):
        return _write_rgb_planes(picture, out, levels)
    for strip in strips(picture):
        if planar and by_opencv:
            _write_planes(picture[strip], out[strip], levels)
        elif levels:
            _write_scaled(picture[strip], out[strip], levels)


def blend(out: Array, share: float, other: Array) -> None:
    """Keep a share of `out`, and take the rest from an array whose axes lie in memory in the same order."""
    ours, theirs = (out.transpose(2, 0, 1), other.transpose(2, 0, 1)) if is_planar(out) else (out, other)
    if suits_opencv(out) and ours.flags.c_contiguous:
        ours, theirs = ours.reshape(1, -1), theirs.reshape(1, -1)
        cv2.addWeighted(ours, share, theirs, 1 - share, 0, ours)
    else:
        out[:] = cast(out * np.float64(share) + other * np.float64(1 - share), out.dtype)


def are_tiny(batch: Array) -> bool:
    """Whether the calls for each image would cost more than its pixels."""
    return len(batch) > 1 and batch.size <= _TINY * len(batch)


def write_tiny(
    pictures: Sequence[tuple[Array, tuple[int, int]]], out: Array, fill: Channels | None, levels: Levels | None
) -> None:
    """Like `write`, for pictures and their corners, into N x C x H x W. The fill is in the pictures' units.

    They are gathered as they are, and then written as one image that has a row for each.
    """
    count, channels, height, width = out.shape
    gathered = np.empty((count, height, width, channels), pictures[0][0].dtype)
    if fill:
        paint(gathered.reshape(count, -1, channels), fill)
    for row, (picture, (top, left)) in enumerate(pictures):
        rows, columns, _ = picture.shape
        gathered[row, top : top + rows, left : left + columns] = picture
    planes = out.reshape(count, channels, -1).transpose(0, 2, 1)
    write(gathered.reshape(count, -1, channels), planes, (0, 0), None, levels)


@lru_cache(maxsize=64)
def rescaled(colour: Channels, dtype: np.dtype[Any], levels: Levels) -> Channels:
    stored = np.array(colour).astype(dtype).tolist()
    return tuple(value * scale + offset for value, scale, offset in zip(stored, *levels, strict=True))


def _suits_kernel(picture: Array, out: Array, levels: Levels) -> bool:
    if levels[0] == (1, 1, 1):  # as plain functions ask for. With no step to list the kernel, each worker would load it
        return False
    is_rgb = picture.dtype.char == "B" and picture.strides[1:] == (3, 1) and picture.shape[2] == 3
    return is_rgb and out.dtype.char == "f" and out.strides[1] == out.itemsize and picture.shape[1] >= _MIN_COLUMNS


def _write_rgb_planes(picture: Array, out: Array, levels: Levels) -> None:
    kernels.load("planes").write_planes(picture.reshape(len(picture), -1), _as_array(levels), out.transpose(2, 0, 1))


@lru_cache(maxsize=64)
def _as_array(levels: Levels) -> NDArray[np.float32]:
    return np.array(levels, np.float32)


def _write_planes(picture: Array, out: Array, levels: Levels | None) -> None:
    # OpenCV splits a cropped view up to ten times as slowly as a copy of it.
    for channel, plane in enumerate(cv2.split(np.ascontiguousarray(picture))):
        if levels:
            cv2.addWeighted(plane, levels[0][channel], plane, 0, levels[1][channel], out[:, :, channel], cv2.CV_32F)
        else:
            out[:, :, channel] = plane


def _write_scaled(picture: Array, out: Array, levels: Levels) -> None:
    if out.shape[2] == 3 and out.strides[1:] == (12, 4) and min(out.shape) > 1:
        cv2.transform(picture.astype(np.float32, copy=False), _matrix_of(levels), out)
    else:
        np.multiply(picture, row_of(levels[0], out.shape[1], out.dtype), out=out, casting="unsafe")
        out += row_of(levels[1], out.shape[1], out.dtype)


@lru_cache(maxsize=64)
def _matrix_of(levels: Levels) -> NDArray[np.float32]:
    return np.column_stack([np.diag(levels[0]), levels[1]]).astype(np.float32)

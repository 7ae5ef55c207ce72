"""Boxes as N x 4 arrays of x1, y1, x2, y2 in pixels, where an image spans 0 to its width and height."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runflat.transforms.codecs.pixels import Array

Boxes = NDArray[np.float32]
_MAX_OVERHANG = 0.5  # of the image's side; a truncated object's box may well pass the edge
_MAX_GAP = 0.02  # between the image and a box that lies outside it


def unsound(boxes: Array, height: ArrayLike, width: ArrayLike) -> NDArray[np.bool_]:
    """Which boxes are not numbers, reversed or far off. A size may be given for each box, and inf is unknown."""
    limits = _limits(height, width)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    near = (starts >= -_MAX_OVERHANG * limits) & (ends <= (1 + _MAX_OVERHANG) * limits)
    touching = (ends >= -_MAX_GAP * limits) & (starts <= (1 + _MAX_GAP) * limits)
    return np.asarray(~((starts <= ends) & near & touching & np.isfinite(starts) & np.isfinite(ends)).all(1))


def why_unsound(box: Array, height: float, width: float) -> str:
    shown = "the box (" + ", ".join(f"{value:g}" for value in box) + ")"
    if not np.isfinite(box).all():
        return f"{shown} is not made of finite numbers"
    if box[2] < box[0] or box[3] < box[1]:
        return f"{shown} is reversed: as x1, y1, x2, y2, it ends before it starts"
    return f"{shown} is far outside the image of {width:g} x {height:g}"


def clipped(boxes: Array, height: ArrayLike, width: ArrayLike) -> Boxes:
    corners = np.minimum(np.maximum(boxes.reshape(-1, 2, 2), 0), _limits(height, width)[..., None, :])
    return np.asarray(corners.reshape(-1, 4), np.float32)


def have_area(boxes: Boxes) -> NDArray[np.bool_]:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def overlaps(these: Array, those: Array) -> Array:
    """Intersection over union, with a row for each of these."""
    sides = np.minimum(these[:, None, 2:], those[:, 2:]) - np.maximum(these[:, None, :2], those[:, :2])
    shared = np.maximum(sides, 0).prod(2)
    return np.asarray(shared / np.maximum(areas(these)[:, None] + areas(those) - shared, 1e-9))


def moved_points(points: Array, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])


def moved(boxes: Array, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """The smallest upright boxes around the moved ones."""
    corners = moved_points(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrix)
    return np.concatenate([corners.min(1), corners.max(1)], 1)


def _limits(height: ArrayLike, width: ArrayLike) -> NDArray[np.float64]:
    return np.array([width, height], np.float64).T

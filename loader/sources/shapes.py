"""What people draw in a labelling tool: outlines, painted masks and points."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.sources.text import class_name, number, shown
from runflat.transforms.codecs.formats import MAX_PIXELS

Points = NDArray[np.float64]  # N x 2
Keypoint = tuple[str, float, float, int]  # its name, x, y and COCO's visibility
_TURNS = np.linspace(0, 2 * np.pi, 128, endpoint=False)
_CIRCLE = np.stack([np.cos(_TURNS), np.sin(_TURNS)], 1)


class Bitmap(NamedTuple):
    """A painted part of an image. Its `runs` go row by row, and start with one of zeros."""

    left: int
    top: int
    height: int
    width: int
    runs: NDArray[np.int64]

    def paint(self, mask: NDArray[np.uint8]) -> None:
        pixels = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs).reshape(self.height, self.width)
        pixels = pixels[max(-self.top, 0) :, max(-self.left, 0) :]
        covered = mask[max(self.top, 0) :, max(self.left, 0) :][: pixels.shape[0], : pixels.shape[1]]
        covered |= pixels[: covered.shape[0], : covered.shape[1]]


class Shape(NamedTuple):
    """One with a `box` can be an object. One with only `keypoints` is part of one. A line has neither."""

    kind: str  # the tool's own word
    label: str
    group: str | None
    box: Sequence[float] = ()
    area: Points | Bitmap | None = None
    keypoints: Sequence[Keypoint] = ()
    is_box: bool = False  # it says where its object is, not what that covers


def label_of(written: object) -> str:
    if not isinstance(written, (str, int)) or not (label := class_name(written)):
        raise ValueError("it has no label")
    return label


def points_of(pairs: Any, least: int = 1, most: float = math.inf) -> Points:
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"its points must be pairs of x and y, not {shown(pairs)}")
    if not least <= len(pairs) <= most:
        raise ValueError(f"it has {len(pairs)} points, where it needs {least}{'' if most == least else ' or more'}")
    points = np.array([x if type(x) is float else number(x) for pair in pairs for x in pair]).reshape(-1, 2)
    if not (np.abs(points) < 2**31).all():
        raise ValueError(f"its points {shown(pairs)} are not all finite numbers of pixels")
    return points


def hull(points: Points) -> list[float]:
    return [*points.min(0).tolist(), *points.max(0).tolist()]


def rectangle(box: Sequence[float], degrees: float = 0) -> Points:
    """The corners of x1, y1, x2, y2, turned clockwise about its centre."""
    x1, y1, x2, y2 = box
    corners = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float64)
    return _turned(corners - corners.mean(0), degrees) + corners.mean(0) if degrees else corners


def ellipse(centre: Points, radii: Points | float, degrees: float = 0) -> Points:
    return np.asarray(_turned(_CIRCLE * radii, degrees) + centre)


def _turned(points: Points, degrees: float) -> Points:
    if not math.isfinite(degrees):
        raise ValueError(f"its rotation is {degrees}")
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.asarray(points @ np.array([[cos, sin], [-sin, cos]]))


def check_mask_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_PIXELS:
        raise ValueError(f"its mask of {width} x {height} is empty or above the limit of {MAX_PIXELS:,} pixels")


def bitmap(left: int, top: int, height: int, width: int, runs: Sequence[int]) -> tuple[list[float], Bitmap]:
    """The box around what is painted, and the bitmap."""
    check_mask_size(height, width)
    if sum(runs) != height * width or min(runs) < 0 or any(run % 1 for run in runs):
        raise ValueError(f"the runs of its mask do not add up to {width} x {height}")
    painted = Bitmap(left, top, height, width, np.array(runs, np.int64))
    ends = np.cumsum(painted.runs)
    filled = (np.arange(len(ends)) % 2 == 1) & (painted.runs > 0)
    if not filled.any():
        return [left, top, left, top], painted
    first_rows, starts = np.divmod((ends - painted.runs)[filled], width)
    last_rows, stops = np.divmod(ends[filled] - 1, width)
    x1, x2 = (0, width) if (first_rows != last_rows).any() else (int(starts.min()), int(stops.max()) + 1)
    return [left + x1, top + int(first_rows[0]), left + x2, top + int(last_rows[-1]) + 1], painted

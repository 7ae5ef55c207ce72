"""Operators that move the picture, and its labels with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet import moves
from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import UINT8_IMAGE
from runflat.interop.ppdet.moves import move_polygons
from runflat.interop.ppdet.v2.base import PIXEL_BOXES, Moving
from runflat.log import logger
from runflat.transforms.boxes import areas
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


class RandomFlip(Moving, moves.Flipping):
    def prepare(self) -> None:
        self.label_needs = PIXEL_BOXES

    def flip_labels(self, fields: Fields, width: int) -> None:
        if "gt_bbox" in fields:
            boxes = fields["gt_bbox"].copy()
            boxes[:, ::2] = width - boxes[:, 2::-2]
            fields["gt_bbox"] = boxes
        move_polygons(fields, lambda points: points * (-1, 1) + (width, 0))


@dataclass(repr=False, eq=False)
class RandomExpand(Moving, moves.Expanding):
    ratio: float = 4.0
    prob: float = 0.5  # of skipping
    fill_value: float | Sequence[float] = (127.5, 127.5, 127.5)

    reads = ()

    def prepare(self) -> None:
        require(self, "ratio", self.ratio > 1.01, "above 1.01")
        self.check_fill("fill_value")
        self._fill = np.rint(self.fill_value).tolist()
        self.needs, self.label_needs, self.gives = UINT8_IMAGE, PIXEL_BOXES, {"sizes": "varied"}
        self.effects = {"depth": "Its fill colour is on the 0 to 255 scale."}

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.prob:
            return
        left, top = corner = self.expand(fields, context, self.ratio, self._fill)
        if "gt_bbox" in fields:
            fields["gt_bbox"] = fields["gt_bbox"] + np.array(corner * 2, np.float32)
        move_polygons(fields, lambda points: points + corner)
        if "gt_segm" in fields:
            masks, image = fields["gt_segm"], fields["image"]
            fields["gt_segm"] = np.zeros((len(masks), image.height, image.width), masks.dtype)
            fields["gt_segm"][:, top : top + masks.shape[1], left : left + masks.shape[2]] = masks


@dataclass(repr=False, eq=False)
class RandomCrop(Moving, moves.RandomCrop):
    allow_no_crop: bool | str = True  # type: ignore[assignment]
    ioumode: str = "iou"
    prob: float = 1.0

    def prepare(self) -> None:
        super().prepare()
        require(self, "ioumode", self.ioumode in ("iou", "iof"), "iou or iof")
        if isinstance(text := self.allow_no_crop, str):  # SSDLite's configs have "Fasle", and were trained so
            self.allow_no_crop = bool(text)
            logger.warning("runflat: RandomCrop's allow_no_crop is the text %r, which counts as %s.", text, bool(text))
        self.label_needs = PIXEL_BOXES

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.prob:
            super().apply(fields, context)

    def _overlaps(self, windows: Array, boxes: Array) -> Array:
        iou = super()._overlaps(windows, boxes)
        if self.ioumode == "iou":
            return iou
        shared = (areas(windows)[:, None] + areas(boxes)) * iou / (1 + iou)
        return np.asarray(shared / np.maximum(areas(boxes), 1e-9))

    def _cut_outlines(self, fields: Fields, window: Array, kept: Array) -> Array:
        if "gt_poly" in fields:
            cut = [
                _clipped(polygons or (), window) if keep else []
                for polygons, keep in zip(fields["gt_poly"], kept, strict=True)
            ]
            kept = np.array([bool(polygons) for polygons in cut]) if self.is_mask_crop else kept
            if not kept.any():
                return kept
            fields["gt_poly"] = [polygons for polygons, keep in zip(cut, kept, strict=True) if keep]
        if "gt_segm" in fields:
            left, top, right, bottom = window.tolist()
            fields["gt_segm"] = fields["gt_segm"][kept, top:bottom, left:right]
        return kept


def _clipped(polygons: Sequence[Sequence[float]], window: Array) -> list[Array]:
    """What lies in the window, from its corner. Parts of a polygon that it splits stay joined along its edge."""
    results = []
    for polygon in polygons:
        points = np.reshape(polygon, (-1, 2)).astype(float)
        for side, edge in enumerate(window):
            points = _inside(points, (points[:, side % 2] - edge) * (1 if side < 2 else -1))
        x, y = points.T
        if abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) > 1e-6:  # twice the area
            results.append((points - window[:2]).ravel())
    return results


def _inside(points: Array, depths: Array) -> Array:
    """The part of a polygon on one side of a line, given how far each point is on that side."""
    if (inside := depths >= 0).all():
        return points
    crosses = inside != np.roll(inside, -1)
    shares = depths / np.where(crosses, depths - np.roll(depths, -1), 1)
    crossings = points + shares[:, None] * (np.roll(points, -1, 0) - points)
    return np.asarray(np.stack([points, crossings], 1)[np.stack([inside, crosses], 1)])

"""YOLOX's mosaic of four images, with a fifth blended in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

import runflat.transforms.boxes as boxes
from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import PER_BOX, UINT8_IMAGE
from runflat.interop.ppdet.moves import keep_boxes
from runflat.interop.ppdet.v2.base import PIXEL_BOXES, Operator
from runflat.interop.ppdet.v2.pads import at_top_left, fitted, height_and_width, scaled
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.affine import affine_matrix
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.warp import warp

_GREY = 114
_QUARTERS = (1, 1), (1, 0), (0, 1), (0, 0)  # whether each lies above the meeting point, and before it


@dataclass(repr=False, eq=False)
class Mosaic(Operator):
    prob: float = 1.0
    input_dim: int | Sequence[int] = (640, 640)
    degrees: Sequence[float] = (-10, 10)
    translate: Sequence[float] = (-0.1, 0.1)
    scale: Sequence[float] = (0.1, 2)
    shear: Sequence[float] = (-2, 2)
    enable_mixup: bool = True
    mixup_prob: float = 1.0
    mixup_scale: Sequence[float] = (0.5, 1.5)
    remove_outside_box: bool = False

    reads = ("gt_bbox", "gt_class")
    draws_partners = True

    def prepare(self) -> None:
        self._size = height_and_width(self, "input_dim")
        for name in ("degrees", "translate", "scale", "shear", "mixup_scale"):
            require(self, name, len(getattr(self, name)) == 2, "[low, high]")
        for name in ("scale", "mixup_scale"):
            require(self, name, min(getattr(self, name)) > 0, "above 0")
        self.needs = UINT8_IMAGE
        self.label_needs = PIXEL_BOXES
        self.fixes = dict.fromkeys([*PIXEL_BOXES, "depth"], "Put Mosaic straight after Decode.")

    def review_more(self, review: Review) -> None:
        self.review_mixing(review, "mosaic_epoch")
        if (self.setting.mosaic_epoch or 0) >= 0:
            self.refuse_fields(review, "gt_poly", "gt_keypoint", "semantic")
            review.learn(self, {"sizes": "equal" if self.prob == 1 and not self.setting.mosaic_epoch else "varied"})

    def apply(self, fields: Fields, context: Context) -> None:
        last = self.setting.mosaic_epoch
        if (last and context.epoch >= last) or context.random() >= self.prob:
            return
        parts = [dict(fields), *(self.partner(context) for _ in range(3))]
        image = self._warped(self._arranged(parts, context), parts, context)
        if self.enable_mixup and any(len(part["gt_bbox"]) for part in parts) and context.random() < self.mixup_prob:
            parts.append(self.partner(context))
            image = cv2.addWeighted(image, 0.5, self._jittered(parts[-1], context), 0.5, -0.499)  # rounded down
        fields["image"], fields["im_shape"] = Pending(image), np.array(self._size, np.float32)
        for name in PER_BOX:
            if name in fields:
                fields[name] = np.concatenate([part[name] for part in parts], dtype=np.float32)

    def _arranged(self, parts: list[Fields], context: Context) -> Array:
        """The four on a canvas of twice the size. Their boxes are moved to it."""
        height, width = self._size
        y, x = int(context.uniform(0.5, 1.5) * height), int(context.uniform(0.5, 1.5) * width)
        canvas = np.full((2 * height, 2 * width, 3), _GREY, np.uint8)
        for part, (above, before) in zip(parts, _QUARTERS, strict=True):
            tile, factor = fitted(part["image"], self._size)
            top, left = y - tile.height * above, x - tile.width * before
            shown = canvas[max(top, 0) : top + tile.height, max(left, 0) : left + tile.width]
            shown[:] = tile.hwc()[max(-top, 0) :, max(-left, 0) :][: shown.shape[0], : shown.shape[1]]
            self._put_boxes(part, part["gt_bbox"] * factor + (left, top) * 2, 2 * height, 2 * width)
        return canvas

    def _warped(self, canvas: Array, parts: list[Fields], context: Context) -> Array:
        height, width = self._size
        turn = affine_matrix((0, 0), -context.uniform(*self.degrees), scale=context.uniform(*self.scale))
        slant, shift = math.tan(math.radians(context.uniform(*self.shear))), context.uniform(*self.translate)
        matrix = np.array([[1, slant, shift * width], [slant, 1, shift * height], [0, 0, 1]]) @ turn
        for part in parts:
            part["gt_bbox"] = boxes.clipped(boxes.moved(part["gt_bbox"], matrix), height, width)
        return warp(canvas, matrix[:2], self._size, "bilinear", (_GREY,) * 3)

    def _jittered(self, part: Fields, context: Context) -> Array:
        """The fifth image at the mosaic's size. Its boxes are moved to it."""
        height, width = self._size
        tile, factor = fitted(part["image"], self._size)
        jitter = context.uniform(*self.mixup_scale)
        image = scaled(at_top_left(tile, self._size, _GREY), jitter)
        moved = boxes.clipped(part["gt_bbox"] * (factor * jitter), image.height, image.width)
        if context.below(2):
            image = image.flip(horizontal=True)
            moved[:, ::2] = image.width - moved[:, 2::-2]
        rows, columns = min(image.height, height), min(image.width, width)
        top, left = context.below(image.height - rows), context.below(image.width - columns)
        self._put_boxes(part, moved - (left, top) * 2, height, width)
        return at_top_left(image.crop(top, left, rows, columns), self._size, 0).hwc()

    def _put_boxes(self, part: Fields, moved: Array, height: int, width: int) -> None:
        """Those that are not removed for lying outside are clipped, even if that leaves them flat."""
        part["gt_bbox"] = moved if self.remove_outside_box else boxes.clipped(moved, height, width)
        if self.remove_outside_box:
            keep_boxes(part, np.all((moved[:, :2] < (width, height)) & (moved[:, 2:] > 0), axis=1))

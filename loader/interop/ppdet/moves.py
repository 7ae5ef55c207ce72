"""Operators that move the picture, and its boxes with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import PER_BOX, RAW_BOXES, UINT8_IMAGE, Operator
from runflat.transforms.boxes import overlaps
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

_STALE_SIZE = "and im_info and target_size would no longer describe the result."


@dataclass(repr=False, eq=False)
class Flipping(Operator):
    prob: float = 0.5

    effects = MappingProxyType({"units": "Flipped boxes would land outside the image."})

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.prob:
            fields["image"] = fields["image"].flip(horizontal=True)
            self.flip_labels(fields, fields["image"].width)
            fields.update({name: fields[name][..., ::-1] for name in ("semantic", "gt_segm") if name in fields})

    def flip_labels(self, fields: Fields, width: int) -> None:
        """The boxes and polygons, whose far corners are inclusive in 0.x only."""
        raise NotImplementedError


@dataclass(repr=False, eq=False)
class RandomFlipImage(Flipping):
    is_normalized: bool = False
    is_mask_flip: bool = False

    def prepare(self) -> None:
        self.label_needs = {"units": "shares" if self.is_normalized else "pixels", "corners": "xyxy"}
        self.fixes = {"units": f"Set is_normalized: {str(not self.is_normalized).lower()}."}

    def review_more(self, review: Review) -> None:
        masks = "gt_mask" in self.setting.fields
        if review.holds("box scale", "stale") and (masks or review.holds("units", "pixels")):
            resize = str(review.known["box scale"].set_by).rpartition(", ")[2]
            review.report(
                self,
                f"would mirror boxes of the original scale about the resized width, since {resize} does not scale "
                f"them. Move {resize} after {self.name}.",
            )
        if masks and not self.is_mask_flip:
            review.report(self, "would leave gt_mask unflipped. Set is_mask_flip: true.")

    def flip_labels(self, fields: Fields, width: int) -> None:
        if "gt_bbox" in fields:
            boxes = fields["gt_bbox"].copy()
            real = boxes.any(1)  # PadBox's rows stay zero
            mirrored = (1 if self.is_normalized else width - 1) - boxes[real, 2::-2]
            boxes[real, ::2] = np.maximum(mirrored, 0)  # RandomCrop cuts a box one pixel past the last
            fields["gt_bbox"] = boxes
        if self.is_mask_flip:
            move_polygons(fields, lambda points: points * (-1, 1) + (width - 1, 0))


class Expanding(Operator):
    reads: tuple[str, ...] = ("gt_bbox",)

    def declare(self, units: str) -> None:
        self.needs = UINT8_IMAGE
        self.label_needs = {**RAW_BOXES, "units": units}
        self.gives = {"sizes": "varied"}
        self.effects = {
            "depth": "It would fail whenever it fires, and its fill colour is on the 0 to 255 scale.",
            "frame": f"A canvas made from the old h and w would cut the picture off, {_STALE_SIZE}",
        }

    def expand(self, fields: Fields, context: Context, most: float, fill: float | Sequence[float]) -> tuple[int, int]:
        """Returns where the picture now lies: left and top."""
        image: Pending = fields["image"]
        ratio = context.uniform(1, most)
        rows, columns = int(image.height * ratio) - image.height, int(image.width * ratio) - image.width
        if not (rows and columns):
            return 0, 0
        top, left = context.below(rows), context.below(columns)
        colour = [int(each) for each in np.ravel(fill)]
        self.set_image(fields, image.pad(left, top, columns - left, rows - top, colour))
        return left, top

    def check_fill(self, name: str) -> None:
        fill = np.ravel(getattr(self, name))
        require(self, name, len(fill) in (1, 3) and 0 <= fill.min() <= fill.max() <= 255, "a colour from 0 to 255")


@dataclass(repr=False, eq=False)
class RandomExpand(Expanding):
    ratio: float = 4.0
    prob: float = 0.5  # of skipping
    fill_value: float | Sequence[float] = (127.5, 127.5, 127.5)
    is_mask_expand: bool = False

    def prepare(self) -> None:
        require(self, "ratio", self.ratio > 1.01, "above 1.01")
        self.check_fill("fill_value")
        self.declare("pixels")

    def review_more(self, review: Review) -> None:
        self.refuse_fields(review, "semantic")
        if "gt_mask" in self.setting.fields and not self.is_mask_expand:
            review.report(self, "would leave gt_mask behind. Set is_mask_expand: true.")

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() >= self.prob:
            corner = self.expand(fields, context, self.ratio, self.fill_value)
            fields["gt_bbox"] = fields["gt_bbox"] + np.array(corner * 2, np.float32)
            if self.is_mask_expand:
                move_polygons(fields, lambda points: points + corner)


@dataclass(repr=False, eq=False)
class ExpandImage(Expanding):
    max_ratio: float
    prob: float
    mean: Sequence[float] = (127.5, 127.5, 127.5)

    def prepare(self) -> None:
        self.check_fill("mean")
        self.declare("shares")
        self.effects = {**self.effects, "units": "It would discard every box, and drop_empty the sample."}
        self.fixes = {
            "units": f"Use !RandomExpand {{ratio: {self.max_ratio}, prob: {1 - self.prob:g}, "
            f"fill_value: {list(self.mean)}}}, which takes pixels; or if no later step needs pixels, "
            "put NormalizeBox before it."
        }

    def review_more(self, review: Review) -> None:
        self.refuse_fields(review, "gt_mask", "semantic")

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.prob and self.max_ratio >= 1.01:
            before = extent(fields["image"])
            corner = self.expand(fields, context, self.max_ratio, self.mean)
            in_pixels = fields["gt_bbox"] * before + np.array(corner * 2, np.float32)
            fields["gt_bbox"] = in_pixels / extent(fields["image"])


@dataclass(repr=False, eq=False)
class RandomCrop(Operator):
    aspect_ratio: Sequence[float] | None = (0.5, 2.0)
    thresholds: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    scaling: Sequence[float] = (0.3, 1.0)
    num_attempts: int = 50
    allow_no_crop: bool = True
    cover_all_box: bool = False
    is_mask_crop: bool = False

    reads = ("gt_bbox",)
    crops = True

    def prepare(self) -> None:
        scaling, ratios = self.scaling, self.aspect_ratio
        require(self, "scaling", len(scaling) == 2 and 0 < scaling[0] <= scaling[1] <= 1, "[low, high], within 0 to 1")
        require(self, "aspect_ratio", ratios is None or (len(ratios) == 2 and min(ratios) > 0), "[low, high] or null")
        require(self, "num_attempts", self.num_attempts > 0, "above 0")
        self.label_needs = RAW_BOXES
        self.gives = {"sizes": "varied"}
        self.effects = {"frame": f"Its window would be picked at one scale and cut at another, {_STALE_SIZE}"}

    def review_more(self, review: Review) -> None:
        self.refuse_fields(review, "gt_mask", "semantic")

    def apply(self, fields: Fields, context: Context) -> None:
        boxes = fields["gt_bbox"]
        if not len(boxes):
            return
        for threshold in context.shuffled([*self.thresholds, *[None] * self.allow_no_crop]):
            if threshold is None:
                return
            windows = self._windows(fields["image"], context)
            overlap = self._overlaps(windows, boxes)
            for window in windows[(overlap.min(1) if self.cover_all_box else overlap.max(1)) >= threshold]:
                if self._cut(fields, window):
                    return

    def _overlaps(self, windows: Array, boxes: Array) -> Array:
        return overlaps(windows, boxes)

    def _windows(self, image: Pending, context: Context) -> Array:
        """All attempts at once, as left, top, right and bottom."""
        size, rng = np.array([image.width, image.height]), context.rng
        scales = rng.uniform(self.scaling[0], self.scaling[1], (self.num_attempts, 2))
        if self.aspect_ratio is not None:
            scale = scales[:, 0]
            low, high = np.maximum(self.aspect_ratio[0], scale**2), np.minimum(self.aspect_ratio[1], scale**-2)
            stretch = np.sqrt(low + (high - low) * rng.random(len(scale)))
            scales = np.stack([scale * stretch, scale / stretch], 1)
        sides = (size * scales).astype(int).clip(1, size)
        if self.aspect_ratio is None:
            sides = sides[sides.max(1) <= 2 * sides.min(1)]
        starts = (rng.random(sides.shape) * (size - sides)).astype(int)
        return np.hstack([starts, starts + sides])

    def _cut(self, fields: Fields, window: Array) -> bool:
        """Crop, unless no box would be left."""
        boxes, start, end = fields["gt_bbox"], np.tile(window[:2], 2), np.tile(window[2:], 2)
        centres, cut = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes.clip(start, end) - start).astype(np.float32)
        kept = ((window[:2] <= centres) & (centres < window[2:]) & (cut[:, :2] < cut[:, 2:])).all(1)
        if not kept.any() or not (kept := self._cut_outlines(fields, window, kept)).any():
            return False
        left, top, right, bottom = window.tolist()
        self.set_image(fields, fields["image"].crop(top, left, bottom - top, right - left))
        fields["gt_bbox"] = cut
        keep_boxes(fields, kept)
        return True

    def _cut_outlines(self, fields: Fields, window: Array, kept: Array) -> Array:
        """Crop the polygons and masks of the kept objects, if any of them remain. Returns which do."""
        return kept


def extent(image: Pending) -> NDArray[np.float32]:
    return np.array([image.width, image.height] * 2, np.float32)


def keep_boxes(fields: Fields, kept: Array) -> None:
    fields.update({name: fields[name][kept] for name in PER_BOX if name in fields})


def move_polygons(fields: Fields, move: Callable[[Array], Array]) -> None:
    if "gt_poly" in fields:
        fields["gt_poly"] = [
            [move(np.reshape(polygon, (-1, 2))).ravel() for polygon in polygons or ()] for polygons in fields["gt_poly"]
        ]

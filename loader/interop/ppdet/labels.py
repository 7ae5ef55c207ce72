"""Operators that join, convert and pad the labels."""

from dataclasses import dataclass

import cv2
import numpy as np

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import PER_BOX, RAW_BOXES, UINT8_IMAGE, Operator
from runflat.transforms.base import NOTHING
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

PADDED = {"gt_bbox": np.float32, "gt_class": np.int32, "gt_score": np.float32, "difficult": np.int32}


@dataclass(repr=False, eq=False)
class MixupImage(Operator):
    alpha: float = 1.5
    beta: float = 1.5

    draws_partners = True

    def prepare(self) -> None:
        require(self, "alpha", self.alpha > 0, "above 0")
        require(self, "beta", self.beta > 0, "above 0")
        self.reads, self.needs = ("gt_bbox", "gt_score"), UINT8_IMAGE
        self.label_needs = RAW_BOXES
        self.gives = {"sizes": "varied"}
        self.fixes = dict.fromkeys([*RAW_BOXES, "depth"], f"Put {self.name} straight after {self.decoder}.")

    def review_more(self, review: Review) -> None:
        self.review_mixing(review, "mixup_epoch")
        self._review_fields(review)

    def _review_fields(self, review: Review) -> None:
        if self.setting.mixup_epoch is None or self.setting.mixup_epoch > 0:
            self.refuse_fields(review, "gt_mask", "semantic")
            if "gt_score" not in self.setting.fields:
                review.report(self, "puts its weights in gt_score, which the model would not get. Add it to fields.")

    def apply(self, fields: Fields, context: Context) -> None:
        if context.epoch < (self.setting.mixup_epoch or 0):
            self._mix(fields, self.partner(context), context)

    def _mix(self, fields: Fields, other: Fields, context: Context) -> None:
        share = context.rng.beta(self.alpha, self.beta)
        ours, theirs = fields["image"], other["image"]
        height, width = max(ours.height, theirs.height), max(ours.width, theirs.width)
        first, second = (each.pad(0, 0, width - each.width, height - each.height, 0).hwc() for each in (ours, theirs))
        self.set_image(fields, Pending(cv2.addWeighted(first, share, second, 1 - share, -0.499)))  # rounded down
        fields["gt_score"], other["gt_score"] = fields["gt_score"] * share, other["gt_score"] * (1 - share)
        fields.update({name: np.concatenate([fields[name], other[name]]) for name in PER_BOX if name in fields})


class _OnBoxes(Operator):
    needs = NOTHING
    reads = ("gt_bbox",)

    def take(self, fields: Fields, context: Context) -> None:
        """The image is none of its business."""


@dataclass(repr=False, eq=False)
class NormalizeBox(_OnBoxes):
    def prepare(self) -> None:
        self.needs = {"stage": "decoded"}  # for h and w
        self.label_needs = {"units": "pixels"}
        self.gives = {"units": "shares"}

    def review_more(self, review: Review) -> None:
        if review.holds("box scale", "resized"):
            review.report(self, "would divide resized boxes by the original h and w. Set resize_box: false.")

    def apply(self, fields: Fields, context: Context) -> None:
        fields["gt_bbox"] = fields["gt_bbox"] / np.array([fields["w"], fields["h"]] * 2, np.float32)


@dataclass(repr=False, eq=False)
class BboxXYXY2XYWH(_OnBoxes):
    """To the centre and the size."""

    def prepare(self) -> None:
        self.label_needs = {"corners": "xyxy"}
        self.gives = {"corners": "xywh"}

    def apply(self, fields: Fields, context: Context) -> None:
        starts, ends = fields["gt_bbox"][:, :2], fields["gt_bbox"][:, 2:]
        fields["gt_bbox"] = np.hstack([(starts + ends) / 2, ends - starts])


@dataclass(repr=False, eq=False)
class PadBox(_OnBoxes):
    num_max_boxes: int = 50

    dtypes = PADDED

    def prepare(self) -> None:
        require(self, "num_max_boxes", self.num_max_boxes > 0, "above 0")
        self.label_needs = {"rows": "unpadded"}
        self.gives = {"rows": "padded"}

    def apply(self, fields: Fields, context: Context) -> None:
        context.dropped_boxes += max(len(fields["gt_bbox"]) - self.num_max_boxes, 0)
        for name, dtype in self.dtypes.items():
            if name in fields:
                row = (4,) if name == "gt_bbox" else ()
                fields[name] = with_rows(np.asarray(fields[name], dtype).reshape(-1, *row), self.num_max_boxes)


def with_rows(values: Array, count: int) -> Array:
    """Cut, or padded with zeros."""
    padded = np.zeros((count, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values[:count]
    return padded

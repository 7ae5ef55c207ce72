"""Operators that join, convert and pad the labels."""

from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet import labels
from runflat.interop.ppdet.moves import extent
from runflat.interop.ppdet.v2.base import PIXEL_BOXES, Operator
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


class Mixup(Operator, labels.MixupImage):
    adds = ("gt_score",)

    def prepare(self) -> None:
        super().prepare()
        self.reads, self.label_needs = ("gt_bbox",), PIXEL_BOXES

    def _review_fields(self, review: Review) -> None:
        if (self.setting.mixup_epoch or 0) >= 0:
            self.refuse_fields(review, "semantic", "gt_keypoint")
            if review.holds("field gt_segm", "present"):
                review.report(self, "cannot keep gt_segm in step with the image. Move Poly2Mask after Mixup.")

    def apply(self, fields: Fields, context: Context) -> None:
        until = self.setting.mixup_epoch
        if until is None or (until != 0 and context.epoch >= until):
            fields.setdefault("gt_score", _ones(fields))
            return
        other = self.partner(context)
        fields["gt_score"], other["gt_score"] = _ones(fields), _ones(other)
        self._mix(fields, other, context)
        if "gt_poly" in fields:
            fields["gt_poly"] = [*fields["gt_poly"], *other["gt_poly"]]


def _ones(fields: Fields) -> object:
    return np.ones((len(fields["gt_bbox"]), 1), np.float32)


@dataclass(repr=False, eq=False)
class NormalizeBox(Operator):
    reads = ("gt_bbox",)

    def prepare(self) -> None:
        self.label_needs = {"units": "pixels"}
        self.gives = {"units": "shares"}

    def apply(self, fields: Fields, context: Context) -> None:
        fields["gt_bbox"] = fields["gt_bbox"] / extent(fields["image"])


class BboxXYXY2XYWH(Operator, labels.BboxXYXY2XYWH):
    pass


class PadBox(Operator, labels.PadBox):
    dtypes = labels.PADDED | {"is_crowd": np.int32}

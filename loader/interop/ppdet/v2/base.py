"""What the operators of 2.x share."""

from runflat.interop.ppdet import base
from runflat.transforms.check import Facts, Review
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

# Boxes follow every resize here, so the image's size makes no difference.
PIXEL_BOXES: Facts = {"units": "pixels", "corners": "xyxy", "rows": "unpadded"}


class Operator(base.Operator):
    """It stands first among the bases of an operator that builds on one of 0.x."""

    decoder = "Decode"

    def set_image(self, fields: Fields, image: Pending) -> None:
        fields["image"] = image


class Moving(Operator):
    """It moves the picture, and gt_bbox, gt_poly and gt_segm with it."""

    def review_more(self, review: Review) -> None:
        self.refuse_fields(review, "semantic", "gt_keypoint")

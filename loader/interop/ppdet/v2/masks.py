"""From polygons to masks."""

from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet.v2.base import Operator
from runflat.sources.coco_shapes import draw_masks
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


@dataclass(repr=False, eq=False)
class Poly2Mask(Operator):
    del_poly: bool = False

    reads = ("gt_poly",)
    adds = ("gt_segm",)

    def prepare(self) -> None:
        self.needs = {"stage": "decoded"}  # for the size
        self.removes = ("gt_poly",) if self.del_poly else ()

    def apply(self, fields: Fields, context: Context) -> None:
        shapes = [[np.ravel(polygon).tolist() for polygon in polygons or [[]]] for polygons in fields["gt_poly"]]
        size = fields["image"].height, fields["image"].width  # and not im_shape, which crops and pads leave stale
        fields["gt_segm"] = draw_masks(list(enumerate(shapes)), size, str(fields.get("im_file", "gt_poly")))
        if self.del_poly:
            del fields["gt_poly"]

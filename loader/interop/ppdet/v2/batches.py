"""Operators on a whole batch."""

from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet import batches
from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import PER_BOX
from runflat.interop.ppdet.labels import with_rows
from runflat.interop.ppdet.v2.base import Operator
from runflat.interop.ppdet.v2.labels import PadBox
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.batch import BatchStep


@dataclass(repr=False, eq=False)
class PadBatch(Operator, BatchStep):
    pad_to_stride: int = 0  # 0 or -1 pads to the largest image

    def prepare(self) -> None:
        self.needs = {"stage": "decoded", "layout": "CHW"}
        self.gives = {"sizes": "equal"}

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        batches.pad_to_largest(batch, max(self.pad_to_stride, 1))


@dataclass(repr=False, eq=False)
class PadGT(Operator, BatchStep):
    return_gt_mask: bool = True
    pad_img: bool = False
    minimum_gtnum: int = 0

    reads = ("gt_bbox",)

    def prepare(self) -> None:
        require(self, "minimum_gtnum", self.minimum_gtnum >= 0, "0 or more")
        self.label_needs = {"rows": "unpadded"}
        self.gives = {"rows": "padded", "sizes": "equal"} if self.pad_img else {"rows": "padded"}
        self.adds = ("pad_gt_mask",) if self.return_gt_mask else ()

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        if self.pad_img:
            batches.pad_to_largest(batch, 1)
        count = max(self.minimum_gtnum, *(len(fields["gt_bbox"]) for fields in batch))
        for fields in batch:
            if self.return_gt_mask:
                fields["pad_gt_mask"] = np.ones((len(fields["gt_bbox"]), 1), np.float32)
            for name in fields.keys() & {*PER_BOX, "gt_segm", *self.adds}:
                dtype = PadBox.dtypes.get(name, fields[name].dtype)  # Mosaic leaves the classes as floats
                fields[name] = with_rows(fields[name].astype(dtype, copy=False), count)


class Gt2YoloTarget(Operator, batches.Gt2YoloTarget):
    removes = ("gt_class", "gt_score")
    extras_overwrite = False
    class_fix = "Raise it."

    def prepare(self) -> None:
        super().prepare()
        self.reads = ("gt_bbox", "gt_class")

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        for fields in batch:
            fields.setdefault("gt_score", np.ones(len(fields["gt_bbox"]), np.float32))
            self._add_targets(fields)
            del fields["gt_class"], fields["gt_score"]

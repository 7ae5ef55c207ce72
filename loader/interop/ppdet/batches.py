"""Operators on a whole batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import Operator
from runflat.interop.ppdet.images import Resizing
from runflat.transforms.base import HWC_IMAGE
from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError
from runflat.transforms.fields import Fields
from runflat.transforms.ops.batch import BatchStep
from runflat.transforms.render.resample import OPENCV_FILTERS


@dataclass(repr=False, eq=False)
class PadBatch(Operator, BatchStep):
    pad_to_stride: float = 0  # configs write -1. to turn it off
    use_padded_im_info: bool = True

    def prepare(self) -> None:
        require(self, "pad_to_stride", self.pad_to_stride % 1 == 0, "a whole number")
        self.needs = {"stage": "decoded", "layout": "CHW"}
        self.gives = {"sizes": "equal"} if self.pad_to_stride > 0 else {}

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        if (stride := int(self.pad_to_stride)) <= 0:
            return
        largest = pad_to_largest(batch, stride)
        if self.use_padded_im_info:
            for fields in batch:
                fields["im_info"] = np.array([*largest, *fields["im_info"][2:]], np.float32)


def pad_to_largest(batch: list[Fields], stride: int) -> tuple[int, int]:
    """With zeros at the bottom and right. Returns the new height and width."""
    height = -(-max(fields["image"].height for fields in batch) // stride) * stride
    width = -(-max(fields["image"].width for fields in batch) // stride) * stride
    for fields in batch:
        rows, columns = height - fields["image"].height, width - fields["image"].width
        fields["image"] = fields["image"].pad(0, 0, columns, rows, 0)
        for name in fields.keys() & {"semantic", "gt_segm"}:
            fields[name] = np.pad(fields[name], [(0, 0), (0, rows), (0, columns)])
    return height, width


@dataclass(repr=False, eq=False)
class RandomShape(Resizing, BatchStep):
    sizes: Sequence[int] = ()
    random_inter: bool = False
    resize_box: bool = False

    def prepare(self) -> None:
        require(self, "sizes", min(self.sizes, default=0) > 0, "a list of sizes above 0")
        self.needs = HWC_IMAGE
        self.declare(equal_sizes=True)

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        size = self.sizes[context.below(len(self.sizes))]
        interpolation = OPENCV_FILTERS[context.below(len(OPENCV_FILTERS)) if self.random_inter else 0]
        for fields in batch:
            self.resize(fields, size / fields["image"].width, size / fields["image"].height, interpolation)


@dataclass(repr=False, eq=False)
class Gt2YoloTarget(Operator, BatchStep):
    anchors: Sequence[Sequence[float]]
    anchor_masks: Sequence[Sequence[int]]
    downsample_ratios: Sequence[int]
    num_classes: int = 80  # the reader's replaces it
    iou_thresh: float = 1.0

    extras_overwrite = True  # whether an anchor that is not a box's best takes a slot that another box has
    class_fix = "Raise it, or set the dataset's with_background: false."

    def prepare(self) -> None:
        masks, ratios, known = self.anchor_masks, self.downsample_ratios, range(len(self.anchors))
        pairs = all(len(anchor) == 2 and min(anchor) > 0 for anchor in self.anchors)
        require(self, "anchors", self.anchors and pairs, "a list of [width, height]")
        require(self, "anchor_masks", all(at in known for mask in masks for at in mask), "positions in anchors")
        require(
            self, "downsample_ratios", len(ratios) == len(masks) and min(ratios, default=0) > 0, "one for each mask"
        )
        self.needs = {"stage": "decoded", "layout": "CHW"}
        self.label_needs = {"units": "shares", "corners": "xywh"}
        self.reads = ("gt_bbox", "gt_class", "gt_score")
        self.adds = tuple(f"target{level}" for level in range(len(masks)))

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        for fields in batch:
            self._add_targets(fields)

    def _add_targets(self, fields: Fields) -> None:
        height, width, classes = fields["image"].height, fields["image"].width, self.setting.num_classes
        boxes, labels, scores = fields["gt_bbox"], fields["gt_class"].ravel(), fields["gt_score"].ravel()
        real = (boxes[:, 2:] > 0).all(1) & (scores > 0)
        boxes, labels, scores = boxes[real], labels[real], scores[real]
        if len(labels) and not 0 <= labels.min() <= labels.max() < classes:
            raise AnnotationError(
                f"The classes are {sorted(set(labels.tolist()))}, but num_classes is {classes}. {self.class_fix}"
            )
        anchors = np.array(self.anchors) / (width, height)
        shared = np.minimum(boxes[:, None, 2:], anchors).prod(2)  # of the sizes alone
        overlap = shared / (boxes[:, None, 2:].prod(2) + anchors.prod(1) - shared)
        chosen = overlap > self.iou_thresh if self.iou_thresh < 1 else np.zeros(overlap.shape, bool)
        best = overlap.argmax(1)
        chosen[np.arange(len(boxes)), best] = True
        for name, mask, ratio in zip(self.adds, self.anchor_masks, self.downsample_ratios, strict=True):
            rows, columns = height // ratio, width // ratio
            target = fields[name] = np.zeros((len(mask), 6 + classes, rows, columns), np.float32)
            for box, slot in np.argwhere(chosen[:, list(mask)]).tolist():  # in order, as a later box overwrites
                x, y, across, down = boxes[box]
                column, row = min(int(x * columns), columns - 1), min(int(y * rows), rows - 1)
                logs = map(math.log, boxes[box, 2:] / anchors[mask[slot]])
                cell = target[slot, :, row, column]
                if cell[5] and not self.extras_overwrite and mask[slot] != best[box]:
                    continue
                cell[:6] = x * columns - column, y * rows - row, *logs, 2 - across * down, scores[box]
                cell[6 + labels[box]] = 1

"""The steps that a 2.x reader adds to its config's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runflat.interop.ppdet.output import as_float32
from runflat.interop.ppdet.v2.base import Operator
from runflat.transforms.base import NOTHING
from runflat.transforms.check import Review
from runflat.transforms.compose import Step
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields


class CountSamples(Operator):
    """curr_iter is what one process would have fetched before this sample, had it read each epoch in order."""

    needs = NOTHING
    adds = ("curr_iter", "curr_epoch")
    epoch_size = 0

    def run(self, sample: Any, context: Context) -> Any:
        fetched = context.epoch * self.epoch_size + sample["curr_iter"]
        return {**sample, "curr_iter": fetched, "curr_epoch": context.epoch}


class KeepOriginal(Operator):
    """For a tracker, which cuts its objects out of the frame as OpenCV reads it."""

    adds = ("ori_image",)

    def apply(self, fields: Fields, context: Context) -> None:
        fields["ori_image"] = fields["image"].channels_reversed().array()


class LabelNames:
    """Among the loader's `ragged`, it equals each name that 2.x would not stack. A user's operator may add any."""

    def __eq__(self, name: object) -> bool:
        return isinstance(name, str) and any(part in name for part in ("gt_", "is_crowd", "difficult"))

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "LabelNames()"


class ForTheModel(Operator):
    """Leaves out the fields that only operators use, and checks that the rest can be stacked."""

    on_batches = True
    for_preview: Step | None = None  # the step that takes its place there

    def __init__(self, stacked: Sequence[str], keeps_im_file: bool) -> None:
        """`stacked` has those of the image and the per-box fields that go into one array for several samples."""
        self.stacked = stacked
        self.needs = {"stage": "decoded"}
        self._unused = {"h", "w", "flipped", "annotated_size", *(() if keeps_im_file else ["im_file"])}

    @property
    def name(self) -> str:
        return "the batch"

    def review_more(self, review: Review) -> None:
        if "image" in self.stacked and review.holds("sizes", "varied"):
            review.report(self, "cannot stack images of several sizes. Add PadBatch, or set batch_size: 1.")
        has_labels = any(review.holds(f"field {name}", "present") for name in self.stacked if name != "image")
        if has_labels and review.holds("rows", "unpadded"):
            review.report(self, "cannot stack boxes that differ in number. Add PadGT, or set collate_batch: false.")

    def run(self, sample: Any, context: Context) -> Any:
        fields = {name: value for name, value in sample.items() if name not in self._unused}
        fields["image"] = as_float32(fields["image"])
        if "gt_poly" in fields:
            fields["gt_poly"] = [_as_arrays(polygons) for polygons in fields["gt_poly"]]
        return fields


def _as_arrays(polygons: Any) -> Any:
    return [np.asarray(each, np.float32).ravel() for each in polygons] if isinstance(polygons, list) else polygons

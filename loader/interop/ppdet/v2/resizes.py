"""Operators that resize the image. Unlike those of 0.x, they take the labels along."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.moves import move_polygons
from runflat.interop.ppdet.v2.base import Moving
from runflat.transforms import kernels
from runflat.transforms.base import HWC_IMAGE
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.batch import BatchStep
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import OPENCV_FILTERS, AnyFilter

Size = int | Sequence[int]  # height and width, or one number for both
_LANCZOS = "opencv-lanczos"


@dataclass(repr=False, eq=False)
class _Resizing(Moving):
    target_size: int | Sequence[Size]
    keep_ratio: bool
    interp: int = 1

    adds = ("im_shape", "scale_factor")

    def declare(self, several: bool, random_interp: bool) -> None:
        """With `several`, target_size is a list of sizes to pick from."""
        sizes = self.target_size if several else [self.target_size]
        rule = "a list of sizes" if several else "one size"
        shapes = {np.shape(np.array(size, object)) for size in sizes} if isinstance(sizes, Sequence) else set()
        require(self, "target_size", shapes and shapes <= {(), (2,)}, f"{rule}, as a number or [height, width]")
        self._sizes = [np.broadcast_to(size, 2).tolist() for size in sizes]  # type: ignore[union-attr]
        require(self, "target_size", np.min(self._sizes) > 0, "above 0")
        require(self, "interp", 0 <= self.interp < len(OPENCV_FILTERS), f"from 0 to {len(OPENCV_FILTERS) - 1}")
        self._filters = OPENCV_FILTERS if random_interp else [OPENCV_FILTERS[self.interp]]
        self.kernels = ("lanczos4",) if _LANCZOS in self._filters else ()
        self.needs = HWC_IMAGE
        self.label_needs = {"units": "pixels", "corners": "xyxy"}
        self.effects = {"units": "They would be scaled as if they were pixels."}
        equal = not self.keep_ratio and (self.on_batches or len(self._sizes) == 1)
        self.gives = {"sizes": "equal" if equal else "varied"}

    def apply(self, fields: Fields, context: Context) -> None:
        self.apply_to_batch([fields], context)

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        size, interpolation = self._size(context), self._filters[context.below(len(self._filters))]
        for fields in batch:
            self._resize(fields, size, interpolation)

    def _size(self, context: Context) -> list[int]:
        size: list[int] = self._sizes[context.below(len(self._sizes))]
        return size

    def _resize(self, fields: Fields, size: list[int], interpolation: AnyFilter) -> None:
        image: Pending = fields["image"]
        sides = image.height, image.width
        if self.keep_ratio:
            scale = min(min(size) / min(sides), max(size) / max(sides))
            size = [max(int(scale * side + 0.5), 1) for side in sides]
        height, width = size
        down, across = height / image.height, width / image.width
        fields["image"] = _resized(image, height, width, interpolation)
        fields["im_shape"] = np.array(size, np.float32)
        fields["scale_factor"] = (np.array([down, across]) * fields.get("scale_factor", 1)).astype(np.float32)
        if "gt_bbox" in fields:
            boxes = fields["gt_bbox"] * np.array([across, down] * 2, np.float32)
            fields["gt_bbox"] = boxes.clip(0, np.array([width, height] * 2, np.float32))
        move_polygons(fields, lambda points: points * (across, down))
        if "gt_segm" in fields:
            masks, fields["gt_segm"] = fields["gt_segm"], np.empty((len(fields["gt_segm"]), height, width), np.uint8)
            for mask, out in zip(masks, fields["gt_segm"], strict=True):
                Pending.of(mask).resize(height, width, "opencv-nearest").write(out)


@dataclass(repr=False, eq=False)
class Resize(_Resizing):
    def prepare(self) -> None:
        self.declare(several=False, random_interp=False)


@dataclass(repr=False, eq=False)
class RandomResize(_Resizing):
    keep_ratio: bool = True
    random_range: bool = False
    random_size: bool = True
    random_interp: bool = False

    def prepare(self) -> None:
        self.declare(self.random_size or self.random_range, self.random_interp)
        if self.random_range:
            in_order = len(self._sizes) == 2 and self._sizes[0][0] <= self._sizes[1][0]
            require(self, "target_size", in_order, "two [short, long] with random_range: true, the smaller first")

    def _size(self, context: Context) -> list[int]:
        if not self.random_range:
            return super()._size(context)
        (least, first), (most, second) = self._sizes
        return [least + context.below(most - least + 1), max(first, second + 1)]


@dataclass(repr=False, eq=False)
class BatchRandomResize(_Resizing, BatchStep):
    interp: int = 0
    random_size: bool = True
    random_interp: bool = False

    def prepare(self) -> None:
        self.declare(self.random_size, self.random_interp)


def _resized(image: Pending, height: int, width: int, interpolation: AnyFilter) -> Pending:
    if interpolation != _LANCZOS or image.depth != "uint8":
        return image.resize(height, width, interpolation)
    out = np.empty((height, width, image.channels), np.uint8)
    rows = np.ascontiguousarray(image.hwc()).reshape(image.height, -1)
    kernels.load("lanczos4").resize(rows, image.channels, out.reshape(height, -1))
    return image.replaced(out)

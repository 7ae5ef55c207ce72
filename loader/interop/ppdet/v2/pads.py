"""Operators that put the picture on a canvas of a given size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.moves import keep_boxes, move_polygons
from runflat.interop.ppdet.v2.base import PIXEL_BOXES, Moving, Operator
from runflat.transforms.base import HWC_IMAGE
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending


@dataclass(repr=False, eq=False)
class Pad(Moving):
    size: int | Sequence[int]  # [] rounds up to size_divisor
    size_divisor: int = 32
    pad_mode: int = 0
    offsets: Sequence[int] | None = None
    fill_value: float | Sequence[float] = (127.5, 127.5, 127.5)

    def prepare(self) -> None:
        self._size = () if self.size in ([], ()) else height_and_width(self, "size")
        require(self, "size_divisor", self.size_divisor > 0, "above 0")
        require(self, "pad_mode", -1 <= self.pad_mode <= 2, "-1, 0, 1 or 2")
        given = self.offsets is not None and len(self.offsets) == 2 and min(self.offsets) >= 0
        require(self, "offsets", given or self.pad_mode != -1, "[x, y], both 0 or more, with pad_mode: -1")
        require(self, "fill_value", np.size(self.fill_value) in (1, 3), "one number or three")
        self.needs = HWC_IMAGE
        # Even where the boxes stay, those from 0 to 1 would be shares of the picture, and not of the canvas.
        self.label_needs = PIXEL_BOXES if self.pad_mode else {"units": "pixels"}
        self.gives = {"sizes": "equal"} if self._size else {}

    def review_more(self, review: Review) -> None:
        super().review_more(review)
        if review.holds("depth", "uint8") and not 0 <= np.min(self.fill_value) <= np.max(self.fill_value) <= 255:
            review.report(self, "fills an image that is not normalised yet. Give a fill_value from 0 to 255.")

    def apply(self, fields: Fields, context: Context) -> None:
        image: Pending = fields["image"]
        rows, columns = -image.height % self.size_divisor, -image.width % self.size_divisor
        if self._size:
            rows, columns = self._size[0] - image.height, self._size[1] - image.width
        if not (rows or columns):
            return
        left, top = columns * self.pad_mode // 2, rows * self.pad_mode // 2
        if self.offsets and self.pad_mode == -1:
            left, top = self.offsets
        if not (0 <= left <= columns and 0 <= top <= rows):
            raise ValueError(
                f"The image, of {image.height} x {image.width}, does not fit on Pad's canvas of {image.height + rows} "
                f"x {image.width + columns}. Put a Resize before it, or raise its size."
            )
        fill = np.rint(self.fill_value).tolist() if image.depth == "uint8" else self.fill_value
        fields["image"] = image.pad(left, top, columns - left, rows - top, fill)
        if "gt_segm" in fields:
            fields["gt_segm"] = np.pad(fields["gt_segm"], [(0, 0), (top, rows - top), (left, columns - left)])
        if "gt_bbox" in fields:
            fields["gt_bbox"] = fields["gt_bbox"] + np.array([left, top] * 2, np.float32)
        move_polygons(fields, lambda points: np.add(points, (left, top)))


@dataclass(repr=False, eq=False)
class PadResize(Operator):
    target_size: int | Sequence[int]
    fill_value: int = 114

    reads = ("gt_bbox", "gt_class")

    def prepare(self) -> None:
        self._size = height_and_width(self, "target_size")
        require(self, "fill_value", 0 <= self.fill_value <= 255, "from 0 to 255")
        self.needs = {**HWC_IMAGE, "range": "plain"}
        self.label_needs = PIXEL_BOXES
        self.gives = {"sizes": "equal"}
        self.effects = {"range": "Its fill colour is on the 0 to 255 scale.", "units": "It would drop every box."}

    def review_more(self, review: Review) -> None:
        self.refuse_fields(review, "gt_poly", "gt_keypoint", "semantic")

    def apply(self, fields: Fields, context: Context) -> None:
        image, factor = fitted(fields["image"], self._size)
        fields["image"] = at_top_left(image, self._size, self.fill_value)
        fields["gt_bbox"] = boxes = fields["gt_bbox"] * np.float32(factor)
        keep_boxes(fields, (boxes[:, 2:] - boxes[:, :2] > 1).all(1))


def height_and_width(operator: Operator, name: str) -> tuple[int, int]:
    size = getattr(operator, name)
    pair = size if isinstance(size, Sequence) else (size, size)
    require(operator, name, len(pair) == 2 and min(pair) > 0, "one size or [height, width], above 0")
    return pair[0], pair[1]


def scaled(image: Pending, factor: float) -> Pending:
    """The sides are rounded down."""
    return image.resize(max(int(image.height * factor), 1), max(int(image.width * factor), 1), "opencv-linear")


def fitted(image: Pending, size: tuple[int, int]) -> tuple[Pending, float]:
    """As large as fits in `size`, and the factor for that."""
    factor = min(size[0] / image.height, size[1] / image.width)
    return scaled(image, factor), factor


def at_top_left(image: Pending, size: tuple[int, int], fill: int) -> Pending:
    return image.pad(0, 0, size[1] - image.width, size[0] - image.height, fill)

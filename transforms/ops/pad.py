from typing import get_args

import runflat.transforms.geometry as geometry
import runflat.transforms.objects as objects
from runflat.transforms.arguments import (
    Fill,
    Size,
    colour,
    filter_name,
    margins,
    one_of,
    positive_range,
    probability,
    size_pair,
)
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import WHITE, PaddingMode
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import Filter

_GREY = 114


class Padding(geometry.Geometric):
    """A step that may pad. `fill` is in the units that the image has then, and `mask_fill` is for `mask`."""

    makes_pixels = True

    def __init__(self, fill: Fill | None, mask_fill: int, padding_mode: PaddingMode = "constant") -> None:
        self.fill = None if fill is None else colour(fill)
        self.mask_fill = mask_fill
        self.padding_mode: PaddingMode = one_of("padding_mode", padding_mode, get_args(PaddingMode))

    def take_others(self, fields: Fields, context: Context) -> None:
        super().take_others(fields, context)
        if self.mask_fill:  # padded or not, so that all samples have masks of one dtype
            objects.widen_masks(fields, context, self.mask_fill)

    def pad(self, fields: Fields, context: Context, left: int, top: int, right: int, bottom: int) -> None:
        if left or top or right or bottom:
            sides = left, top, right, bottom
            geometry.pad(fields, context, sides, self.fill_for(fields, context), self.mask_fill, self.padding_mode)

    def fill_for(self, fields: Fields, context: Context) -> Fill:
        if self.fill is not None:
            return self.fill
        image: Pending = fields["image"]
        if white := WHITE.get(image.depth):
            return _GREY * white // 255
        mean, std = (image.per_channel("mean or std", each) for each in context.normalized_by)
        return tuple((_GREY / 255 - a) / b for a, b in zip(mean, std, strict=True))

    def pad_around(self, fields: Fields, context: Context, height: int, width: int) -> None:
        """To at least this size, with the image in the middle."""
        image = fields["image"]
        if image.height < height or image.width < width:
            rows, columns = max(height - image.height, 0), max(width - image.width, 0)
            self.pad(fields, context, columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2)

    def review(self, review: Review) -> None:
        if self.padding_mode in ("reflect", "symmetric") and "boxes" in review.labels:
            review.report(self, geometry.MIRRORED_OBJECTS)
        if self.fill is None and review.on_batches and review.holds("range", "normalized"):
            review.report(self, "does not know what grey is in a normalised batch. Give fill=, or normalise after it.")
        review.check_fill(self, self.fill)
        super().review(review)


class Pad(Padding):
    """Add a border around the image, and move its labels to match.

    Args:
        padding: Its width in pixels: one number, (left and right, top and bottom), or (left, top, right, bottom).
        fill, mask_fill: The padding's value in the image (one number, or one for each channel), and in `mask`.
        padding_mode: "constant" pads with `fill`, "edge" repeats the edge, and the other two mirror the image.
    """

    takes_pending_masks = True

    def __init__(
        self, padding: Size, fill: Fill = 0, padding_mode: PaddingMode = "constant", mask_fill: int = 0
    ) -> None:
        super().__init__(fill, mask_fill, padding_mode)
        self.padding = margins(padding)

    def apply(self, fields: Fields, context: Context) -> None:
        self.pad(fields, context, *self.padding)


class Letterbox(Padding):
    """Resize the image and its labels to fit in `size`, keeping the aspect ratio, and pad evenly to that size.

    Args:
        size: The output's (height, width), or one number for a square.
        fill, mask_fill: The padding's value in the image, where None is YOLO's grey (114), and in `mask`.
        scale_up: Whether a smaller image is enlarged. Otherwise it is only padded.
        interpolation: The resampling filter.
    """

    kernels = ("resize",)

    def __init__(
        self,
        size: Size,
        fill: Fill | None = None,
        scale_up: bool = True,
        interpolation: Filter = "bilinear",
        mask_fill: int = 0,
    ) -> None:
        super().__init__(fill, mask_fill)
        self.size = size_pair(size)
        self.scale_up = scale_up
        self.interpolation = filter_name(interpolation)

    def apply(self, fields: Fields, context: Context) -> None:
        fit(fields, context, self.size, self.interpolation, self.scale_up)
        self.pad_around(fields, context, *self.size)


class RandomZoomOut(Padding):
    """Place the image and its labels at a random position on a larger canvas, as SSD does.

    Args:
        fill, mask_fill: The padding's value in the image (one number, or one for each channel), and in `mask`.
        side_range: The (low, high) range of the canvas's sides, as multiples of the image's.
        p: The probability of zooming out.
    """

    def __init__(
        self, fill: Fill = 0, side_range: tuple[float, float] = (1.0, 4.0), p: float = 0.5, mask_fill: int = 0
    ) -> None:
        super().__init__(fill, mask_fill)
        self.side_range = positive_range("side_range", side_range)
        self.p = probability(p)
        if side_range[0] < 1:
            raise ValueError(f"side_range must start at 1 or above, not at {side_range[0]}.")

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.p:
            image, factor = fields["image"], context.uniform(*self.side_range)
            rows, columns = int(image.height * factor) - image.height, int(image.width * factor) - image.width
            left, top = context.below(columns), context.below(rows)
            self.pad(fields, context, left, top, columns - left, rows - top)


def fit(fields: Fields, context: Context, size: tuple[int, int], interpolation: Filter, scale_up: bool = True) -> None:
    """Resize to the largest that fits in `size`."""
    image = fields["image"]
    factor = min(size[0] / image.height, size[1] / image.width)
    if factor < 1 or scale_up:
        height, width = max(1, round(image.height * factor)), max(1, round(image.width * factor))
        geometry.resize(fields, context, height, width, interpolation)
        objects.render_masks(fields, context)  # Mosaic pastes them

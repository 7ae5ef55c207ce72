import itertools
from functools import partial

import numpy as np

import runflat.transforms.geometry as geometry
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, Size, filter_name, probability, size_pair
from runflat.transforms.codecs import pixels
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.mixer import Mixer, paste_labels, planes_of, size_of
from runflat.transforms.ops.pad import Padding, fit
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import Filter


class Mosaic(Mixer, Padding):
    """Arrange the sample and three others, with their labels, around a random point of one image, as YOLO does.

    Args:
        size: The output's (height, width), or one number for a square. Each image is fitted into half of it.
        p: The probability of making a mosaic. Otherwise the sample stays as it is, at its own size.
        fill, mask_fill: The padding's value in the image, where None is YOLO's grey (114), and in `mask`.
        interpolation: The resampling filter.
    """

    kernels = ("resize",)

    refuses = Mixer.refuses | {"label": "is for boxes and masks, and has no one class label. Use MixUp or CutMix."}

    def __init__(
        self,
        size: Size,
        p: float = 1.0,
        fill: Fill | None = None,
        interpolation: Filter = "bilinear",
        mask_fill: int = 0,
    ) -> None:
        super().__init__(fill, mask_fill)
        self.size = size_pair(size)
        if min(self.size) < 4:
            raise ValueError(f"size must be at least 4, not {size!r}.")
        self.p = probability(p)
        self.interpolation = filter_name(interpolation)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() >= self.p:
            return
        height, width = self.size
        tiles = [dict(fields), *(self.partner(fields, context) for _ in range(3))]
        y, x = int(context.uniform(0.25, 0.75) * height), int(context.uniform(0.25, 0.75) * width)
        if objects.has(fields, "masks"):
            fields["masks"] = None  # until the tiles' are joined
        objects.change_masks(
            fields, context, lambda mask, _: np.full((*mask.shape[:-2], *self.size), self.mask_fill, mask.dtype)
        )
        fill = self.fill_for(fields, context)
        for name, by, is_map in planes_of(fields, context):
            fields[name] = fields[name].each(partial(_blank, height * by, width * by, 0 if is_map else fill))
        corners = context.shuffled(list(itertools.product((1, 0), repeat=2)))
        for tile, (above, before) in zip(tiles, corners, strict=True):
            fit(tile, context, (height // 2, width // 2), self.interpolation)
            rows, columns = size_of(tile)
            shown_rows, shown_columns = min(rows, y if above else height - y), min(columns, x if before else width - x)
            top, left = (rows - shown_rows) * above, (columns - shown_columns) * before
            geometry.crop(tile, context, top, left, shown_rows, shown_columns)
            _paste(fields, tile, context, y - shown_rows * above, x - shown_columns * before)
        fields.update(objects.joined(tiles, context))


def _blank(height: int, width: int, fill: Fill, like: Pending) -> Pending:
    canvas = np.empty((height, width, like.channels), like.dtype)
    pixels.paint(canvas, like.colour(fill))
    return like.replaced(canvas)


def _paste(fields: Fields, tile: Fields, context: Context, top: int, left: int) -> None:
    """The sample's images must be new arrays."""
    rows, columns = size_of(tile)
    for name, by, _ in planes_of(fields, context):
        for canvas, piece in zip(fields[name].frames, tile[name].frames, strict=True):
            canvas.source[top * by : (top + rows) * by, left * by : (left + columns) * by] = piece.hwc()
    paste_labels(fields, tile, context, top, left)

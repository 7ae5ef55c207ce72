from collections.abc import Sequence

import numpy as np

import runflat.transforms.boxes as boxes
import runflat.transforms.geometry as geometry
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, Size, filter_name, margins, positive_number, positive_range, size_pair
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import PaddingMode
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.ops.pad import Padding
from runflat.transforms.render.resample import Filter

_MAX_ROUNDS = 50


class CenterCrop(Padding):
    """Crop the middle of the image, with its labels. A smaller image is padded first.

    Args:
        size: The output's (height, width), or one number for a square.
        fill, mask_fill: The padding's value in the image (one number, or one for each channel), and in `mask`.
    """

    crops = True

    takes_pending_masks = True

    def __init__(self, size: Size, fill: Fill = 0, mask_fill: int = 0) -> None:
        super().__init__(fill, mask_fill)
        self.size = size_pair(size)

    def apply(self, fields: Fields, context: Context) -> None:
        self.pad_around(fields, context, *self.size)
        image, (height, width) = fields["image"], self.size
        geometry.crop(fields, context, round((image.height - height) / 2), round((image.width - width) / 2), *self.size)


class RandomCrop(Padding):
    """Crop the image and its labels at a random position.

    Args:
        size: The output's (height, width), or one number for a square.
        padding: A border to add before cropping, written as for `Pad`.
        pad_if_needed: Whether to pad an image that is smaller than `size`. Otherwise such a sample fails.
        fill, mask_fill: The padding's value in the image (one number, or one for each channel), and in `mask`.
        padding_mode: "constant" pads with `fill`, "edge" repeats the edge, and the other two mirror the image.
    """

    crops = True

    takes_pending_masks = True

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: PaddingMode = "constant",
        mask_fill: int = 0,
    ) -> None:
        super().__init__(fill, mask_fill, padding_mode)
        self.size = size_pair(size)
        self.padding = None if padding is None else margins(padding)
        self.pad_if_needed = pad_if_needed

    def apply(self, fields: Fields, context: Context) -> None:
        height, width = self.size
        if self.padding:
            self.pad(fields, context, *self.padding)
        image = fields["image"]
        if image.height < height or image.width < width:
            if not self.pad_if_needed:
                raise ValueError(
                    f"Cannot crop {height} x {width} from an image of {image.height} x {image.width}. "
                    "Resize it first, or pass pad_if_needed=True."
                )
            rows, columns = max(height - image.height, 0), max(width - image.width, 0)
            self.pad(fields, context, columns, rows, columns, rows)
            image = fields["image"]
        top, left = context.below(image.height - height + 1), context.below(image.width - width + 1)
        geometry.crop(fields, context, top, left, height, width)


class RandomResizedCrop(geometry.Geometric):
    """Crop a random part of the image, with its labels, and resize it.

    Args:
        size: The output's (height, width), or one number for a square.
        scale: The (low, high) range of the crop's area, as a fraction of the image's.
        ratio: The (low, high) range of the crop's width divided by its height.
        interpolation, antialias: The resampling filter. It always antialiases, so `antialias=False` is refused.
    """

    crops = True
    kernels = ("resize",)

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Filter = "bilinear",
        antialias: bool = True,
    ) -> None:
        self.size = size_pair(size)
        self.scale = positive_range("scale", scale)
        self.ratio = positive_range("ratio", ratio)
        self.interpolation = filter_name(interpolation, antialias)

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        geometry.crop(fields, context, *self._draw(image.height, image.width, context))
        geometry.resize(fields, context, *self.size, self.interpolation)

    def _draw(self, rows: int, columns: int, context: Context) -> tuple[int, int, int, int]:
        narrowest, widest = self.ratio
        for _ in range(10):
            height, width = context.rectangle(rows * columns, self.scale, self.ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return context.below(rows - height + 1), context.below(columns - width + 1), height, width
        # Nothing fitted, so take the most that the ratios allow from the middle.
        height, width = min(rows, round(columns / narrowest) or 1), min(columns, round(rows * widest) or 1)
        return (rows - height) // 2, (columns - width) // 2, height, width


class RandomIoUCrop(geometry.Geometric):
    """Take a random crop that overlaps a box, as SSD does. Objects whose centres lie outside it are dropped.

    Args:
        min_scale, max_scale: The range of the crop's width and height, as fractions of the image's.
        min_aspect_ratio, max_aspect_ratio: The range of the crop's width divided by its height.
        sampler_options: One of these is drawn as the IoU that the crop must reach with some box. 1 means no crop.
        trials: How many crops to try before another option is drawn.
    """

    crops = True

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0),
        trials: int = 40,
    ) -> None:
        self.min_scale, self.max_scale = positive_range("The scales", (min_scale, max_scale))
        ratios = positive_range("The aspect ratios", (min_aspect_ratio, max_aspect_ratio))
        self.min_aspect_ratio, self.max_aspect_ratio = ratios
        if max_scale > 1 or not sampler_options:
            raise ValueError("max_scale must be at most 1, and sampler_options must not be empty.")
        self.sampler_options = tuple(sampler_options)
        self.trials = positive_number("trials", trials)

    def review(self, review: Review) -> None:
        review.check_boxes(self, "Use RandomResizedCrop.")
        super().review(review)

    def apply(self, fields: Fields, context: Context) -> None:
        if not objects.has(fields, "boxes"):
            raise ChainError("RandomIoUCrop needs boxes, but the sample has none. Use RandomResizedCrop.")
        ours, size = fields["boxes"], np.array([fields["image"].width, fields["image"].height])
        centres = (ours[:, :2] + ours[:, 2:]) / 2
        for _ in range(_MAX_ROUNDS if len(ours) else 0):
            least = self.sampler_options[context.below(len(self.sampler_options))]
            if least >= 1:
                return
            scales, places = context.rng.random((2, self.trials, 2))  # all the trials at once
            sides = np.maximum(size * (self.min_scale + (self.max_scale - self.min_scale) * scales), 1).astype(int)
            starts = ((size - sides) * places).astype(int)
            crops, ratios = np.concatenate([starts, starts + sides], 1), sides[:, 0] / sides[:, 1]
            inside = ((crops[:, None, :2] < centres) & (centres < crops[:, None, 2:])).all(2)
            fits = (inside & (boxes.overlaps(crops, ours) >= least)).any(1)
            fits &= (self.min_aspect_ratio <= ratios) & (ratios <= self.max_aspect_ratio)
            if fits.any():
                first = fits.argmax()
                objects.keep(fields, context, inside[first])
                return geometry.crop(fields, context, *starts[first, ::-1].tolist(), *sides[first, ::-1].tolist())

from collections.abc import Sequence
from numbers import Integral
from typing import Literal

import numpy as np

import runflat.transforms.geometry as geometry
from runflat.transforms.arguments import Size, filter_name, one_of, positive_number, size_pair
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.resample import Filter

NO_BUCKET = (
    "ResizeToBucket takes its size from the loader's batch sampler. "
    "Pass batch_sampler=samplers.Buckets(ratios, batch_size, sizes=[(height, width), ...])."
)


class Resize(geometry.Geometric):
    """Resize the image and its labels.

    Args:
        size: The output's (height, width). One number sets the short side, and keeps the aspect ratio.
        interpolation, antialias: The resampling filter. It always antialiases, so `antialias=False` is refused.
        max_size: A limit on the long side, where `size` is one number. The short side shrinks to match.
    """

    kernels = ("resize",)

    def __init__(
        self, size: Size, interpolation: Filter = "bilinear", max_size: int | None = None, antialias: bool = True
    ) -> None:
        pair = size_pair(size)
        self.size = pair if isinstance(size, Sequence) and len(size) == 2 else pair[0]
        self.interpolation = filter_name(interpolation, antialias)
        self.max_size = max_size
        if max_size is not None and not isinstance(max_size, (int, np.integer)):
            raise ValueError(f"max_size must be an integer, not {max_size!r}.")
        if max_size is not None and not (isinstance(self.size, int) and max_size >= self.size):
            raise ValueError(f"max_size needs a single size that is no larger, but it is {max_size} and size {size}.")

    def apply(self, fields: Fields, context: Context) -> None:
        image, size = fields["image"], self.size
        if isinstance(size, int):
            size = by_short_side(image.height, image.width, size, self.max_size)
        geometry.resize(fields, context, *size, self.interpolation)


class RandomShortestSize(geometry.Geometric):
    """Resize the image and its labels so that the short side has a random length, keeping the aspect ratio.

    Args:
        min_size: The lengths to choose from, or one length.
        max_size: A limit on the long side. The short side shrinks to match.
        interpolation: The resampling filter.
    """

    kernels = ("resize",)

    def __init__(self, min_size: Size, max_size: int | None = None, interpolation: Filter = "bilinear") -> None:
        sizes = list(min_size) if isinstance(min_size, Sequence) else [min_size]
        self.min_size = [positive_number("min_size", size) for size in sizes or [0]]
        self.max_size = None if max_size is None else positive_number("max_size", max_size)
        self.interpolation = filter_name(interpolation)

    def apply(self, fields: Fields, context: Context) -> None:
        image, short = fields["image"], self.min_size[context.below(len(self.min_size))]
        size = by_short_side(image.height, image.width, short, self.max_size)
        geometry.resize(fields, context, *size, self.interpolation)


class RandomResize(geometry.Geometric):
    """Resize the image and its labels so that the short side has a random length, keeping the aspect ratio.

    With `RandomCrop` after it, this is the scale jitter of segmentation recipes.

    Args:
        min_size, max_size: The length is drawn evenly from `range(min_size, max_size)`.
        interpolation, antialias: The resampling filter. It always antialiases, so `antialias=False` is refused.
    """

    kernels = ("resize",)

    def __init__(
        self, min_size: int, max_size: int, interpolation: Filter = "bilinear", antialias: bool = True
    ) -> None:
        self.min_size, self.max_size = positive_number("min_size", min_size), positive_number("max_size", max_size)
        if not (isinstance(min_size, Integral) and isinstance(max_size, Integral) and min_size < max_size):
            raise ValueError(
                f"min_size and max_size are whole pixels, and the first is smaller, not {min_size!r} and {max_size!r}."
            )
        self.interpolation: Filter = filter_name(interpolation, antialias)

    def apply(self, fields: Fields, context: Context) -> None:
        image, short = fields["image"], self.min_size + context.below(self.max_size - self.min_size)
        geometry.resize(fields, context, *by_short_side(image.height, image.width, short, None), self.interpolation)


class ResizeToBucket(geometry.Geometric):
    """Crop the image and its labels to the aspect ratio of their batch's bucket, and resize them to its size.

    The loader needs `batch_sampler=samplers.Buckets(..., sizes=...)`.

    Args:
        crop: Which part stays, along the side that is too long: the "center", or a "random" one.
        interpolation: The resampling filter.
    """

    crops = True
    kernels = ("resize",)

    def __init__(self, crop: Literal["center", "random"] = "center", interpolation: Filter = "bilinear") -> None:
        self.crop = one_of("crop", crop, ("center", "random"))
        self.interpolation = filter_name(interpolation)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.bucket_size is None:
            raise ChainError(NO_BUCKET)
        image, (height, width) = fields["image"], context.bucket_size
        scale = min(image.height / height, image.width / width)
        rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
        top, left = (
            context.below(spare + 1) if self.crop == "random" else spare // 2
            for spare in (image.height - rows, image.width - columns)
        )
        geometry.crop(fields, context, top, left, rows, columns)
        geometry.resize(fields, context, height, width, self.interpolation)


def by_short_side(height: int, width: int, short: int, max_size: int | None) -> tuple[int, int]:
    """The new height and width, rounded as torchvision rounds them."""
    long = int(short * max(height, width) / min(height, width))
    if max_size is not None and long > max_size:
        short, long = max(1, int(max_size * short / long)), max_size
    return (long, short) if width <= height else (short, long)

"""Steps that hide detail, and leave the labels alone."""

import math
from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

import runflat.transforms.images as images
from runflat.transforms.arguments import Fill, Size, colour, positive_range, probability, size_pair
from runflat.transforms.base import ANY_IMAGE, Transform
from runflat.transforms.check import Review
from runflat.transforms.codecs import pixels
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending


class GaussianBlur(Transform):
    """Blur the image with a Gaussian kernel.

    Args:
        kernel_size: The kernel's (width, height), or one number for both. They must be odd. With None, it is as
            large as `sigma` needs.
        sigma: The standard deviation in pixels, or a (low, high) range to draw it from. Pillow calls it the radius.
    """

    makes_pixels = True

    def __init__(self, kernel_size: Size | None = None, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        self.kernel_size = None if kernel_size is None else size_pair(kernel_size)
        if not all(side % 2 for side in self.kernel_size or ()):
            raise ValueError(f"kernel_size must be odd, not {kernel_size!r}.")
        self.sigma = positive_range("sigma", sigma if isinstance(sigma, Sequence) else (sigma, sigma))

    def apply(self, fields: Fields, context: Context) -> None:
        height, sigma = fields["image"].height, context.uniform(*self.sigma)
        images.change(fields, context, lambda image: self._blurred(image, sigma, max(image.height // height, 1)))

    def _blurred(self, image: Pending, sigma: float, by: int) -> Pending:
        """`by` is how many times larger this image is than the one that the sizes are meant for."""
        # Beyond four sigmas the weights add up to less than a level.
        enough = 2 * math.ceil(4 * sigma * by) + 1
        sides = (min(side * by | 1, enough) for side in self.kernel_size or (enough, enough))
        across, down = (cv2.getGaussianKernel(side, sigma * by, cv2.CV_32F) for side in sides)
        # OpenCV's own GaussianBlur works in fixed point on integers, which is coarser and no faster.
        return image.replaced(
            pixels.through_opencv(image.hwc(), lambda part, _: cv2.sepFilter2D(part, -1, across, down))
        )


class RandomErasing(Transform):
    """Paint over a random rectangle of the image. The labels stay as they are.

    Args:
        p: The probability of erasing.
        scale: The (low, high) range of the rectangle's area, as a fraction of the image's.
        ratio: The (low, high) range of the rectangle's height divided by its width.
        value: One number or one for each channel, on the scale that the image has at this step, or "random" for noise.
    """

    needs = ANY_IMAGE

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill | Literal["random"] = 0,
    ) -> None:
        self.p = probability(p)
        self.scale = positive_range("scale", scale)
        self.ratio = positive_range("ratio", ratio)
        if self.scale[1] > 1:
            raise ValueError(f"scale is a share of the area, so it must be at most 1, not {scale!r}.")
        if isinstance(value, str) and value != "random":
            raise ValueError(f'value must be a number, one for each channel, or "random", not {value!r}.')
        self.value = value if isinstance(value, str) else colour(value)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() >= self.p:
            return
        image = fields["image"]
        for _ in range(10):
            height, width = context.rectangle(image.height * image.width, self.scale, self.ratio)[::-1]
            if height < image.height and width < image.width:
                break
        else:
            return
        top, left = context.below(image.height - height + 1), context.below(image.width - width + 1)

        def erased(frame: Pending) -> Pending:
            by = max(frame.height // image.height, 1)
            return self._erased(frame, top * by, left * by, height * by, width * by, context)

        images.change(fields, context, erased)

    def _erased(self, image: Pending, top: int, left: int, height: int, width: int, context: Context) -> Pending:
        shape = height, width, image.channels
        if not height or not width:
            return image
        if not isinstance(self.value, str):
            patch = np.broadcast_to(pixels.row_of(image.colour(self.value), width, image.dtype), shape)
        elif image.dtype.kind == "f":
            patch = context.rng.standard_normal(shape, np.float32).astype(image.dtype, copy=False)
        else:
            patch = context.rng.integers(pixels.WHITE.get(image.depth, 1) + 1, size=shape, dtype=image.dtype)
        return image.overlaid(Pending(patch), top, left)

    def review(self, review: Review) -> None:
        review.check_fill(self, None if isinstance(self.value, str) else self.value)
        super().review(review)

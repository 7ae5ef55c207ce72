"""Steps that change colours, and leave the labels alone."""

from collections.abc import Sequence

import numpy as np

import runflat.transforms.images as images
from runflat.transforms.arguments import probability, range_around
from runflat.transforms.base import PLAIN_IMAGE, Transform
from runflat.transforms.codecs.pixels import WHITE, Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render import tones
from runflat.transforms.render.pending import Change, Pending

Amount = float | Sequence[float] | None
_PIXEL_BY_PIXEL = (tones.brightness, tones.saturation, tones.hue, tones.reorder)
_ENOUGH_FOR_A_MEAN = 100  # pixels on each side
_SLACK = 0.25  # bicubic resizing overshoots 0 and 1


def recolour(fields: Fields, context: Context, changes: Sequence[Change]) -> None:
    if changes:
        images.change(fields, context, lambda image: _recoloured(image, changes))


def _recoloured(image: Pending, changes: Sequence[Change]) -> Pending:
    if image.channels not in (1, 3):
        raise ValueError(f"Colours can only be changed in grey or RGB, but the image has {image.channels} channels.")
    if image.depth not in WHITE:
        return image.replaced(_recoloured_floats(image.hwc(), changes))
    for change, amount in changes:
        if change is tones.contrast:
            image = image.decoded()
            image = image.rendered() if image.fill or image.box or image.overlays else image
            stride = min(image.height, image.width) // _ENOUGH_FOR_A_MEAN | 1  # odd, since patterns are often even
            image = image.recolour((tones.contrast_about, (amount, tones.mean_grey(image.subsampled(stride)))))
        elif change in _PIXEL_BY_PIXEL:
            image = image.recolour((change, amount))
        else:
            image = image.replaced(change(image.hwc(), amount))
    return image


def _recoloured_floats(image: Array, changes: Sequence[Change]) -> Array:
    if image.dtype.kind != "f" or image.min() < -_SLACK or image.max() > 1 + _SLACK:
        raise ValueError(
            f"Colours can only be changed in uint8, uint16, or floats from 0 to 1, but the image is {image.dtype} "
            f"from {image.min():.3g} to {image.max():.3g}. Change them before it is normalised."
        )
    changed = image.astype(np.float32, copy=False)
    for change, amount in changes:
        changed = change(changed, amount)
    return changed.astype(image.dtype, copy=False)


class _Jitter(Transform):
    needs = PLAIN_IMAGE

    def __init__(
        self, brightness: Amount = None, contrast: Amount = None, saturation: Amount = None, hue: Amount = None
    ) -> None:
        self.brightness = range_around("brightness", brightness, 1, 0, np.inf)
        self.contrast = range_around("contrast", contrast, 1, 0, np.inf)
        self.saturation = range_around("saturation", saturation, 1, 0, np.inf)
        self.hue = range_around("hue", hue, 0, -0.5, 0.5)
        self.kernels = ("hue",) if self.hue else ()

    def draw(self, names: Sequence[str], context: Context) -> list[Change]:
        return [(getattr(tones, name), context.uniform(*bounds)) for name in names if (bounds := getattr(self, name))]


class ColorJitter(_Jitter):
    """Randomly change brightness, contrast, saturation and hue, in a random order. Put it before `Normalize`.

    Args:
        brightness, contrast, saturation: The (low, high) range of each factor. One number x means (1 - x, 1 + x).
        hue: The range of the shift, within -0.5 to 0.5 of the colour wheel. One number x means (-x, x).
    """

    def apply(self, fields: Fields, context: Context) -> None:
        recolour(fields, context, self.draw(context.shuffled(("brightness", "contrast", "saturation", "hue")), context))


class RandomPhotometricDistort(_Jitter):
    """Randomly change the colours and shuffle the channels, as SSD does. Put it before `Normalize`.

    Args:
        brightness, contrast, saturation: The (low, high) range of each factor. One number x means (1 - x, 1 + x).
        hue: The range of the shift, within -0.5 to 0.5 of the colour wheel. One number x means (-x, x).
        p: The probability of each of the four changes, and of the shuffle.
    """

    def __init__(
        self,
        brightness: Amount = (0.875, 1.125),
        contrast: Amount = (0.5, 1.5),
        saturation: Amount = (0.5, 1.5),
        hue: Amount = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__(brightness, contrast, saturation, hue)
        self.p = probability(p)

    def apply(self, fields: Fields, context: Context) -> None:
        names = ["brightness", "saturation", "hue"]
        names.insert(1 if context.random() < 0.5 else 3, "contrast")
        changes = self.draw([name for name in names if context.random() < self.p], context)
        if context.random() < self.p:
            changes.append((tones.reorder, context.shuffled(range(3))))
        recolour(fields, context, changes)


class RandomGrayscale(Transform):
    """Randomly turn the image grey, keeping its number of channels. Put it before `Normalize`.

    Args:
        p: The probability of doing so.
    """

    needs = PLAIN_IMAGE

    def __init__(self, p: float = 0.1) -> None:
        self.p = probability(p)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() < self.p:
            recolour(fields, context, [(lambda image, _: tones.grey(image), None)])


class RandomSolarize(Transform):
    """Randomly invert the values that are at or above a threshold. Put it before `Normalize`.

    Args:
        threshold: On the image's own scale: up to 255 for uint8, and up to 1 for floats.
        p: The probability of doing so.
    """

    needs = PLAIN_IMAGE

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        if not threshold >= 0:
            raise ValueError(f"threshold must be at least 0, not {threshold!r}.")
        self.threshold = threshold
        self.p = probability(p)

    def apply(self, fields: Fields, context: Context) -> None:
        for name in context.roles.images:
            if (image := fields.get(name)) is not None and self.threshold > (white := WHITE.get(image.depth, 1)):
                raise ValueError(
                    f"threshold is {self.threshold}, but white is {white} in an image of {image.depth}. "
                    "Give it on that scale."
                )
        if context.random() < self.p:
            recolour(fields, context, [(tones.solarize, self.threshold)])

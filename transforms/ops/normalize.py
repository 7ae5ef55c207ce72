from collections.abc import Sequence
from functools import lru_cache

import numpy as np

import runflat.transforms.images as images
from runflat.transforms.base import ANY_IMAGE, Transform
from runflat.transforms.codecs.pixels import WHITE
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render.channels import Channels, Levels, per_channel
from runflat.transforms.render.pending import Pending

_FAR_ABOVE_ONE = 16


class Normalize(Transform):
    """Compute (image - mean) / std as float32. A uint8 or uint16 image is first scaled to the range 0 to 1.

    Args:
        mean, std: One number, or one for each channel, on the 0 to 1 scale. `Normalize(0, 1)` only scales.
    """

    needs = {**ANY_IMAGE, "range": "plain"}  # noqa: RUF012
    kernels = ("planes",)
    gives = {"depth": "float32", "range": "normalized"}  # noqa: RUF012

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        self.mean: Channels = tuple(np.ravel(mean).astype(float).tolist())
        self.std: Channels = tuple(np.ravel(std).astype(float).tolist())
        counts = {len(self.mean), len(self.std)}
        if 0 in counts or len(counts - {1}) > 1:
            raise ValueError(f"mean and std must have one value, or one for each channel, not {mean} and {std}.")
        if not all(0 < value <= 2 for value in self.std) or not all(-1 <= value <= 1 for value in self.mean):
            raise ValueError(
                f"mean and std must be on the 0 to 1 scale, with std above 0, not {mean} and {std}. "
                "Divide values on the 0 to 255 scale by 255."
            )

    def apply(self, fields: Fields, context: Context) -> None:
        context.normalized_by = self.mean, self.std
        images.change(fields, context, self._normalized)

    def _normalized(self, image: Pending) -> Pending:
        white = WHITE.get(image.depth, 1)
        if white == 1:
            image = image.settled()
            _check_scale(image)
        return image.rescale(*_levels(self.mean, self.std, white, image.source.shape[2]))


class ToCHW(Transform):
    """Turn an H x W x C image into C x H x W, as PyTorch expects. Put it after the geometric and colour steps."""

    gives = {"layout": "CHW"}  # noqa: RUF012

    def apply(self, fields: Fields, context: Context) -> None:
        images.change(fields, context, Pending.channels_first)
        for name in fields.keys() & context.layouts if context.layouts else ():
            images.remember_layout(context, name, fields[name])


@lru_cache(maxsize=64)
def _levels(mean: Channels, std: Channels, white: int, channels: int) -> Levels:
    mean, std = per_channel("mean", mean, channels), per_channel("std", std, channels)
    return tuple(1 / (white * each) for each in std), tuple(-a / b for a, b in zip(mean, std, strict=True))


def _check_scale(image: Pending) -> None:
    if image.dtype.kind != "f":
        raise TypeError(f"Normalize needs uint8, uint16 or floats, but the image is {image.depth}. Convert it first.")
    if (highest := np.fmax.reduce(image.hwc(), None)) > _FAR_ABOVE_ONE:  # max would give NaN for one NaN
        raise ValueError(
            f"Normalize takes floats on the 0 to 1 scale, but the image reaches {highest:g}. "
            "Divide it by 255, or leave it as uint8."
        )

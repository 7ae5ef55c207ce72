"""The moves that geometric transforms are made of. Each takes a whole sample, so that labels can follow the image."""

import numpy as np

from runflat.transforms.arguments import Fill
from runflat.transforms.fields import Fields

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def crop(fields: Fields, top: int, left: int, height: int, width: int) -> None:
    fields["image"] = fields["image"].crop(top, left, height, width)


def resize(fields: Fields, height: int, width: int, interpolation: str) -> None:
    fields["image"] = fields["image"].resize(height, width, interpolation)


def flip(fields: Fields, horizontal: bool) -> None:
    fields["image"] = fields["image"].flip(horizontal)


def pad(fields: Fields, left: int, top: int, right: int, bottom: int, fill: Fill, mode: str = "constant") -> None:
    image = fields["image"]
    if mode == "constant":
        fields["image"] = image.pad(left, top, right, bottom, fill)
    else:
        fields["image"] = image.replaced(np.pad(image.hwc(), ((top, bottom), (left, right), (0, 0)), mode))  # type: ignore[call-overload]

"""Augmentation policies that draw from one set of fourteen operations."""

import math
import numbers
from typing import NamedTuple

from runflat.transforms.arguments import Fill
from runflat.transforms.base import PLAIN_IMAGE
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.affine import WarpFilter, Warping, affine_matrix, middle
from runflat.transforms.ops.colour import recolour
from runflat.transforms.render import tones

_BLENDS = ("brightness", "saturation", "contrast", "sharpness")
_WARPS = ("shear_x", "shear_y", "shift_x", "shift_y", "rotate")
_OPERATIONS = ("identity", *_WARPS, *_BLENDS, "posterize", "solarize", "autocontrast", "equalize")


class _Limits(NamedTuple):
    """What each kind of operation does at full strength."""

    shear: float
    shift: tuple[float, float]  # pixels across and down
    degrees: float
    blend: float
    bits_lost: int


class _Policy(Warping):
    needs = {**PLAIN_IMAGE, "depth": "uint8"}  # noqa: RUF012

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: WarpFilter = "nearest",
        fill: Fill | None = 0,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(interpolation, 0 if fill is None else fill, mask_fill)
        if num_magnitude_bins < 2:
            raise ValueError(f"num_magnitude_bins must be at least 2, not {num_magnitude_bins!r}.")
        self.num_magnitude_bins = num_magnitude_bins

    def one_operation(self, fields: Fields, context: Context, magnitude: int, limits: _Limits) -> None:
        name = _OPERATIONS[context.below(len(_OPERATIONS))]
        strength = magnitude / (self.num_magnitude_bins - 1)
        signed = strength if context.random() < 0.5 else -strength
        if name in _WARPS:
            x, y = name.endswith("x"), name.endswith("y")
            if name.startswith("shear"):
                angle = math.degrees(math.atan(signed * limits.shear))
                matrix = affine_matrix((0, 0), shear=(angle * x, angle * y))
            elif name.startswith("shift"):
                across, down = (int(signed * limit) for limit in limits.shift)
                matrix = affine_matrix((0, 0), shift=(across * x, down * y))
            else:
                matrix = affine_matrix(middle(fields), signed * limits.degrees)
            self.warp(fields, context, matrix)
        elif name != "identity":
            amounts = {"posterize": 8 - round(strength * limits.bits_lost), "solarize": 255 * (1 - strength)}
            recolour(fields, context, [(getattr(tones, name), amounts.get(name, 1 + signed * limits.blend))])


class RandAugment(_Policy):
    """Apply several random colour or geometric operations of one strength to a uint8 image.

    Args:
        num_ops: How many operations to apply.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of strengths, from none to full.
        interpolation: The resampling filter of the shears, shifts and rotations, which move the labels too.
        fill, mask_fill: The value of uncovered areas in the image (one number, or one for each channel) and in `mask`.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: WarpFilter = "nearest",
        fill: Fill | None = 0,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill, mask_fill)
        if not isinstance(num_ops, numbers.Integral) or num_ops < 1:
            raise ValueError(f"num_ops must be an integer above 0, not {num_ops!r}.")
        self.num_ops: int = num_ops
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(f"magnitude must be from 0 to {num_magnitude_bins - 1}, not {magnitude!r}.")
        self.magnitude: int = magnitude

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        limits = _Limits(0.3, (image.width * 150 / 331, image.height * 150 / 331), 30, 0.9, 4)
        for _ in range(self.num_ops):
            self.one_operation(fields, context, self.magnitude, limits)


class TrivialAugmentWide(_Policy):
    """Apply one random colour or geometric operation of a random strength to a uint8 image.

    Args:
        num_magnitude_bins: The number of strengths, from none to full.
        interpolation: The resampling filter of the shears, shifts and rotations, which move the labels too.
        fill, mask_fill: The value of uncovered areas in the image (one number, or one for each channel) and in `mask`.
    """

    def apply(self, fields: Fields, context: Context) -> None:
        limits = _Limits(0.99, (32, 32), 135, 0.99, 6)
        self.one_operation(fields, context, context.below(self.num_magnitude_bins), limits)

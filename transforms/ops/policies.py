"""Augmentation policies that draw from torchvision's operations, or from timm's."""

import math
import numbers
from typing import Literal, NamedTuple

from runflat.transforms.arguments import Fill, one_of
from runflat.transforms.base import PLAIN_IMAGE
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.affine import Warping, affine_matrix, middle
from runflat.transforms.ops.colour import recolour
from runflat.transforms.render import tones
from runflat.transforms.render.warp import WarpFilter

_BLENDS = ("brightness", "saturation", "contrast", "sharpness")
_WARPS = ("shear_x", "shear_y", "shift_x", "shift_y", "rotate")
_OPERATIONS = ("identity", *_WARPS, *_BLENDS, "posterize", "solarize", "autocontrast", "equalize")
_TIMM_OPERATIONS = (*_OPERATIONS[1:], "invert", "solarize_add")
_TIMM_PROBABILITY = 0.5
_BINS = {"torchvision": 31, "timm": 11}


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

    def one_of_torchvisions(self, fields: Fields, context: Context, magnitude: float, limits: _Limits) -> None:
        name = _OPERATIONS[context.below(len(_OPERATIONS))]
        strength = magnitude / (self.num_magnitude_bins - 1)
        signed = strength if context.random() < 0.5 else -strength
        amounts = {
            "shift_x": int(signed * limits.shift[0]),
            "shift_y": int(signed * limits.shift[1]),
            "shear_x": signed * limits.shear,
            "shear_y": signed * limits.shear,
            "rotate": signed * limits.degrees,
            "posterize": 8 - round(strength * limits.bits_lost),
            "solarize": 255 * (1 - strength),
        }
        self._operate(fields, context, name, amounts.get(name, 1 + signed * limits.blend))

    def one_of_timms(self, fields: Fields, context: Context, magnitude: float) -> None:
        if context.random() >= _TIMM_PROBABILITY:
            return
        name = _TIMM_OPERATIONS[context.below(len(_TIMM_OPERATIONS))]
        strength = magnitude / (self.num_magnitude_bins - 1)
        signed = strength if context.random() < 0.5 else -strength
        amounts = {
            "shift_x": signed * 0.45 * fields["image"].width,
            "shift_y": signed * 0.45 * fields["image"].height,
            "shear_x": signed * 0.3,
            "shear_y": signed * 0.3,
            "rotate": signed * 30,
            "posterize": 4 - int(strength * 4),
            "solarize": 256 - int(strength * 256),
            "solarize_add": int(strength * 110),
        }
        self._operate(fields, context, name, amounts.get(name, 1 + signed * 0.9))

    def _operate(self, fields: Fields, context: Context, name: str, amount: float) -> None:
        x, y = name.endswith("x"), name.endswith("y")
        if name.startswith("shear"):
            angle = math.degrees(math.atan(amount))
            self.warp(fields, context, affine_matrix((0, 0), shear=(angle * x, angle * y)))
        elif name.startswith("shift"):
            self.warp(fields, context, affine_matrix((0, 0), shift=(amount * x, amount * y)))
        elif name == "rotate":
            self.warp(fields, context, affine_matrix(middle(fields), amount))
        elif name != "identity":
            recolour(fields, context, [(getattr(tones, name), amount)])


class RandAugment(_Policy):
    """Apply several random colour or geometric operations of one strength to a uint8 image.

    timm's "rand-m9-mstd0.5-inc1" on ImageNet is
    `RandAugment(2, 9, operations="timm", magnitude_std=0.5, interpolation="bicubic", fill=(124, 116, 104))`.

    Args:
        num_ops: How many operations to draw.
        magnitude: Their strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of strengths, from none to full. The default is 31, or 11 for timm's operations.
        interpolation: The resampling filter of the shears, shifts and rotations, which move the labels too.
            With "random", each of them is bilinear or bicubic.
        fill, mask_fill: The value of uncovered areas in the image (one number, or one for each channel) and in `mask`.
        operations: "torchvision" for its fourteen, or "timm" for its fifteen increasing ones. As in timm, each of
            those that is drawn is applied with probability 0.5.
        magnitude_std: The standard deviation of normal noise on each operation's magnitude. With infinity, the
            magnitude is drawn evenly from 0 to `magnitude`.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: float = 9,
        num_magnitude_bins: int | None = None,
        interpolation: WarpFilter | Literal["random"] = "nearest",
        fill: Fill | None = 0,
        mask_fill: int = 0,
        operations: Literal["torchvision", "timm"] = "torchvision",
        magnitude_std: float = 0.0,
    ) -> None:
        self.operations = one_of("operations", operations, tuple(_BINS))
        bins = _BINS[operations] if num_magnitude_bins is None else num_magnitude_bins
        super().__init__(bins, "bicubic" if interpolation == "random" else interpolation, fill, mask_fill)
        self._draws_filter = interpolation == "random"
        if not isinstance(num_ops, numbers.Integral) or num_ops < 1:
            raise ValueError(f"num_ops must be an integer above 0, not {num_ops!r}.")
        self.num_ops: int = num_ops
        if not 0 <= magnitude <= bins - 1:
            raise ValueError(f"magnitude must be from 0 to {bins - 1}, not {magnitude!r}.")
        self.magnitude: float = magnitude
        if not magnitude_std >= 0:
            raise ValueError(f"magnitude_std must be at least 0, not {magnitude_std!r}.")
        self.magnitude_std: float = magnitude_std

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        limits = _Limits(0.3, (image.width * 150 / 331, image.height * 150 / 331), 30, 0.9, 4)
        for _ in range(self.num_ops):
            if self.operations == "timm":
                self.one_of_timms(fields, context, self._draw_magnitude(context))
            else:
                self.one_of_torchvisions(fields, context, self._draw_magnitude(context), limits)

    def _draw_magnitude(self, context: Context) -> float:
        if not self.magnitude_std:
            return self.magnitude
        if self.magnitude_std == math.inf:
            return context.uniform(0, self.magnitude)
        return min(max(context.rng.normal(self.magnitude, self.magnitude_std), 0), self.num_magnitude_bins - 1)

    def draw_filter(self, context: Context) -> WarpFilter:
        return "bilinear" if self._draws_filter and context.random() < 0.5 else self.interpolation

    def repr_value(self, argument: str, default: object) -> object:
        if argument == "num_magnitude_bins" and self.num_magnitude_bins == _BINS[self.operations]:
            return default
        return "random" if argument == "interpolation" and self._draws_filter else super().repr_value(argument, default)


class TrivialAugmentWide(_Policy):
    """Apply one random colour or geometric operation of a random strength to a uint8 image.

    Args:
        num_magnitude_bins: The number of strengths, from none to full.
        interpolation: The resampling filter of the shears, shifts and rotations, which move the labels too.
        fill, mask_fill: The value of uncovered areas in the image (one number, or one for each channel) and in `mask`.
    """

    def apply(self, fields: Fields, context: Context) -> None:
        limits = _Limits(0.99, (32, 32), 135, 0.99, 6)
        self.one_of_torchvisions(fields, context, context.below(self.num_magnitude_bins), limits)

"""Operators that change colours. Both wait for the crop, which leaves fewer pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import UINT8_IMAGE, Operator
from runflat.transforms import kernels
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.colour import recolour
from runflat.transforms.render import tones
from runflat.transforms.render.pending import Change

ORDERS = ("brightness", "contrast", "saturation", "hue"), ("brightness", "saturation", "hue", "contrast")
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])


@dataclass(repr=False, eq=False)
class RandomDistort(Operator):
    brightness_lower: float = 0.5
    brightness_upper: float = 1.5
    contrast_lower: float = 0.5
    contrast_upper: float = 1.5
    saturation_lower: float = 0.5
    saturation_upper: float = 1.5
    hue_lower: float = -18
    hue_upper: float = 18
    brightness_prob: float = 0.5
    contrast_prob: float = 0.5
    saturation_prob: float = 0.5
    hue_prob: float = 0.5
    count: int = 4
    is_order: bool = False

    kernels = ("pillow_hue",)

    def prepare(self) -> None:
        require(self, "count", 0 <= self.count <= 4, "from 0 to 4")
        self.needs = UINT8_IMAGE
        self.effects = {"depth": "It would fail on every sample."}

    def apply(self, fields: Fields, context: Context) -> None:
        order = ORDERS[context.below(2)] if self.is_order else context.shuffled(ORDERS[0])
        changes: list[Change] = []
        for name in order[: self.count]:
            amount = context.uniform(getattr(self, f"{name}_lower"), getattr(self, f"{name}_upper"))
            if context.random() < getattr(self, f"{name}_prob"):
                changes.append(like_pillow(name, amount))
        distort(fields, context, changes)


def like_pillow(name: str, amount: float) -> Change:
    """What Pillow's enhancer of that name does. Its hues are on a wheel of 256."""
    return _shifted_hue if name == "hue" else getattr(tones, name), amount


def distort(fields: Fields, context: Context, changes: Sequence[Change]) -> None:
    for change in changes:
        if change[0] is not tones.contrast and fields["image"].channels == 3:  # it needs only each pixel's own colour
            fields["image"] = fields["image"].recolour(change)
        else:
            recolour(fields, context, [change])


def _shifted_hue(image: Array, steps: float) -> Array:
    if image.shape[2] == 1:
        return image
    out = np.empty(image.shape, np.uint8)
    kernels.load("pillow_hue").shift_hue(image.ravel(), steps, out.ravel())
    return out


@dataclass(repr=False, eq=False)
class Distorting(Operator):
    """Each triple is low, high and the chance of skipping."""

    hue: Sequence[float] = (-18, 18, 0.5)
    saturation: Sequence[float] = (0.5, 1.5, 0.5)
    contrast: Sequence[float] = (0.5, 1.5, 0.5)
    brightness: Sequence[float] = (0.5, 1.5, 0.5)
    random_apply: bool = True

    def prepare(self) -> None:
        for name in ORDERS[0]:
            triple = getattr(self, name)
            require(self, name, len(triple) == 3 and 0 <= triple[2] <= 1, "[low, high, the chance of skipping]")
        self.needs = UINT8_IMAGE

    def amounts(self, context: Context, count: int = 4) -> dict[str, float]:
        """In order, for the changes that are not skipped."""
        order = context.shuffled(ORDERS[0])[:count] if self.random_apply else ORDERS[context.below(2)]
        triples = {name: getattr(self, name) for name in order}
        return {name: context.uniform(*ends) for name, (*ends, skip) in triples.items() if context.random() >= skip}


@dataclass(repr=False, eq=False)
class ColorDistort(Distorting):
    """The changes are linear, so one matrix does them all."""

    hsv_format: bool = False
    random_channel: bool = False

    def prepare(self) -> None:
        super().prepare()
        require(self, "hsv_format", not (self.hsv_format and self.random_apply), "false with random_apply: true")

    def apply(self, fields: Fields, context: Context) -> None:
        drawn = self.amounts(context)
        if self.hsv_format and ("saturation" in drawn or "hue" in drawn):  # first, as the others treat channels alike
            amounts = drawn.pop("saturation", 1), drawn.pop("hue", 0)
            fields["image"] = fields["image"].recolour((_through_hsv, amounts))
        matrix = np.eye(4)
        for name, amount in drawn.items():
            matrix = _matrix(name, amount) @ matrix
        shuffle = self.random_channel and not self.random_apply and context.below(2)
        if drawn or shuffle:
            rows = context.shuffled(range(3)) if shuffle else [0, 1, 2]
            fields["image"] = fields["image"].recolour((cv2.transform, matrix[rows]))


def _matrix(name: str, amount: float) -> NDArray[np.float64]:
    """What the change does to (R, G, B, 1)."""
    matrix = np.eye(4)
    if name == "brightness":
        matrix[:3, 3] = amount
    elif name == "contrast":
        matrix[:3, :3] *= amount
    elif name == "saturation":
        matrix[:3, :3] = amount * np.eye(3) + (1 - amount) * _TO_YIQ[0]
    else:
        cos, sin = math.cos(amount * math.pi), math.sin(amount * math.pi)
        matrix[:3, :3] = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
    return matrix


def _through_hsv(image: Array, saturation_and_degrees: tuple[float, float]) -> Array:
    saturation, degrees = saturation_and_degrees
    hsv: Array = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + degrees) % 360
    hsv[..., 1] *= saturation
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).round().clip(0, 255), np.uint8)

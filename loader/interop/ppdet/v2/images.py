"""Operators that decode the image, change its values and lay it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from runflat.interop.ppdet import images
from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.colours import Distorting, distort, like_pillow
from runflat.interop.ppdet.v2.base import Operator
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.render import tones


@dataclass(repr=False, eq=False)
class Decode(Operator, images.DecodeImage):
    rtn_im_file: bool = False
    to_rgb: bool = field(default=True, init=False)
    with_mixup: bool = field(default=False, init=False)
    with_cutmix: bool = field(default=False, init=False)

    def prepare(self) -> None:
        super().prepare()
        self.adds = ("im_shape", "scale_factor")

    def apply(self, fields: Fields, context: Context) -> None:
        fields["im_shape"] = np.array([fields["image"].height, fields["image"].width], np.float32)
        fields["scale_factor"] = np.ones(2, np.float32)


@dataclass(repr=False, eq=False)
class Permute(Operator, images.Permute):
    to_bgr: bool = field(default=False, init=False)
    channel_first: bool = field(default=True, init=False)


@dataclass(repr=False, eq=False)
class NormalizeImage(Operator, images.NormalizeImage):
    std: Sequence[float] = (0.229, 0.224, 0.225)
    norm_type: str = "mean_std"
    is_channel_first: bool = field(default=False, init=False)

    def prepare(self) -> None:
        require(self, "norm_type", self.norm_type in ("mean_std", "none"), "mean_std or none")
        if self.norm_type == "none":
            self.mean, self.std = (0, 0, 0), (1, 1, 1)
        super().prepare()
        self.fixes = {}


@dataclass(repr=False, eq=False)
class RandomDistort(Operator, Distorting):
    count: int = 4
    random_channel: bool = False
    prob: float = 1.0

    kernels = ("pillow_hue",)

    def prepare(self) -> None:
        super().prepare()
        require(self, "count", 0 <= self.count <= 4, "from 0 to 4")
        self.effects = {"depth": "It would cast the values to uint8, which wipes out the picture."}

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() >= self.prob:
            return
        adds_levels = self.brightness[0] < 0  # as releases up to 2.6 do. No factor is negative
        changes = [
            (_added, amount) if name == "brightness" and adds_levels else like_pillow(name, amount)
            for name, amount in self.amounts(context, self.count).items()
        ]
        if self.random_channel and not self.random_apply and context.below(2):
            changes.append((tones.reorder, context.shuffled(range(3))))
        distort(fields, context, changes)


def _added(image: Array, levels: float) -> Array:
    return cv2.addWeighted(image, 1, image, 0, levels)

"""The change of hue, saturation and value that YOLOX and the trackers use."""

from dataclasses import dataclass

import cv2
import numpy as np

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import UINT8_IMAGE
from runflat.interop.ppdet.v2.base import Operator
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields

_LEVELS = np.arange(256.0)[:, None]


@dataclass(repr=False, eq=False)
class AugmentHSV(Operator):
    fraction: float = 0.5
    is_bgr: bool = True
    hgain: float | None = None
    sgain: float | None = None
    vgain: float | None = None

    def prepare(self) -> None:
        require(self, "fraction", 0 <= self.fraction <= 1, "from 0 to 1")
        for name in ("sgain", "vgain"):
            require(self, name, self.hgain is None or getattr(self, name) is not None, "a number, since hgain is set")
        self.needs = UINT8_IMAGE
        self.effects = {"depth": "Its hues and limits are those of uint8."}

    def apply(self, fields: Fields, context: Context) -> None:
        if self.hgain is None:
            table = _LEVELS * [1, *(1 + context.uniform(-self.fraction, self.fraction) for _ in range(2))]
        else:
            gains = self.hgain, self.sgain or 0, self.vgain or 0
            table = _LEVELS + [context.uniform(-gain, gain) * context.below(2) for gain in gains]
        table[:, 0] %= 180
        fields["image"] = fields["image"].recolour((self._through_table, table.clip(0, 255).astype(np.uint8)[None]))

    def _through_table(self, image: Array, table: Array) -> Array:
        hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV if self.is_bgr else cv2.COLOR_RGB2HSV)
        return cv2.cvtColor(cv2.LUT(hsv, table, hsv), cv2.COLOR_HSV2BGR if self.is_bgr else cv2.COLOR_HSV2RGB, hsv)

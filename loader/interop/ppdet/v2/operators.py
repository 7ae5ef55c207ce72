"""The operators that a 2.x config may name."""

from runflat.interop.ppdet.base import Operator
from runflat.interop.ppdet.v2.batches import Gt2YoloTarget, PadBatch, PadGT
from runflat.interop.ppdet.v2.hsv import AugmentHSV
from runflat.interop.ppdet.v2.images import Decode, NormalizeImage, Permute, RandomDistort
from runflat.interop.ppdet.v2.labels import BboxXYXY2XYWH, Mixup, NormalizeBox, PadBox
from runflat.interop.ppdet.v2.masks import Poly2Mask
from runflat.interop.ppdet.v2.mosaic import Mosaic
from runflat.interop.ppdet.v2.moves import RandomCrop, RandomExpand, RandomFlip
from runflat.interop.ppdet.v2.pads import Pad, PadResize
from runflat.interop.ppdet.v2.resizes import BatchRandomResize, RandomResize, Resize

OPERATORS: list[type[Operator]] = [
    *(Decode, NormalizeImage, Permute, RandomDistort),
    *(Resize, RandomResize, BatchRandomResize),
    *(RandomFlip, RandomExpand, RandomCrop),
    *(Mixup, NormalizeBox, BboxXYXY2XYWH, PadBox),
    *(PadBatch, PadGT, Gt2YoloTarget),
    *(Pad, PadResize, AugmentHSV, Mosaic, Poly2Mask),
]

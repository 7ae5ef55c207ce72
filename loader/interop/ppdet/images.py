"""Operators that decode, scale, resize and lay out the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runflat.interop.ppdet.arguments import require
from runflat.interop.ppdet.base import UINT8_IMAGE, Operator
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.ops.decode import DecodeLikeOpenCV
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import OPENCV_FILTERS, AnyFilter

_PILLOW_FILTERS: tuple[AnyFilter, ...] = ("nearest", "lanczos", "bilinear", "bicubic")  # in the order of Pillow's codes


@dataclass(repr=False, eq=False)
class DecodeImage(Operator, DecodeLikeOpenCV):
    to_rgb: bool = True
    with_mixup: bool = False  # a partner is decoded whatever these two say
    with_cutmix: bool = False

    def prepare(self) -> None:
        DecodeLikeOpenCV.__init__(self)
        self.adds = ("h", "w", "im_info")

    def take(self, fields: Fields, context: Context) -> None:
        if semantic := "semantic" in fields:  # Decode reads and checks it under runflat's name
            fields["mask"] = fields.pop("semantic")
        super().take(fields, context)
        if semantic:
            fields["semantic"] = fields.pop("mask").astype(np.int32)[None]

    def apply(self, fields: Fields, context: Context) -> None:
        self.set_image(fields, fields["image"] if self.to_rgb else fields["image"].channels_reversed())


@dataclass(repr=False, eq=False)
class NormalizeImage(Operator):
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (1, 1, 1)
    is_scale: bool = True
    is_channel_first: bool = True

    kernels = ("planes",)

    def prepare(self) -> None:
        require(self, "mean", len(self.mean) == 3, "three numbers")
        require(self, "std", len(self.std) == 3 and all(self.std), "three numbers, none of them 0")
        self.needs = {"stage": "decoded", "layout": "CHW" if self.is_channel_first else "HWC"}
        self.gives = {"depth": "float32", "range": "normalized"}
        self.fixes = {"layout": f"Set is_channel_first: {str(not self.is_channel_first).lower()}."}
        self._scale = tuple(1 / (each * (255 if self.is_scale else 1)) for each in self.std)
        self._offset = tuple(-mean / std for mean, std in zip(self.mean, self.std, strict=True))

    def apply(self, fields: Fields, context: Context) -> None:
        fields["image"] = fields["image"].rescale(self._scale, self._offset)


@dataclass(repr=False, eq=False)
class Permute(Operator):
    to_bgr: bool = True
    channel_first: bool = True

    def prepare(self) -> None:
        self.gives = {"layout": "CHW"} if self.channel_first else {}

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"].channels_reversed() if self.to_bgr else fields["image"]
        fields["image"] = image.channels_first() if self.channel_first else image


class Resizing(Operator):
    """It leaves h and w alone, and the boxes too unless `resize_box` is set."""

    resize_box = False

    def declare(self, equal_sizes: bool) -> None:
        self.gives = {"frame": "resized", "sizes": "equal" if equal_sizes else "varied"}
        if self.resize_box:
            self.label_needs = {"units": "pixels", "corners": "xyxy"}
            self.fixes = dict.fromkeys(self.label_needs, "Set resize_box: false.")

    def review_more(self, review: Review) -> None:
        if self.resize_box:
            self.refuse_fields(review, "gt_mask")
        in_step = self.resize_box and not review.holds("box scale", "stale")
        review.learn(self, {"box scale": "resized" if in_step else "stale"})

    def resize(self, fields: Fields, across: float, down: float, interpolation: AnyFilter) -> None:
        image: Pending = fields["image"]
        height, width = image.height * down, image.width * across
        size = max(round(height), 1), max(round(width), 1)
        fields["image"] = image.resize(*size, interpolation)
        fields["scale_factor"] = factors = np.array([across, down] * 2, np.float32)
        if self.resize_box and "gt_bbox" in fields:
            limits = np.array([width - 1, height - 1] * 2, np.float32)
            fields["gt_bbox"] = (fields["gt_bbox"] * factors).clip(0, limits)
        if "semantic" in fields:
            fields["semantic"] = Pending(fields["semantic"][0, :, :, None], "CHW").resize(*size, "nearest").array()


@dataclass(repr=False, eq=False)
class ResizeImage(Resizing):
    target_size: int | Sequence[int] = 0
    max_size: int = 0
    interp: int = 1
    use_cv2: bool = True
    resize_box: bool = False

    adds = ("scale_factor",)

    def prepare(self) -> None:
        self._targets = self.target_size if isinstance(self.target_size, Sequence) else [self.target_size]
        self._filters = OPENCV_FILTERS if self.use_cv2 else _PILLOW_FILTERS
        require(self, "target_size", min(self._targets, default=0) > 0, "above 0")
        require(self, "max_size", self.max_size >= 0, "0 or more")
        require(self, "max_size", self.use_cv2 or not self.max_size, "0 with use_cv2: false")
        require(self, "interp", 0 <= self.interp < len(self._filters), f"from 0 to {len(self._filters) - 1}")
        self.declare(equal_sizes=not self.max_size and len(set(self._targets)) == 1)
        if not self.use_cv2:
            self.needs = UINT8_IMAGE

    def interpolation(self, context: Context) -> AnyFilter:
        return self._filters[self.interp]

    def apply(self, fields: Fields, context: Context) -> None:
        height, width = fields["image"].height, fields["image"].width
        target = self._targets[context.below(len(self._targets))]
        across, down = target / width, target / height
        if self.max_size:
            scale = target / min(height, width)
            if round(scale * max(height, width)) > self.max_size:
                scale = self.max_size / max(height, width)
            across = down = scale
            so_far = fields["im_info"][2] if "im_info" in fields else 1
            fields["im_info"] = np.array([height * scale, width * scale, so_far * scale], np.float32)  # not rounded
        self.resize(fields, across, down, self.interpolation(context))


class RandomInterpImage(ResizeImage):
    def __init__(self, target_size: int | Sequence[int] = 0, max_size: int = 0) -> None:
        super().__init__(target_size, max_size)

    def interpolation(self, context: Context) -> AnyFilter:
        return OPENCV_FILTERS[context.below(len(OPENCV_FILTERS))]

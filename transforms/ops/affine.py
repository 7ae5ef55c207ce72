import math
from collections.abc import Sequence
from functools import partial
from typing import get_args

import numpy as np

import runflat.transforms.boxes as boxes
import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, filter_name, one_of, positive_range, signed_range
from runflat.transforms.codecs.pixels import Array, through_opencv
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.geometry import for_map, scale_and_shift
from runflat.transforms.objects import Matrix
from runflat.transforms.ops.pad import Padding
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.warp import WarpFilter, kernels_for, warp

Point = Sequence[float]


class Warping(Padding):
    """A step that turns or shears. A box becomes the smallest upright box around the turned one."""

    def __init__(self, interpolation: WarpFilter, fill: Fill, mask_fill: int) -> None:
        super().__init__(fill, mask_fill)
        self.interpolation: WarpFilter = one_of("interpolation", filter_name(interpolation), get_args(WarpFilter))
        self.kernels = kernels_for(self.interpolation)

    def draw_filter(self, context: Context) -> WarpFilter:
        return self.interpolation

    def warp(self, fields: Fields, context: Context, matrix: Matrix, size: tuple[int, int] | None = None) -> None:
        old, interpolation = fields["image"], self.draw_filter(context)
        size = size or (old.height, old.width)

        def warped(image: Array, method: WarpFilter, colour: Sequence[float], by: int = 1) -> Array:
            # OpenCV counts from the middle of the first pixel, and not from its corner.
            to_index = scale_and_shift(by, by, -0.5, -0.5)
            by_index = (to_index @ matrix @ scale_and_shift(1 / by, 1 / by, 0.5 / by, 0.5 / by))[:2]
            return warp(image, by_index, (size[0] * by, size[1] * by), method, colour)

        def warp_mask(mask: Array, semantic: bool) -> Array:
            # OpenCV rounds positions alike for uint8 and float32, but not for float64.
            is_narrow = mask.itemsize < 4 or (mask.astype(np.float32) == mask).all()
            dtype = np.uint8 if mask.dtype in (np.uint8, bool) else np.float32 if is_narrow else np.float64
            planes = mask.reshape(-1, *mask.shape[-2:]).astype(dtype)
            moved = [warped(plane, "nearest", [self.mask_fill * semantic]) for plane in planes]
            return np.array(moved, mask.dtype).reshape(*mask.shape[:-2], *size)

        def warp_frame(method: WarpFilter, fill: Fill, by: int, frame: Pending) -> Pending:
            colour = frame.colour(fill)
            return frame.replaced(through_opencv(frame.hwc(), lambda part, at: warped(part, method, colour[at], by)))

        fill = self.fill_for(fields, context)
        objects.change_masks(fields, context, warp_mask)
        for name, by, is_map in [*images.followers(fields, context), ("image", 1, False)]:
            method = for_map(interpolation) if is_map else interpolation
            fields[name] = fields[name].each(partial(warp_frame, method, 0 if is_map else fill, by))
        objects.move(fields, context, matrix)


class RandomAffine(Warping):
    """Randomly rotate, shift, scale and shear the image and its labels. The image keeps its size.

    Args:
        degrees: The (low, high) range of the clockwise angle. One number d means (-d, d).
        translate: The largest horizontal and vertical shift, as fractions of the width and height.
        scale: The (low, high) range of the scale factor.
        shear: The range of the x shear, written like `degrees`, or (x low, x high, y low, y high).
        interpolation: The resampling filter.
        fill, mask_fill: The value of uncovered areas in the image (one number, or one for each channel) and in `mask`.
        center: The (x, y) to rotate about, in pixels. The default is the middle of the image.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: WarpFilter = "nearest",
        fill: Fill = 0,
        center: Point | None = None,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(interpolation, fill, mask_fill)
        self.degrees = signed_range("degrees", degrees)
        if translate is not None and not (np.shape(translate) == (2,) and 0 <= min(translate) <= max(translate) <= 1):
            raise ValueError(f"translate must be two shares between 0 and 1, not {translate!r}.")
        self.translate = translate
        self.scale = None if scale is None else positive_range("scale", scale)
        self.shear: tuple[float, ...] | None = None
        if isinstance(shear, Sequence) and len(shear) == 4:
            self.shear = signed_range("shear", shear[:2]) + signed_range("shear", shear[2:])
        elif shear is not None:
            self.shear = signed_range("shear", shear)
        self.center = None if center is None else tuple(center)

    def apply(self, fields: Fields, context: Context) -> None:
        image, (across, down) = fields["image"], self.translate or (0, 0)
        shear = (*(self.shear or ()), 0, 0, 0, 0)
        matrix = affine_matrix(
            self.center or middle(fields),
            context.uniform(*self.degrees),
            (round(context.uniform(-across, across) * image.width), round(context.uniform(-down, down) * image.height)),
            context.uniform(*self.scale or (1, 1)),
            (context.uniform(*shear[:2]), context.uniform(*shear[2:4])),
        )
        self.warp(fields, context, matrix)


class RandomRotation(Warping):
    """Rotate the image and its labels by a random angle. A box becomes the upright box around the rotated one.

    Args:
        degrees: The (low, high) range of the counter-clockwise angle. One number d means (-d, d).
        interpolation: The resampling filter.
        expand: Whether to enlarge the output so that it holds the whole rotated image.
        center: The (x, y) to rotate about, in pixels. The default, and with `expand` the only choice, is the middle.
        fill, mask_fill: The value of uncovered areas in the image (one number, or one for each channel) and in `mask`.
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: WarpFilter = "nearest",
        expand: bool = False,
        center: Point | None = None,
        fill: Fill = 0,
        mask_fill: int = 0,
    ) -> None:
        super().__init__(interpolation, fill, mask_fill)
        self.degrees = signed_range("degrees", degrees)
        self.expand = expand
        self.center = None if center is None else tuple(center)

    def apply(self, fields: Fields, context: Context) -> None:
        angle, image = -context.uniform(*self.degrees), fields["image"]
        if not self.expand:
            return self.warp(fields, context, affine_matrix(self.center or middle(fields), angle))
        matrix = affine_matrix(middle(fields), angle)
        left, top, right, bottom = boxes.moved(np.array([[0, 0, image.width, image.height]]), matrix)[0].round(4)
        height, width = math.ceil(bottom) - math.floor(top), math.ceil(right) - math.floor(left)
        if angle % 90 == 0:  # a quarter turn needs no extra row, even where the sides differ by an odd number
            height, width = round(bottom - top), round(right - left)
        centred = scale_and_shift(x=(width - image.width) / 2, y=(height - image.height) / 2)
        self.warp(fields, context, centred @ matrix, (height, width))


def middle(fields: Fields) -> Point:
    return fields["image"].width / 2, fields["image"].height / 2


def affine_matrix(
    center: Point, angle: float = 0, shift: Point = (0, 0), scale: float = 1, shear: Point = (0, 0)
) -> Matrix:
    """Angles are in degrees. The order is torchvision's: shear across, shear down, turn and scale, shift."""
    cos, sin = scale * math.cos(math.radians(angle)), scale * math.sin(math.radians(angle))
    across, down = (-math.tan(math.radians(each)) for each in shear)
    matrix = np.eye(3)
    matrix[:2, :2] = np.array([[cos, -sin], [sin, cos]]) @ [[1, across], [down, 1 + across * down]]
    matrix[:2, 2] = np.add(center, shift) - matrix[:2, :2] @ center
    return matrix

"""The moves that geometric transforms are made of. Each moves coordinates at once, and pixels later if it can."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, Margins
from runflat.transforms.base import Transform
from runflat.transforms.check import Review
from runflat.transforms.codecs import pixels
from runflat.transforms.codecs.pixels import Array, PaddingMode
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.objects import Matrix
from runflat.transforms.render.clip import Image
from runflat.transforms.render.resample import Filter, nearest_indices

Pairs = Sequence[Sequence[int]]
MIRRORED_OBJECTS = 'would mirror objects into the padding, where they have no labels. Use padding_mode="constant".'
UNKNOWN_PAIRS = (
    "mirrors keypoints, so it must swap the left and right ones. "
    "Pass keypoint_pairs=[(left, right), ...], or keypoint_pairs=[] if there are none."
)


class Geometric(Transform):
    """A step that moves pixels, and with them boxes, masks, keypoints and the map to the original."""

    label_needs = {"boxes": "xyxy"}  # noqa: RUF012
    gives = {"place": "moved"}  # noqa: RUF012
    keeps_image_size = False  # whether PadBatch's field of that name is still right afterwards

    def take_others(self, fields: Fields, context: Context) -> None:
        super().take_others(fields, context)
        if not context.roles.known.issuperset(fields):
            images.refuse_without_role(fields, context, self.name)
        if not context.roles.spatial.isdisjoint(fields):
            images.check_followers(fields, context)
            if not context.labels_checked:
                objects.check(fields, context)

    def review(self, review: Review) -> None:
        if "image_size" in review.labels and not self.keeps_image_size:
            review.report(self, "would leave PadBatch's image_size out of date. Move it before PadBatch.")
        super().review(review)


def scale_and_shift(across: float = 1, down: float = 1, x: float = 0, y: float = 0) -> Matrix:
    return np.array([[across, 0, x], [0, down, y], [0, 0, 1]], np.float64)


def crop(fields: Fields, context: Context, top: int, left: int, height: int, width: int) -> None:
    if labelled := not context.roles.spatial.isdisjoint(fields):
        objects.change_masks(
            fields,
            context,
            lambda mask, _: mask[..., top : top + height, left : left + width],
            lambda mask: mask.crop(top, left, height, width),
        )
        for name, by, _ in images.followers(fields, context):
            fields[name] = fields[name].crop(top * by, left * by, height * by, width * by)
    fields["image"] = fields["image"].crop(top, left, height, width)
    if labelled:
        objects.move(fields, context, scale_and_shift(x=-left, y=-top))


def resize(fields: Fields, context: Context, height: int, width: int, interpolation: Filter) -> None:
    old = fields["image"]
    if labelled := not context.roles.spatial.isdisjoint(fields):
        objects.put_off_masks(fields, context)  # a crop may follow
        objects.change_masks(
            fields,
            context,
            lambda mask, _: _resize_mask(mask, height, width),
            lambda mask: mask.resize(height, width, "nearest"),
        )
        for name, by, is_map in images.followers(fields, context):
            fields[name] = fields[name].resize(
                height * by, width * by, for_map(interpolation) if is_map else interpolation
            )
    fields["image"] = old.resize(height, width, interpolation)
    if labelled:
        objects.move(fields, context, scale_and_shift(width / old.width, height / old.height))


def flip(fields: Fields, context: Context, horizontal: bool) -> None:
    fields["image"] = image = fields["image"].flip(horizontal)
    if not context.roles.spatial.isdisjoint(fields):
        for name, _, _ in images.followers(fields, context):
            fields[name] = fields[name].flip(horizontal)
        axis = -1 if horizontal else -2
        objects.change_masks(
            fields,
            context,
            lambda mask, _: np.flip(mask, axis).copy(),  # torch refuses a reversed view
            lambda mask: mask.flip(horizontal),
        )
        # Boxes lie on the pixels' edges, but keypoints name a pixel, as in COCO and torchvision.
        for_boxes, for_keypoints = (
            scale_and_shift(-1, x=image.width - less) if horizontal else scale_and_shift(1, -1, y=image.height - less)
            for less in (0, 1)
        )
        objects.move(fields, context, for_boxes, for_keypoints)


def swap_sides(fields: Fields, step: str, pairs: Pairs | None) -> None:
    """After a mirroring, a left eye is a right eye."""
    points = fields["keypoints"]
    if pairs is None:
        raise ChainError(f"{step} {UNKNOWN_PAIRS}")
    if points.size:
        order = np.arange(points.shape[-2])
        for left, right in pairs:
            order[[left, right]] = right, left
        fields["keypoints"] = points[..., order, :]


def pad(
    fields: Fields, context: Context, margins: Margins, fill: Fill, mask_fill: int = 0, mode: PaddingMode = "constant"
) -> None:
    old = fields["image"]
    if labelled := not context.roles.spatial.isdisjoint(fields):
        if mode in ("reflect", "symmetric") and any(objects.has(fields, name) for name in ("boxes", "masks")):
            raise ChainError(f"Padding with {mode!r} {MIRRORED_OBJECTS}")
        objects.change_masks(
            fields,
            context,
            partial(_pad_mask, margins, mask_fill, mode),
            (lambda mask: mask.pad(*margins, mask_fill)) if mode == "constant" else None,
        )
        for name, by, is_map in images.followers(fields, context):
            left, top, right, bottom = (side * by for side in margins)
            fields[name] = _padded(fields[name], (left, top, right, bottom), 0 if is_map else fill, mode)
    fields["image"] = _padded(old, margins, fill, mode)
    if labelled:
        objects.move(fields, context, scale_and_shift(x=margins[0], y=margins[1]))


def for_map(interpolation: Filter) -> Literal["nearest", "bilinear"]:
    """The sharper filters overshoot at an edge, which would give a depth that is on neither side of it."""
    return "nearest" if interpolation == "nearest" else "bilinear"


def _padded(image: Image, margins: Margins, fill: Fill, mode: PaddingMode) -> Image:
    if mode == "constant":
        return image.pad(*margins, fill)
    return image.each(lambda frame: frame.replaced(pixels.extended(frame.hwc(), *margins, mode)))


def _pad_mask(margins: Margins, fill: int, mode: PaddingMode, mask: Array, semantic: bool) -> Array:
    (left, top, right, bottom), (height, width) = margins, mask.shape[-2:]
    if semantic and mode != "constant":
        return np.asarray(np.pad(mask, [(0, 0)] * (mask.ndim - 2) + [(top, bottom), (left, right)], mode))
    padded = np.full((*mask.shape[:-2], top + height + bottom, left + width + right), fill * semantic, mask.dtype)
    padded[..., top : top + height, left : left + width] = mask
    return padded


def _resize_mask(mask: Array, height: int, width: int) -> Array:
    rows, columns = nearest_indices(0, mask.shape[-2], height), nearest_indices(0, mask.shape[-1], width)
    # Picking columns is the slow part, so do it where there are fewer rows.
    if height < mask.shape[-2]:
        return mask.take(rows, -2).take(columns, -1)
    return mask.take(columns, -1).take(rows, -2)

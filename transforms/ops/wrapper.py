"""Other libraries' transforms as steps. Boxes go in with their row numbers, for the other fields to follow."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import runflat.transforms.geometry as geometry
import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.arguments import index_pairs
from runflat.transforms.check import Review
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

# Three more keypoints, near the middle. If the turn from one to the next changes direction, there was a mirroring.
_TRIANGLE = np.array([[0.36, 0.36], [0.48, 0.36], [0.36, 0.48]], np.float32)


class Wrapper(geometry.Geometric):
    runs_user_code = True
    refuses = {"to_original": "cannot tell how it moves the image. Remove TrackOriginal, or use built-in steps."}  # noqa: RUF012

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        self.transform = transform
        self.keypoint_pairs = index_pairs(keypoint_pairs)

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        followers = list(images.followers(fields, context))
        if larger := next((name for name, by, _ in followers if by > 1), None):
            raise ChainError(f"{self.name} needs {larger} at the image's own size. Use built-in steps for such a pair.")
        pictures = ["image", *(name for name, _, is_map in followers if not is_map)]
        maps = [name for name, _, is_map in followers if is_map]
        masks = [name for name in context.roles.masks if objects.has(fields, name)]
        last = {name for name in masks if objects.has_channels_last(fields[name], fields)}
        given: Fields = {
            "images": [_own_pixels(frame) for name in pictures for frame in fields[name].frames],
            "planes": [_portable(np.moveaxis(fields[name], 2, 0) if name in last else fields[name]) for name in masks],
        }
        given["planes"] += [_portable(np.moveaxis(each.hwc(), 2, 0)) for name in maps for each in fields[name].frames]
        if objects.has(fields, "masks"):
            given["masks"] = _portable(fields["masks"])
        if objects.has(fields, "boxes"):
            given["boxes"] = fields["boxes"].copy()
        if objects.has(fields, "keypoints"):
            triangle = _TRIANGLE * np.array([image.width, image.height], np.float32)
            given["points"] = np.concatenate([fields["keypoints"][..., :2].reshape(-1, 2), triangle])

        result = self.call(given)

        frames, planes = iter(result["images"]), iter(result["planes"])
        for name in pictures:
            fields[name] = fields[name].each(lambda old: _like(old, next(frames), result["layout"]))
        for name in masks:
            mask = np.asarray(next(planes), fields[name].dtype)
            fields[name] = np.moveaxis(mask, 0, 2) if name in last else mask
        for name in maps:
            fields[name] = fields[name].each(lambda old: old.replaced(np.dstack([*next(planes)]).astype(old.dtype)))
        if "points" in given:
            self._take_keypoints(fields, context, result["points"])
        if "boxes" in given:
            context.dropped_boxes += len(fields["boxes"]) - len(set(result["rows"].tolist()))
            objects.select(fields, context, result["rows"])
            fields["boxes"] = objects.as_boxes(result["boxes"])
        if "masks" in given:
            size = fields["image"].height, fields["image"].width
            fields["masks"] = np.asarray(result["masks"], fields["masks"].dtype).reshape(-1, *size)
        if "boxes" in given:
            _separate_copies(fields, result["rows"])
        objects.move(fields, context, np.eye(3))  # clips, drops and hides

    def call(self, given: Fields) -> Fields:
        """Returns the same fields, the `layout` asked for, and the old `rows` of the boxes and masks that are left.

        `images` have their channels last. `planes`, which are the masks of class ids and the maps, have them first.
        Points keep their order, NaN where lost.
        """
        raise NotImplementedError

    def review(self, review: Review) -> None:
        super().review(review)
        for name in ("depth", "range", "layout"):
            review.known.pop(name, None)

    def _take_keypoints(self, fields: Fields, context: Context, moved: Array) -> None:
        points = fields["keypoints"].copy()
        points[..., :2] = moved[:-3].reshape(points[..., :2].shape)
        fields["keypoints"] = objects.hidden(points, np.isnan(points[..., 0]))
        pairs = context.keypoint_pairs if self.keypoint_pairs is None else self.keypoint_pairs
        turn = np.linalg.det(np.nan_to_num(moved[-2:] - moved[-3]))
        if turn < 0:
            geometry.swap_sides(fields, self.name, pairs)
        elif turn == 0 and pairs:  # the triangle was lost, so it is unknown which side is which
            paired = np.isin(np.arange(points.shape[-2]), np.ravel(pairs))
            fields["keypoints"] = objects.hidden(fields["keypoints"], np.broadcast_to(paired, points.shape[:-1]))


def _own_pixels(frame: Pending) -> Array:
    """With the channels last, in an array that the library may change."""
    return frame.array() if frame.layout == "HWC" else np.array(frame.hwc())


def _like(old: Pending, pixels: Array, layout: Literal["HWC", "CHW"]) -> Pending:
    pixels = np.atleast_3d(pixels)
    if old.came_as_chw and layout == "HWC":
        return old.replaced(pixels)
    return Pending(pixels, layout, old.flat and pixels.shape[2] == 1)


def _portable(mask: Array) -> Array:
    """A copy, in a type that both OpenCV and torch can move."""
    return mask.astype(
        np.uint8 if mask.dtype in (np.uint8, bool) else np.float32 if mask.dtype.kind == "f" else np.int32
    )


def _separate_copies(fields: Fields, rows: NDArray[np.intp]) -> None:
    """A mirrored or divided object has several boxes. Each keeps the part of the mask and keypoints that it holds."""
    for at in np.flatnonzero(np.bincount(rows)[rows] > 1):
        box = fields["boxes"][at]
        if objects.has(fields, "masks"):
            (left, top), (right, bottom) = np.floor(box[:2]).clip(0).astype(int), np.ceil(box[2:]).astype(int)
            mask = fields["masks"][at]
            mask[:top] = mask[bottom:] = mask[:, :left] = mask[:, right:] = 0
        if np.ndim(fields.get("keypoints", 0)) == 3:
            points = fields["keypoints"][at]
            points[:] = objects.hidden(points, ~objects.within(points, *box))

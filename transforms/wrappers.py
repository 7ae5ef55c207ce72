"""Other libraries' transforms as steps. Boxes go in with their row numbers, for the other fields to follow."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from runflat.transforms import geometry, objects
from runflat.transforms.arguments import index_pairs
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.pending import Pending

# Three more keypoints, near the middle. If the turn from one to the next changes direction, there was a mirroring.
_TRIANGLE = np.array([[0.4, 0.4], [0.6, 0.4], [0.4, 0.6]], np.float32)
_ASKS_FOR_CHW = ("ToTensor", "PILToTensor", "ToImage", "ToPureTensor")


class _Wrapper(geometry.Geometric):
    refuses = {"to_original": "cannot tell how it moves the image. Remove TrackOriginal, or use built-in steps."}  # noqa: RUF012

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        self.transform = transform
        self.keypoint_pairs = index_pairs(keypoint_pairs)

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        given: Fields = {name: fields[name].copy() for name in ("mask", "masks", "boxes") if objects.has(fields, name)}
        given["image"] = image.array()
        if objects.has(fields, "keypoints"):
            triangle = _TRIANGLE * np.array([image.width, image.height], np.float32)
            given["points"] = np.concatenate([fields["keypoints"][..., :2].reshape(-1, 2), triangle])

        result = self.call(given)

        fields["image"] = Pending.of(result["image"])
        fields.update({name: np.asarray(result[name]) for name in ("mask", "masks") if name in result})
        if "points" in result:
            self._take_keypoints(fields, context, result["points"])
        if "boxes" in result:
            context.dropped_boxes += len(fields["boxes"]) - len(set(result["rows"].tolist()))
            objects.select(fields, context, result["rows"])
            fields["boxes"] = objects.as_boxes(result["boxes"])
        if "masks" in fields and not len(fields["masks"]):
            fields["masks"] = np.zeros((0, fields["image"].height, fields["image"].width), fields["masks"].dtype)
        objects.move(fields, context, np.eye(3))  # clips, drops and hides

    def call(self, given: Fields) -> Fields:
        """Returns the same fields, and with boxes their old `rows`. Points keep their order, NaN where lost."""
        raise NotImplementedError

    def review(self, review: Review) -> None:
        super().review(review)
        for name in ("depth", "range", "layout"):
            review.known.pop(name, None)

    def _take_keypoints(self, fields: Fields, context: Context, moved: Any) -> None:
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


class Albumentations(_Wrapper):
    """An albumentations transform, list or Compose. Of its `bbox_params`, the thresholds count; the format is ours."""

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        import albumentations as A

        super().__init__(transform, keypoint_pairs)
        whole = transform if isinstance(transform, A.Compose) else None
        steps = list(whole.transforms if whole else transform if isinstance(transform, (list, tuple)) else [transform])
        theirs = whole.processors["bboxes"].params if whole and "bboxes" in whole.processors else None
        limits = {
            name: getattr(theirs, name) for name in ("min_area", "min_visibility", "min_width", "min_height") if theirs
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a Compose of colour steps warns that it has no use for labels
            self._compose = A.Compose(
                copy.deepcopy(steps),  # a Compose takes over the generators of its steps
                bbox_params=A.BboxParams("pascal_voc", **limits),
                keypoint_params=A.KeypointParams("xy", remove_invisible=False),
                p=whole.p if whole else 1,
            )

    def call(self, given: Fields) -> Fields:
        arguments = {name: value for name, value in given.items() if name in ("image", "mask", "masks") and len(value)}
        for ours, theirs in (("boxes", "bboxes"), ("points", "keypoints")):
            if ours in given:
                arguments[theirs] = np.column_stack([given[ours], np.arange(len(given[ours]))]).astype(np.float32)
        result = dict(self._compose(**arguments))
        if "boxes" in given:
            boxes = np.reshape(result["bboxes"], (-1, 5))
            result.update(boxes=boxes[:, :4], rows=boxes[:, 4].astype(np.intp))
        if "points" in given:
            found = np.reshape(result["keypoints"], (-1, 3))[::-1]  # so that of a point's mirror images, the first wins
            result["points"] = np.full_like(given["points"], np.nan)
            result["points"][found[:, 2].astype(np.intp)] = found[:, :2]
        return result


class Torchvision(_Wrapper):
    """A torchvision transform or list. Version 2 moves the labels; version 1 is for samples without any.

    The image comes back with its channels last, unless a step such as ToTensor asks for a tensor.
    """

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        super().__init__(transform, keypoint_pairs)
        self._steps = list(transform) if isinstance(transform, (list, tuple)) else [transform]
        kinds = [type(step) for step in _nested(self._steps)]
        self._is_old = any(kind.__module__.startswith("torchvision") and ".v2" not in kind.__module__ for kind in kinds)
        self._gives_chw = any(kind.__name__ in _ASKS_FOR_CHW for kind in kinds)
        if self._is_old:
            problem = "has a version 1 transform, which moves the image alone. Use torchvision.transforms.v2."
            self.refuses = self.refuses | dict.fromkeys(("boxes", "mask", "masks", "keypoints"), problem)

    def call(self, given: Fields) -> Fields:
        import torch
        from torchvision import tv_tensors

        pixels, size = given["image"], given["image"].shape[:2]
        if (self._is_old or self._gives_chw) and pixels.dtype == np.uint8:
            image: Any = Image.fromarray(pixels.reshape(size) if pixels.shape[2:] == (1,) else pixels)
        else:
            image = tv_tensors.Image(torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1))
        target: Fields = {name: tv_tensors.Mask(given[name]) for name in ("mask", "masks") if name in given}
        if "boxes" in given:
            target["boxes"] = tv_tensors.BoundingBoxes(given["boxes"], format="XYXY", canvas_size=size)
            target["labels"] = torch.arange(len(given["boxes"]))
        if "points" in given:
            target["points"] = tv_tensors.KeyPoints(given["points"], canvas_size=size)

        for step in self._steps:
            image, target = step(image, target) if target else (step(image), target)

        result = {name: value.numpy() for name, value in target.items()}
        if "boxes" in given:
            if target["boxes"].format.name != "XYXY":
                raise ChainError("Torchvision must leave the boxes as XYXY. Use ConvertBoxes after it.")
            result["rows"] = result["labels"]
        if isinstance(image, torch.Tensor):
            image = image.numpy() if self._gives_chw else image.permute(1, 2, 0).numpy()
        return result | {"image": image}


def _nested(steps: Any) -> Iterator[Any]:
    for step in steps:
        yield step
        yield from _nested(getattr(step, "transforms", ()))

"""Other libraries' transforms as steps. Boxes go in with their row numbers, for the other fields to follow."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import runflat.transforms.geometry as geometry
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
_THRESHOLDS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
_FROM_PILLOW = ("ToTensor", "PILToTensor")
_ASKS_FOR_CHW = (*_FROM_PILLOW, "ToImage", "ToPureTensor")
_NEEDS_TENSOR = ("ToPILImage", "Normalize", "RandomErasing", "ConvertImageDtype", "LinearTransformation")


class _Wrapper(geometry.Geometric):
    runs_user_code = True
    refuses = {"to_original": "cannot tell how it moves the image. Remove TrackOriginal, or use built-in steps."}  # noqa: RUF012

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        self.transform = transform
        self.keypoint_pairs = index_pairs(keypoint_pairs)

    def apply(self, fields: Fields, context: Context) -> None:
        image = fields["image"]
        given: Fields = {name: _portable(fields[name]) for name in ("mask", "masks") if objects.has(fields, name)}
        given["image"] = image.array()
        channels_last = "mask" in given and given["mask"].ndim == 3 and given["mask"].shape[:2] == image.shape[:2]
        if channels_last:
            given["mask"] = np.moveaxis(given["mask"], 2, 0)
        if objects.has(fields, "boxes"):
            given["boxes"] = fields["boxes"].copy()
        if objects.has(fields, "keypoints"):
            triangle = _TRIANGLE * np.array([image.width, image.height], np.float32)
            given["points"] = np.concatenate([fields["keypoints"][..., :2].reshape(-1, 2), triangle])

        result = self.call(given)

        pixels = np.atleast_3d(result["image"])
        fields["image"] = Pending(pixels, result["layout"], image.flat and pixels.shape[2] == 1)
        if "points" in given:
            self._take_keypoints(fields, context, result["points"])
        if "boxes" in given:
            context.dropped_boxes += len(fields["boxes"]) - len(set(result["rows"].tolist()))
            objects.select(fields, context, result["rows"])
            fields["boxes"] = objects.as_boxes(result["boxes"])
        if "mask" in given:
            mask = np.asarray(result["mask"], fields["mask"].dtype)
            fields["mask"] = np.moveaxis(mask, 0, 2) if channels_last else mask
        if "masks" in given:
            fields["masks"] = np.asarray(result["masks"], fields["masks"].dtype).reshape(-1, *pixels.shape[:2])
        if "boxes" in given:
            _separate_copies(fields, result["rows"])
        objects.move(fields, context, np.eye(3))  # clips, drops and hides

    def call(self, given: Fields) -> Fields:
        """Returns the same fields, the `layout` asked for, and the old `rows` of the boxes and masks that are left.

        The image has its channels last, and a mask has them first. Points keep their order, NaN where lost.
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


class Albumentations(_Wrapper):
    """Run an albumentations transform on a sample, and keep its boxes, masks and keypoints in step with the image.

    Args:
        transform: A transform, a list or a Compose. Only the thresholds of its `bbox_params` are used, not the format.
        keypoint_pairs: The (left, right) keypoint indices that swap in a mirror image. The default is the dataset's.
    """

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        import albumentations as A

        super().__init__(transform, keypoint_pairs)
        steps, p, limits = list(transform) if isinstance(transform, (list, tuple)) else [transform], 1, {}
        if isinstance(transform, A.Compose):
            steps, p = list(transform.transforms), transform.p
            theirs = getattr(transform.processors.get("bboxes"), "params", None)
            limits = {name: getattr(theirs, name) for name in _THRESHOLDS if hasattr(theirs, name)}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a Compose of colour steps warns that it has no use for labels
            self._compose = A.Compose(
                copy.deepcopy(steps),  # a Compose takes over the generators of its steps
                bbox_params=A.BboxParams("pascal_voc", **limits),
                keypoint_params=A.KeypointParams("xy", remove_invisible=False),
                p=p,
            )

    def call(self, given: Fields) -> Fields:
        arguments = {name: value for name, value in given.items() if name in ("image", "mask", "masks") and len(value)}
        if layered := np.ndim(given.get("mask", 0)) == 3:
            arguments["mask"] = np.ascontiguousarray(np.moveaxis(given["mask"], 0, 2))
        for ours, theirs in (("boxes", "bboxes"), ("points", "keypoints")):
            if ours in given:
                arguments[theirs] = np.column_stack([given[ours], np.arange(len(given[ours]))]).astype(np.float32)

        result: Fields = given | self._compose(**arguments) | {"layout": "HWC"}

        if not isinstance(result["image"], np.ndarray):  # after ToTensorV2
            result.update(image=result["image"].numpy().transpose(1, 2, 0), layout="CHW")
        if layered:
            mask = np.atleast_3d(np.asarray(result["mask"]))
            result["mask"] = np.moveaxis(mask, 2, 0) if mask.shape[:2] == result["image"].shape[:2] else mask
        if "boxes" in given:
            boxes = np.reshape(result["bboxes"], (-1, 5))
            result.update(boxes=boxes[:, :4], rows=boxes[:, 4].astype(np.intp))
            if "masks" in given:
                result["masks"] = np.asarray(result["masks"])[result["rows"]]
        if "points" in given:
            found = np.reshape(result["keypoints"], (-1, 3))
            rows = found[:, 2].astype(np.intp)
            if len(np.unique(rows)) < len(rows):
                raise ChainError(
                    "Albumentations mirrored keypoints into the border, where it is unknown whose they are and "
                    "which side is which. Use border_mode=cv2.BORDER_CONSTANT."
                )
            result["points"] = np.full_like(given["points"], np.nan)
            result["points"][rows] = found[:, :2]
        return result


class Torchvision(_Wrapper):
    """Run a torchvision transform on a sample, and keep its boxes, masks and keypoints in step with the image.

    The image comes back as an array with its channels last, or first if a step such as ToTensor asks for a tensor.

    Args:
        transform: A transform or a list. Those of version 1 are refused on samples with boxes, masks or keypoints.
        keypoint_pairs: The (left, right) keypoint indices that swap in a mirror image. The default is the dataset's.
    """

    def __init__(self, transform: Any, keypoint_pairs: geometry.Pairs | None = None) -> None:
        super().__init__(transform, keypoint_pairs)
        self._steps = _in_a_row(transform)
        steps = list(_nested(self._steps))
        names = [type(step).__name__ for step in steps]
        modules = {kind.__module__ for step in steps for kind in type(step).__mro__}
        is_old = "torchvision.transforms.transforms" in modules or "torchvision.transforms.autoaugment" in modules
        # The first step that cares decides what goes in. Otherwise, each version gets what it was made for.
        first = next((name for name in names if name in (*_ASKS_FOR_CHW, *_NEEDS_TENSOR)), None)
        self._takes_pillow = first in _FROM_PILLOW or (is_old and first in (None, "ToImage"))
        self._layout = "CHW" if set(names) & set(_ASKS_FOR_CHW) else "HWC"
        formats = [step.format for step in steps if type(step).__name__ == "ConvertBoundingBoxFormat"]
        if formats and getattr(formats[-1], "name", formats[-1]).upper() != "XYXY":
            self.refuses = self.refuses | {"boxes": "must leave the boxes as XYXY. Use ConvertBoxes after it."}
        if is_old:
            problem = "has a version 1 transform, which moves the image alone. Use torchvision.transforms.v2."
            self.refuses = self.refuses | dict.fromkeys(("boxes", "mask", "masks", "keypoints"), problem)

    def call(self, given: Fields) -> Fields:
        import torch
        from torchvision import tv_tensors
        from torchvision.transforms.v2 import functional

        pixels, size = given["image"], given["image"].shape[:2]
        if self._takes_pillow and pixels.dtype == np.uint8:
            image: Any = Image.fromarray(pixels.reshape(size) if pixels.shape[2:] == (1,) else pixels)
        else:
            image = tv_tensors.Image(torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1))
        kinds = {"mask": _semantic_mask_type(), "masks": tv_tensors.Mask}
        target: Fields = {name: kind(given[name]) for name, kind in kinds.items() if len(given.get(name, ()))}
        if "boxes" in given:
            target["boxes"] = tv_tensors.BoundingBoxes(given["boxes"], format="XYXY", canvas_size=size)
            target["labels"] = torch.arange(len(given["boxes"]))
        if "points" in given:
            target["points"] = tv_tensors.KeyPoints(given["points"], canvas_size=size)

        for step in self._steps:
            image, target = step(image, target) if target else (step(image), target)
            if isinstance(image, (tuple, list)):
                raise ChainError("Torchvision must give one image. For several, call torchvision in your own function.")
            for name in target.keys() & {"boxes", "points"}:  # an expanding rotation leaves them with a wrong size
                target[name].canvas_size = tuple(functional.get_size(image))

        result = given | {name: value.numpy() for name, value in target.items()}
        if "boxes" in given:
            result["rows"] = result["labels"].astype(np.intp)
        if "points" in given and result["points"].shape != given["points"].shape:
            raise ChainError("Torchvision must keep every keypoint. Remove SanitizeKeyPoints: lost ones are hidden.")
        if not isinstance(image, torch.Tensor):
            return result | {"image": Pending.of(image).hwc(), "layout": "HWC"}
        return result | {"image": image.permute(1, 2, 0).numpy(), "layout": self._layout}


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


@cache
def _semantic_mask_type() -> type:
    """SanitizeBoundingBoxes takes any mask with as many rows as there are boxes for a stack of instance masks."""
    import torch
    from torchvision.tv_tensors import Mask

    def unless_by_box(mask: Any, index: object) -> Any:
        by_box = isinstance(index, torch.Tensor) and index.dtype == torch.bool and index.ndim == 1
        return mask if by_box else Mask.__getitem__(mask, index)

    return type("SemanticMask", (Mask,), {"__getitem__": unless_by_box})


def _in_a_row(transform: Any) -> list[Any]:
    kind = type(transform)
    if kind.__name__ == "Compose" and kind.__module__.startswith("torchvision"):
        return _in_a_row(list(transform.transforms))
    if isinstance(transform, (list, tuple)) or kind.__name__ == "Sequential":
        return [step for each in transform for step in _in_a_row(each)]
    return [transform]


def _nested(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        yield from _nested(step if type(step).__name__ == "Sequential" else getattr(step, "transforms", ()))

"""From a finished sample back to something to look at: what the chain did for the model's sake is undone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from runflat.collation import shape_check
from runflat.collation.tree import leaves
from runflat.dataset import class_names
from runflat.execution.job import Job
from runflat.failures import diagnose
from runflat.reports.drawing import Scene
from runflat.transforms import ConvertBoxes, PadBatch
from runflat.transforms.ops.labels import BoxFormat
from runflat.transforms.render.pending import Pending
from runflat.workers import reachable

_IMAGE_NAMES = ("image", "pixel_values", "img")
_FAR_ABOVE_ONE = 4  # noise can take an image on the 0 to 1 scale somewhat past 1


class NothingToShow(ValueError):
    """No sheet can be made of what was asked for."""


class Scenery:
    """What is known of a chain, to make scenes of its samples."""

    def __init__(self, job: Job) -> None:
        self._names = class_names(job.dataset)
        parts = [part for step in job.steps + job.batch_steps for part in step.parts]
        formats = [part.format for part in parts if isinstance(part, ConvertBoxes)]
        self._box_format = formats[-1] if formats else "xyxy"
        self._boxes_ignore_padding = any(isinstance(part, PadBatch) and part.relative_boxes for part in parts)
        self._levels = _normalisation(job)

    def scene(self, sample: Any) -> Scene:
        fields = _fields(sample)
        image = Pending.of(fields["image"]).hwc()
        size = image.shape[:2]
        scene = Scene(_picture(image, self._levels), self._caption(fields.get("label")))
        objects = slice(fields.get("num_boxes"))
        if np.size(fields.get("boxes", ())) and np.shape(fields["boxes"])[1:] == (4,):
            frame = fields["image_size"] if self._boxes_ignore_padding else size
            box_format = fields.get("box format", self._box_format)
            scene.boxes = _corners(fields["boxes"][objects], box_format, *frame).tolist()
            scene.names = [self._name(label) for label in np.ravel(fields.get("labels", ()))[objects].tolist()]
        scene.mask = _class_ids(fields.get("mask"), size)
        if np.shape(fields.get("masks", ()))[1:] == size:
            scene.masks = list(fields["masks"][objects])
        if np.size(points := fields.get("keypoints", ())):
            points = points[objects] if np.ndim(points) == 3 else points
            points = np.reshape(points, (-1, np.shape(points)[-1]))
            scene.keypoints = points[points[:, 2] > 0, :2] if points.shape[1] > 2 else points
        return scene

    def _caption(self, label: Any) -> str:
        if label is None or isinstance(label, Mapping):
            return ""
        if np.size(label) == 1:
            return self._name(np.ravel(label).tolist()[0])
        shares = np.ravel(label)
        if shares.dtype.kind not in "biuf" or shares.min() < 0 or shares.max() > 1:
            return str(shares[:6].tolist())
        largest = [number for number in np.argsort(-1.0 * shares)[:3].tolist() if shares[number] >= 0.05]
        return ", ".join(f"{self._name(number)} {shares[number]:.0%}" for number in largest)

    def _name(self, label: Any) -> str:
        return str(self._names.get(label, f"{label:.4g}" if isinstance(label, float) else label))


def _fields(sample: Any) -> dict[str, Any]:
    """By runflat's names, also from (image, label), (image, mask) and torchvision's (image, target)."""
    if isinstance(sample, (tuple, list)):
        first, second = (*sample, None)[:2]
        rest = second if isinstance(second, Mapping) else {"mask" if _is_picture(second) else "label": second}
        sample = {**rest, **(first if isinstance(first, Mapping) else {"image": first})}
    elif not isinstance(sample, Mapping):
        sample = {"image": sample}
    fields = {name: shape_check.as_numpy(value) for name, value in sample.items() if value is not None}
    candidates = [fields[name] for name in _IMAGE_NAMES if name in fields] or [value for _, value in leaves(fields)]
    image = next(filter(_is_picture, candidates), None)
    if image is None:
        found = "; ".join(f"{name}: {facts['type']}" for name, facts in diagnose.describe(sample).items())
        raise NothingToShow(f"There is no image to show in the samples, which have {found}. For a path, add Decode().")
    if hasattr(sample.get("boxes"), "format"):  # torchvision's BoundingBoxes
        fields["box format"] = sample["boxes"].format.name.lower()
    if "label" not in fields and "labels" in fields and "boxes" not in fields:
        fields["label"] = fields["labels"]
    return fields | {"image": shape_check.as_numpy(image)}


def _corners(boxes: Any, box_format: BoxFormat, height: int, width: int) -> NDArray[Any]:
    if box_format == "xyxy":
        return np.asarray(boxes)
    blank = np.broadcast_to(np.uint8(0), (height, width))
    return np.asarray(ConvertBoxes("xyxy", box_format)({"image": blank, "boxes": boxes})["boxes"])


def _is_picture(value: Any) -> bool:
    value = shape_check.as_numpy(value)
    return isinstance(value, np.ndarray) and value.ndim in (2, 3) and value.size > 0 and value.dtype.kind in "biuf"


def _class_ids(mask: Any, size: tuple[int, ...]) -> NDArray[Any] | None:
    mask = np.squeeze(mask) if np.ndim(mask) > 2 else mask
    if np.shape(mask) == size:
        is_binary = set(np.unique(mask).tolist()) == {0, 255}  # there 255 is the object, and not "ignore"
        return np.asarray(mask > 0 if is_binary else np.rint(mask))
    if np.ndim(mask) == 3 and size in (mask.shape[1:], mask.shape[:2]):  # a plane for each class
        axis = 0 if mask.shape[1:] == size else 2
        return np.asarray((mask.argmax(axis) + 1) * mask.any(axis))
    return None


def _normalisation(job: Job) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The mean and std of a Normalize among the steps or in the dataset: ours, torchvision's or albumentations'."""
    for _, step in reachable(job.parts()):
        if type(step).__name__ == "Normalize" and getattr(step, "mean", None) is not None and hasattr(step, "std"):
            uses_them = getattr(step, "normalization", "standard") == "standard"  # albumentations has other ways
            return (np.ravel(step.mean), np.ravel(step.std)) if uses_them else None
    return None


def _picture(image: NDArray[Any], levels: tuple[NDArray[Any], NDArray[Any]] | None) -> Image.Image:
    if image.dtype != np.uint8:
        values = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
        if levels and image.dtype.kind == "f" and len(levels[0]) in (1, image.shape[2]):
            values = values * levels[1] + levels[0]
        low, high = float(values.min()), float(values.max())
        if low < -0.25 and not levels:  # normalised in a way that cannot be known
            values = (values - low) / ((high - low) or 1)
        elif high > _FAR_ABOVE_ONE:
            values = values / (high if high > 2 * 255 else 255)
        image = (values.clip(0, 1) * 255).round().astype(np.uint8)
    planes = image[:, :, :3] if image.shape[2] > 2 else image[:, :, 0]
    return Image.fromarray(np.ascontiguousarray(planes)).convert("RGB")

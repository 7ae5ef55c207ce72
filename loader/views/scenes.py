"""From a finished sample back to something to look at: what the chain did for the model's sake is undone."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.collation import shape_check
from runflat.collation.tree import leaves
from runflat.dataset import class_names
from runflat.execution.job import Job
from runflat.execution.steps import parts_of
from runflat.failures import diagnose
from runflat.reports.drawing import Scene, class_colours
from runflat.transforms import ConvertBoxes, Layout, PadBatch, ToCHW
from runflat.transforms.ops.labels import BoxFormat
from runflat.transforms.roles import PER_OBJECT, Roles
from runflat.views.pictures import Levels, channels_last, false_colour, picture
from runflat.workers import reachable

_IMAGE_NAMES = ("image", "pixel_values", "img")
_FRAMES = 4  # of a clip, from its first to its last
_MAX_SCENES = 32


class NothingToShow(ValueError):
    """No sheet can be made of what was asked for."""


class SceneBuilder:
    """What is known of a chain, to make scenes of its samples."""

    def __init__(self, job: Job) -> None:
        self._names = class_names(job.dataset)
        parts = parts_of(job.steps + job.batch_steps)
        formats = [part.format for part in parts if isinstance(part, ConvertBoxes)]
        self._box_format = formats[-1] if formats else "xyxy"
        self._boxes_ignore_padding = any(isinstance(part, PadBatch) and part.relative_boxes for part in parts)
        self._levels = _normalisation(job)
        self._roles = Roles(parts)
        layouts = [getattr(part, "layout", "CHW") for part in parts if isinstance(part, (ToCHW, Layout))]
        self._layout = layouts[-1] if layouts else ""

    def scenes(self, sample: Any) -> list[Scene]:
        """One for each view, frame and field. The first has the sample's caption."""
        fields = _fields(sample)
        lead = self._lead(fields, sample)
        if isinstance(fields[lead], (list, tuple)):
            count, moving = len(fields[lead]), {lead, *self._roles.spatial, *PER_OBJECT}
            own = {name: value for name, value in fields.items() if name in moving and _has_views(value, count)}
            views = [fields | _arrays({name: value[at] for name, value in own.items()}) for at in range(count)]
        else:
            views = [fields]
        scenes = [scene for view in views for scene in self._of_view(view, lead)][:_MAX_SCENES]
        scenes[0].caption = self._caption(fields.get("label")) or scenes[0].caption
        return scenes

    def _lead(self, fields: dict[str, Any], sample: Any) -> str:
        """The field that the labels lie on. One that has no name of its own becomes "image"."""
        declared = [name for name in self._roles.further_images if _are_pictures(fields.get(name))]
        names = [name for name in _IMAGE_NAMES if name in fields] or sorted(declared, key=lambda n: _size(fields[n]))
        if name := next((name for name in names if _are_pictures(fields[name])), None):
            return name
        found = () if names else (shape_check.as_numpy(value) for _, value in leaves(fields))
        fields["image"] = next(filter(_is_picture, found), None)
        if fields["image"] is None:
            has = "; ".join(f"{name}: {facts['type']}" for name, facts in diagnose.describe(sample).items())
            raise NothingToShow(
                f"There is no image to show in the samples, which have {has}. For a path, add Decode()."
            )
        return "image"

    def _of_view(self, fields: dict[str, Any], lead: str) -> Iterator[Scene]:
        if fields[lead].ndim < 4:
            yield from self._of_frame(fields, lead)
            return
        count, shape = len(fields[lead]), self._hwc(fields[lead][0]).shape[:2]
        for at in np.unique(np.linspace(0, count - 1, _FRAMES).round().astype(int)).tolist():
            frame = dict(fields)
            for name in fields.keys() & {lead, *self._roles.interpolated, *self._roles.masks}:
                found = np.shape(fields[name])
                if found[:1] == (count,) and (len(found) == 4 or found[1:] == shape):
                    frame[name] = fields[name][at]
            for scene in self._of_frame(frame, lead):
                yield replace(scene, caption=f"frame {at}  {scene.caption}")

    def _of_frame(self, fields: dict[str, Any], lead: str) -> Iterator[Scene]:
        image = self._hwc(fields[lead])
        yield (first := self._labelled(image, fields))
        roles = self._roles
        for name in (*roles.interpolated, *roles.masks):
            if name in (lead, "mask") or not _is_picture(fields.get(name)):
                continue
            if name in roles.masks:
                yield Scene(first.picture, name, mask=_class_ids(fields[name], image.shape[:2]))
            elif name in roles.images:
                yield Scene(picture(self._hwc(fields[name]), self._levels), name)
            elif (values := channels_last(fields[name])).dtype == np.uint8 and values.shape[2] in (3, 4):
                yield Scene(picture(values, None), name)  # such as normals, which have colours of their own
            else:
                coloured, extent = false_colour(values)
                yield Scene(coloured, f"{name}: {extent}")

    def _hwc(self, image: NDArray[Any]) -> NDArray[Any]:
        return channels_last(image, self._layout)

    def _labelled(self, image: NDArray[Any], fields: dict[str, Any]) -> Scene:
        size = image.shape[:2]
        scene = Scene(picture(image, self._levels))
        objects = slice(fields.get("num_boxes"))
        if np.size(fields.get("boxes", ())) and np.shape(fields["boxes"])[1:] == (4,):
            frame = fields["image_size"] if self._boxes_ignore_padding else size
            box_format = fields.get("box format", self._box_format)
            scene.boxes = _corners(fields["boxes"][objects], box_format, *frame).tolist()
            scene.names = [self._name(label) for label in np.ravel(fields.get("labels", ()))[objects].tolist()]
        scene.mask = _class_ids(fields.get("mask"), size)
        # Where a sample has other labels, the dataset's classes are theirs. Planes have no ids of their own.
        has_ids = np.size(fields.get("mask", ())) == size[0] * size[1]
        if scene.mask is not None and has_ids and fields.keys().isdisjoint(("label", "labels")):
            scene.legend = [(self._name(number), colour) for number, colour in class_colours(scene.mask).items()]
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
    fields = _arrays(sample)
    if hasattr(sample.get("boxes"), "format"):  # torchvision's BoundingBoxes
        fields["box format"] = sample["boxes"].format.name.lower()
    if "label" not in fields and "labels" in fields and "boxes" not in fields:
        fields["label"] = fields["labels"]
    return fields


def _arrays(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: shape_check.as_numpy(value) for name, value in fields.items() if value is not None}


def _has_views(value: Any, count: int) -> bool:
    return isinstance(value, (list, tuple)) and len(value) == count


def _are_pictures(value: Any) -> bool:
    """A picture or a clip, or a list of them."""
    views = map(shape_check.as_numpy, value if isinstance(value, (list, tuple)) and value else [value])
    return all(_is_picture(view[0] if getattr(view, "ndim", 0) == 4 and len(view) else view) for view in views)


def _size(pictures: Any) -> int:
    return int(np.size(shape_check.as_numpy(pictures[0] if isinstance(pictures, (list, tuple)) else pictures)))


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
        return np.asarray(np.rint(mask))
    if np.ndim(mask) == 3 and size in (mask.shape[1:], mask.shape[:2]):  # a plane for each class
        axis = 0 if mask.shape[1:] == size else 2
        return np.asarray((mask.argmax(axis) + 1) * mask.any(axis))
    return None


def _normalisation(job: Job) -> Levels | None:
    """The mean and std of a Normalize among the steps or in the dataset: ours, torchvision's or albumentations'."""
    for _, step in reachable(job.parts()):
        if type(step).__name__ == "Normalize" and getattr(step, "mean", None) is not None and hasattr(step, "std"):
            uses_them = getattr(step, "normalization", "standard") == "standard"  # albumentations has other ways
            return (np.ravel(step.mean), np.ravel(step.std)) if uses_them else None
    return None

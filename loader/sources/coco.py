"""COCO's JSON files: boxes, masks and keypoints."""

import itertools
import json
from array import array
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from runflat.nesting import TOO_DEEP
from runflat.sources.base import FileSource, collector_paused
from runflat.sources.classes import checked_classes, distinct, numbers_in
from runflat.sources.coco_shapes import add_segmentation, draw_masks, keypoint_pairs, pack_keypoints, segmentations_at
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_file, existing_folder, progress
from runflat.sources.objects import LEFT_OUT, Objects, corners
from runflat.sources.text import as_path, decode_text, flag, image_size, number, shown, whole_number
from runflat.transforms.errors import AnnotationError
from runflat.transforms.ops.decode import upright_size

Record = dict[str, Any]


class COCO(FileSource):
    """A COCO dataset. Samples have `image` and `path` (the file's path), `boxes`, `labels`, `iscrowd` and `image_id`.

    Boxes are x1, y1, x2, y2 in pixels. Samples have `keypoints` if the file does. Labels count from 0:
    `category_ids[label]` is the category's id, and `category_places[label]` its position in the file.

    Args:
        images: The folder that the file names start from.
        annotations: The JSON file, such as instances_train2017.json.
        classes: The names of the categories to keep, in label order. By default all are kept, in the order of the ids.
        masks: Whether samples also have `masks`, as N x H x W uint8.
        crowd: Whether to keep the objects that are marked `iscrowd`.
    """

    def __init__(
        self,
        images: PathLike,
        annotations: PathLike,
        classes: Sequence[str] | None = None,
        masks: bool = False,
        crowd: bool = True,
    ) -> None:
        draft = Draft(existing_file(annotations), existing_folder(images))
        try:
            with collector_paused():
                self._index(draft, checked_classes(classes), bytearray() if masks else None, crowd)
        except RecursionError:
            raise ValueError(f"{draft.origin} cannot be read: {TOO_DEEP}. Export it again.") from None

    def _index(self, draft: Draft, classes: list[str] | None, shapes: bytearray | None, crowd: bool) -> None:
        content = _load(draft.origin, shapes)
        categories = _categories(draft.origin, listed := content.get("categories", []))
        names = distinct((key, category.get("name") or key) for key, category in categories.items())
        classes = names if classes is None else classes
        label_of = dict(zip(categories, numbers_in(classes, names), strict=True))
        id_of = {name: category["id"] for name, category in zip(names, categories.values(), strict=True)}
        self.category_ids: list[int | str | None] = [id_of.get(name) for name in classes]
        places = {key: place for place, key in enumerate(dict.fromkeys(_key(each["id"]) for each in listed))}
        self.category_places = [places[_key(id_of[name])] if name in id_of else None for name in classes]

        sample_of, sizes = _read_images(draft, content["images"])
        draft.look_for_images("Pass the folder that its file names start from.")
        records, owners, boxes, labels, crowds = [], [], [], [], []
        for record in progress(content.get("annotations", []), "annotations"):
            owner = sample_of.get(_key(record.get("image_id"))) if isinstance(record, dict) else None
            if owner is None:
                draft.problems.append(_stray(draft.origin, record))
                continue
            try:
                label, box, is_crowd = _read_object(record, label_of)
            except ValueError as error:
                draft.fail(owner, _place(draft.origin, record), error)
                continue
            if is_crowd and not crowd:
                draft.counts["crowds"] += 1
                continue
            if shapes is not None and "segmentation" not in record and label != LEFT_OUT:
                advice = "Add one, or leave out masks=True."
                draft.fail(owner, _place(draft.origin, record), "it has no segmentation", advice)
            records.append(record)
            owners.append(owner)
            boxes.append(box)
            labels.append(label)
            crowds.append(is_crowd)
        if content.get("annotations") and len(draft.problems) == len(content["annotations"]):
            raise AnnotationError(f"No annotation belongs to any of the images. The first: {draft.problems[0]}")
        if not content.get("annotations"):
            draft.problems.append(f'{draft.origin} has no "annotations", so every image is background.')

        def place(row: int) -> str:
            return _place(draft.origin, records[row])

        further = {"iscrowd": np.array(crowds, bool)}
        wanted = [category for key, category in categories.items() if label_of[key] != LEFT_OUT]
        point_names = {label_of[_key(category["id"])]: category.get("keypoints") or [] for category in wanted}
        if any(point_names.values()) or any(record.get("keypoints") for record in records):
            further["keypoints"] = pack_keypoints(draft, records, owners, labels, point_names, place)
            self.keypoint_pairs = keypoint_pairs(point_names.values())
        if shapes is not None:
            if records and not shapes:
                raise ValueError(f"{draft.origin} has no segmentations. Leave out masks=True.")
            further["masks"] = np.array([each.get("segmentation", (0, 0)) for each in records], np.int64).reshape(-1, 2)
        objects = Objects(draft, sizes, owners, corners(boxes, "xywh"), labels, place, further)
        objects.refuse_relative(draft.origin)
        self._segmentations = None if shapes is None else np.frombuffer(shapes, np.uint8)
        ids = [None if sample in draft.errors else image["id"] for sample, image in enumerate(content["images"])]
        ids = [_key(image_id) if isinstance(image_id, float) else image_id for image_id in ids]
        if any(isinstance(image_id, str) for image_id in ids):  # a batch cannot mix numbers and text
            ids = [str(image_id) for image_id in ids]
        super().__init__(draft, classes, objects=objects, extras={"image_id": ids})

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = self.undrawn(index)
        if self._segmentations is not None:
            size = sample["annotated_size"] if any(sample["annotated_size"]) else upright_size(sample["path"])
            sample["masks"] = draw_masks(sample["masks"], size, self._origin)
        return sample

    def undrawn(self, index: int) -> dict[str, Any]:
        """The sample, with each of its `masks` as the annotation's id and its segmentation as it was written."""
        sample = super().__getitem__(index)
        if self._segmentations is not None:
            sample["masks"] = segmentations_at(self._segmentations, sample["masks"])
        return sample


def _load(path: str, shapes: bytearray | None) -> Record:
    ticks = iter(progress(itertools.count(), "records"))

    def shrink(record: Record) -> Record:
        """Lists of numbers are most of the file. Freed as they are parsed, they never fill the memory."""
        next(ticks)
        if "image_id" in record:
            segmentation = record.pop("segmentation", None)
            if segmentation and shapes is not None:
                record["segmentation"] = add_segmentation(shapes, record.get("id"), segmentation)
            if "keypoints" in record:
                with suppress(TypeError, OverflowError):  # reported with its sample
                    record["keypoints"] = array("f", record["keypoints"])
        return record

    try:
        content = json.loads(decode_text(Path(path).read_bytes(), "surrogatepass"), object_hook=shrink)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}. Export it again, as UTF-8.") from None
    if not isinstance(content, dict) or "images" not in content:
        raise ValueError(f'{path} is not a COCO dataset: it has no "images". Pass a file such as instances_val.json.')
    for part in ("images", "annotations", "categories"):
        if not isinstance(content.get(part, []), list):
            raise ValueError(f'{path}: "{part}" must be a list, not {shown(content[part])}. Export it again.')
    return content


def _key(record_id: object) -> int | str:
    """Tools write the same id as 7, 7.0 and "7". But "007" may well be another."""
    if type(record_id) is int:
        return record_id
    with suppress(ValueError):
        if isinstance(record_id, float) or str(whole_number(record_id)) == record_id:
            return whole_number(record_id)
    return str(record_id)


def _categories(path: str, records: list[object]) -> dict[int | str, Record]:
    """By id, in the order of the ids, so that the order in the file does not matter."""
    found: dict[int | str, Record] = {}
    for record in records:
        if not isinstance(record, dict) or "id" not in record:
            raise ValueError(f"{path} has a category without an id: {shown(record)}. Give it one.")
        if not isinstance(record.get("keypoints") or [], list):
            raise ValueError(f"{path}: the keypoints of category {record['id']!r} must be a list of names. Correct it.")
        if found.setdefault(_key(record["id"]), record).get("name") != record.get("name"):
            raise ValueError(f"{path} has two categories with the id {record['id']!r}. Give each its own.")
    return {key: found[key] for key in sorted(found, key=lambda key: (isinstance(key, str), key))}


def _read_images(draft: Draft, records: list[object]) -> tuple[dict[int | str, int], list[tuple[int, int]]]:
    sample_of: dict[int | str, int] = {}
    sizes = []
    for sample, record in enumerate(records):
        image = record if isinstance(record, dict) else {}
        name = image.get("file_name")
        place = f"{draft.origin}, image {image['id']!r}" if "id" in image else f"{draft.origin}, images[{sample}]"
        draft.add(as_path(name) if name and isinstance(name, str) else place)
        sizes.append(image_size(image.get("height"), image.get("width")))
        if not (name and isinstance(name, str)):
            draft.fail(sample, place, "it has no file_name")
        if not isinstance(image.get("id"), (int, float, str)):
            draft.fail(sample, place, "it has no id that is a number or text")
        elif (first := sample_of.setdefault(_key(image["id"]), sample)) != sample:
            cause = f"{draft.images[first]} and {draft.images[sample]} share this id"
            draft.fail(sample, place, cause, "Give each image one entry, with an id of its own.")
            if draft.images[first] != draft.images[sample]:  # the annotations may be of either
                draft.errors.setdefault(first, draft.errors[sample])
    return sample_of, sizes


def _read_object(record: Record, label_of: dict[int | str, int]) -> tuple[int, list[float], bool]:
    label = label_of.get(_key(record.get("category_id")))
    if label is None:
        raise ValueError(f'its category {record.get("category_id")!r} is not in "categories"')
    box = record.get("bbox")
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f"its bbox must be x, y, width and height, not {shown(box)}")
    is_crowd = record.get("iscrowd", 0)
    return label, [x if type(x) is float else number(x) for x in box], is_crowd != 0 and flag(is_crowd)


def _place(path: str, record: Record) -> str:
    return f"{path}, annotation {record.get('id')!r} of image {record.get('image_id')!r}"


def _stray(path: str, record: object) -> str:
    if not isinstance(record, dict) or "image_id" not in record:
        return f"{path}: the annotation {shown(record)} has no image_id, and is left out."
    return f'{_place(path, record)}: that image is not in "images", so the annotation is left out.'

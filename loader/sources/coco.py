"""COCO's JSON files: boxes, masks and keypoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.nesting import TOO_DEEP
from runflat.sources import paths
from runflat.sources.base import collector_paused
from runflat.sources.coco_categories import Categories
from runflat.sources.coco_file import NO_BOX, Record, key_of, load
from runflat.sources.coco_images import read_images
from runflat.sources.coco_shapes import box_around, pack_keypoints, segmentations_at
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_file, existing_folder, progress
from runflat.sources.keypoint_names import keypoint_pairs
from runflat.sources.objects import LEFT_OUT, Objects, corners
from runflat.sources.outlines import Masks, OutlineSource, classes_to_read
from runflat.sources.shapes import hull, rectangle
from runflat.sources.text import flag, is_number, number, shown
from runflat.storage.urls import StorageOptions
from runflat.transforms.errors import AnnotationError


class COCO(OutlineSource):
    """A COCO dataset. Samples have `image` and `path` (the file's path), `boxes`, `labels`, `iscrowd` and `image_id`.

    Boxes are x1, y1, x2, y2 in pixels. Samples have `keypoints` if the file does. Labels count from 0:
    `category_ids[label]` is the category's id, and `category_places[label]` its position in the file.
    Images, objects and categories that the file repeats count once. Roboflow's root category is no class.

    Args:
        images: The folder that the file names start from.
        annotations: The JSON file, such as instances_train2017.json.
        classes: The names of the categories to keep, in label order. By default all are kept, in the order of the ids.
            A name with an id, such as "crane (134)", means that category alone.
        masks: Whether samples also have `masks`, as N x H x W uint8. With "semantic", they have one `mask` of
            class ids in place of the objects, and `classes` starts with the background.
        crowd: Whether to keep the objects that are marked `iscrowd` or `ignore`.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs in its annotations that lie outside the root.
    """

    _merges = True  # otherwise each record of the file stands, as it does in pycocotools

    @paths.opens
    def __init__(
        self,
        images: PathLike,
        annotations: PathLike,
        classes: Sequence[str] | None = None,
        masks: Masks = False,
        crowd: bool = True,
        *,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        draft = Draft(existing_file(annotations), existing_folder(images))
        try:
            with collector_paused():
                self._index(draft, classes_to_read(classes, masks), masks, crowd)
        except RecursionError:
            raise ValueError(f"{draft.origin} cannot be read: {TOO_DEEP}. Export it again.") from None

    def _index(self, draft: Draft, classes: list[str] | None, masks: Masks, crowd: bool) -> None:
        shapes = bytearray() if masks else None
        draft.files.append(draft.origin)
        content = load(draft, shapes)
        categories = Categories(draft.origin, content["categories"], classes, self._merges)
        self._segmentations = None if shapes is None else np.frombuffer(shapes, np.uint8)
        sample_of, sizes, ids = read_images(draft, content["images"], self._merges)
        draft.look_for_images("Pass the folder that its file names start from.")

        records, owners, boxes, labels, crowds = [], [], [], [], []
        attributes: set[str] = set()
        for record in progress(content["annotations"], "annotations"):
            owner = sample_of.get(key_of(record.get("image_id"))) if isinstance(record, dict) else None
            if owner is None:
                draft.problems.append(_stray(draft.origin, record))
                continue
            if (label := categories.label_of.get(key_of(record.get("category_id")))) is None:
                _unknown_category(draft, owner, record, categories)
                continue
            try:
                box, is_crowd = _read_object(record, attributes)
            except ValueError as error:
                draft.fail(owner, _place(draft.origin, record), error)
                continue
            if is_crowd and not crowd:
                draft.counts["crowds"] += 1
                continue
            if shapes is not None and not record.get("segmentation") and label != LEFT_OUT:
                advice = "Add one, or leave out masks=True."
                draft.fail(owner, _place(draft.origin, record), "it has no segmentation", advice)
            records.append(record)
            owners.append(owner)
            boxes += box
            labels.append(label)
            crowds.append(is_crowd)
        if content["annotations"] and len(draft.problems) == len(content["annotations"]):
            raise AnnotationError(f"No annotation belongs to any of the images. The first: {draft.problems[0]}")
        if not content["annotations"]:
            draft.problems.append(f'{draft.origin} has no "annotations", so every image is background.')
        if attributes := attributes - {"rotation"}:
            draft.unread.append(f"{draft.origin}: the attributes {', '.join(map(shown, sorted(attributes)))}")

        table = np.column_stack([owners, labels, crowds, np.array(boxes, np.float64).reshape(-1, 4)])
        if self._merges and (repeats := self._repeats(table, records)):
            draft.counts["duplicates"] += len(repeats)
            table = np.delete(table, list(repeats), 0)
            records = [record for row, record in enumerate(records) if row not in repeats]
        objects = self._objects_of(draft, sizes, table, records, categories)
        ids = [None if sample in draft.errors else image_id for sample, image_id in enumerate(ids)]
        ids = [key_of(image_id) if isinstance(image_id, float) else image_id for image_id in ids]
        if any(isinstance(image_id, str) for image_id in ids):  # a batch cannot mix numbers and text
            ids = [str(image_id) for image_id in ids]
        super().__init__(draft, categories.classes, masks, objects, extras={"image_id": ids})
        self.category_ids, self.category_places = categories.ids_and_places(self.classes)

    @np.errstate(all="ignore")  # what is not finite is reported later
    def _repeats(self, table: NDArray[np.float64], records: Sequence[Record]) -> set[int]:
        """The rows that say what an earlier one said. Few share a weighted sum, so only those are compared."""
        sums = sum(column * np.pi ** (1 + n / 7) for n, column in enumerate(table.T))
        order = np.argsort(sums)
        ties = np.flatnonzero(np.diff(np.take(sums, order)) == 0)
        first: dict[object, int] = {}
        repeats = set()
        for row in np.union1d(order[ties], order[ties + 1]).tolist():
            area, outline, points = map(records[row].get, ("area", "segmentation", "keypoints"))
            if outline and self._segmentations is not None:
                outline = segmentations_at(self._segmentations, np.array([outline]))[0][1]
            # Without the outlines at hand, their area tells apart two objects in one box.
            rest = (number(area) if is_number(area) else None, outline) if outline else None, points or None
            if first.setdefault((*table[row].tolist(), repr(rest)), row) != row:
                repeats.add(row)
        return repeats

    def _objects_of(
        self,
        draft: Draft,
        sizes: Sequence[tuple[int, int]],
        table: NDArray[np.float64],
        records: Sequence[Record],
        categories: Categories,
    ) -> Objects:
        """`table` has each record's sample, label, crowd flag and box."""

        def place(row: int) -> str:
            return _place(draft.origin, records[row])

        owners, labels = table[:, :2].T.astype(np.int64)
        further: dict[str, NDArray[np.generic]] = {"iscrowd": table[:, 2] != 0}
        names = categories.keypoint_names
        with_points = {labels.item(row) for row, record in enumerate(records) if record.get("keypoints")}
        if with_points or any(names.values()):
            further["keypoints"] = pack_keypoints(draft, records, owners.tolist(), labels.tolist(), names, place)
            self.keypoint_pairs = keypoint_pairs(
                names[label] for label in names if names[label] or label in with_points
            )
        if self._segmentations is not None:
            if records and not len(self._segmentations):
                raise ValueError(f"{draft.origin} has no segmentations. Leave out masks=True.")
            spans = [record.get("segmentation") or (0, 0) for record in records]
            further["masks"] = np.array(spans, np.int64).reshape(-1, 2)
        elif any(record.get("segmentation") for record in records):
            draft.unread.append(f"{draft.origin}: the segmentations, which masks=True reads")
        objects = Objects(draft, sizes, owners, corners(table[:, 3:], "xywh"), labels, place, further)
        objects.refuse_relative(draft.origin)
        return objects

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = self.undrawn(index)
        if self._segmentations is None:
            return sample
        size = sample["annotated_size"] if any(sample["annotated_size"]) else self._image_size(sample, sample["path"])
        return self._with_masks(sample, sample["masks"], size, self._origin)

    def undrawn(self, index: int) -> dict[str, Any]:
        """The sample, with each of its `masks` as the annotation's id and its segmentation as it was written."""
        sample = super().__getitem__(index)
        if self._segmentations is not None:
            sample["masks"] = segmentations_at(self._segmentations, sample["masks"])
        return sample


def _read_object(record: Record, attributes: set[str]) -> tuple[list[float], bool]:
    """Its x, y, width and height, and whether it is a crowd. The names of its attributes are added to the set."""
    box = record.get("bbox")
    if "outline" in record and box in NO_BOX:
        box = _xywh(box_around(record["outline"]))
    if not isinstance(box, list) or len(box) != 4:
        five = ". A fifth number may be a score or an angle" if isinstance(box, list) and len(box) == 5 else ""
        raise ValueError(f"its bbox must be x, y, width and height, not {shown(box)}{five}")
    x, y, width, height = box
    if not type(x) is type(y) is type(width) is type(height) is float:
        x, y, width, height = box = list(map(number, box))
    if "attributes" in record and isinstance(given := record["attributes"], dict):
        attributes.update(given)
        # CVAT writes a turned box as it was before the turn. Around a segmentation, it writes the box that is seen.
        if (degrees := given.get("rotation")) and not record.get("segmentation") and min(width, height) > 0:
            box = _xywh(hull(rectangle([x, y, x + width, y + height], number(degrees))))
    is_crowd, ignored = record.get("iscrowd", 0), record.get("ignore", 0)
    return box, (is_crowd != 0 and flag(is_crowd)) or (ignored != 0 and flag(ignored))


def _xywh(box: Sequence[float]) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def _unknown_category(draft: Draft, owner: int, record: Record, categories: Categories) -> None:
    if categories.root is not None and key_of(record.get("category_id")) == 0:
        raise ValueError(
            f"{_place(draft.origin, record)} is of the root category, which Roboflow adds and is no class. If it is "
            f"one here, pass classes={[categories.root, *categories.classes]} for every split."
        )
    draft.fail(
        owner, _place(draft.origin, record), f'its category {record.get("category_id")!r} is not in "categories"'
    )


def _place(path: str, record: Record) -> str:
    return f"{path}, annotation {record.get('id')!r} of image {record.get('image_id')!r}"


def _stray(path: str, record: object) -> str:
    if not isinstance(record, dict) or "image_id" not in record:
        return f"{path}: the annotation {shown(record)} has no image_id, and is left out."
    return f'{_place(path, record)}: that image is not in "images", so the annotation is left out.'

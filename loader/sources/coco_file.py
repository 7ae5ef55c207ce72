"""Parsing a COCO file, and telling it from the files that only look like one."""

import itertools
import json
from array import array
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from runflat.sources import paths
from runflat.sources.coco_shapes import add_segmentation
from runflat.sources.draft import Draft
from runflat.sources.files import progress
from runflat.sources.text import decode_text, plain, shown, whole_number

Record = dict[str, Any]
Id = int | str
NO_BOX: tuple[object, ...] = (None, [], [0, 0, 0, 0])

# For each list, the keys that are read, and those that say nothing which a sample would need.
_KEYS = {
    "images": (
        ("id", "file_name", "width", "height", "coco_url"),
        ("license", "flickr_url", "date_captured"),
    ),
    "annotations": (
        ("image_id", "category_id", "bbox", "segmentation", "keypoints", "iscrowd", "ignore", "attributes"),
        ("id", "area", "num_keypoints", "bbox_mode", "outline"),
    ),
    "categories": (("id", "name", "keypoints", "supercategory"), ("skeleton",)),
}
_OTHER_TASKS = {"segments_info": "panoptic segments", "caption": "captions"}


def load(draft: Draft, shapes: bytearray | None) -> Record:
    """Each annotation's `segmentation` becomes its span in `shapes`, True without those, or None if it is empty."""
    path, ticks = draft.origin, iter(progress(itertools.count(), "records"))

    def shrink(record: Record) -> Record:
        """Lists of numbers are most of the file. Freed as they are parsed, they never fill the memory."""
        next(ticks)
        if "image_id" in record:
            if segmentation := record.get("segmentation"):
                if record.get("bbox") in NO_BOX:
                    record["outline"] = segmentation
                record["segmentation"] = shapes is None or add_segmentation(shapes, record.get("id"), segmentation)
            if "keypoints" in record:
                with suppress(TypeError, OverflowError):  # reported with its sample
                    record["keypoints"] = array("f", record["keypoints"])
        return record

    try:
        content = json.loads(decode_text(paths.read(path), "surrogatepass"), object_hook=shrink)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}. Export it again, as UTF-8.") from None
    if isinstance(content, list) and content and isinstance(content[0], dict) and "image_id" in content[0]:
        raise ValueError(f'{path} is a list of results, with no "images". Pass the file of the ground truth.')
    if isinstance(content, dict):
        _check_spelling(path, content, _KEYS)
    if not isinstance(content, dict) or "images" not in content:
        raise ValueError(f'{path} is not a COCO dataset: it has no "images". Pass a file such as instances_val.json.')
    for part in _KEYS:
        if not isinstance(content.setdefault(part, []), list):
            raise ValueError(f'{path}: "{part}" must be a list, not {shown(content[part])}. Export it again.')
    _check_keys(draft, content)
    return content


def _check_keys(draft: Draft, content: Record) -> None:
    path, annotations = draft.origin, content["annotations"]
    found = {part: _keys_of(content[part]) for part in _KEYS}
    for key, task in _OTHER_TASKS.items():
        if key in found["annotations"] and not found["annotations"] & {"bbox", "segmentation"}:
            raise ValueError(f"{path} has {task}, which COCO does not read. Pass a file such as instances_val.json.")
    if "bbox_mode" in found["annotations"] and any(
        isinstance(record, dict) and record.get("bbox_mode", 1) != 1 for record in annotations
    ):
        raise ValueError(f"{path} has a bbox_mode other than 1. Convert its boxes to x, y, width and height.")
    further = [key for key in content if key not in (*_KEYS, "info", "licenses", "type") and content[key]]
    if not annotations:
        holders = [content, *(image for image in content["images"] if isinstance(image, dict))]
        for key, value in (pair for holder in holders for pair in holder.items()):
            if isinstance(value, list) and _keys_of(value) & {"bbox", "category_id", "segmentation"}:
                raise ValueError(f'{path} has its objects under {shown(key)}. Move them to "annotations".')
    draft.unread += [f"{path}: the part {shown(key)}" for key in further]
    for part, (read, needless) in _KEYS.items():
        _check_spelling(path, found[part], read)
        if keys := sorted(found[part].difference(read, needless)):
            draft.unread.append(f"{path}: the {part}' {', '.join(map(shown, keys))}")


def _keys_of(records: Sequence[Any]) -> set[str]:
    return set().union(*[record for record in records if type(record) is dict])


def _check_spelling(path: str, keys: Collection[str], read: Collection[str]) -> None:
    """Taken for another key, "IsCrowd" would be passed over."""
    missing = {plain(key): key for key in read if key not in keys}
    for key in keys:
        if plain(key) in missing:
            raise ValueError(f"{path} has the key {key!r}, where COCO has {missing[plain(key)]!r}. Rename it.")


def key_of(record_id: object) -> Id:
    """Tools write the same id as 7, 7.0 and "7". But "007" may well be another."""
    if type(record_id) is int:
        return record_id
    with suppress(ValueError):
        if isinstance(record_id, float) or str(whole_number(record_id)) == record_id:
            return whole_number(record_id)
    return str(record_id)

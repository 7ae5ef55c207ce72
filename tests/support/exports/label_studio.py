"""Label Studio has no splits, and sorts the classes. Only its COCO, VOC and YOLO exports can hold the images."""

import csv
import hashlib
import io
import json
from functools import partial

import numpy as np
from pictures import encoded

from .scene import (
    ANNOTATED,
    HEIGHT,
    SCENE,
    SORTED,
    WIDTH,
    Export,
    bndbox,
    coco,
    elements,
    lines,
    relative,
    xml,
    yolo_rows,
)

DOWNLOAD = "project-1-at-2024-05-01-09-30-5d41402a"
TIME = "2024-05-01T09:30:00.000000Z"
SIZE = {"original_width": WIDTH, "original_height": HEIGHT}


def stem(picture):
    return f"{hashlib.sha256(picture.stem.encode()).hexdigest()[:8]}-{picture.stem}"


def url(picture):
    return f"/data/upload/1/{stem(picture)}.jpg"


def images():
    return {f"images/{stem(picture)}.jpg": picture.data for picture in SCENE}


def dumped(content):
    return json.dumps(content, indent=2).replace("/", "\\/")


def rectangle(thing):
    percents = (100 * share for share in relative([thing.xywh[:2], thing.xywh[2:]]))
    box = dict(zip(("x", "y", "width", "height"), percents, strict=True))
    return box | {"rotation": 0, "rectanglelabels": [thing.name]}


def full_json():
    def task(number, picture):
        region = {"from_name": "label", "to_name": "image", "type": "rectanglelabels", "image_rotation": 0, **SIZE}
        result = [region | {"value": rectangle(thing)} for thing in picture.things]
        annotation = {"id": number, "completed_by": 1, "result": result, "was_cancelled": False, "created_at": TIME}
        return {"id": number, "annotations": [annotation], "predictions": [], "data": {"image": url(picture)}}

    return {f"{DOWNLOAD}.json": dumped([task(*pair) for pair in enumerate(SCENE, 1)])}


def records(task):
    for number, picture in enumerate(SCENE, 1):
        record = {"image": url(picture), "id": number, "annotator": 1, "annotation_id": number}
        if picture.things and task == "label":
            record["choice"] = picture.label
        elif picture.things:
            record["label"] = [rectangle(thing) | SIZE for thing in picture.things]
        yield record | {"created_at": TIME, "updated_at": TIME, "lead_time": 3.5}


def min_json(task):
    return {f"{DOWNLOAD}.json": dumped(list(records(task)))}


def table(task, separator):
    """Boxes are JSON in a cell. The file is a .csv with either separator."""
    rows = [{k: json.dumps(v) if isinstance(v, list) else v for k, v in record.items()} for record in records(task)]
    file = io.StringIO()
    writer = csv.DictWriter(file, sorted(rows[0]), delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return {f"{DOWNLOAD}.csv": file.getvalue()}


def categories():
    listed = [{"id": number, "name": name} for number, name in enumerate(SORTED)]
    return {"categories": listed, "info": {"year": 2024, "version": "1.0", "contributor": "Label Studio"}}


def coco_json(kind, folder):
    """For uploads, `file_name` may lead to the server's own copy, and not to the one in images/."""
    ids = {name: number for number, name in enumerate(SORTED)}
    content = coco(SCENE, lambda picture: f"{folder}/{stem(picture)}.jpg", ids, kind, 0, ignore=0)
    return images() | {"result.json": dumped(content | categories())}


def voc():
    """The file names an <annotation> inside <source>, and a <name> inside <owner>."""

    def voc_object(thing):
        return xml("object", elements(name=thing.name, pose="Unspecified", truncated=0, difficult=0), bndbox(thing))

    about = elements(
        source=elements(database="MyDatabase", annotation="COCO2017", image="flickr", flickrid="NULL", annotator=1),
        owner=elements(flickrid="NULL", name="Label Studio"),
        size=elements(width=WIDTH, height=HEIGHT, depth=3),
        segmented=0,
    )
    files = images()
    for picture in ANNOTATED:
        head = elements(folder="images", filename=f"{stem(picture)}.jpg") + about
        content = xml("annotation", head, *map(voc_object, picture.things))
        files[f"Annotations/{stem(picture)}.xml"] = '<?xml version="1.0" encoding="utf-8"?>\n' + content
    return files


def yolo(kind):
    labels = {f"labels/{stem(picture)}.txt": lines(yolo_rows(picture, SORTED, kind)) for picture in SCENE}
    return images() | labels | {"classes.txt": lines(SORTED), "notes.json": dumped(categories())}


def brush(suffix):
    """A file of 0 and 255 for each region, which names the task and not the image."""
    files = {}
    for number, picture in enumerate(SCENE, 1):
        for place, thing in enumerate(picture.things):
            mask, array = picture._replace(things=[thing]).mask({thing.name: 255}), io.BytesIO()
            np.save(array, mask)
            earlier = sum(other.name == thing.name for other in picture.things[:place])
            name = f"task-{number}-annotation-{number}-by-1-tag-{thing.name}-{earlier}.{suffix}"
            files[name] = encoded(mask) if suffix == "png" else array.getvalue()
    return files


def export(build, task, *arguments, **options):
    return Export(partial(build, *arguments), task, has_splits=False, **options)


EXPORTS = {
    "JSON": export(full_json, "boxes"),
    "JSON-MIN, choices": export(min_json, "label", "label", background="unmarked"),
    "JSON-MIN, boxes": export(min_json, "boxes", "boxes"),
    "CSV, choices": export(table, "label", "label", ",", background="unmarked"),
    "CSV, boxes": export(table, "boxes", "boxes", ","),
    "TSV": export(table, "label", "label", "\t", background="unmarked"),
    "COCO": export(coco_json, "boxes", "detect", "images"),
    "COCO, polygons": export(coco_json, "instances", "segment", "images"),
    "COCO, paths of the server": export(coco_json, "boxes", "detect", "../../media/upload/1"),
    "Pascal VOC": export(voc, "boxes", background="unmarked"),
    "YOLO": export(yolo, "boxes", "detect"),
    "YOLO, polygons": export(yolo, "boxes", "segment"),
    "YOLOv8 OBB": export(yolo, "boxes", "obb"),
    "Brush labels to PNG": export(brush, "mask", "png", background="absent"),
    "Brush labels to NumPy": export(brush, "mask", "npy", background="absent"),
}

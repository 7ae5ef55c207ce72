"""LabelMe's JSON files, and Hugging Face's image folders."""

import base64
import json
from functools import partial

from .scene import ANNOTATED, CLASSES, HEIGHT, SCENE, WIDTH, Export, by_split, json_lines, lines

HUB_SPLITS = ["train", "validation", "test"]


def labelme(shape_type, embeds_images):
    def shape(thing):
        points = thing.outline if shape_type == "polygon" else [thing.xyxy[:2], thing.xyxy[2:]]
        return {"label": thing.name, "points": points, "group_id": None, "shape_type": shape_type, "flags": {}}

    files = {picture.file: picture.data for picture in SCENE}
    for picture in ANNOTATED:
        content = {
            "version": "5.4.1",
            "flags": {},
            "shapes": [shape(thing) for thing in picture.things],
            "imagePath": picture.file,
            "imageData": base64.b64encode(picture.data).decode() if embeds_images else None,
            "imageHeight": HEIGHT,
            "imageWidth": WIDTH,
        }
        files[f"{picture.stem}.json"] = json.dumps(content, indent=2)
    return files


def class_folders():
    splits = by_split(HUB_SPLITS, ANNOTATED)
    return {f"{split}/{p.label}/{p.file}": p.data for split, pictures in splits.items() for p in pictures}


def with_metadata(name, content, pictures):
    files = {}
    for split, members in by_split(HUB_SPLITS, pictures).items():
        files |= {f"{split}/{p.file}": p.data for p in members} | {f"{split}/{name}": content(members)}
    return files


def label_table(pictures):
    return lines(["file_name,label", *(f"{picture.file},{picture.label}" for picture in pictures)])


def label_lines(pictures):
    return json_lines({"file_name": picture.file, "label": picture.label} for picture in pictures)


def object_lines(pictures):
    """Boxes are x, y, width, height, and nothing says so. The classes have only numbers."""

    def objects(things):
        return {"bbox": [[*map(float, t.xywh)] for t in things], "categories": [CLASSES.index(t.name) for t in things]}

    return json_lines({"file_name": picture.file, "objects": objects(picture.things)} for picture in pictures)


def numbered(thing):
    return thing._replace(name=str(CLASSES.index(thing.name)))


LABELME = {
    "rectangles": Export(partial(labelme, "rectangle", False), "boxes", has_splits=False, background="unmarked"),
    "polygons": Export(partial(labelme, "polygon", True), "instances", has_splits=False, background="unmarked"),
}
HUGGING_FACE = {
    "class folders": Export(class_folders, "label", background="absent"),
    "metadata.csv": Export(
        partial(with_metadata, "metadata.csv", label_table, ANNOTATED), "label", background="absent"
    ),
    "metadata.jsonl": Export(
        partial(with_metadata, "metadata.jsonl", label_lines, ANNOTATED), "label", background="absent"
    ),
    "metadata.jsonl, objects": Export(
        partial(with_metadata, "metadata.jsonl", object_lines, SCENE), "boxes", written=numbered
    ),
}

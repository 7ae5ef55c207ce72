"""The layouts that Ultralytics trains on, with the cache files that a training leaves in them."""

import io
from functools import partial

import numpy as np
from pictures import encoded

from .scene import (
    ANNOTATED,
    CLASSES,
    HEIGHT,
    SCENE,
    SPLITS,
    WIDTH,
    YOLO_NUMBERS,
    Export,
    by_split,
    json_lines,
    lines,
    yolo_rows,
)

FOLDERS = "images/{split}"


def cache():
    file = io.BytesIO()
    np.save(file, {"version": "1.0.3", "hash": "0" * 64, "msgs": []})
    return file.getvalue()


def dataset_yaml(where, extra=""):
    """`path` is the dataset's own folder, seen from the folder that holds all datasets."""
    splits = lines(f"{split}: {where.format(split=split)} # {split} images (relative to 'path')" for split in SPLITS)
    names = lines(f"  {number}: {name}" for number, name in enumerate(CLASSES))
    return {"animals.yaml": f"path: animals # dataset root dir\n{splits}\n{extra}# Classes\nnames:\n{names}"}


def images_and_labels(folder, kind):
    """An image with no objects needs no label file."""
    files = {f"images/{folder.format(split=p.split)}{p.file}": p.data for p in SCENE}
    for p in ANNOTATED:
        files[f"labels/{folder.format(split=p.split)}{p.stem}.txt"] = lines(yolo_rows(p, CLASSES, kind, ".6g"))
    return files


def classify():
    return {f"{p.split}/{p.label}/{p.file}": p.data for p in ANNOTATED} | {"train.cache": cache(), "val.cache": cache()}


def folders(kind):
    pose = "kpt_shape: [3, 3]\nflip_idx: [1, 0, 2]\n\n" if kind == "pose" else ""
    caches = {"labels/train.cache": cache(), "labels/val.cache": cache()}
    return images_and_labels("{split}/", kind) | dataset_yaml(FOLDERS, pose) | caches


def lists(name, folder):
    paths = {
        name.format(split=split): lines(f"./images/{folder.format(split=split)}{p.file}" for p in pictures)
        for split, pictures in by_split().items()
    }
    return images_and_labels(folder, "detect") | paths | dataset_yaml(name)


def semantic():
    """Every id is a class, and 255 is ignored."""
    ids = {name: number for number, name in enumerate(CLASSES)}
    files = {f"images/{p.split}/{p.file}": p.data for p in SCENE}
    files |= {f"masks/{p.split}/{p.stem}.png": encoded(p.mask(ids, 255)) for p in SCENE}
    return files | dataset_yaml(FOLDERS, "masks_dir: masks\n\n")


def ndjson():
    def image(picture):
        boxes = [[CLASSES.index(thing.name), *YOLO_NUMBERS["detect"](thing)] for thing in picture.things]
        where = {"type": "image", "file": picture.file, "url": f"https://example.com/{picture.file}"}
        return where | {"width": WIDTH, "height": HEIGHT, "split": picture.split, "annotations": {"boxes": boxes}}

    head = {"type": "dataset", "task": "detect", "name": "animals", "class_names": dict(enumerate(CLASSES))}
    return {"animals.ndjson": json_lines([head, *map(image, SCENE)])}


EXPORTS = {
    "classify": Export(classify, "label", background="absent"),
    "detect": Export(partial(folders, "detect"), "boxes"),
    "segment": Export(partial(folders, "segment"), "boxes"),
    "pose": Export(partial(folders, "pose"), "keypoints"),
    "obb": Export(partial(folders, "obb"), "boxes"),
    "semantic": Export(semantic, "mask"),
    "lists of paths": Export(partial(lists, "{split}2017.txt", "{split}2017/"), "boxes"),
    "autosplit": Export(partial(lists, "autosplit_{split}.txt", ""), "boxes"),
    "NDJSON": Export(ndjson, "boxes"),
}

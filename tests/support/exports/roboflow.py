"""Roboflow renames the images, sorts the classes, and ends no text file with a line end."""

import hashlib
import json
import struct
from functools import partial

from .scene import (
    ANNOTATED,
    HEIGHT,
    KEYPOINTS,
    SCENE,
    SORTED,
    WIDTH,
    Export,
    by_split,
    coco,
    elements,
    flat,
    joined,
    xml,
    yolo_rows,
)

NAMES = ["train", "valid", "test"]
SPLITS = by_split(NAMES)
READMES = {
    "README.dataset.txt": "# Animals > 2024-05-01 9:30am\nhttps://example.com/woods/animals\n\nLicense: CC BY 4.0\n\n",
    "README.roboflow.txt": "\nAnimals - v1 2024-05-01 9:30am\n==============================\n\n"
    "This dataset was exported via roboflow.com on May 1, 2024 at 9:31 AM GMT\n\n"
    f"The dataset includes {len(SCENE)} images.\n",
}
NUMBERED_NAMES = "names: \n" + "\n".join(f"  {number}: {name}" for number, name in enumerate(SORTED))
LISTED_NAMES = f"nc: {len(SORTED)}\nnames: {SORTED}"
ORIGIN = "\n\nroboflow:\n  workspace: woods\n  project: animals\n  version: 1\n  license: CC BY 4.0"


def stem(picture):
    return f"{picture.stem}_jpg.rf.{hashlib.sha256(picture.stem.encode()).hexdigest()[:32]}"


def file(picture):
    return f"{stem(picture)}.jpg"


def text(rows):
    return "\n".join(rows)


def images(folder="{split}"):
    return READMES | {f"{folder.format(split=s)}/{file(p)}": p.data for s, pictures in SPLITS.items() for p in pictures}


def per_split(path, content):
    return {path.format(split=split): content(pictures) for split, pictures in SPLITS.items()}


def per_image(path, content):
    return {path.format(split=s, stem=stem(p)): content(p) for s, pictures in SPLITS.items() for p in pictures}


def folders():
    splits = by_split(NAMES, ANNOTATED)
    return READMES | {f"{s}/{p.label}/{file(p)}": p.data for s, pictures in splits.items() for p in pictures}


def clip():
    captions = text(f"An example picture from the Animals dataset depicting a {name}" for name in SORTED)
    return folders() | per_split("{split}/_tokenization.txt", lambda _: captions)


def multi_label():
    def table(pictures):
        rows = [["filename", *SORTED], *([file(p), *(int(name in p.tags) for name in SORTED)] for p in pictures)]
        return text(joined(row, ", ") for row in rows)

    return images() | per_split("{split}/_classes.csv", table)


def coco_json(kind, root="animals"):
    """Category 0 has the project's name and no objects. Often a real class has that name too."""
    ids = {name: number for number, name in enumerate(SORTED, 1)}
    skeleton = {"keypoints": KEYPOINTS, "skeleton": [[1, 3], [2, 3]]} if kind == "pose" else {}
    head = {
        "info": {"year": "2024", "version": "1", "description": "Exported from roboflow.com"},
        "licenses": [{"id": 1, "name": "CC BY 4.0"}],
        "categories": [
            {"id": 0, "name": root, "supercategory": "none"},
            *({"id": number, "name": name, "supercategory": root, **skeleton} for name, number in ids.items()),
        ],
    }
    return images() | per_split(
        "{split}/_annotations.coco.json", lambda pictures: json.dumps(head | coco(pictures, file, ids, kind, 0))
    )


def from_one(thing):
    """Its VOC files count pixels from 1, so a box may end one past the image."""
    return thing._replace(x=thing.x + 1, y=thing.y + 1)


def voc():
    def voc_object(thing):
        left, top, right, bottom = from_one(thing).xyxy
        flags = elements(name=thing.name, pose="Unspecified", truncated=0, difficult=0, occluded=0)
        return xml("object", flags, xml("bndbox", elements(xmin=left, xmax=right, ymin=top, ymax=bottom)))

    def annotation(picture):
        source, size = elements(database="roboflow.ai"), elements(width=WIDTH, height=HEIGHT, depth=3)
        head = elements(folder="", filename=file(picture), path=file(picture), source=source, size=size, segmented=0)
        return xml("annotation", head, *map(voc_object, picture.things))

    return images() | per_image("{split}/{stem}.xml", annotation)


def voc_box(thing):
    """The numbers as written, within the image."""
    x, y = from_one(thing).xywh[:2]
    return thing._replace(x=x, y=y, width=min(thing.width, WIDTH - x), height=min(thing.height, HEIGHT - y))


def data_yaml(folder, names, head=""):
    keys = zip(("train", "val", "test"), NAMES, strict=True)
    return {"data.yaml": head + text(f"{key}: {folder.format(split=split)}" for key, split in keys) + "\n\n" + names}


def yolo_labels(folder, kind="detect"):
    return per_image(folder + "/{stem}.txt", lambda picture: text(yolo_rows(picture, SORTED, kind)))


def yolov8(kind):
    """The YAML's paths start with "../", though the folders lie beside it."""
    pose = "kpt_shape: [3, 3]\nflip_idx: [1, 0, 2]\n\n" if kind == "pose" else ""
    yaml = data_yaml("../{split}/images", pose + LISTED_NAMES + ORIGIN)
    return images("{split}/images") | yolo_labels("{split}/labels", kind) | yaml


def yolov8_obb():
    """The YAML's `path` leads nowhere."""
    yaml = data_yaml("{split}/images", NUMBERED_NAMES, "path: ../datasets/roboflow\n\n")
    return images("{split}/images") | yolo_labels("{split}/labels", "obb") | yaml


def yolov5_obb():
    """DOTA's rows: corners in pixels, the class's name, and whether it is difficult."""

    def rows(picture):
        return text(joined([*flat(thing.corners), thing.name, 0]) for thing in picture.things)

    labels = per_image("{split}/labelTxt/{stem}.txt", rows)
    return images("{split}/images") | labels | data_yaml("{split}/images", LISTED_NAMES)


def yolov6():
    return (
        images("images/{split}") | yolo_labels("labels/{split}") | data_yaml("./images/{split}", LISTED_NAMES + ORIGIN)
    )


def darknet():
    return images() | yolo_labels("{split}") | per_split("{split}/_darknet.labels", lambda _: text(SORTED))


def keras():
    def row(picture):
        boxes = (joined([*thing.xyxy, SORTED.index(thing.name)], ",") for thing in picture.things)
        return f"{file(picture)} {joined(boxes)}"

    annotations = per_split("{split}/_annotations.txt", lambda pictures: text(map(row, pictures)))
    return images() | annotations | per_split("{split}/_classes.txt", lambda _: text(SORTED))


def box_table(titles, row):
    def table(pictures):
        return text([*titles, *(joined([file(p), *row(thing)], ",") for p in pictures for thing in p.things)])

    return images() | per_split("{split}/_annotations.csv", table)


def retinanet():
    return box_table([], lambda thing: [*thing.xyxy, thing.name])


def tensorflow():
    titles = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    return box_table(titles, lambda thing: [WIDTH, HEIGHT, thing.name, *thing.xyxy])


def tfrecord():
    """Only the framing is TFRecord's: the records hold bare JPEGs, and the checksums are zero."""

    def records(pictures):
        return b"".join(struct.pack("<QI", len(p.data), 0) + p.data + bytes(4) for p in pictures)

    items = text(f'item {{\n  name: "{n}",\n  id: {i},\n  display_name: "{n}"\n}}' for i, n in enumerate(SORTED, 1))
    label_maps = per_split("{split}/animals_label_map.pbtxt", lambda _: items)
    return READMES | per_split("{split}/animals.tfrecord", records) | label_maps


def createml():
    def box(thing):
        x, y = thing.centre
        return {"label": thing.name, "coordinates": {"x": x, "y": y, "width": thing.width, "height": thing.height}}

    def content(pictures):
        return json.dumps([{"image": file(p), "annotations": [*map(box, p.things)]} for p in pictures], indent=4)

    return images() | per_split("{split}/_annotations.createml.json", content)


def paligemma():
    def box(thing):
        left, top, right, bottom = thing.xyxy
        shares = top / HEIGHT, left / WIDTH, bottom / HEIGHT, right / WIDTH
        return "".join(f"<loc{round(share * 1023):04}>" for share in shares) + f" {thing.name}"

    def row(picture):
        prefix, suffix = "detect " + " ; ".join(SORTED), " ; ".join(map(box, picture.things))
        return json.dumps({"image": file(picture), "prefix": prefix, "suffix": suffix})

    return images("dataset") | per_split(
        "dataset/_annotations.{split}.jsonl", lambda pictures: text(map(row, pictures))
    )


def openai():
    def row(picture):
        image = {"type": "image_url", "image_url": {"url": f"https://example.com/{stem(picture)}/transformed.jpg"}}
        turns = [("user", "classify " + " ; ".join(SORTED)), ("user", [image]), ("assistant", picture.label)]
        return json.dumps({"messages": [{"role": role, "content": content} for role, content in turns]})

    return READMES | per_split("_annotations.{split}.jsonl", lambda ps: text(row(p) for p in ps if p.things))


def semantic_masks():
    table = text(["Pixel Value, Class", *(f"{i}, {name}" for i, name in enumerate(["background", *SORTED]))])
    masks = per_image("{split}/{stem}_mask.png", lambda picture: picture.id_mask(SORTED))
    return images() | masks | per_split("{split}/_classes.csv", lambda _: table)


EXPORTS = {
    "Folder Structure": Export(folders, "label", background="absent"),
    "OpenAI CLIP Classification": Export(clip, "label", background="absent"),
    "Multi-Label Classification": Export(multi_label, "tags"),
    "COCO": Export(partial(coco_json, "detect"), "boxes"),
    "COCO of a project named after a class": Export(partial(coco_json, "detect", root="owl"), "boxes"),
    "COCO Segmentation": Export(partial(coco_json, "segment"), "instances"),
    "COCO Keypoints": Export(partial(coco_json, "pose"), "keypoints"),
    "Pascal VOC": Export(voc, "boxes", written=voc_box),
    "YOLOv5 and YOLOv8": Export(partial(yolov8, "detect"), "boxes"),
    "YOLOv8 Segmentation": Export(partial(yolov8, "segment"), "boxes"),
    "YOLOv8 Pose": Export(partial(yolov8, "pose"), "keypoints"),
    "YOLOv8 OBB": Export(yolov8_obb, "boxes"),
    "YOLOv5 OBB": Export(yolov5_obb, "boxes"),
    "MT-YOLOv6": Export(yolov6, "boxes"),
    "YOLO Darknet": Export(darknet, "boxes"),
    "YOLOv3 Keras and YOLOv4 PyTorch": Export(keras, "boxes"),
    "RetinaNet CSV": Export(retinanet, "boxes", background="unmarked"),
    "Tensorflow CSV": Export(tensorflow, "boxes", background="unmarked"),
    "TFRecord": Export(tfrecord, "boxes"),
    "CreateML": Export(createml, "boxes"),
    "PaliGemma": Export(paligemma, "boxes"),
    "OpenAI": Export(openai, "label", background="absent"),
    "Semantic Segmentation Masks": Export(semantic_masks, "mask"),
}

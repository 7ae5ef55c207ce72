"""The pictures and their objects, what each task makes of them, and the pieces that several tools write alike."""

import json
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pictures import encoded, jpeg, photo

WIDTH, HEIGHT = 64, 48
CLASSES = ["owl", "fox", "hare"]  # as typed into the tool. Some tools sort them
SORTED = sorted(CLASSES)
SPLITS = ["train", "val", "test"]
KEYPOINTS = ["left_ear", "right_ear", "nose"]


class Thing(NamedTuple):
    """An object. Its outline, its turned box and its keypoints all have the same upright box around them."""

    name: str
    x: int
    y: int
    width: int
    height: int

    @property
    def xywh(self):
        return [self.x, self.y, self.width, self.height]

    @property
    def xyxy(self):
        return [self.x, self.y, self.x + self.width, self.y + self.height]

    @property
    def centre(self):
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def outline(self):
        """The box without its upper right quarter, so that every way to fill it gives the same pixels."""
        (left, top, right, bottom), (x, y) = self.xyxy, self.centre
        return [(left, top), (x, top), (x, y), (right, y), (right, bottom), (left, bottom)]

    @property
    def area(self):
        return self.width * self.height * 3 // 4

    @property
    def corners(self):
        """Of a turned box. Its angles are right ones because the upright box has sides of 4 to 5."""
        left, top, right, bottom = self.xyxy
        x, y = (self.width / 2, self.height / 5) if self.width < self.height else (self.width / 5, self.height / 2)
        return [(left + x, top), (right, top + y), (right - x, bottom), (left, bottom - y)]

    @property
    def keypoints(self):
        left, top, right, bottom = self.xyxy
        return [(right, top, 2), (left, top, 2), (self.centre[0], bottom, 1)]


class Picture(NamedTuple):
    stem: str
    split: str
    things: list
    pixels: np.ndarray
    data: bytes

    @property
    def file(self):
        return f"{self.stem}.jpg"

    @property
    def label(self):
        return self.things[0].name

    @property
    def tags(self):
        return sorted({thing.name for thing in self.things})

    def mask(self, values, background=0):
        """Each object filled with values[its class]: a number or a colour."""
        mask = np.full((HEIGHT, WIDTH, *np.shape(background)), background, np.uint8)
        for thing in self.things:
            (left, top, right, bottom), (x, y) = thing.xyxy, map(int, thing.centre)
            mask[top:bottom, left:x] = mask[y:bottom, left:right] = values[thing.name]
        return mask

    def id_mask(self, classes):
        return encoded(self.mask({name: number for number, name in enumerate(classes, 1)}))


def _picture(seed, stem, split, *things):
    pixels = photo(HEIGHT, WIDTH, seed=seed)
    return Picture(stem, split, [Thing(*thing) for thing in things], pixels, jpeg(pixels))


# The test split lacks the class that sorts first, so its numbers shift if they are taken from it alone.
SCENE = [
    _picture(0, "barn", "train", ("owl", 4, 6, 16, 20), ("fox", 30, 20, 20, 16)),
    _picture(1, "den", "train", ("fox", 2, 30, 10, 8), ("fox", 40, 4, 16, 20)),
    _picture(2, "field", "train", ("hare", 22, 12, 20, 16)),
    _picture(3, "fog", "train"),
    _picture(4, "hedge", "val", ("fox", 8, 10, 20, 16), ("hare", 44, 28, 8, 10)),
    _picture(5, "oak", "val", ("owl", 48, 28, 16, 20)),
    _picture(6, "snow", "test", ("hare", 0, 0, 20, 16)),
    _picture(7, "tower", "test", ("owl", 26, 14, 8, 10)),
]
BACKGROUND = "fog"
ANNOTATED = [picture for picture in SCENE if picture.things]


def by_split(names=SPLITS, pictures=SCENE):
    """The pictures under the tool's names for train, val and test."""
    return {name: [p for p in pictures if p.split == split] for name, split in zip(names, SPLITS, strict=True)}


def _pixel_counts(things):
    return dict(sum((Counter({thing.name: thing.area}) for thing in things), Counter()))


_TARGETS = {
    "label": lambda things: [thing.name for thing in things[:1]],
    "tags": lambda things: sorted({thing.name for thing in things}),
    "boxes": lambda things: sorted((thing.name, thing.xyxy) for thing in things),
    "instances": lambda things: sorted((thing.name, thing.xyxy, thing.area) for thing in things),
    "keypoints": lambda things: sorted((thing.name, thing.xyxy, flat(thing.keypoints)) for thing in things),
    "mask": _pixel_counts,
}


class Export(NamedTuple):
    """A layout, and what the tool means by it.

    `background` says what the export has of the picture with no objects: "marked" as such, "absent", or "unmarked":
    the image with no row, annotation file or mask, which looks the same as one that nobody has annotated yet.
    `written` changes an object as the tool does on the way out, for good.
    """

    build: Callable
    task: str
    has_splits: bool = True
    background: str = "marked"
    written: Callable = lambda thing: thing

    def files(self):
        return {name: data.encode() if isinstance(data, str) else data for name, data in self.build().items()}

    def truth(self):
        """The targets of each picture in each split. An export without splits has the one split None."""
        pictures = SCENE if self.background == "marked" else ANNOTATED
        return {
            split: {p.stem: _TARGETS[self.task]([self.written(thing) for thing in p.things]) for p in members}
            for split, members in (by_split(pictures=pictures) if self.has_splits else {None: pictures}).items()
        }


def flat(points):
    return [number for point in points for number in point]


def relative(points):
    return flat((x / WIDTH, y / HEIGHT, *rest) for x, y, *rest in points)


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def joined(values, separator=" "):
    return separator.join(map(str, values))


def json_lines(rows):
    return lines(map(json.dumps, rows))


def xml(tag, *children, **attributes):
    written = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<{tag}{written}>{joined(children, '')}</{tag}>"


def elements(**texts):
    return "".join(xml(tag, text) + "\n" for tag, text in texts.items())


def bndbox(thing):
    return xml("bndbox", elements(**dict(zip(("xmin", "ymin", "xmax", "ymax"), thing.xyxy, strict=True))))


YOLO_NUMBERS = {
    "detect": lambda thing: relative([thing.centre, (thing.width, thing.height)]),
    "segment": lambda thing: relative(thing.outline),
    "obb": lambda thing: relative(thing.corners),
    "pose": lambda thing: relative([thing.centre, (thing.width, thing.height), *thing.keypoints]),
}


def yolo_rows(picture, classes, kind="detect", digits=""):
    def row(thing):
        numbers = YOLO_NUMBERS[kind](thing)
        return joined(
            [classes.index(thing.name), *(format(n, digits if isinstance(n, float) else "") for n in numbers)]
        )

    return [row(thing) for thing in picture.things]


def coco(pictures, file_name, category_ids, kind, first_id, **extra):
    """The images and annotations of a COCO file."""
    images = [
        {"id": number, "file_name": file_name(picture), "width": WIDTH, "height": HEIGHT}
        for number, picture in enumerate(pictures, first_id)
    ]
    things = [(image, thing) for image, picture in zip(images, pictures, strict=True) for thing in picture.things]
    annotations = [
        {"id": number, "image_id": image["id"], "category_id": category_ids[thing.name], "bbox": thing.xywh}
        | {"area": thing.width * thing.height, "segmentation": [], "iscrowd": 0, **extra}
        | ({"area": thing.area, "segmentation": [flat(thing.outline)]} if kind == "segment" else {})
        | ({"keypoints": flat(thing.keypoints), "num_keypoints": len(KEYPOINTS)} if kind == "pose" else {})
        for number, (image, thing) in enumerate(things, first_id)
    ]
    return {"images": images, "annotations": annotations}

"""One XML file of Pascal VOC, and the objects of many."""

import math
import re
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from runflat.sources.classes import numbers_in
from runflat.sources.draft import Draft
from runflat.sources.objects import Objects
from runflat.sources.shapes import hull, rectangle
from runflat.sources.text import as_path, class_name, flag, image_size, number, read_text, shown
from runflat.sources.xml_file import elements_of, plain_tag

_UNDECODABLE = "\ufffd"
_LARGEST = 1e30
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
# The tags that are read, those that only say where a file is from, and those that lie within others.
_ACCOUNTED_FOR = re.compile(
    "annotation|filename|id|size|width|height|object|name|difficult|bndbox|[xy]m(in|ax)|robndbox|c[xy]|w|h|angle|"
    "folder|path|source|database|image|flickrid|owner|annotator|depth|segmented|type|"
    r"attribute|value|pt|[xy]\d*"
)
# A dataset has few different values of each.
_class_name, _flag, _image_size = lru_cache(4096)(class_name), lru_cache(16)(flag), lru_cache(4096)(image_size)


class VocFile(NamedTuple):
    path: str
    filename: str = ""
    image_id: str = ""
    size: tuple[int, int] = (0, 0)
    names: Sequence[str] = ()  # of the objects
    # For each: its corners, whether it is difficult, and its position. Lists would take far more memory.
    numbers: bytes = b""
    error: str = ""
    unread: frozenset[str] = frozenset()  # tags


def read_voc_file(path: str) -> VocFile:
    """What is wrong with a file is its `error`."""
    try:
        # Labelling tools write <folder> and <path> in the machine's own encoding, and nothing here needs those.
        top, *_ = elements = elements_of(read_text(path, errors="replace"))
    except (OSError, ValueError) as error:
        return VocFile(path, error=f"it cannot be read as XML: {error}")
    are_plain, unread = _judge_tags(frozenset([element.tag for element in elements]))
    for element in () if are_plain else elements:
        element.tag = plain_tag(element.tag)
    if top.tag != "annotation":
        return VocFile(path, error=f"it starts with <{top.tag}>, where VOC has <annotation>")

    numbers: list[float] = []
    names, error_text = [], ""
    for position, element in enumerate(top.iter("object"), 1):
        name = _class_name(element.findtext("name", ""))
        try:
            if name or "".join(element.itertext()).strip() or any(part.attrib for part in element.iter()):
                boxes = _boxes(element)
                if not name:
                    raise ValueError("<name> is missing or empty")
                if _UNDECODABLE in name:
                    raise ValueError(f"the name {shown(name)} is not in UTF-8, which the file must be saved as")
                for box in boxes:
                    numbers += (*box, _flag(element.findtext("difficult")), position)
                    names.append(name)
        except ValueError as error:
            error_text = error_text or f"in object {position}, {error}"
            if name and _UNDECODABLE not in name:  # or one bad number could renumber the classes
                numbers += (0, 0, 0, 0, False, position)
                names.append(name)
    if not names and not error_text and top.find(".//bndbox/*") is not None and top.find(".//object") is None:
        error_text = "it has a <bndbox>, but no <object> around it"
    sides = top.find("size")
    size = (0, 0) if sides is None else _image_size(sides.findtext("height"), sides.findtext("width"))
    filename = as_path(top.findtext("filename", ""))
    return VocFile(
        path, filename, top.findtext("id", ""), size, names, array("d", numbers).tobytes(), error_text, unread
    )


@lru_cache(256)
def _judge_tags(tags: frozenset[str]) -> tuple[bool, frozenset[str]]:
    """Whether all are in lower case with no namespace, and those that say more about objects than samples do."""
    plain = frozenset(map(plain_tag, tags))
    return plain == tags, frozenset(tag for tag in plain if not _ACCOUNTED_FOR.fullmatch(tag))


def _boxes(element: ElementTree.Element) -> list[list[float]]:
    """Those of the object itself: a <part> has one too."""
    if found := element.findall("bndbox"):
        boxes = [_numbers(box, _CORNERS) for box in found]
        if (attributes := element.find("attributes")) is not None:  # CVAT's, in degrees around the centre
            for attribute in attributes:
                if attribute.findtext("name", "").strip().lower() == "rotation":
                    boxes = [_turned(box, *_numbers(attribute, ("value",))) for box in boxes]
        return boxes
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg's, in radians
        x, y, width, height, angle = _numbers(rotated, ("cx", "cy", "w", "h", "angle"))
        return [_turned([x - width / 2, y - height / 2, x + width / 2, y + height / 2], math.degrees(angle))]
    parts = [part for polygon in element.findall("polygon") for part in polygon.iter()]
    xs, ys = ([number(part.text) for part in parts if part.tag.rstrip("0123456789") == axis] for axis in "xy")
    if not (xs and len(xs) == len(ys) and math.isfinite(sum(xs + ys))):
        raise ValueError("its <polygon> is not made of points" if parts else "<bndbox> is missing")
    return [[min(xs), min(ys), max(xs), max(ys)]]


def _numbers(element: ElementTree.Element, tags: Sequence[str]) -> list[float]:
    try:
        return list(map(float, map(element.findtext, tags)))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # a decimal comma, or a fault to be named
        texts = {tag: element.findtext(tag, "").strip() for tag in tags}
    if missing := next((tag for tag in tags if not texts[tag]), None):
        raise ValueError(f"<{element.tag}/{missing}> is missing or empty")
    return list(map(number, texts.values()))


def _turned(box: list[float], degrees: float) -> list[float]:
    """The upright box around one that is turned about its centre. An unsound one is left to be reported."""
    is_sound = -_LARGEST < box[0] <= box[2] < _LARGEST and -_LARGEST < box[1] <= box[3] < _LARGEST
    return hull(rectangle(box, degrees)) if degrees and is_sound else box


def voc_objects(draft: Draft, files: Sequence[VocFile], classes: Sequence[str]) -> Objects:
    """From a file for each of the draft's samples. Objects that are not in `classes` are left out."""
    rows = np.frombuffer(b"".join([file.numbers for file in files])).reshape(-1, 6)
    owners = np.repeat(np.arange(len(files)), [len(file.names) for file in files])
    names = list(chain.from_iterable([file.names for file in files]))
    label_of = dict(zip(distinct := list(set(names)), numbers_in(classes, distinct), strict=True))
    return Objects(
        draft,
        [file.size for file in files],
        owners,
        boxes=rows[:, :4],
        labels=list(map(label_of.__getitem__, names)),
        place=lambda row: f"{files[owners[row]].path}, object {rows[row, 5]:.0f}",
        further={"difficult": rows[:, 4] != 0},
    )

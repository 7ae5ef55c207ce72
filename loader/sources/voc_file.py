"""One XML file of Pascal VOC, and the objects of many."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from runflat.nesting import check_nesting
from runflat.sources.classes import numbers_in
from runflat.sources.draft import Draft
from runflat.sources.objects import Objects
from runflat.sources.text import as_path, class_name, flag, image_size, number, read_text, shown

_UNDECODABLE = "\ufffd"


class VocObject(NamedTuple):
    name: str
    box: list[float]
    difficult: bool
    position: int


class VocFile(NamedTuple):
    path: str
    filename: str = ""
    image_id: str = ""
    size: tuple[int, int] = (0, 0)
    objects: Sequence[VocObject] = ()
    error: str = ""


def read_voc_file(path: str) -> VocFile:
    """What is wrong with a file is its `error`."""
    try:
        # Labelling tools write <folder> and <path> in the machine's own encoding, and nothing here needs those.
        text = read_text(path, errors="replace").strip()
        if "<!ENTITY" in text:
            raise ValueError("it defines entities, which can expand without limit")
        top = ElementTree.fromstring(text)
        check_nesting(top, iter)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return VocFile(path, error=f"it cannot be read as XML: {error}")
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if top.tag != "annotation":
        return VocFile(path, error=f"it starts with <{top.tag}>, where VOC has <annotation>")

    objects, error_text = [], ""
    for position, element in enumerate(top.iter("object"), 1):
        name = class_name(element.findtext("name", ""))
        try:
            if name or "".join(element.itertext()).strip() or any(part.attrib for part in element.iter()):
                objects.append(_read_object(element, name, position))
        except ValueError as error:
            error_text = error_text or f"in object {position}, {error}"
            if name and _UNDECODABLE not in name:  # or one bad number could renumber the classes
                objects.append(VocObject(name, [0, 0, 0, 0], False, position))
    size = image_size(top.findtext("size/height"), top.findtext("size/width"))
    return VocFile(path, as_path(top.findtext("filename", "")), top.findtext("id", ""), size, objects, error_text)


def _read_object(element: ElementTree.Element, name: str, position: int) -> VocObject:
    def corner(tag: str) -> float:  # of the object's own box: a <part> has one too
        if text := element.findtext(f"bndbox/{tag}", "").strip():
            return number(text)
        raise ValueError(f"<bndbox/{tag}> is missing or empty")

    box = [corner(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not name:
        raise ValueError("<name> is missing or empty")
    if _UNDECODABLE in name:
        raise ValueError(f"the name {shown(name)} is not in UTF-8, which the file must be saved as")
    return VocObject(name, box, flag(element.findtext("difficult")), position)


def voc_objects(draft: Draft, files: Sequence[VocFile], classes: Sequence[str]) -> Objects:
    """From a file for each of the draft's samples. Objects that are not in `classes` are left out."""
    rows = [(sample, found) for sample, file in enumerate(files) for found in file.objects]
    return Objects(
        draft,
        [file.size for file in files],
        owners=[sample for sample, _ in rows],
        boxes=[found.box for _, found in rows],
        labels=numbers_in(classes, (found.name for _, found in rows)),
        place=lambda row: f"{files[rows[row][0]].path}, object {rows[row][1].position}",
        further={"difficult": np.array([found.difficult for _, found in rows], bool)},
    )

"""Pascal VOC: one XML file for each image."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from runflat.sources.base import Draft, FileSource
from runflat.sources.classes import checked_classes, found_classes, numbers_in
from runflat.sources.files import (
    IMAGE_SUFFIXES,
    PathLike,
    existing_folder,
    list_folder,
    progress,
    walk,
    without_suffix,
)
from runflat.sources.objects import Objects
from runflat.sources.text import as_path, class_name, flag, image_size, number, read_lines, read_text

_SUFFIXES = (*IMAGE_SUFFIXES, ".xml")
_FIRST_FILE = re.compile(rf"(.*?)(?:{'|'.join(map(re.escape, _SUFFIXES))})(?:[\s,;].*)?", re.IGNORECASE)
_CLASS_FLAG = re.compile(r"[\s,;]+(?:-1|0|1)$")


class _Object(NamedTuple):
    name: str
    box: list[float]
    difficult: bool
    position: int


class _File(NamedTuple):
    filename: str = ""
    size: tuple[int, int] = (0, 0)
    objects: Sequence[_Object] = ()
    error: str = ""


class VOC(FileSource):
    """Images and XML files of the same names, anywhere under `root`. Samples have `boxes`, `labels` and `difficult`.

    `split` names a list in ImageSets/Main, another list file, or a folder. Classes are numbered in sorted order over
    all the XML files, so that splits agree; or in the order of `classes`, which leaves other objects out.
    """

    def __init__(self, root: PathLike, split: PathLike | None = None, classes: Sequence[str] | None = None) -> None:
        classes = checked_classes(classes)
        root = existing_folder(root)
        draft = Draft(root, root)
        xmls, images = _find_files(root)
        chosen = xmls if split is None else _in_split(draft, os.fspath(split), xmls)
        files = {xml: _read(os.path.join(root, xml)) for xml in progress(xmls if classes is None else chosen, "files")}
        if classes is None:
            classes = found_classes(draft, (found.name for file in files.values() for found in file.objects))

        by_name = _by_name(images)
        # Files get renamed, and then <filename> is stale. It counts only where no names match at all.
        by_tag = not any(_name(xml) in by_name for xml in xmls)
        sizes = [(0, 0)] * len(draft.images)
        rows: list[tuple[int, str, _Object]] = []
        for xml in chosen:
            file, path = files[xml], os.path.join(root, xml)
            matches = _nearest(xml, file.filename, by_name.get(_name(file.filename if by_tag else xml), []))
            sample = draft.add(matches[0] if matches else path)
            sizes.append(file.size)
            rows += [(sample, path, found) for found in file.objects]
            if file.error:
                draft.fail(sample, path, file.error)
            elif not matches:
                draft.fail(sample, path, f"no image under {root} has its name", "Add the image, or remove this file.")
            elif matches[1:]:
                draft.fail(sample, path, f"it may be of {matches[0]} or {matches[1]}", "Rename one of them.")
        if split is None:
            draft.counts["unannotated"] = len(set(images) - set(draft.images))

        objects = Objects(
            draft,
            sizes,
            owners=[sample for sample, _, _ in rows],
            boxes=[found.box for _, _, found in rows],
            labels=numbers_in(classes, (found.name for _, _, found in rows)),
            place=lambda row: f"{rows[row][1]}, object {rows[row][2].position}",
            further={"difficult": np.array([found.difficult for _, _, found in rows], bool)},
        )
        objects.refuse_relative(root)
        super().__init__(draft, classes, objects=objects)


def _find_files(root: str) -> tuple[list[str], list[str]]:
    """The XML files and the images. In VOC's own layout, other folders hold masks with the images' names."""
    below = ["Annotations", "JPEGImages"]
    if not set(below) <= set(list_folder(root)[1]):
        below = [""]
    files = [name for folder in below for name in progress(walk(root, _SUFFIXES, folder), "files")]
    xmls = [name for name in files if name.lower().endswith(".xml")]
    images = [name for name in files if not name.lower().endswith(".xml")]
    if not xmls or not images:
        raise FileNotFoundError(
            f"{root} has no {'images' if xmls else 'XML files'}. Pass the folder that holds both, at any depth."
        )
    return xmls, images


def _name(path: str) -> str:
    return without_suffix(os.path.basename(path))


def _by_name(paths: Sequence[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in paths:
        found[_name(path)].append(path)
    return dict(found)


def _nearest(path: str, filename: str, namesakes: list[str]) -> list[str]:
    """Those that share the most folders with the path, as train/images does with train/annots."""
    if len(namesakes) < 2:
        return namesakes
    folders = set(path.split(os.sep)[:-1])

    def nearness(other: str) -> tuple[int, bool, bool]:
        *others, name = other.split(os.sep)
        return len(folders.intersection(others)), folders == set(others), name == os.path.basename(filename)

    best = max(map(nearness, namesakes))
    return [other for other in namesakes if nearness(other) == best]


def _in_split(draft: Draft, split: str, xmls: list[str]) -> list[str]:
    """The XML files of a split. A line that names none becomes a failed sample."""
    main = os.path.join(draft.root, "ImageSets", "Main")
    places = [os.path.join(folder, split + end) for folder in (main, draft.root, os.getcwd()) for end in (".txt", "")]
    path = next(filter(os.path.isfile, places), None)
    if path is None:
        if inside := [xml for xml in xmls if split in xml.split(os.sep)[:-1]]:
            return inside
        lists = [without_suffix(name) for name in list_folder(main, (".txt",))[0]] if os.path.isdir(main) else []
        raise FileNotFoundError(f"{draft.root} has no list or folder for the split {split!r}. Its lists: {lists[:20]}.")

    by_name = _by_name(xmls)
    chosen: list[str] = []
    for line_number, line in read_lines(path):
        line = as_path(line.strip('",; \t'))
        names = [file[1]] if (file := _FIRST_FILE.fullmatch(line)) else [line, _CLASS_FLAG.sub("", line)]
        name = next((name for name in names if os.path.basename(name) in by_name), names[0])
        matches = _nearest(name, "", by_name.get(os.path.basename(name), []))
        if len(matches) == 1:
            chosen += matches
        elif not matches and (line.startswith("#") or not (chosen or file or re.search(r"^\S*\d\S*$", names[-1]))):
            draft.counts["title_lines"] += 1
        else:
            cause = f"{'several XML files are' if matches else 'no XML file is'} named {name!r}"
            draft.fail(draft.add(f"{path}:{line_number}"), f"{path}:{line_number}", cause)
    if not chosen:
        raise ValueError(f"{path} names none of the XML files under {draft.root}. List names such as {_name(xmls[0])}.")
    return chosen


def _read(path: str) -> _File:
    try:
        top = ElementTree.fromstring(read_text(path).strip())
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return _File(error=f"it cannot be read as XML: {error}")
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if top.tag != "annotation":
        return _File(error=f"it starts with <{top.tag}>, where VOC has <annotation>")

    objects, error_text = [], ""
    for position, element in enumerate(top.iter("object"), 1):
        try:
            if "".join(element.itertext()).strip() or any(part.attrib for part in element.iter()):
                objects.append(_read_object(element, position))
        except ValueError as error:
            error_text = error_text or f"in object {position}, {error}"
            if name := class_name(element.findtext("name", "")):  # or one bad number could renumber the classes
                objects.append(_Object(name, [0, 0, 0, 0], False, position))
    size = image_size(top.findtext("size/height"), top.findtext("size/width"))
    return _File(as_path(top.findtext("filename", "")), size, objects, error_text)


def _read_object(element: ElementTree.Element, position: int) -> _Object:
    def text(tag: str) -> str:  # of the object's own tag: a <part> has a name and a box too
        if found := element.findtext(tag, "").strip():
            return found
        raise ValueError(f"<{tag}> is missing or empty")

    box = [number(text(f"bndbox/{corner}")) for corner in ("xmin", "ymin", "xmax", "ymax")]
    return _Object(class_name(text("name")), box, flag(element.findtext("difficult")), position)

"""CVAT's own XML format, "CVAT for images 1.1"."""

from collections.abc import Collection, Sequence
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from runflat.sources import paths
from runflat.sources.base import collector_paused
from runflat.sources.draft import Draft
from runflat.sources.files import (
    IMAGE_SUFFIXES,
    PathLike,
    absolute,
    existing_file,
    existing_folder,
    list_folder,
    progress,
    stem,
    walk,
    without_suffix,
)
from runflat.sources.outlines import Masks, classes_to_read
from runflat.sources.shape_source import Annotated, Project, ShapeSource
from runflat.sources.shapes import Keypoint, Points, Shape, bitmap, ellipse, hull, label_of, points_of, rectangle
from runflat.sources.splits import choose, is_split
from runflat.sources.text import as_path, class_name, flag, image_size, number, read_text, whole_number
from runflat.sources.xml_file import parse_xml
from runflat.storage.urls import StorageOptions

_NO_SUBSET = "default"  # CVAT's name
_CUBOID = [(f"x{corner}{face}", f"y{corner}{face}") for face in "12" for corner in ("tl", "bl", "tr", "br")]


class CVAT(ShapeSource):
    """An export in the format "CVAT for images 1.1". Samples have `image` and `path`, `boxes` and `labels`.

    Boxes are x1, y1, x2, y2 in pixels. Shapes of one label and group are one object. A skeleton, and the points of an
    object's group, are its `keypoints`, in the order of `keypoint_names`. An image's tag is its `label`.

    Args:
        path: The XML file, or the export's folder.
        root: The folder of the images. By default it is `images`, beside the XML file.
        split: The subset to read, where there are several.
        classes: The labels to keep, in order. By default all are kept, in the order of the project.
        masks: Whether samples also have `masks`, as N x H x W uint8. With "semantic", they have one `mask` of
            class ids in place of the objects, and `classes` starts with the background.
        multi_label: Whether an image may have any number of tags. Its `label` is then multi-hot.
        skip: The kinds of shape to leave out, such as "polyline", "points" or "tag".
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs in its annotations that lie outside the root.
    """

    @paths.opens
    def __init__(
        self,
        path: PathLike,
        root: PathLike | None = None,
        split: str | None = None,
        classes: Sequence[str] | None = None,
        masks: Masks = False,
        multi_label: bool = False,
        skip: Collection[str] = (),
        *,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        classes, project = classes_to_read(classes, masks), Project("tag")
        with collector_paused():
            tops = _read_files(absolute(path))
            origin = next(iter(tops)) if len(tops) == 1 else absolute(path)
            draft = Draft(origin, paths.folder_of(next(iter(tops))) if root is None else existing_folder(root))
            draft.files += tops
            for file, top in tops.items():
                _read_labels(top, project)
                project.images += [_read_image(file, each) for each in progress(top.findall("image"), "images")]
            if not project.images:
                raise ValueError(f"{origin} has no <image>. Export it again, as CVAT for images 1.1.")
            split = choose(split, list(dict.fromkeys(image.split for image in project.images)), origin)
            _find_images(draft, [image for image in project.images if image.split == split], split)
            super().__init__(draft, project, split, classes, masks, multi_label, skip)


def splits(path: str) -> list[str]:
    """The names that `split` takes."""
    with collector_paused():
        found = {_subset(file, each): None for file, top in _read_files(path).items() for each in top.findall("image")}
    return [] if list(found) == [_NO_SUBSET] else list(found)


def _read_files(path: str) -> dict[str, Element]:
    """A folder has annotations.xml or, from Datumaro, a file for each subset."""
    is_folder = paths.is_folder(path)
    tops = {}
    for file in [paths.join(path, name) for name in list_folder(path, (".xml",))[0]] if is_folder else [path]:
        text = read_text(existing_file(file))
        try:
            top = parse_xml(text)
        except ValueError as error:
            raise ValueError(f"{file} cannot be read as XML: {error}. Export it again.") from None
        if top.tag != "annotations":
            raise ValueError(f"{file} starts with <{top.tag}>, where CVAT has <annotations>. Pass CVAT's own file.")
        if top.find("track") is not None:
            raise ValueError(f'{file} has tracks: it is "CVAT for video". Export it as "CVAT for images 1.1".')
        tops[file] = top
    if not tops:
        raise FileNotFoundError(f"{path} has no XML file. Pass the export's folder, or its annotations.xml.")
    return tops


def _subset(file: str, image: Element) -> str:
    subset = image.get("subset", "").strip() or _NO_SUBSET
    return stem(file) if subset == _NO_SUBSET and is_split(stem(file)) else subset


def _read_labels(top: Element, project: Project) -> None:
    for label in top.iterfind("meta/*/labels/label"):
        if name := class_name(label.findtext("name", "")):
            (project.keypoints if label.findtext("parent", "").strip() else project.labels).append(name)
    project.keypoints = list(dict.fromkeys(project.keypoints))


def _find_images(draft: Draft, images: Sequence[Annotated], subset: str) -> None:
    """A project's export has a folder for each subset, and a task's has none. A video's frames have no suffix."""
    tops = [name for name in list_folder(draft.root)[1] if name.lower() == "images"] + [""]
    folders = []
    for top in tops:
        below = list_folder(paths.join(draft.root, top))[1]
        folders += [*(paths.join(top, name) for name in below if name.lower() == subset.lower()), top]
    named = [image for image in images if image.image]
    for folder in folders:
        names = [paths.join(folder, image.image) for image in named]
        if not all(name.lower().endswith(IMAGE_SUFFIXES) for name in names):
            files = {without_suffix(file): file for file in walk(draft.root, below=folder)}
            names = [files.get(name, name) for name in names]
        if not names or any(paths.is_file(paths.join(draft.root, name)) for name in names[:: len(names) // 32 + 1]):
            for image, name in zip(named, names, strict=True):
                image.image = name
            return
    raise FileNotFoundError(
        f"{draft.origin} names images that are not in {draft.root}, such as {named[0].image!r}. Pass their folder as "
        'root=, or export it again with "Save images".'
    )


def _read_image(file: str, element: Element) -> Annotated:
    name = as_path(element.get("name", ""))
    size = image_size(element.get("height"), element.get("width"))
    image = Annotated(f"{file}, image {name or element.get('id')!r}", _subset(file, element), name, size)
    image.error = "" if name else "it has no name"
    for position, part in enumerate(element, 1):
        try:
            label, group = label_of(part.get("label")), part.get("group_id", "").strip()
            if part.tag == "tag":
                image.tags.append(label)
            elif not flag(part.get("outside")):
                image.shapes.append(_drawn(Shape(part.tag, label, None if group in ("", "0") else group), part))
            image.unread += [f"the attribute {each.get('name')!r}" for each in part.iter("attribute")]
            image.unread += ["the mark 'occluded'"] * (part.get("occluded") == "1" and part.tag != "points")
            image.unread += ["the depth of cuboids"] * (part.tag == "cuboid")
        except ValueError as error:
            image.error = image.error or f"in shape {position}, a <{part.tag}>, {error}"
    return image


def _drawn(shape: Shape, element: Element) -> Shape:
    degrees = number(element.get("rotation") or 0)
    if shape.kind == "points":
        return shape._replace(keypoints=_keypoints(element))
    if shape.kind == "skeleton":
        keypoints = [point for part in element.iterfind("points") for point in _keypoints(part)]
        seen = [[x, y] for _, x, y, visibility in keypoints if visibility]
        return shape._replace(box=hull(np.array(seen or [[0, 0]])), keypoints=keypoints)
    if shape.kind == "mask":
        left, top = map(int, _pairs(element, ("left", "top"))[0])
        width, height = map(int, _pairs(element, ("width", "height"))[0])
        box, painted = bitmap(left, top, height, width, list(map(whole_number, element.get("rle", "").split(","))))
        return shape._replace(box=box, area=painted)
    if shape.kind == "box":
        outline = rectangle(_pairs(element, ("xtl", "ytl"), ("xbr", "ybr")).ravel().tolist(), degrees)
    elif shape.kind == "ellipse":
        centre, radii = _pairs(element, ("cx", "cy"), ("rx", "ry"))
        outline = ellipse(centre, radii, degrees)
    elif shape.kind == "cuboid":
        outline = cv2.convexHull(_pairs(element, *_CUBOID).astype(np.float32)).reshape(-1, 2).astype(np.float64)
    elif shape.kind == "polygon":
        outline = _points(element, 3)
    else:
        return shape
    return shape._replace(box=hull(outline), area=outline, is_box=shape.kind == "box" and not degrees)


def _pairs(element: Element, *names: tuple[str, str]) -> Points:
    if missing := [name for pair in names for name in pair if name not in element.attrib]:
        raise ValueError(f"it has no {missing[0]}")
    return points_of([[element.get(x), element.get(y)] for x, y in names])


def _points(element: Element, least: int) -> Points:
    return points_of([pair.split(",") for pair in element.get("points", "").split(";") if pair.strip()], least)


def _keypoints(element: Element) -> list[Keypoint]:
    """Several points of one label are numbered."""
    label, points = label_of(element.get("label")), _points(element, 1).tolist()
    names = [label] if len(points) == 1 else [f"{label} {n + 1}" for n in range(len(points))]
    if flag(element.get("outside")):
        return [(name, 0, 0, 0) for name in names]
    visibility = 1 if flag(element.get("occluded")) else 2
    return [(name, x, y, visibility) for name, (x, y) in zip(names, points, strict=True)]

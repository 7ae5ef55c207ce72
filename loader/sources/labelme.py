"""The files of LabelMe and AnyLabeling: a JSON file for each image."""

import base64
import io
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from PIL import PngImagePlugin

from runflat.nesting import parse_json
from runflat.sources import paths
from runflat.sources.base import collector_paused
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_folder, list_folder, progress, stem, walk
from runflat.sources.outlines import IGNORED, Masks, classes_to_read
from runflat.sources.shape_source import Annotated, Project, ShapeSource
from runflat.sources.shapes import Bitmap, Shape, bitmap, check_mask_size, ellipse, hull, label_of, points_of, rectangle
from runflat.sources.splits import choose, is_split, usual_name
from runflat.sources.text import as_path, class_name, flag, image_size, read_lines, read_text, shown, text_of
from runflat.storage.urls import StorageOptions
from runflat.transforms.errors import AnnotationError

_NAMES_FILES = ("labels.txt", "classes.txt", "flags.txt")
_TURNED = ("rotation", "oriented_rectangle")  # their points are the corners as they are seen
_SIDE_DATA = ("description", "attributes", "difficult", "score")


class LabelMe(ShapeSource):
    """A folder of LabelMe's or AnyLabeling's JSON files. Samples have `image` and `path`, `boxes` and `labels`.

    Boxes are x1, y1, x2, y2 in pixels. Shapes of one label and `group_id` are one object, and the points of its group
    are its `keypoints`, in the order of `keypoint_names`. An image's flags are its `label`.

    Args:
        root: The folder that holds the JSON files and the images, at any depth.
        split: The folder to read, where there are several such as train and val.
        classes: The labels to keep, in order. By default those of labels.txt, then the rest of all splits, sorted.
        masks: Whether samples also have `masks`, as N x H x W uint8. With "semantic", they have one `mask` of
            class ids in place of the objects, and `classes` starts with the background.
        multi_label: Whether an image may have any number of flags. Its `label` is then multi-hot.
        skip: The kinds of shape to leave out, such as "line" or "point", and "flag" for the images' flags.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs in its annotations that lie outside the root.
    """

    @paths.opens
    def __init__(
        self,
        root: PathLike,
        split: str | None = None,
        classes: Sequence[str] | None = None,
        masks: Masks = False,
        multi_label: bool = False,
        skip: Collection[str] = (),
        *,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        root, classes = existing_folder(root), classes_to_read(classes, masks)
        draft = Draft(root, root)
        with collector_paused():
            project, unused = _read_folder(draft, _files_in(root), keep_ignored=masks == "semantic")
            if not project.images:
                raise FileNotFoundError(f'{root} has no LabelMe files: JSON files with "shapes". Check the path.')
            names = _splits_of(project)
            split = "" if split is None and not names else choose(split, names, root)
            draft.files += [image.place for image in project.images if image.split == split]
            draft.counts["unannotated"] = sum(_split_folder(file) in (split, "") for file in unused)
            for name in list_folder(root, _NAMES_FILES)[0]:
                if name.lower() in _NAMES_FILES:
                    draft.files.append(name)
                    lines = read_lines(paths.join(root, name))
                    project.labels += [class_name(line) for _, line in lines if line != IGNORED]
            super().__init__(draft, project, split, classes, masks, multi_label, skip)

    def _image(self, path: str) -> str | bytes:
        """An image that exists only within its JSON file is given as bytes."""
        if not _is_json(path):
            return super()._image(path)
        try:
            return base64.b64decode((_content(text_of(self._storage.read(path), path)) or {})["imagedata"])
        except (ValueError, KeyError, TypeError) as error:
            raise AnnotationError(f"{path}: its imageData cannot be read: {error}. Put the image beside it.") from None


def splits(root: str) -> list[str]:
    """The names that `split` takes."""
    if not any(map(_split_folder, files := _files_in(root := existing_folder(root)))):
        return []
    with collector_paused():
        return _splits_of(_read_folder(Draft(root, root), files)[0])


def _splits_of(project: Project) -> list[str]:
    return sorted({image.split for image in project.images} - {""})


def _files_in(root: str) -> list[str]:
    return list(progress(walk(root, (".json", *IMAGE_SUFFIXES)), "files"))


def _is_json(file: str) -> bool:
    return file.lower().endswith(".json")


def _split_folder(file: str) -> str:
    return next(filter(is_split, file.split(os.sep)[:-1]), "")


def _read_folder(draft: Draft, files: Sequence[str], keep_ignored: bool = False) -> tuple[Project, set[str]]:
    """All splits, and the images that no JSON file is about."""
    images = _Images(draft.root, files)
    project, found = Project("flag"), {}
    annotations = list(filter(_is_json, files))
    paths.read_ahead(paths.join(draft.root, file) for file in annotations)
    for file in progress(annotations, "files"):
        if annotated := _read_file(draft.root, file, images, project, keep_ignored):
            within_root = annotated.image if annotated.image in images.files else ""
            annotated.split = _split_folder(file) or _split_folder(within_root)
            found[file] = annotated
        else:
            draft.problems.append(f'{paths.join(draft.root, file)} has no "shapes", and is left out.')
    project.images += found.values()
    if _splits_of(project):  # then any other folder is a split too
        for file, annotated in found.items():
            annotated.split = annotated.split or (file.split(os.sep)[0] if os.sep in file else ".")
    return project, images.files.difference(image.image for image in project.images)


class _Images:
    """Finds a JSON file's image. `imagePath` is often stale, since people rename and move the two together."""

    def __init__(self, root: str, files: Sequence[str]) -> None:
        images = [file for file in files if not _is_json(file)]
        self.root, self.files = root, set(images)
        self._folders = set(map(os.path.dirname, images))
        annotated = {file.rpartition(".")[0] for file in files if _is_json(file)}
        self._named: dict[tuple[str, str], list[str]] = {}  # by folder, split or nothing, and name
        for file in images:
            further = () if file.rpartition(".")[0] in annotated else (usual_name(_split_folder(file)), "")
            for within in {os.path.dirname(file) + os.sep, *further}:
                self._named.setdefault((within, stem(file).lower()), []).append(file)
        self._indexes: dict[tuple[tuple[str, str], str], dict[str, list[str]]] = {}

    def find(self, file: str, written: str) -> str:
        folder, name = os.path.dirname(file), stem(file).lower()
        stated = paths.normalised(paths.join(folder, written))
        if paths.is_absolute(stated) and stated.startswith(self.root + os.sep):
            stated = paths.relative(stated, self.root)
        exists = not _is_json(stated) and paths.is_file(paths.join(self.root, stated))
        beside = self._named.get((folder + os.sep, name), [])
        if exists and (stem(stated).lower() == name or not beside):
            return stated
        split = usual_name(_split_folder(file))
        # Among images, a file without its own has lost it: one of that name in another folder is another image.
        further = () if folder in self._folders else (split, "")
        keys = [(within, each) for within in (folder + os.sep, *further) for each in (name, stem(written).lower())]
        if not (key := next(filter(self._named.__contains__, keys), None)):
            return ""
        index = self._index(key, split)
        parallel = [image for pattern in _parallel_folders(file) for image in index.get(pattern, [])[:2]]
        choices = (index.get("", []), index.get(os.path.basename(written).lower(), []), parallel)
        return next((found[0] for found in choices if len(found) == 1), "")

    def _index(self, key: tuple[str, str], split: str) -> dict[str, list[str]]:
        """A split's images of one name: all under "", and each by its file's name and by its folder.

        The frames of videos have the same names in thousands of folders, too many to search for each file.
        """
        if (index := self._indexes.get((key, split))) is None:
            index = self._indexes[key, split] = {}
            for image in self._named[key]:
                if not split or usual_name(_split_folder(image)) in (split, ""):
                    for entry in ("", os.path.basename(image).lower(), *_parallel_folders(image)):
                        index.setdefault(entry, []).append(image)
        return index


def _parallel_folders(file: str) -> list[str]:
    """Its folder's path with each part left open in turn, so that notes/day1 and photos/day1 share */day1/."""
    parts = file.split(os.sep)[:-1]
    return [os.sep.join([*parts[:n], "*", *parts[n + 1 :], ""]) for n in range(len(parts))]


def _lowered(record: object) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError(f"{shown(record)} is not a JSON object")
    return {key.replace("_", "").lower(): value for key, value in record.items()}


def _content(text: str) -> dict[str, Any] | None:
    """None for a JSON file of another kind."""
    try:
        content = parse_json(text)
    except ValueError as error:
        raise ValueError(f"it cannot be read as JSON: {error}") from None
    content = _lowered(content) if isinstance(content, dict) else {}
    return content if "shapes" in content or "imagepath" in content else None


def _read_file(root: str, file: str, images: _Images, project: Project, keep_ignored: bool) -> Annotated | None:
    annotated = Annotated(paths.join(root, file))
    try:
        if (content := _content(read_text(annotated.place))) is None:
            return None
        written = as_path(str(content.get("imagepath") or ""))
        annotated.image = images.find(file, written) or (file if content.get("imagedata") else "")
        annotated.size = image_size(content.get("imageheight"), content.get("imagewidth"))
        if not isinstance(shapes := content.get("shapes"), list):
            raise ValueError(f'its "shapes" must be a list, not {shown(shapes)}')
        for position, record in enumerate(shapes, 1):
            _add_shape(annotated, record, position, keep_ignored)
        if not isinstance(flags := content.get("flags") or {}, dict):
            raise ValueError(f'its "flags" must be names with true or false, not {shown(flags)}')
        tags = {label_of(name): flag(value) for name, value in flags.items() if name != IGNORED}
        project.tags.update(tags)
        annotated.tags = [name for name, is_set in tags.items() if is_set]
        if not annotated.image:
            raise ValueError(
                f"its image {shown(written)} is missing, or several have that name, and it has no imageData"
            )
    except (OSError, ValueError) as error:
        annotated.image = annotated.image or images.find(file, "")
        annotated.error = annotated.error or str(error)
    return annotated


def _add_shape(annotated: Annotated, written: object, position: int, keep_ignored: bool) -> None:
    shape = None
    try:
        record = _lowered(written)
        kind, group = str(record.get("shapetype") or "polygon").lower(), record.get("groupid")
        shape = Shape(kind, label_of(record.get("label")), None if group in (None, "") else str(group))
        if shape.label == IGNORED and not keep_ignored:
            annotated.unread.append(f"the label {IGNORED!r}")
            return
        annotated.shapes.append(_drawn(shape, record))
        annotated.unread += [f"the shapes' {name!r}" for name in _SIDE_DATA if record.get(name)]
        if isinstance(record.get("flags"), dict) and any(record["flags"].values()):
            annotated.unread.append("the shapes' 'flags'")
    except ValueError as error:
        annotated.error = annotated.error or f"in shape {position}, {error}"
        if shape and shape.kind != "point":  # or one bad number could renumber the classes
            annotated.shapes.append(shape._replace(box=[0, 0, 0, 0]))


def _drawn(shape: Shape, record: dict[str, Any]) -> Shape:
    written = record.get("points")
    if shape.kind == "point":
        ((x, y),) = points_of(written, 1, 1).tolist()
        return shape._replace(keypoints=[(shape.label, x, y, 2)])
    if shape.kind == "rectangle":  # AnyLabeling writes all four corners
        box = hull(points_of(written, 2))
        return shape._replace(box=box, area=rectangle(box), is_box=True)
    if shape.kind == "mask":
        left, top, *_ = map(int, hull(points_of(written, 2, 2)))
        box, painted = _painted(left, top, record.get("mask"))
        return shape._replace(box=box, area=painted)
    if shape.kind == "circle":
        centre, edge = points_of(written, 2, 2)
        outline = ellipse(centre, float(np.hypot(*(edge - centre))))
    elif shape.kind in ("polygon", "quadrilateral", *_TURNED):
        outline = points_of(written, 3 if shape.kind == "polygon" else 4)
    else:
        return shape
    return shape._replace(box=hull(outline), area=outline)


def _painted(left: int, top: int, png: Any) -> tuple[list[float], Bitmap]:
    try:
        with PngImagePlugin.PngImageFile(io.BytesIO(base64.b64decode(png))) as image:
            check_mask_size(image.height, image.width)
            pixels = np.asarray(image if image.mode == "P" else image.convert("L")) != 0
    except (OSError, SyntaxError, TypeError) as error:  # Pillow raises SyntaxError for another format
        raise ValueError(f"its mask is not a PNG in base64: {error}") from None
    changes = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    return bitmap(left, top, len(pixels), pixels.shape[1], np.diff([0, *changes, pixels.size]).tolist())

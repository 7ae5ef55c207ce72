"""From a dataset's folder or file to its parts: a way to read each split, in each layout that it has."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from runflat.log import logger, quiet
from runflat.sources import (
    coco_search,
    cvat,
    file_splits,
    folder_layout,
    labelme,
    manifests,
    mask_layouts,
    parquet_paths,
    paths,
    voc,
    yolo_layout,
    yolo_names,
)
from runflat.sources.base import FileSource
from runflat.sources.coco import COCO
from runflat.sources.columns import Choice
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, not_found, stem, walk
from runflat.sources.image_folder import ImageFolder, class_folders
from runflat.sources.list_file import ListFile
from runflat.sources.mask_folder import MaskFolder
from runflat.sources.parquet import Parquet
from runflat.sources.patterns import files_of
from runflat.sources.signatures import UNSUPPORTED, Survey, near_folders, signature_of
from runflat.sources.splits import in_usual_order, split_in, usual_name
from runflat.sources.tar_shards import TarShards
from runflat.sources.yolo import YOLO

SHARD_PATTERN = re.compile(r".*[{*?].*\.(tar|parquet)")
_TABLES = {"csv": manifests.CSV, "jsonl": manifests.JSONLines}
# For a file that is named itself, and has no signature.
_BY_SUFFIX = {".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl"} | {
    ".txt": "list",
    ".lst": "list",
}


class Part(NamedTuple):
    layout: str
    split: str  # empty where the dataset has no splits
    path: str  # its own file or folder
    read: Callable[..., FileSource]  # takes `classes` and the source's other arguments, by name


Found = Iterable[tuple[str, str, Callable[..., FileSource]]]


def _by_reader(splits: Callable[[str], list[str]], source: Callable[..., FileSource], place: str) -> Found:
    """For a source that knows its own splits."""
    return [(split, place, partial(source, place, split=split or None)) for split in splits(place) or [""]]


def _split_of(file: str, path: str, files: Sequence[str]) -> str:
    """The split that a file's path names. Among several files, one that names none goes by its own name."""
    common = paths.common([min(files), max(files)]) if files else file
    return _named_split(file, path, common) or (stem(file) if files[1:] else "")


def _named_split(file: str, path: str, common: str) -> str | None:
    """What sets a file apart from the others counts first, since all may lie in a folder such as train_data."""
    return split_in(file[len(common) :]) or split_in(paths.relative(file, path))


def _coco(path: str, files: list[str]) -> Found:
    def read(file: str, root: str | None = None, **options: Any) -> FileSource:
        return COCO(root or coco_search.images_of(file), file, **options)

    return [(_split_of(file, path, files), file, partial(read, file)) for file in files]


def _each_file(
    splits: Callable[[str], list[str]], source: Callable[..., FileSource], path: str, files: list[str]
) -> Found:
    """For files that may each be one split, or hold several."""
    for file in files:
        for split, place, read in _by_reader(splits, source, file):
            yield split or _split_of(file, path, files), place, read


def _lists(path: str, files: list[str]) -> Found:
    return [(_split_of(file, path, files), file, partial(ListFile, file)) for file in files]


def _voc(path: str, files: list[str]) -> Found:
    """VOCdevkit has a folder for each year, with masks that have the images' names."""
    years = [each for each in near_folders(path, 2) if {"Annotations", "JPEGImages"} <= set(list_folder(each)[1])]
    if not years or not all(file.startswith(tuple(paths.join(year, "") for year in years)) for file in files):
        years = [path]
    for year in years:
        for split, place, read in _by_reader(voc.splits, voc.VOC, year):
            yield split or _split_of(year, path, ()), place, read


def _yolo(path: str, _: list[str]) -> Found:
    for name in yolo_layout.missing_splits(path):
        logger.warning("runflat: %s names the split %r, which has no images on disk.", path, name)
    return _by_reader(yolo_layout.splits, YOLO, path)


def _masks(path: str, files: list[str]) -> Found:
    """`files` may have a YAML of Ultralytics', which names the classes."""
    names = yolo_layout.read_settings(files[0]).settings.get("names") if files else None
    path = path if paths.is_folder(path) else os.path.dirname(path)

    def read(folder: str, split: str | None, root: str | None = None, **options: Any) -> FileSource:
        options["classes"] = options.get("classes") or (names and yolo_names.in_order(names, files[0]))
        return MaskFolder(root, folder, **options) if root else mask_layouts.read(folder, split or "", **options)

    folders = _mask_roots(path) or [path]
    return [each for folder in folders for each in _by_reader(mask_layouts.splits, read, folder)]


def _mask_roots(path: str) -> list[str]:
    """The folder itself, or else the years of a VOCdevkit, or the one folder that an archive left."""
    if mask_layouts.splits(path):
        return [path]
    inner = [each for each in near_folders(path, 2) if paths.is_folder(paths.join(each, "SegmentationClass"))]
    return [each for each in inner or [folder_layout.unwrapped(path)] if each != path and mask_layouts.splits(each)]


def _shards(path: str, files: list[str]) -> Found:
    if not paths.is_folder(path):
        return [("", path, partial(TarShards, path))]
    by_split: dict[str, list[str]] = {}
    files = [paths.join(path, name) for name in walk(path, (".tar",))]
    common = paths.common(files or [path])
    for file in files:
        by_split.setdefault(usual_name(_named_split(file, path, common) or ""), []).append(file)
    return [(split, path, partial(TarShards, shards)) for split, shards in (by_split or {"": [path]}).items()]


def _parquet(path: str, _: list[str]) -> Found:
    """`Parquet` has what callers use of a FileSource."""
    source: Callable[..., Any] = Parquet
    splits = file_splits.by_split(list(files_of(path, parquet_paths.SUFFIXES)))
    return [(split, path, partial(source, path, split=split)) for split in splits]


def _folders(path: str, _: list[str]) -> Found:
    def read(folder: str, classes: Sequence[str] | None = None) -> FileSource:
        names = [] if classes or not folder_layout.filled(folder, 1) else class_folders(folder)
        return ImageFolder(folder, classes or (names if names != sorted(names) else None))

    return [(split, folder, partial(read, folder)) for split, folder in folder_layout.split_folders(path).items()]


# In the order of preference, for a dataset that has several. signatures.py says how each is recognised.
LAYOUTS: dict[str, Callable[[str, list[str]], Found]] = {
    "coco": _coco,
    "cvat": partial(_each_file, cvat.splits, cvat.CVAT),
    "labelme": lambda path, _: _by_reader(labelme.splits, labelme.LabelMe, path),
    "voc": _voc,
    "yolo": _yolo,
    "masks": _masks,
    **{name: partial(_each_file, manifests.splits, source) for name, source in _TABLES.items()},
    "list": _lists,
    "shards": _shards,
    "parquet": _parquet,
    "folder": _folders,
}


def find_parts(path: str, layout: str | None = None, split_column: Choice = None) -> list[Part]:
    """Those of the layout that is named, or else of all that the dataset has."""
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"format must be one of {list(LAYOUTS)}, not {layout!r}.")
    if not paths.is_folder(path):
        return _parts(layout or _layout_of_file(path), path, [path], split_column)
    survey = Survey(path)
    if layout:
        if not (parts := _parts(layout, path, survey.recognised.get(layout, []), split_column)):
            raise FileNotFoundError(f"{path} has no file of the format {layout!r}. Name the file itself.")
        return parts
    recognised = dict(survey.recognised)
    if _mask_roots(path):
        recognised.setdefault("masks", [])
    for name in ("shards", "parquet"):
        if len(recognised.get(name, ())) < len(survey.stems):  # an archive beside its content, or a table of it
            recognised.pop(name, None)
    # Any table that names images has a signature, also one that belongs to another format.
    if (others := sorted(recognised.keys() - LAYOUTS.keys())) and recognised.keys() <= {
        *others,
        "csv",
        "jsonl",
        "list",
    }:
        raise _unsupported(others[0], recognised[others[0]][0])
    parts = [
        part for name in LAYOUTS if name in recognised for part in _parts(name, path, recognised[name], split_column)
    ]
    # A split may have class folders, or no labels, where the others have annotation files.
    covered = {usual_name(part.split) for part in parts}
    if all(split_in(part.split) for part in parts):  # otherwise any folder may have the images of a file
        folders = _parts("folder", path, [])
        parts += [part for part in folders if not parts or (part.split and usual_name(part.split) not in covered)]
    return parts


def _parts(layout: str, path: str, files: list[str], split_column: Choice = None) -> list[Part]:
    find = LAYOUTS[layout]
    if layout in _TABLES and split_column is not None:
        find = partial(_each_file, partial(manifests.splits, split_column=split_column), _TABLES[layout])
    if layout in ("labelme", "voc", "yolo") and paths.is_folder(path):  # which look for their own files in the root
        path = folder_layout.top(path)
    parts = [Part(layout, *found) for found in find(path, files)]
    order = in_usual_order(part.split for part in parts)
    return sorted(parts, key=lambda part: order.index(part.split))


def _layout_of_file(path: str) -> str:
    if not paths.exists(path) and SHARD_PATTERN.fullmatch(path):
        return "shards" if path.endswith(".tar") else "parquet"
    if not paths.is_file(path):
        raise not_found(path, "a folder or a file")
    if (signature := signature_of(path, set())) in UNSUPPORTED:
        raise _unsupported(signature.layout, path)
    suffix = os.path.splitext(path)[1].lower()
    if signature and (signature.layout in ("labelme", "voc") or (signature.layout, suffix) == ("yolo", ".txt")):
        raise ValueError(f"{path} annotates one image, in the format {signature.layout!r}. Pass the dataset's folder.")
    if not (layout := signature.layout if signature else _BY_SUFFIX.get(suffix)):
        kind = "an image, not a dataset" if suffix in IMAGE_SUFFIXES else "no kind of file that lists a dataset"
        raise ValueError(f"{path} is {kind}. Pass the dataset's folder, or name the file's layout with format=.")
    return layout


def _unsupported(name: str, file: str) -> ValueError:
    return ValueError(
        f"{file} is {name}, which is not supported. Export the dataset again as COCO, YOLO, VOC, PNG masks or class "
        "folders. For the images alone, pass format='folder'."
    )


def shared_classes(parts: Sequence[Part], options: dict[str, Any]) -> list[str] | None:
    """Those of all the parts of one layout, the training split's first. None where their sources agree anyway."""
    places = list(dict.fromkeys(part.path for part in parts))
    if not places[1:] and parts[0].layout not in ("shards", "parquet"):
        return None
    if parts[0].layout == "coco" and len({repr(coco_search.categories_of(path)) for path in places}) == 1:
        return None
    lists = []
    for part in parts:
        with suppress(OSError, ValueError), quiet():  # whoever opens that split is told
            if part.layout == "folder":  # to list a million images would take seconds
                lists.append(class_folders(part.path) if folder_layout.filled(part.path, 1) else [])
            else:
                lists.append(part.read(**options).classes)
    classes = list(dict.fromkeys(name for names in lists for name in names))
    return classes if any(names and names != classes for names in lists) else None

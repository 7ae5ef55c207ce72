"""From a folder or file to a source, by its layout."""

import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from runflat import sources
from runflat.cli.outcome import UsageError
from runflat.log import logger
from runflat.sources import yolo_layout
from runflat.sources.base import FileSource
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, stem, walk
from runflat.sources.text import as_path, decode_text, read_text

Source = FileSource | sources.Concat
_SPLIT = re.compile(r"(train|training|val|valid|validation|test|testing)\d*", re.IGNORECASE)
_FILE_NAME = re.compile(r'"file_name"\s*:\s*("(?:[^"\\]|\\.)*")')
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentations")
_BY_SUFFIX = {"json": "coco", "yaml": "yolo", "yml": "yolo", "csv": "csv", "tsv": "csv", "jsonl": "jsonl"} | {
    "tar": "shards",
    "txt": "list",
    "lst": "list",
}
# Their suffix, their usual folder, and what tells them from captions and other files that go with an image.
_ANNOTATIONS = {
    "voc": (".xml", "Annotations", re.compile(r"<(\w+:)?annotation\b", re.IGNORECASE)),
    "yolo": (".txt", "labels", re.compile(r"^[ \t]*[\d.]+([ \t,;]+[-\d.eE]+){4}", re.MULTILINE)),
}
_TRIES = 32  # of many files alike
_DEPTH, _FOLDERS_PER_LEVEL = 3, 24  # how far to look


class Request(NamedTuple):
    path: str
    split: str | None = None
    images: str | None = None
    masks: bool = False  # whether COCO's are wanted


def recognise(path: str) -> str:
    """The name of a layout."""
    if not os.path.isdir(path):
        if (suffix := path.rpartition(".")[2].lower()) not in _BY_SUFFIX:
            raise UsageError(f"{path} is no folder, and no kind of file that lists a dataset. Name it with --format.")
        return _BY_SUFFIX[suffix]
    files = list(_some_files(path))
    images = {stem(file) for file in files if file.lower().endswith(IMAGE_SUFFIXES)}
    namesakes = [file for file in files if not file.lower().endswith(IMAGE_SUFFIXES) and stem(file) in images]
    for layout, (suffix, home, pattern) in _ANNOTATIONS.items():
        found = [file for file in namesakes if file.lower().endswith(suffix)]
        tried = found[:: len(found) // _TRIES + 1]
        if any(home in os.path.relpath(file, path).split(os.sep) or _has(file, pattern) for file in tried):
            return layout
    if any(_coco_files(path)):
        return "coco"
    # A stray picture, such as a preview, does not make an image folder.
    if len(images) <= sum(file.lower().endswith((".tar", ".tgz", ".tar.gz")) for file in files) > 0:
        return "shards"
    if len(images) <= 1 and yolo_layout.read_settings(path)[1]:  # which say where the images are
        return "yolo"
    return "masks" if _mask_folders(path) else "folder"


def _has(file: str, pattern: re.Pattern[str]) -> bool:
    try:
        return bool(pattern.search(read_text(file)))
    except (OSError, ValueError):
        return False


def _folders(root: str, depth: int = _DEPTH) -> Iterator[str]:
    """Nearest first; of many alike, such as classes, only the first few."""
    level = [root]
    for _ in range(depth + 1):
        yield from level
        below = [_inside(folder) for folder in level]
        level = list(filter(None, itertools.chain(*itertools.zip_longest(*below))))[:_FOLDERS_PER_LEVEL]


def _some_files(root: str) -> Iterator[str]:
    for folder in _folders(root):
        yield from (os.path.join(folder, name) for name in list_folder(folder, ("",))[0])


def _joined(places: list[str], build: Callable[..., FileSource]) -> Source:
    """One source of all the splits. `build` takes a place, and perhaps `classes`."""
    parts = [build(place) for place in places]
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    if any(part.classes != classes[: len(part.classes)] for part in parts):
        logger.warning("runflat: The splits number their classes differently. Give their sources the same classes=.")
        parts = [build(place, classes=classes) for place in places]
    try:
        return sources.Concat(parts) if parts[1:] else parts[0]
    except ValueError as error:
        raise UsageError(f"Its parts do not go together, so name one, or pick one with --split. {error}") from None


def _has_images(folder: str) -> bool:
    return any(walk(folder))


def _folder(request: Request) -> Source:
    if request.split:
        return sources.ImageFolder(os.path.join(request.path, request.split))
    folders = list(filter(_has_images, _inside(request.path)))
    # Splits with no classes in them are taken for classes themselves, so that all their images are read.
    if folders and all(_is_split(folder) and any(map(_has_images, _inside(folder))) for folder in folders):
        return _joined(folders, sources.ImageFolder)
    return sources.ImageFolder(request.path)


def _inside(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in list_folder(folder, ())[1]]


def _is_split(folder: str) -> bool:
    return bool(_SPLIT.fullmatch(os.path.basename(folder)))


def _voc(request: Request) -> Source:
    """VOCdevkit has a folder for each year, with masks that have the images' names."""
    years = [each for each in _folders(request.path, 2) if {"Annotations", "JPEGImages"} <= set(list_folder(each)[1])]
    xmls = (file for file in _some_files(request.path) if file.lower().endswith(".xml"))
    if not years or not all(file.startswith(tuple(os.path.join(year, "") for year in years)) for file in xmls):
        years = [request.path]
    return _joined(years, functools.partial(sources.VOC, split=request.split or "all"))


def _yolo(request: Request) -> Source:
    splits = [] if request.split else yolo_layout.splits(request.path)
    if not splits:
        return sources.YOLO(request.path, request.split)
    settings = yolo_layout.read_settings(request.path)[1]
    named = {str(settings[split]): split for split in ("train", "val", "valid") if settings.get(split)}
    for place in named.keys() - {str(settings.get(split)) for split in splits} - {"null"}:
        logger.warning("runflat: The split %r is not checked: it has no images of its own at %s.", named[place], place)
    parts = []
    for split in splits:
        try:
            parts.append(sources.YOLO(request.path, split))
        except FileNotFoundError as error:
            if split != "test" or not parts:  # which often has no labels
                raise
            logger.warning("runflat: The split 'test' is left out: %s", error)
    return sources.Concat(parts)


def _coco(request: Request) -> Source:
    files = list(_coco_files(request.path)) if os.path.isdir(request.path) else [request.path]
    # COCO's other files are about the same images again.
    files = [file for file in files if os.path.basename(file).startswith("instances")] or files
    if request.split:
        named = re.compile(rf"(?<![a-z]){re.escape(request.split)}(?![a-z])", re.IGNORECASE)
        files = [file for file in files if named.search(os.path.relpath(file, request.path))]
    if not files:
        for_split = f" for the split {request.split}" if request.split else ""
        raise UsageError(f"{request.path} has no COCO file{for_split}. Name the file itself.")

    def build(file: str, classes: list[str] | None = None) -> FileSource:
        return sources.COCO(request.images or _images_of(file), file, classes, masks=request.masks)

    return _joined(files, build)


def _coco_files(root: str) -> Iterator[str]:
    for folder in _folders(root, 2):
        names = list_folder(folder, (".json",))[0]
        for name in names if len(names) <= _FOLDERS_PER_LEVEL else ():  # not one for each image
            if _first_images(file := os.path.join(folder, name)):
                yield file


def _first_images(file: str) -> list[str]:
    """The first files that a COCO file names, found without parsing the rest."""
    text = decode_text(Path(file).read_bytes(), "replace")
    matches = itertools.islice(_FILE_NAME.finditer(text), _TRIES) if '"images"' in text else ()
    return [as_path(json.loads(match[1])) for match in matches]


def _images_of(file: str) -> str:
    names, folder = _first_images(file), os.path.dirname(os.path.abspath(file))
    if not names:
        raise UsageError(f"{file} names no images, so it is not a COCO file. Name its layout with --format.")
    near = itertools.chain(_folders(folder, 1), _folders(os.path.dirname(folder), 2))
    found = [place for place in near if any(os.path.isfile(os.path.join(place, name)) for name in names)]
    if not found:
        raise UsageError(
            f"No folder near {file} has its images, such as {names[0]}. "
            "Name the folder with --images, or another split with --split."
        )
    # Splits may have files of the same names, and the JSON file's name says which split it is.
    name = os.path.basename(file)
    return max(found, key=lambda place: any(part in name for part in place.split(os.sep)[-2:] if _is_split(part)))


def _mask_folders(root: str) -> list[tuple[str, str]]:
    """The folders of images and of masks: the root's own, or those of each split."""
    folders = {os.path.basename(folder).lower(): folder for folder in _inside(root)}
    masks = next((folders[name] for name in _MASK_FOLDERS if name in folders), None)
    if "images" in folders and masks and _has_images(masks):
        return [(folders["images"], masks)]
    return [pair for split in filter(_is_split, folders.values()) for pair in _mask_folders(split)]


def _masks(request: Request) -> Source:
    root, below = request.path, request.split or ""
    if below in list_folder(root)[1] and not request.images:  # as in train/images, and not images/train
        root, below = os.path.join(root, below), ""
    pairs = [(request.images, root)] if request.images else _mask_folders(root)
    if not pairs:
        raise UsageError(f"{root} has no folders images and masks. Give the masks' folder, and --images.")
    return sources.Concat([sources.MaskFolder(*(os.path.join(each, below) for each in pair)) for pair in pairs])


LAYOUTS: dict[str, Callable[[Request], Source]] = {
    "folder": _folder,
    "coco": _coco,
    "voc": _voc,
    "yolo": _yolo,
    "masks": _masks,
    "list": lambda request: sources.ListFile(request.path, request.images),
    "csv": lambda request: sources.CSV(request.path, request.images),
    "jsonl": lambda request: sources.JSONLines(request.path, request.images),
    "shards": lambda request: sources.TarShards(
        os.path.join(request.path, request.split) if request.split else request.path
    ),
}

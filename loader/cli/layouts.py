"""From a folder or file to a source, by its layout."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from runflat import sources
from runflat.cli.outcome import UsageError
from runflat.sources import yolo_layout
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, without_suffix

_SPLIT = re.compile(r"(train|training|val|valid|validation|test|testing)\d*", re.IGNORECASE)
_FILE_NAME = re.compile(rb'"file_name"\s*:\s*("(?:[^"\\]|\\.)*")')
_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentations")
_BY_SUFFIX = {"json": "coco", "yaml": "yolo", "yml": "yolo", "csv": "csv", "tsv": "csv", "jsonl": "jsonl"} | {
    "tar": "shards",
    "txt": "list",
    "lst": "list",
}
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
    files = list(_glance(path))
    images = {_stem(file) for file in files if file.lower().endswith(IMAGE_SUFFIXES)}
    for layout, suffix in (("voc", ".xml"), ("yolo", ".txt")):
        if any(file.lower().endswith(suffix) and _stem(file) in images for file in files):
            return layout
    if any(_coco_files(path)):
        return "coco"
    if not images and any(file.lower().endswith((".tar", ".tgz", ".tar.gz")) for file in files):
        return "shards"
    if not images and list_folder(path, (".yaml", ".yml"))[0]:  # which says where they are
        return "yolo"
    return "masks" if _mask_folders(path) else "folder"


def _stem(path: str) -> str:
    return without_suffix(os.path.basename(path))


def _folders(root: str, depth: int = _DEPTH) -> Iterator[str]:
    """Nearest first; of many alike, such as classes, only the first few."""
    level = [root]
    for _ in range(depth + 1):
        yield from level
        below = [[os.path.join(folder, name) for name in list_folder(folder, ())[1]] for folder in level]
        level = list(filter(None, itertools.chain(*itertools.zip_longest(*below))))[:_FOLDERS_PER_LEVEL]


def _glance(root: str) -> Iterator[str]:
    for folder in _folders(root):
        yield from (os.path.join(folder, name) for name in list_folder(folder, ("",))[0])


def _joined(parts: list[Any]) -> Any:
    try:
        return sources.Concat(parts) if parts[1:] else parts[0]
    except ValueError as error:
        raise UsageError(f"Its parts do not go together, so name one, or pick one with --split. {error}") from None


def _folder(request: Request) -> Any:
    names = list_folder(request.path)[1]
    if request.split:
        names = [request.split]
    elif not names or not all(map(_SPLIT.fullmatch, names)):
        return sources.ImageFolder(request.path)
    parts = [sources.ImageFolder(os.path.join(request.path, name)) for name in names]
    # Splits may differ in their classes, or have none. Then they are taken for classes themselves.
    return (
        _joined(parts) if all(part.classes == parts[0].classes for part in parts) else sources.ImageFolder(request.path)
    )


def _voc(request: Request) -> Any:
    return sources.VOC(request.path, request.split)


def _yolo(request: Request) -> Any:
    splits = [request.split] if request.split else yolo_layout.splits_on_disk(request.path)
    return _joined([sources.YOLO(request.path, split) for split in splits] or [sources.YOLO(request.path)])


def _coco(request: Request) -> Any:
    files = list(_coco_files(request.path)) if os.path.isdir(request.path) else [request.path]
    # COCO's other files are about the same images again.
    files = [file for file in files if os.path.basename(file).startswith("instances")] or files
    if request.split:
        files = [file for file in files if request.split in os.path.relpath(file, os.path.dirname(request.path))]
    if not files:
        raise UsageError(
            f"{request.path} has no COCO file{f' for {request.split}' if request.split else ''}. Name one."
        )
    return _joined([sources.COCO(request.images or _images_of(file), file, masks=request.masks) for file in files])


def _coco_files(root: str) -> Iterator[str]:
    for folder in _folders(root, 2):
        names = list_folder(folder, (".json",))[0]
        for name in names if len(names) <= _FOLDERS_PER_LEVEL else ():  # not one for each image
            if _first_image(file := os.path.join(folder, name)):
                yield file


def _first_image(file: str) -> str | None:
    """The first file that a COCO file names, found without parsing the rest."""
    with open(file, "rb") as opened:
        data = opened.read()
    match = _FILE_NAME.search(data) if b'"images"' in data else None
    return json.loads(match[1].decode(errors="replace")).replace("\\", "/") if match else None


def _images_of(file: str) -> str:
    first, folder = _first_image(file), os.path.dirname(os.path.abspath(file))
    if first is None:
        raise UsageError(f"{file} names no images, so it is not a COCO file. Name its layout with --format.")
    near = itertools.chain(_folders(folder, 1), _folders(os.path.dirname(folder), 2))
    found = [place for place in near if os.path.isfile(os.path.join(place, first))]
    if not found:
        raise UsageError(f"No folder near {file} has its first image, {first}. Name the folder with --images.")
    # Splits may have files of the same names, and the JSON file's name says which split it is.
    return max(found, key=lambda place: os.path.basename(place) in os.path.basename(file))


def _mask_folders(root: str) -> tuple[str, str] | None:
    folders = {name.lower(): os.path.join(root, name) for name in list_folder(root)[1]}
    masks = next((folders[name] for name in _MASK_FOLDERS if name in folders), None)
    has_pictures = masks and any(file.lower().endswith(IMAGE_SUFFIXES) for file in _glance(masks))
    return (folders["images"], masks) if "images" in folders and masks and has_pictures else None


def _masks(request: Request) -> Any:
    folders = (request.images, request.path) if request.images else _mask_folders(request.path)
    if not folders:
        raise UsageError(f"{request.path} has no folders images and masks. Give the masks' folder, and --images.")
    return sources.MaskFolder(*(os.path.join(folder, request.split or "") for folder in folders))


LAYOUTS: dict[str, Callable[[Request], Any]] = {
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

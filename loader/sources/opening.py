"""`sources.open`: one split of a dataset, in whatever layout it has."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from runflat.sources import layouts, paths, unread
from runflat.sources.base import FileSource
from runflat.sources.combine import Concat
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, absolute
from runflat.sources.image_folder import is_among_classes
from runflat.sources.layouts import Part
from runflat.sources.signatures import Survey
from runflat.sources.splits import choose, is_split, matching, usual_name
from runflat.storage.urls import StorageOptions


@paths.opens
def open(
    path: PathLike,
    split: str | None = None,
    *,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    storage_options: StorageOptions | None = None,
    urls: bool = False,
    **options: Any,
) -> FileSource | Concat:
    """Recognise a dataset's layout, and return the source that reads it. All its splits get the same class numbers.

    Args:
        path: The dataset's folder, or a file that lists it, such as a COCO file, a dataset YAML or a table.
        split: A name such as "train" or "val". It is needed where the dataset has several splits.
        format: The layout, as `runflat check` prints it: "coco", "cvat", "labelme", "voc", "yolo", "masks", "csv",
            "jsonl", "list", "shards", "parquet" or "folder". By default it is the first of these that the dataset has.
        classes: The class names in label order.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs in its annotations that lie outside the root.
        **options: Further arguments of that layout's source, such as `masks=True` or `label="diagnosis"`. `root` is
            the folder that the paths in an annotation file start from.
    """
    path = absolute(path)
    parts = preferred(layouts.find_parts(path, format, options.get("split_column")))
    chosen = in_split(parts, split, path)
    if format is None and chosen[0].layout == "folder":
        _refuse_unread(chosen[0].path if len({part.layout for part in parts}) > 1 else path)
    if chosen[1:] and chosen[0].layout not in ("voc", "masks"):  # VOC's years are meant to be used together
        raise ValueError(
            f"{path} has several files for one split, such as {[part.path for part in chosen[:5]]}. Pass one of them, "
            "or format='folder' to take the images without them."
        )
    classes = classes or layouts.shared_classes([part for part in parts if part.layout == chosen[0].layout], options)
    sources = [part.read(classes=classes, **options) for part in chosen]
    if format is None:
        refuse_lost_classes(path, chosen[0], sources[0])
    return Concat(sources) if sources[1:] else sources[0]


def preferred(parts: list[Part]) -> list[Part]:
    """Those of the first layout, and class folders of other splits. Of COCO's files, those of the instances."""
    parts = [part for part in parts if part.layout in (parts[0].layout, "folder")]
    instances = [part for part in parts if os.path.basename(part.path).startswith("instances")]
    splits = {part.split for part in instances}
    return [
        part
        for part in parts
        if part.layout != "coco"
        or part in instances
        or not instances
        or (is_split(part.split) and part.split not in splits)
    ]


def in_split(parts: list[Part], split: str | None, path: str) -> list[Part]:
    names = list(dict.fromkeys(part.split for part in parts))
    if split is not None and parts[0].layout in ("voc", "yolo", "masks") and not matching(split, names):
        # These have further lists, such as trainval, which overlap the splits. Their sources know those.
        places = {part.path: part for part in parts if part.layout == parts[0].layout}
        return [part._replace(split=split, read=partial(part.read, split=split)) for part in places.values()]
    if split is not None and names == [""]:
        raise ValueError(f"{path} has no splits. Leave out split=, and divide it with sources.split.")
    name = choose(split, names, path)
    return [part for part in parts if part.split == name]


def refuse_lost_classes(path: str, part: Part, source: FileSource) -> None:
    """A table that was found in the folder, and has no labels, must not hide class folders."""
    if part.layout not in ("csv", "jsonl") or part.path == path or source.fields != ("image", "path"):
        return
    if usual_name(part.split) == "test":
        return
    folders = {os.path.dirname(source.key(index)) for index in range(len(source))}
    if len(folders) > 1 or any(is_among_classes(folder) for folder in folders if folder.startswith(path + os.sep)):
        raise ValueError(
            f"{part.path} has no labels, and the images lie in several folders. Pass format='folder' if those are "
            f"the classes, or else format={part.layout!r}."
        )


def _refuse_unread(folder: str) -> None:
    survey = Survey(folder)
    others = [paths.relative(file, folder) for file in survey.files if not file.lower().endswith(IMAGE_SUFFIXES)]
    for group in unread.by_kind(folder, others, survey.stems):
        if group.annotations:
            raise ValueError(
                f"{folder} has annotations that no source recognises: {group}. Name their layout with format=, or "
                "pass format='folder' to take the images without them."
            )

"""Manifests: tables with a row for each image, or for each box."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from runflat.sources.base import FileSource, collector_paused
from runflat.sources.classes import checked_classes, read_labels
from runflat.sources.columns import USUAL_NAMES, Choice, Columns
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_file, existing_folder, progress
from runflat.sources.manifest_rows import Parser, Table
from runflat.sources.objects import BoxFormat, Objects, corners
from runflat.sources.tables import Row, csv_rows, json_rows
from runflat.sources.text import plain

Kind = TypeVar("Kind")
_RESERVED = {"image", "path", "label", "mask", "boxes", "labels", "annotated_size"}


class _Manifest(FileSource):
    def __init__(
        self,
        path: PathLike,
        root: PathLike | None = None,
        classes: Sequence[str] | None = None,
        *,
        image: str | None = None,
        label: Choice = None,
        mask: Choice = None,
        boxes: Sequence[str] | Choice = None,
        box_format: BoxFormat | None = None,
        fields: Mapping[str, Parser] | None = None,
        box_fields: Mapping[str, type] | None = None,
    ) -> None:
        """Columns that are not named here are found by their usual names, such as "filename", "class" and "xmin".

        Args:
            path: The file.
            root: The folder that the paths in it start from, by default its own.
            classes: The class names in label order, by default sorted. Boxes of other classes are left out.
            image: The column of the images' paths.
            label: The column of class numbers or names, or False for none.
            mask: The column of the masks' paths, or False for none.
            boxes: Four columns of numbers, one column of lists, or False for none.
            box_format: Two corners ("xyxy"), a corner and a size ("xywh"), or the centre and a size ("cxcywh").
            fields: Further columns of each image, with their types, as in `{"weight": float}`.
            box_fields: Further columns of each box, with their types.
        """
        classes, path = checked_classes(classes), existing_file(path)
        fields, box_fields = _checked_fields("fields", fields), _checked_fields("box_fields", box_fields)
        draft = Draft(path, os.path.dirname(path) if root is None else existing_folder(root))
        asked = [image, label, mask, *([boxes] if isinstance(boxes, str) else boxes or ()), *fields, *box_fields]
        with collector_paused():
            header, rows = self._read(path, USUAL_NAMES | {plain(name) for name in asked if name})
            table = Table(draft, Columns(path, header), image, label, mask, boxes, box_format, fields, box_fields)
            for row in progress(rows, "rows"):
                table.add(row)
        draft.look_for_images("Pass the folder that its paths start from as root=, or another column as image=.")

        labels = objects = None
        if table.label:
            classes, labels = read_labels(draft, table.labels, table.owners, table.place, classes, bool(table.box))
        if table.box:
            if labels is None:  # one kind of object
                classes, labels = classes or ["object"], [0] * len(table.owners)
            further: dict[str, NDArray[np.generic]] = {
                name: np.array(table.box_values[name], kind) for name, kind in box_fields.items()
            }
            found = corners(table.boxes, box_format or "xyxy")
            objects = Objects(draft, table.sizes, table.owners, found, labels, table.place, further)
            objects.refuse_relative(path)
            labels = None
        values = {name: [facts.get(name) for facts in table.per_image] for name in ("mask", *fields)}
        masks = [mask or "" for mask in values.pop("mask")]
        super().__init__(
            draft, classes or [], labels=labels, masks=masks if table.mask else None, objects=objects, extras=values
        )

    def _read(self, path: str, known: Collection[str]) -> tuple[list[str], Iterable[Row]]:
        raise NotImplementedError


class CSV(_Manifest):
    """A table with a header, and a row for each image or for each box. The rows of one image's boxes make one sample.

    Samples have `image` and `path` (the file's path), and from the columns `label`, `mask`, or `boxes` and `labels`.
    """

    def _read(self, path: str, known: Collection[str]) -> tuple[list[str], Iterable[Row]]:
        return csv_rows(path, known)


class JSONLines(_Manifest):
    """A JSON object on each line, whose keys are read like the columns of `CSV`. `boxes` and `labels` may be lists."""

    def _read(self, path: str, known: Collection[str]) -> tuple[list[str], Iterable[Row]]:
        return json_rows(path)


def _checked_fields(argument: str, fields: Mapping[str, Kind] | None) -> Mapping[str, Kind]:
    if fields is not None and (not isinstance(fields, Mapping) or _RESERVED.intersection(fields)):
        raise ValueError(f"{argument} must map columns other than {sorted(_RESERVED)} to their types: {fields!r}.")
    return fields or {}

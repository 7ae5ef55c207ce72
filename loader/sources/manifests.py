"""Manifests: tables with a row for each image, or for each box."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from runflat.sources import paths
from runflat.sources.base import FileSource, collector_paused
from runflat.sources.cells import Parser
from runflat.sources.classes import checked_classes
from runflat.sources.columns import USUAL_NAMES, Choice, column_names
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_file, existing_folder, progress
from runflat.sources.image_paths import locate_images
from runflat.sources.label_sets import ImageLabels, MultiLabel, numbered, read_cells, read_sets
from runflat.sources.manifest_rows import Table
from runflat.sources.mask_values import Values
from runflat.sources.nested import refuse_label_studio, unnested
from runflat.sources.objects import BoxFormat, Objects, corners
from runflat.sources.repeated_rows import merged
from runflat.sources.roles import Roles
from runflat.sources.split_column import SPLIT_NAMES, SplitColumn
from runflat.sources.tables import Sheet, csv_sheet, json_sheet
from runflat.sources.text import plain
from runflat.storage.urls import StorageOptions

Kind = TypeVar("Kind")
_RESERVED = {"image", "path", "label", "mask", "boxes", "labels", "annotated_size"}
_NO_UPLOADS = "Label Studio exports tables without images. Pass the folder of its uploads as root=."


class _Manifest(FileSource):
    @paths.opens
    def __init__(
        self,
        path: PathLike,
        root: PathLike | None = None,
        classes: Sequence[str] | None = None,
        *,
        split: str | None = None,
        split_column: Choice = None,
        image: str | None = None,
        label: Sequence[str] | Choice = None,
        multi_label: MultiLabel = None,
        mask: Choice = None,
        values: Values | None = None,
        boxes: Sequence[str] | Choice = None,
        box_format: BoxFormat | None = None,
        fields: Mapping[str, Parser] | None = None,
        box_fields: Mapping[str, type] | None = None,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        """Columns that are not named here are found by their usual names, such as "filename", "class" and "xmin".

        Args:
            path: The file.
            root: The folder that the paths in it start from. By default its own, or the one below it that has them.
            classes: The class names in label order, by default sorted. Boxes of other classes are left out.
            split: The split to read, where a column puts the rows in several. Classes are taken over all rows.
            split_column: That column, or False to read all rows.
            image: The column of the images' paths, which may lack their suffix.
            label: The column of class numbers or names, a list of columns of 0 and 1, or False for none.
            multi_label: True, or their separator, where an image has several labels, in a cell or in several rows.
                `label` is then multi-hot, as for lists and columns of 0 and 1. False says that each row has one class.
            mask: The column of the masks' paths, or False for none.
            values: The id of each number or colour in the masks, or a list of them in class order.
            boxes: Four columns of numbers, one column of lists, or False for none.
            box_format: Two corners ("xyxy"), a corner and a size ("xywh"), or the centre and a size ("cxcywh").
            fields: Further columns of each image, with their types, as in `{"weight": float}`.
            box_fields: Further columns of each box, with their types.
            storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
            urls: Whether to fetch the URLs in its annotations that lie outside the root.
        """
        classes, path = checked_classes(classes), existing_file(path)
        fields, box_fields = _checked_fields("fields", fields), _checked_fields("box_fields", box_fields)
        draft = Draft(path, paths.folder_of(path) if root is None else existing_folder(root))
        draft.files.append(path)
        others = {plain(name) for name in (*column_names(image, label, mask), *box_fields)}
        # A column of splits that is asked for as a field, with no split named, is the caller's to use.
        others |= set() if split else set(map(plain, fields))
        asked = others | set(map(plain, (*column_names(boxes, split_column), *fields)))
        with collector_paused():
            sheet = self._read(path, USUAL_NAMES | SPLIT_NAMES | asked)
            if boxes is not False or label is None:
                refuse_label_studio(sheet)
            sheet = unnested(sheet, set(map(plain, fields)), label, boxes)
            by_split = SplitColumn(sheet, split_column, others)
            roles = Roles(sheet, by_split.key, image, label, mask, boxes, box_format, fields, box_fields)
            if multi_label and roles.box:
                raise ValueError(f"multi_label is for the labels of whole images. Leave it out, as {path} has boxes.")
            table = Table(draft, roles)
            for row, is_wanted in progress(by_split.rows(split), "rows"):
                (table.add if is_wanted else table.add_classes)(row)
            draft.unread += [f"{os.path.basename(path)}: the column {name!r}" for name in roles.unread]
            locate_images(draft, table.place_of_sample, root is None, split)
            advice = "Pass the folder that its paths start from as root=, or another column as image=."
            draft.look_for_images(_NO_UPLOADS if "annotationid" in sheet.names else advice)

            objects = None
            if roles.box:
                classes, objects = _objects(table, classes, roles.box_format, box_fields)
            found = ImageLabels(classes or []) if roles.box else _image_labels(table, classes, multi_label)
            found, kept = merged(draft, found, multi_label, table.place_of_sample, table.per_image)
        per_image = [table.per_image[row] for row in kept]
        extras = {name: [facts.get(name) for facts in per_image] for name in (*fields, *roles.captions)}
        masks = [facts.get("mask", "") for facts in per_image] if roles.mask else None
        super().__init__(
            draft,
            found.classes,
            labels=found.labels,
            label_sets=found.sets,
            masks=masks,
            values=values,
            objects=objects,
            extras=extras,
        )

    def _read(self, path: str, known: Collection[str]) -> Sheet:
        raise NotImplementedError


class CSV(_Manifest):
    """A table with a header, and a row for each image or for each box. The rows of one image's boxes make one sample.

    Samples have `image` and `path` (the file's path), and from the columns `label`, `mask`, or `boxes` and `labels`.
    A column of captions, such as `text`, is passed on. RetinaNet's rows (path, x1, y1, x2, y2, class) need no header.
    """

    def _read(self, path: str, known: Collection[str]) -> Sheet:
        return csv_sheet(path, known)


class JSONLines(_Manifest):
    """A JSON object on each line, whose keys are read like the columns of `CSV`.

    `boxes` and `labels` may be lists, or lie within one key, as in the `objects` of Hugging Face's metadata.jsonl.
    """

    def _read(self, path: str, known: Collection[str]) -> Sheet:
        return json_sheet(path)


def splits(path: PathLike, split_column: Choice = None) -> list[str]:
    """The splits that a column of this table names, in the order of its rows. Empty if it has no such column."""
    path = existing_file(path)
    with collector_paused():
        try:
            is_json = path.lower().endswith((".jsonl", ".ndjson", ".json"))
            sheet = json_sheet(path) if is_json else csv_sheet(path, USUAL_NAMES | SPLIT_NAMES)
        except ValueError:  # the source will say why, or be told the names of the columns
            return []
        return SplitColumn(sheet, split_column, set()).splits


def _image_labels(table: Table, classes: list[str] | None, multi_label: MultiLabel) -> ImageLabels:
    if table.label == "choice" and multi_label is True:  # Label Studio writes one choice bare, spaces and all
        multi_label = "|"
    if table.label:
        return read_cells(table.draft, table.labels + table.other_labels, table.place, classes, multi_label)
    if not table.class_columns:
        return ImageLabels(classes or [])
    names = list(table.class_columns.values())
    if classes is None and not all(map(str.isdecimal, names)):  # the column "10" is class 10, wherever it stands
        classes = checked_classes(names)
    sets = [table.marked.get(sample, []) for sample in range(len(table.sizes))]
    return read_sets(table.draft, sets, table.place, classes, multi_label, names)


def _objects(
    table: Table, classes: list[str] | None, box_format: BoxFormat, box_fields: Mapping[str, type]
) -> tuple[list[str], Objects]:
    draft, owners = table.draft, table.owners
    if table.label:
        classes, labels = numbered(
            draft, table.labels, owners, table.place, classes, table.other_labels, leave_out=True
        )
    else:  # one kind of object
        classes, labels = classes or ["object"], [0] * len(owners)
    further: dict[str, NDArray[np.generic]] = {
        name: np.array(table.box_values[name], kind) for name, kind in box_fields.items()
    }
    objects = Objects(draft, table.sizes, owners, corners(table.boxes, box_format), labels, table.place, further)
    objects.refuse_relative(draft.origin)
    return classes, objects


def _checked_fields(argument: str, fields: Mapping[str, Kind] | None) -> Mapping[str, Kind]:
    if fields is not None and (not isinstance(fields, Mapping) or _RESERVED.intersection(fields)):
        raise ValueError(f"{argument} must map columns other than {sorted(_RESERVED)} to their types: {fields!r}.")
    return fields or {}

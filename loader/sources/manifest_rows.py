"""Gathering the rows of a manifest into samples."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from runflat.sources.cells import Parser, listed
from runflat.sources.draft import Draft
from runflat.sources.label_sets import NO_LABEL
from runflat.sources.roles import Roles
from runflat.sources.tables import Row
from runflat.sources.text import as_path, class_name, flag, image_size, is_blank, number, shown

_FOUR_NUMBERS = re.compile(r"[\[(]? *" + "[ ,;]+".join([r"([-+.\deE]+)"] * 4) + r" *[\])]?")


class Table:
    def __init__(self, draft: Draft, roles: Roles) -> None:
        self.draft = draft
        self.image, self.label, self.mask, self.box = roles.image, roles.label, roles.mask, roles.box
        self.class_columns, self.size = roles.class_columns, roles.size
        self.fields, self.box_fields, self.captions = roles.fields, roles.box_fields, roles.captions
        self.has_targets = bool(self.label or self.class_columns or self.mask or self.box)

        self.sample_of: dict[str, int] = {}
        self.per_image: list[dict[str, Any]] = []
        self.sizes: list[tuple[int, int]] = []
        self.first_lines: list[int] = []
        # These have an entry for each box, or without boxes for each sample.
        self.owners: list[int] = []
        self.lines: list[int] = []
        self.labels: list[str] = []
        self.boxes: list[list[float]] = []
        self.box_values: dict[str, list[object]] = {name: [] for name in self.box_fields}
        self.marked: dict[int, list[str]] = {}  # each sample's classes, where those have a column each
        self.other_labels: list[str] = []  # of other splits

    def place(self, entry: int) -> str:
        return f"{self.draft.origin}:{self.lines[entry]}"

    def place_of_sample(self, sample: int) -> str:
        return f"{self.draft.origin}:{self.first_lines[sample]}"

    def add_classes(self, row: Row) -> None:
        """For a row of another split, so that all splits number their classes alike."""
        if self.label and not row.error and (cell := row.cells.get(self.label)) is not None:
            with contextlib.suppress(ValueError):
                self.other_labels += map(class_name, listed(cell) if self.box else [cell])

    def add(self, row: Row) -> None:
        place = f"{self.draft.origin}:{row.line}"
        name = row.cells.get(self.image)
        if type(name) is int:  # an id
            name = str(name)
        image = as_path(name) if isinstance(name, str) and not is_blank(name) else place
        sample = self.sample_of.setdefault(image, len(self.sizes)) if self.box else len(self.sizes)
        if is_new := sample == len(self.sizes):
            self.draft.add(image)
            self.sizes.append((0, 0))
            self.first_lines.append(row.line)
            self.per_image.append({})
        label = row.cells.get(self.label) if self.label and not row.error and image != place else None
        if not self.box:
            self._add_entry(sample, row, label)
        try:
            if row.error or image == place:
                raise ValueError(row.error or f"{shown(name)} is not the path of an image")
            values = {name: _cell(row, column, parse) for name, (column, parse) in self.fields.items()}
            for key in self.captions:  # beside other targets, some images may have none
                values[key] = (row.cells.get(key) or "") if self.has_targets else _cell(row, key, lambda text: text)
            if self.class_columns:
                self.marked[sample] = [name for key, name in self.class_columns.items() if _cell(row, key, flag)]
            if self.mask:
                values["mask"] = _cell(row, self.mask, _mask_path)
            if not is_new and repr(values) != repr(self.per_image[sample]):
                raise ValueError(
                    f"it has {shown(values)}, but an earlier row of its image {shown(self.per_image[sample])}"
                )
            self.per_image[sample] = values
            if self.box:
                self._add_size(sample, image_size(*map(row.cells.get, self.size)) if all(self.size) else (0, 0))
                self._add_boxes(sample, row)
        except ValueError as error:
            self.draft.fail(sample, place, error)
            # Its classes still count, or one bad number could renumber the others.
            for name in (label if isinstance(label, list) else [label]) if self.box else ():
                self._add_entry(sample, row, name)
                self.boxes.append([0, 0, 0, 0])
                for column_values in self.box_values.values():
                    column_values.append(0)

    def _add_entry(self, sample: int, row: Row, label: object) -> None:
        self.owners.append(sample)
        self.lines.append(row.line)
        self.labels.append(NO_LABEL if label is None else class_name(label))

    def _add_size(self, sample: int, size: tuple[int, int]) -> None:
        if any(size) and any(self.sizes[sample]) and size != self.sizes[sample]:
            raise ValueError(
                f"the image's height and width are {size} here, but {self.sizes[sample]} on an earlier row"
            )
        self.sizes[sample] = max(size, self.sizes[sample])

    def _add_boxes(self, sample: int, row: Row) -> None:
        if len(self.box) == 1 and self.box[0] not in row.cells:  # more likely misspelled than empty
            raise ValueError(f"it has no {self.box[0]!r}; an image without objects needs an empty list")
        cells = [row.cells.get(column) for column in self.box]
        label = row.cells.get(self.label or "")
        boxes: list[Any] = [] if all(map(is_blank, cells)) else [cells] if cells[1:] else _numbers(cells[0])
        if cells[1:] and isinstance(cells[0], list):  # a list for each coordinate
            boxes = [
                list(box) for box in zip(*(_for_each(cells[0], cell, "coordinates") for cell in cells), strict=True)
            ]
        if boxes and not isinstance(boxes[0], list):
            boxes = [boxes]
        if not all(isinstance(box, list) and len(box) == 4 for box in boxes):
            raise ValueError(f"a box must have four numbers: {shown(boxes)}")
        boxes = [[number(value) for value in box] for box in boxes]
        labels = _for_each(boxes, label, "labels") if self.label else [None] * len(boxes)
        values = {
            name: [parse(value) for value in _for_each(boxes, row.cells.get(column), f"values of {name}")]
            for name, (column, parse) in self.box_fields.items()
        }
        self.boxes += boxes
        for label in labels:
            self._add_entry(sample, row, label)
        for name in values:
            self.box_values[name] += values[name]


def _cell(row: Row, column: str, parse: Parser) -> object:
    try:
        if row.cells.get(column) is None:
            raise ValueError("the value is missing")
        return parse(row.cells[column])
    except (ValueError, TypeError) as error:
        raise ValueError(f"in the column {column!r}, {error}") from None


def _mask_path(value: object) -> str:
    if not isinstance(value, str) or is_blank(value):
        raise ValueError(f"{shown(value)} is not the path of a mask")
    return as_path(value)


def _numbers(cell: object) -> list[Any]:
    """A box or boxes. One box may also be written as "1 2 3 4" or "1,2,3,4"."""
    if isinstance(cell, str) and (match := _FOUR_NUMBERS.fullmatch(cell)):
        return list(match.groups())
    return listed(cell)


def _for_each(boxes: Sequence[object], cell: object, what: str) -> list[object]:
    if len(values := listed(cell)) != len(boxes):
        raise ValueError(f"it has {len(boxes)} boxes, but {len(values)} {what}")
    return values

"""Gathering the rows of a manifest into samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runflat.nesting import parse_json
from runflat.sources.columns import Choice, Columns
from runflat.sources.draft import Draft
from runflat.sources.objects import BoxFormat
from runflat.sources.tables import Row
from runflat.sources.text import as_path, class_name, flag, image_size, is_blank, number, plain, shown, whole_number

Parser = Callable[[Any], object]


def _integer(value: object) -> int:
    if not -(2**63) <= (whole := whole_number(value)) < 2**63:
        raise ValueError(f"{shown(value)} is too large for an array of integers")
    return whole


# As they are, bool("0") is true and int(2.5) is 2.
_STRICT_PARSERS: dict[Parser, Parser] = {bool: flag, int: _integer, float: number}


class Table:
    def __init__(
        self,
        draft: Draft,
        columns: Columns,
        image: str | None,
        label: Choice,
        mask: Choice,
        boxes: Sequence[str] | Choice,
        box_format: BoxFormat | None,
        fields: Mapping[str, Parser],
        box_fields: Mapping[str, type],
    ) -> None:
        self.draft = draft
        self.fields = {name: (columns.named(name), _STRICT_PARSERS.get(kind, kind)) for name, kind in fields.items()}
        self.box_fields = {
            name: (columns.named(name), _STRICT_PARSERS.get(kind, kind)) for name, kind in box_fields.items()
        }
        taken = [plain(name) for name in (*fields, *box_fields, image, label, mask) if name]
        self.image = columns.find("image", image, taken) or ""
        if not self.image:
            raise ValueError(f"{draft.origin} has no image column among {columns.header}. Name it with image=.")
        self.label, self.mask = columns.find("label", label, taken), columns.find("mask", mask, taken)
        self.box = columns.boxes(boxes, box_format)
        if box_fields and not self.box:
            raise ValueError(f"{draft.origin} has no boxes for box_fields. Name their columns with boxes=.")
        # Beside a box that has a size of its own, a bare "width" may be the box's.
        unclear = (*self.box, "width", "height") if {"width", "height"} & set(self.box) else self.box
        self.size = [columns.find(side, None, unclear) or "" for side in ("height", "width")]

        self.sample_of: dict[str, int] = {}
        self.per_image: list[dict[str, Any]] = []
        self.sizes: list[tuple[int, int]] = []
        # These have an entry for each box, or without boxes for each sample.
        self.owners: list[int] = []
        self.lines: list[int] = []
        self.labels: list[str] = []
        self.boxes: list[list[float]] = []
        self.box_values: dict[str, list[object]] = {name: [] for name in box_fields}

    def place(self, entry: int) -> str:
        return f"{self.draft.origin}:{self.lines[entry]}"

    def add(self, row: Row) -> None:
        place = f"{self.draft.origin}:{row.line}"
        name = row.cells.get(self.image)
        image = as_path(name) if isinstance(name, str) and not is_blank(name) else place
        sample = self.sample_of.setdefault(image, len(self.sizes)) if self.box else len(self.sizes)
        if is_new := sample == len(self.sizes):
            self.draft.add(image)
            self.sizes.append((0, 0))
            self.per_image.append({})
        label = None if row.error or image == place else row.cells.get(self.label or "")
        if not self.box:
            self._add_entry(sample, row, label)
        try:
            if row.error or image == place:
                raise ValueError(row.error or f"{shown(name)} is not the path of an image")
            values = {name: _cell(row, column, parse) for name, (column, parse) in self.fields.items()}
            if self.mask:
                values["mask"] = _cell(row, self.mask, _mask_path)
            if not is_new and repr(values) != repr(self.per_image[sample]):
                raise ValueError(
                    f"it has {shown(values)}, but an earlier row of its image {shown(self.per_image[sample])}"
                )
            self.per_image[sample] = values
            if self.box:
                self._add_size(sample, image_size(*map(row.cells.get, self.size)))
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
        self.labels.append("" if label is None else class_name(label))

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
        boxes: list[Any] = [] if all(map(is_blank, cells)) else [cells] if cells[1:] else _listed(cells[0])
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


def _listed(value: object) -> list[object]:
    """A cell's values. CSV holds a list as its JSON."""
    if isinstance(value, str) and value.startswith("["):
        try:
            value = parse_json(value)
        except ValueError:
            raise ValueError(f"{shown(value)} is not a JSON list") from None
    return value if isinstance(value, list) else [] if is_blank(value) else [value]


def _for_each(boxes: Sequence[object], cell: object, what: str) -> list[object]:
    if len(values := _listed(cell)) != len(boxes):
        raise ValueError(f"it has {len(boxes)} boxes, but {len(values)} {what}")
    return values

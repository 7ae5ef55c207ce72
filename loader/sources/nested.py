"""Columns that hold an image's objects, such as Hugging Face's `objects`."""

from collections.abc import Iterator, Sequence
from typing import Any

from runflat.sources.cells import is_empty, parsed
from runflat.sources.columns import BOX_COLUMNS, BOX_NAMES, LABEL_NAMES, Choice, column_names
from runflat.sources.tables import Row, Sheet
from runflat.sources.text import plain, shown

MAX_INNER_COLUMNS = 1000


def refuse_label_studio(sheet: Sheet) -> None:
    """Its regions are in percent, may be turned, and mix with other kinds of result."""
    for key, cells in sheet.examples.items():
        if any(_is_nested(cell) and ("original_width" in str(cell) or "from_name" in str(cell)) for cell in cells):
            raise ValueError(
                f"{sheet.path} has Label Studio's own results in the column {sheet.names[key]!r}, which are not "
                "supported. Export boxes and polygons as COCO, YOLO or Pascal VOC XML, and choices as CSV."
            )


def unnested(sheet: Sheet, taken: set[str], label: Choice | Sequence[str], boxes: Choice | Sequence[str]) -> Sheet:
    """With a column for each thing that the objects have, such as "objects.bbox", in place of theirs."""
    free = [key for key in sheet.names if key not in taken]
    named = [
        name.partition(".") for name in column_names(boxes, label) if "." in name and plain(name) not in sheet.names
    ]
    if named:
        wanted, holders = {plain(named[0][2])}, [key for key in free if key == plain(named[0][0])]
    else:
        # Boxes in columns of their own come first, or one odd row could hide those of all others.
        look = boxes is not False and not any(sheet.names.keys() >= set(names) for names in BOX_COLUMNS)
        wanted, holders = BOX_NAMES, [key for key in free if look and _holds(sheet, key, BOX_NAMES)]
        if not holders and label is None and not LABEL_NAMES.intersection(sheet.names):
            wanted, holders = LABEL_NAMES, [key for key in free if boxes is None and _holds(sheet, key, LABEL_NAMES)]
    if len(holders) != 1:
        return sheet
    [outer] = holders
    names = {key: name for key, name in sheet.names.items() if key != outer}
    keys: dict[str, str] = {}
    rows = []
    for row in sheet.rows():
        try:
            if outer not in row.cells:  # more likely misspelled than empty
                raise ValueError(f"it has no {sheet.names[outer]!r}; an image without objects needs an empty list")
            inner = _by_name(row.cells[outer])
            if inner and not wanted.intersection(map(plain, inner)):
                raise ValueError(f"{shown(row.cells[outer])} lacks the keys of the other rows")
        except ValueError as error:
            rows.append(Row(row.line, row.cells, row.error or str(error)))
            continue
        for name in inner:
            if name not in keys and len(keys) < MAX_INNER_COLUMNS:
                keys[name] = f"{outer}.{plain(name)}"
                names.setdefault(keys[name], f"{sheet.names[outer]}.{name}")
        rows.append(Row(row.line, row.cells | {keys[name]: inner[name] for name in inner if name in keys}, row.error))
    if not keys:  # only background, which must have the fields of the other splits
        keys = {name: f"{outer}.{name}" for name in ("bbox", "category")}
        names |= {key: key for key in keys.values()}
    empty: dict[str, object] = {key: [] for key in keys.values()}

    def filled() -> Iterator[Row]:
        return (Row(row.line, empty | row.cells, row.error) for row in rows)

    return Sheet(sheet.path, names, filled)


def _is_nested(cell: object) -> bool:
    if isinstance(cell, str):
        return cell.lstrip("[ \n").startswith("{")
    return isinstance(cell, dict) or (isinstance(cell, list) and any(isinstance(entry, dict) for entry in cell))


def _holds(sheet: Sheet, key: str, wanted: set[str]) -> bool:
    for cell in filter(_is_nested, sheet.examples.get(key, ())):
        try:
            if wanted.intersection(map(plain, _by_name(cell))):
                return True
        except ValueError:
            continue
    return key == "objects" and key not in sheet.examples


def _by_name(cell: Any) -> dict[str, object]:
    """From a dict of lists, or a list of dicts."""
    if is_empty(cell):
        return {}
    value = parsed(cell) if isinstance(cell, str) else cell
    if isinstance(value, dict):
        return value
    if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
        raise ValueError(f"{shown(cell)} is not a list of objects")
    if len(names := dict.fromkeys(name for entry in value for name in entry)) > MAX_INNER_COLUMNS:
        raise ValueError(f"its objects have more than {MAX_INNER_COLUMNS:,} different keys")
    return {name: [entry.get(name) for entry in value] for name in names}

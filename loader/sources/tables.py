"""The rows of CSV and JSON Lines files."""

import contextlib
import csv
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from runflat.nesting import parse_json
from runflat.sources.cells import is_empty
from runflat.sources.files import IMAGE_SUFFIXES
from runflat.sources.text import is_number, number, plain, read_lines, read_text, shown

_DELIMITERS = ",;\t| "
_HEADER_WITHIN = 30  # lines
_EXAMPLES = 100  # rows that tell what a column holds
_RETINANET = ["image", "x1", "y1", "x2", "y2", "class"]


class Row(NamedTuple):
    line: int
    cells: dict[str, object]  # by the column's key
    error: str = ""


class Sheet:
    """A table's columns and rows.

    A column's key is its plain name. One that comes again is "name#2", and one within another is "outer.inner".
    """

    def __init__(self, path: str, names: dict[str, str], rows: Callable[[], Iterable[Row]]) -> None:
        self.path = path
        self.names = names  # as written, by key
        self.rows = rows

    @cached_property
    def examples(self) -> dict[str, list[object]]:
        """The first cells of each column that are not empty. A column that has none is left out."""
        found: dict[str, list[object]] = {}
        missing = set(self.names)
        for count, row in enumerate(self.rows()):
            if count >= _EXAMPLES and not missing:
                break
            for key in () if row.error else self.names if count < _EXAMPLES else list(missing):
                if not is_empty(cell := row.cells.get(key)):
                    found.setdefault(key, []).append(cell)
                    missing.discard(key)
        return found

    @property
    def has_only_classes(self) -> bool:
        """In this file of Roboflow's, a column such as "mask" or "box" is a class like any other."""
        return os.path.basename(self.path).lower() == "_classes.csv"


def csv_sheet(path: str, known: Collection[str]) -> Sheet:
    """The header is the line, and the split of it, with most known names."""
    lines = [line + "\n" for line in read_text(path).split("\n")]
    splits = [
        (position, delimiter, _cells(line, delimiter))
        for position, line in enumerate(lines[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
    ]

    def score(split: tuple[int, str, list[str]]) -> tuple[int, int]:
        # A title may have known words too, but other lines do not have its number of cells.
        alike = sum(other[1] == split[1] and len(other[2]) == len(split[2]) for other in splits)
        found = 0 if any(map(_is_image, split[2])) else len(set(map(plain, split[2])).intersection(known))
        return (found if alike > 1 or split[1] != " " else min(found, 1)), alike

    position, delimiter, header = best = max(splits, key=score)
    if start := _retinanet_start(lines, splits):
        position, delimiter, header = start[0] - 1, start[1], _RETINANET
    elif not score(best)[0]:
        raise ValueError(
            f"{path} has no header that names an image column; it starts with {shown(lines[0].strip())}. "
            "Name the column with image=, or add a header. For lines of a path and a label, use ListFile."
        )
    while not header[-1]:
        header.pop()
    names: dict[str, str] = {}
    for name in header:
        names[_key(name, names)] = name
    return Sheet(path, names, partial(_csv_body, lines, position + 1, delimiter, list(names)))


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))]


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _key(name: str, taken: Collection[str]) -> str:
    return f"{key}#{len(taken)}" if (key := plain(name)) in taken else key


def _retinanet_start(lines: list[str], splits: list[tuple[int, str, list[str]]]) -> tuple[int, str] | None:
    """The first line and the delimiter, if there is no header and the rows are path, x1, y1, x2, y2, class."""

    def is_box(cells: list[str]) -> bool:
        if len(cells) != 4 or not all(map(is_number, cells)):
            return False
        return number(cells[0]) < number(cells[2]) and number(cells[1]) < number(cells[3])

    for delimiter in _DELIMITERS:
        wide = (
            (position, cells)
            for position, used, cells in splits
            if used == delimiter and len(cells) >= 6 and (_is_image(cells[0]) or sum(map(bool, cells)) > 1)
        )
        position, first = next(wide, (0, [""]))
        if _is_image(first[0]):
            rows = [cells for line in lines[position : position + 1000] if any((cells := _cells(line, delimiter))[1:])]
            fitting = [cells for cells in rows if is_box(cells[1:5]) and any(cells[5:6]) and not any(cells[6:])]
            # If the last four are boxes as well, the class may come first.
            if 2 * len(fitting) >= len(rows) and not all(is_box(cells[2:6]) for cells in fitting):
                return position, delimiter
    return None


def _csv_body(lines: list[str], start: int, delimiter: str, keys: list[str]) -> Iterator[Row]:
    header = [key.partition("#")[0] for key in keys]
    for line, cells, error in _records(lines, start, delimiter):
        cells = [cell.strip() for cell in cells]
        if not any(cells):
            continue
        if not _is_image(cells[0]) and plain(cells[0]) == header[0] and list(map(plain, cells))[: len(keys)] == header:
            continue  # joined files repeat the header
        if len(cells) != len(keys):
            if cells[0].startswith("#"):
                continue
            # With a cell too many or too few, the others may be in the wrong columns.
            if any(cells[len(keys) :]) or (len(cells) < len(keys) and sum(map(bool, cells)) > 1):
                error = error or f"the row has {len(cells)} cells, but the header has {len(keys)}"
        yield Row(line, dict(zip(keys, cells, strict=False)), error)


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str], str]]:
    """A quote that is never closed would swallow the lines after it, so reading starts again on the next one."""
    while start < len(lines):
        source = (lines[position] for position in range(start, len(lines)))
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
        done = 0
        try:
            for cells in reader:
                yield start + done + 1, cells, ""
                done = reader.line_num
            return
        except csv.Error as error:
            start += done + 1
            line = lines[start - 1]
            cause = "a quote is not closed where its cell ends"
            if "field limit" in str(error) and len(line) > csv.field_size_limit():
                cause = f"a cell has more than {csv.field_size_limit():,} characters, which takes JSONLines"
            yield start, line.replace('"', "").split(delimiter), cause


def json_sheet(path: str) -> Sheet:
    """Its columns are the names that any line has."""
    rows = []
    keys: dict[str, str] = {}
    names: dict[str, str] = {}
    for line_number, record in _json_records(path):
        if not isinstance(record, dict):
            cause = record if isinstance(record, ValueError) else f"it is a {type(record).__name__}"
            rows.append(Row(line_number, {}, f"the line is not a JSON object: {getattr(cause, 'msg', cause)}"))
            continue
        try:
            cells = {keys[name]: value for name, value in record.items()}
        except KeyError:
            taken = {keys[name] for name in record if name in keys}
            for name in record:
                taken.add(key := keys.setdefault(name, _key(name, taken)))
                names.setdefault(key, name)
            cells = {keys[name]: value for name, value in record.items()}
        rows.append(Row(line_number, cells))
    if not names:
        raise ValueError(
            f"{path} has no line that is a JSON object. Write one on each line; for a COCO file, use COCO."
        )
    return Sheet(path, names, lambda: rows)


def _json_records(path: str) -> Iterator[tuple[int, object]]:
    """Each line's value or error. The file may also be one JSON list, whose entries then count as its lines."""
    for count, (line_number, line) in enumerate(read_lines(path)):
        if not count and line.startswith("["):
            with contextlib.suppress(ValueError):
                yield from enumerate(parse_json(read_text(path)), 1)
                return
        try:
            yield line_number, parse_json(line.rstrip(","))
        except ValueError as error:
            if not line.startswith(("#", "//")):
                yield line_number, error

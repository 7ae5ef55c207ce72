"""The rows of CSV and JSON Lines files."""

import csv
from collections.abc import Collection, Iterator
from typing import NamedTuple

from runflat.nesting import parse_json
from runflat.sources.text import plain, read_lines, read_text, shown

_DELIMITERS = ",;\t| "
_HEADER_WITHIN = 30  # lines


class Row(NamedTuple):
    line: int
    cells: dict[str, object]  # by plain name
    error: str = ""


def csv_rows(path: str, known: Collection[str]) -> tuple[list[str], Iterator[Row]]:
    """The header's plain names, and the rows. The header is the line, and the split of it, with most known names."""
    lines = [line + "\n" for line in read_text(path).split("\n")]
    splits = [
        (position, delimiter, [plain(cell) for cell in cells])
        for position, line in enumerate(lines[:_HEADER_WITHIN])
        for delimiter in _DELIMITERS
        for cells in csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    ]

    def score(split: tuple[int, str, list[str]]) -> tuple[int, int]:
        # A title may have known words too, but other lines do not have its number of cells.
        alike = sum(other[1] == split[1] and len(other[2]) == len(split[2]) for other in splits)
        found = len(set(split[2]).intersection(known))
        return (found if alike > 1 or split[1] != " " else min(found, 1)), alike

    position, delimiter, header = max(splits, key=score)
    if not set(header).intersection(known):
        raise ValueError(
            f"{path} has no header that names an image column; it starts with {shown(lines[0].strip())}. "
            "Name the column with image=, or add a header. For lines of a path and a label, use ListFile."
        )
    while not header[-1]:
        header.pop()
    return header, _csv_body(lines, position + 1, delimiter, header)


def _csv_body(lines: list[str], start: int, delimiter: str, header: list[str]) -> Iterator[Row]:
    for line, cells, error in _records(lines, start, delimiter):
        cells = [cell.strip() for cell in cells]
        filled = sum(map(bool, cells))
        if not filled or (plain(cells[0]) == header[0] and list(map(plain, cells))[: len(header)] == header):
            continue  # joined files repeat the header
        if cells[0].startswith("#") and len(cells) != len(header):
            continue
        # With a cell too many or too few, the others may be in the wrong columns.
        if any(cells[len(header) :]) or (len(cells) < len(header) and filled > 1):
            error = error or f"the row has {len(cells)} cells, but the header has {len(header)}"
        yield Row(line, dict(zip(header, cells, strict=False)), error)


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


def json_rows(path: str) -> tuple[list[str], list[Row]]:
    """The plain names that any line has, and the rows."""
    rows = []
    names: dict[str, str] = {}
    for line_number, line in read_lines(path):
        try:
            record = parse_json(line.rstrip(","))
            if not isinstance(record, dict):
                raise ValueError(f"it is a {type(record).__name__}")
        except ValueError as error:
            if not line.startswith(("#", "//")):
                rows.append(Row(line_number, {}, f"the line is not a JSON object: {getattr(error, 'msg', error)}"))
            continue
        names.update({name: plain(name) for name in record if name not in names})
        rows.append(Row(line_number, {names[name]: value for name, value in record.items()}))
    if not names:
        raise ValueError(
            f"{path} has no line that is a JSON object. Write one on each line; for a COCO file, use COCO."
        )
    return list(dict.fromkeys(names.values())), rows

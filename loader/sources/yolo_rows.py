"""The rows of YOLO label files, and the boxes, polygons and poses that they stand for."""

import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.files import progress
from runflat.sources.objects import corners
from runflat.sources.text import class_name, is_number, number, read_text, shown

RowFormat = Literal["box", "polygon"]
Values = NDArray[np.float64]
ADVICE = "A row is a class, then the centre, width and height as shares of the image's size. Correct or remove it."
_LARGEST = 1e30  # times an image's size, it is still finite in float32
_NOT_DOTA = "it is not four corners and a name, as the other rows are"
_COMMENTS = ("#", "imagesource:", "gsd:")  # the last two are DOTA's


class Rows:
    """The different rows of each file. They are kept as plain numbers, and those of one length are judged together.

    DOTA's rows have four corners in pixels, a class name and a flag. Each is kept as a polygon, and is in `named`.
    """

    def __init__(self, draft: Draft, files: Sequence[str | None]) -> None:
        self._draft, self._files = draft, files
        self.named: dict[int, tuple[str, bool]] = {}  # by row: the class, and whether the object is difficult
        values, lengths, lines, counts = array("d"), array("q"), array("q"), [0] * len(files)
        paths.read_ahead(filter(None, files))
        for sample, file in enumerate(progress(files, "files")):
            if file and (rows := self._read(sample, file, len(lines))):
                counts[sample] = len(rows)
                lines.extend(rows.values())
                lengths.extend(map(len, rows))
                values.fromlist([value for row in rows for value in row])
        self.values = np.array(values, np.float64)
        self.owners = np.repeat(np.arange(len(files)), counts)
        self._lines, self._lengths = np.array(lines, np.int64), np.array(lengths, np.int64)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.numbers = self.values[self._starts]  # of the classes
        self._keep_one_kind()

    def _keep_one_kind(self) -> None:
        """Most files decide whether the rows are DOTA's, so that one stray word cannot change the dataset."""
        is_named = np.isin(np.arange(len(self.owners)), list(self.named))
        if not self.named or 2 * len(set(self.owners[is_named].tolist())) <= len(set(self.owners.tolist())):
            for row, (name, _) in self.named.items():
                self.fail(row, f"{shown(name)} is not a number")
            self.named = {}
        for row in np.flatnonzero(~is_named).tolist() if self.named else ():
            self.fail(row, _NOT_DOTA, "Correct or remove it.")
            self.named[row] = self.named[int(is_named.argmax())]  # so that its number makes no class

    def _read(self, sample: int, path: str, first_row: int) -> dict[tuple[float, ...], int]:
        """The different rows, with their line numbers."""
        draft = self._draft
        try:
            text = read_text(path)
        except (OSError, ValueError) as error:
            draft.fail(sample, path, f"it cannot be read: {error}", "")
            return {}
        rows: dict[tuple[float, ...], int] = {}
        named: dict[str, float] = {}
        tags, titles = {}, []
        lines = map(_split if "," in text or ";" in text else str.split, text.split("\n"))
        for line_number, cells in enumerate(lines, 1):
            if not cells:
                continue
            if len(cells) > 8 and _is_dota(cells, path):
                flagged = len(cells) > 9 and cells[-1].isdecimal()
                name = class_name(" ".join(cells[8 : len(cells) - flagged]))
                tags[line_number] = name, flagged and cells[-1] != "0"
                cells = [str(named.setdefault(name, len(named))), *cells[:8]]
            try:
                if rows.setdefault(tuple(map(float, cells)), line_number) != line_number:
                    draft.counts["duplicates"] += 1
            except ValueError:
                if cells[0].startswith(_COMMENTS):
                    continue
                if rows or not _is_title(cells):
                    return self._refuse(sample, line_number, cells)
                titles.append((line_number, cells))
        if titles:
            if not rows:
                return self._refuse(sample, *titles[0])
            draft.counts["title_lines"] += len(titles)
        if tags:
            if other := next((line_number for line_number in rows.values() if line_number not in tags), None):
                draft.fail(sample, f"{path}:{other}", _NOT_DOTA)
                return {}
            self.named.update(enumerate(map(tags.__getitem__, rows.values()), first_row))
        return rows

    def _refuse(self, sample: int, line_number: int, cells: list[str]) -> dict[tuple[float, ...], int]:
        word = next((cell for cell in cells if not is_number(cell)), " ".join(cells))
        self._draft.fail(sample, f"{self._files[sample]}:{line_number}", f"{shown(word)} is not a number", ADVICE)
        return {}

    def place(self, row: int) -> str:
        return f"{self._files[self.owners[row]]}:{self._lines[row]}"

    def fail(self, row: int, cause: object, advice: str = ADVICE) -> None:
        self._draft.fail(self.owners.item(row), self.place(row), cause, advice)

    def _by_length(self) -> Iterator[tuple[NDArray[np.intp], Values]]:
        """The rows of each length, with their values after the class."""
        order = np.argsort(self._lengths, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self._lengths[order])) + 1) if len(order) else ():
            values = self.values[self._starts[rows, None] + np.arange(1, self._lengths[rows[0]])]
            finite = (np.abs(values) < _LARGEST).all(1)
            for row in rows[~finite].tolist():
                self.fail(row, "the row is not made of finite numbers")
            yield rows[finite], values[finite]

    def _fail_joined_boxes(self) -> None:
        """Boxes that have lost the line end between them read as a polygon. Where most rows are polygons, it is one."""
        boxes, longer = (self._lengths == 5).sum(), (self._lengths > 6).sum()
        if boxes and longer:
            joined = [row for rows, values in self._by_length() for row in rows[_are_joined_boxes(values)].tolist()]
            for row in joined if boxes > longer - len(joined) else ():
                self.fail(row, "it seems to be several boxes", 'Give each its own line, or pass rows="polygon".')

    def shapes(self, row_format: RowFormat | None, pose_values: int) -> tuple[Values, NDArray[np.int64], Values]:
        """For each row: its box, the span of its polygon in `values` (empty if it has none), and its pose."""
        total = len(self._lengths)
        boxes, spans, poses = np.zeros((total, 4)), np.zeros((total, 2), np.int64), np.zeros((total, pose_values))
        unread = 0
        if not (row_format or pose_values or self.named):
            self._fail_joined_boxes()
        for rows, values in self._by_length():
            count = values.shape[1]
            is_polygon = count >= 6 and not pose_values and (row_format != "box" or bool(self.named))
            guessed = is_polygon and not (row_format or self.named)
            if guessed and 2 * len(rows) > (self._lengths > 6).sum() and (shape := _pose_shape(values)):
                if 2 * len(rows) > total:
                    raise ValueError(
                        f"The rows of {self._draft.origin}, such as {self.place(rows[0])}, seem to be boxes with "
                        f'keypoints. Pass kpt_shape={shape} if they are, or rows="polygon" if they are polygons.'
                    )
                for row in rows.tolist():
                    self.fail(row, "unlike most rows, it seems to have keypoints", 'Pass rows="box" or rows="polygon".')
                continue
            used = count - count % 2 if is_polygon else 4 + pose_values
            # A whole number at the end is a track id. A fraction may be a confidence, but tools also put that second.
            fits = np.full(len(rows), count == used or (count > used and row_format is not None and not pose_values))
            if count == used + 1:
                fits |= values[:, -1] % 1 == 0
            for row in rows[~fits].tolist():
                self.fail(row, *_wrong_length(count + 1, pose_values))
            if not fits.any():
                continue
            rows, values = rows[fits], values[fits, :used]
            unread += len(rows) * (count > used)
            if is_polygon:
                points = values.reshape(len(rows), -1, 2)
                boxes[rows] = np.hstack([points.min(1), points.max(1)])
                spans[rows] = self._starts[rows, None] + (1, 1 + used)
            else:
                boxes[rows], poses[rows] = corners(values[:, :4], "cxcywh"), values[:, 4:]
        if unread:
            self._draft.unread.append(f"label files: what ends {unread} rows, such as a track id or a confidence")
        return boxes, spans, poses


def _split(line: str) -> list[str]:
    """Commas separate the values, unless something else does: then they are decimal commas."""
    cells = [cell.strip(",") for cell in re.split(r"[\s;]+", line) if cell.strip(",")]
    if len(cells) == 1:
        return [cell for cell in cells[0].split(",") if cell]
    return [str(number(cell)) if "," in cell and is_number(cell) else cell for cell in cells]


def _is_title(cells: list[str]) -> bool:
    return not is_number(cells[0]) and sum(map(is_number, cells)) < 4


def _is_dota(cells: list[str], path: str) -> bool:
    """Where the class is named with a number, only the folder tells."""
    if len(cells) == 10 and "/labeltxt/" in path.lower():
        return is_number(cells[0])
    return not is_number(cells[8]) and all(map(is_number, cells[:8]))


def _wrong_length(count: int, pose_values: int) -> tuple[str, str]:
    if pose_values:
        return f"the row has {count} values, but kpt_shape asks for {5 + pose_values}", ADVICE
    way = f'If the last is a confidence, pass rows="{"box" if count == 6 else "polygon"}".'
    return f"the row has {count} values, but a box has 5, and a polygon 7, 9 or more", way if count > 5 else ADVICE


def _lie_in_image(boxes: Values) -> NDArray[np.bool_]:
    """For each row of N x boxes x 4, whether all its centres and sizes make sense."""
    centres, sides = boxes[..., :2], boxes[..., 2:]
    return np.asarray(((sides > 0) & (abs(centres - 0.5) + sides / 2 < 0.55)).all((1, 2)))


def _are_joined_boxes(values: Values) -> NDArray[np.bool_]:
    """Which rows split into sound boxes, with whole numbers between them or in a zigzag that no outline has."""
    count, found = values.shape[1], np.zeros(len(values), bool)
    if count > 4 and count % 5 == 4:  # joined with a space
        boxes = np.delete(values, np.s_[4::5], 1).reshape(len(values), count // 5 + 1, 4)
        found |= _lie_in_image(boxes) & (values[:, 4::5] % 1 == 0).all(1)
    if count > 4 and count % 4 == 0:  # with none, so that each class became the last digit of the height before it
        points = values.reshape(len(values), count // 2, 2)
        edges = np.roll(points, -1, 1) - points
        is_acute = (edges * np.roll(edges, -1, 1)).sum(2) < 0
        found |= _lie_in_image(values.reshape(len(values), count // 4, 4)) & (is_acute.mean(1) > 0.5)
    return found


def _pose_shape(values: Values) -> tuple[int, int] | None:
    """The kpt_shape with which most of these rows are a box and its keypoints, if they make more sense so."""
    centres, sides, rest = values[:, None, :2], values[:, None, 2:4], values[:, 4:]
    in_image = _lie_in_image(values[:, None, :4])
    for size in (3, 2):
        if rest.shape[1] % size:
            continue
        points = rest.reshape(len(rest), -1, size)
        places, unlabelled = points[..., :2], np.all(points[..., :2] <= 0, 2)
        near = np.all(abs(places - centres) <= 0.6 * sides, 2) | unlabelled
        likely = in_image & (near.mean(1) > 0.8)
        if size == 3:
            flags = points[..., 2]
            likely = np.all(np.isin(flags, (0, 1, 2)), 1) & (likely | np.any(flags == 2, 1))
        else:
            # A small polygon fits too. But its second corner is near its first, and its first is not amid the others.
            apart = np.any(abs(sides - centres) > 0.6 * sides, (1, 2))
            amid = np.all(np.any(places < centres, 1) & np.any(places > centres, 1), 1) & (points.shape[1] == 2)
            likely &= np.mean(likely & (apart | amid | np.any(unlabelled, 1))) > 0.2
        if likely.mean() > 0.7:
            return points.shape[1], size
    return None

"""YOLO: one text file for each image, with a class and a box or polygon on each line, in shares of the size."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from runflat.sources.base import FileSource
from runflat.sources.classes import MAX_UNNAMED_CLASSES, checked_classes, class_number, numbers_in
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, absolute, progress
from runflat.sources.objects import MAX_KEYPOINTS, Objects
from runflat.sources.text import is_number, number, read_lines, shown, whole_number
from runflat.sources.yolo_layout import Settings, add_images, class_names, label_files, read_settings
from runflat.transforms.ops.decode import upright_size

_ADVICE = "A row is a class, then the centre, width and height as shares of the image's size. Correct or remove it."
_LARGEST = 1e30  # times an image's size, it is still finite in float32


class _Row(NamedTuple):
    label: int
    box: tuple[float, ...]
    points: tuple[float, ...]


class YOLO(FileSource):
    """A YOLO dataset. Samples have `image` and `path` (the file's path), `boxes` (corners, in pixels) and `labels`.

    Args:
        path: A dataset YAML, or a folder of images and label files. A YAML with `kpt_shape` adds `keypoints`.
        split: A name such as "train" or "val". It is needed where several splits are on disk.
        classes: The names to keep, in label order. If the dataset has no names, these name its class numbers.
    """

    def __init__(self, path: PathLike, split: str | None = None, classes: Sequence[str] | None = None) -> None:
        classes = checked_classes(classes)
        root, settings = read_settings(absolute(path))
        draft = Draft(absolute(path), root)
        add_images(draft, settings, split)
        files = label_files(draft)
        names = class_names(draft, settings, next(filter(None, files))) or classes
        point_count, point_values, pairs = _pose(draft.origin, settings)

        limit = len(names) if names else MAX_UNNAMED_CLASSES
        owners, line_numbers, rows = [], [], []
        for sample, file in enumerate(progress(files, "files")):
            if file is None:
                draft.counts["missing_label_files"] += 1
                continue
            for row, line_number in _read_file(draft, sample, file, limit, point_count * point_values).items():
                owners.append(sample)
                line_numbers.append(line_number)
                rows.append(row)
        names = names or [str(label) for label in range(max((row.label for row in rows), default=-1) + 1)]
        classes = names if classes is None else classes
        labels = numbers_in(classes, (names[row.label] for row in rows))

        further = {}
        if point_count:
            points = np.array([row.points for row in rows], np.float32).reshape(-1, point_count, point_values)
            if point_values == 2:  # a point at the origin, or before it, is not labelled
                points = np.dstack([points, np.float32(2) * ((points >= 0).all(2) & points.any(2))])
            further["keypoints"] = points
            self.keypoint_pairs = pairs

        def place(row: int) -> str:
            return f"{files[owners[row]]}:{line_numbers[row]}"

        boxes = [row.box for row in rows]
        objects = Objects(draft, [(1, 1)] * len(files), owners, boxes, labels, place, further, _ADVICE)
        super().__init__(draft, classes, objects=objects)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = super().__getitem__(index)
        sample["annotated_size"] = (0, 0)
        if len(sample["boxes"]):
            height, width = upright_size(sample["path"])
            sample["boxes"] *= np.array([width, height, width, height], np.float32)
            if "keypoints" in sample:
                sample["keypoints"] *= np.array([width, height, 1], np.float32)
        return sample


def _pose(origin: str, settings: Settings) -> tuple[int, int, list[tuple[int, int]] | None]:
    """How many keypoints there are, how many values each has, and which of them a flip swaps."""
    try:
        count, values = map(whole_number, settings.get("kpt_shape", (0, 2)))
        flips = [whole_number(index) for index in settings.get("flip_idx", ())]
        if not 0 <= count <= MAX_KEYPOINTS or values not in (2, 3) or (flips and sorted(flips) != list(range(count))):
            raise ValueError
    except ValueError:
        raise ValueError(
            f"{origin}: kpt_shape must be [points, 2 or 3], with at most {MAX_KEYPOINTS:,} points, "
            "and flip_idx list each point once."
        ) from None
    return count, values, [(one, other) for one, other in enumerate(flips) if one < other] if flips else None


def _read_file(draft: Draft, sample: int, path: str, limit: int, pose_values: int) -> dict[_Row, int]:
    """The different rows, with their line numbers."""
    try:
        lines = [(line_number, _split(line)) for line_number, line in read_lines(path) if not line.startswith("#")]
    except (OSError, ValueError) as error:
        draft.fail(sample, path, f"it cannot be read: {error}", "")
        return {}
    start = next((position for position, (_, cells) in enumerate(lines) if not _is_title(cells)), 0)
    draft.counts["title_lines"] += start
    rows: dict[_Row, int] = {}
    for line_number, cells in lines[start:]:
        try:
            row = _read_row(cells, limit, pose_values)
        except ValueError as error:
            draft.fail(sample, f"{path}:{line_number}", error, _ADVICE)
            return {}
        draft.counts["duplicates"] += row in rows
        rows.setdefault(row, line_number)
    return rows


def _split(line: str) -> list[str]:
    """Commas separate the values, unless something else does: then they are decimal commas."""
    if "," not in line and ";" not in line:
        return line.split()
    cells = [cell.strip(",") for cell in re.split(r"[\s;]+", line) if cell.strip(",")]
    return cells if len(cells) > 1 else [cell for cell in line.split(",") if cell]


def _is_title(cells: list[str]) -> bool:
    return not is_number(cells[0]) and sum(map(is_number, cells)) < 4


def _read_row(cells: list[str], limit: int, pose_values: int) -> _Row:
    label = class_number(cells[0], limit)
    values = [number(cell) for cell in cells[1:]]
    if not sum(map(abs, values)) < _LARGEST:  # min and max would hide a NaN
        raise ValueError(f"{shown(' '.join(cells))} is not made of finite numbers")
    if len(values) == 4 + pose_values:
        x, y, width, height = values[:4]
        return _Row(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), tuple(values[4:]))
    if pose_values or len(values) < 6 or len(values) % 2:
        expected = f"kpt_shape asks for {5 + pose_values}" if pose_values else "a box has 5, and a polygon 7, 9 or more"
        raise ValueError(f"the row has {len(cells)} values, but {expected}")
    xs, ys = values[::2], values[1::2]
    return _Row(label, (min(xs), min(ys), max(xs), max(ys)), ())

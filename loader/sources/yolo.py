"""YOLO: one text file for each image, with a class and a box or polygon on each line, in shares of the size."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.sources import paths
from runflat.sources.base import collector_paused
from runflat.sources.classes import MAX_UNNAMED_CLASSES, class_number, numbers_in
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, absolute, walk
from runflat.sources.objects import LEFT_OUT, MAX_KEYPOINTS, Objects
from runflat.sources.outlines import Masks, OutlineSource, classes_to_read, ordinary_classes
from runflat.sources.text import plain, shown, whole_number
from runflat.sources.yolo_labels import label_files
from runflat.sources.yolo_layout import Settings, add_images, read_settings
from runflat.sources.yolo_names import Names
from runflat.sources.yolo_rows import ADVICE, RowFormat, Rows
from runflat.storage.urls import StorageOptions


class YOLO(OutlineSource):
    """A YOLO dataset. Samples have `image` and `path` (the file's path), `boxes` (corners, in pixels) and `labels`.

    Polygons and oriented boxes give the upright box around them. DOTA's rows also give `difficult`.

    Args:
        path: A dataset YAML, a Darknet .data file, or a folder of images and label files.
        split: A name such as "train" or "val". It is needed where several splits are on disk.
        classes: The names to keep, in label order. If the dataset has no names, these name its class numbers.
        masks: Whether samples also have `masks`, as N x H x W uint8. With "semantic", they have one `mask` of
            class ids in place of the objects, and `classes` starts with the background.
        kpt_shape: The number of keypoints, and 2 or 3 values for each, which adds `keypoints`. By default the YAML's.
        rows: What long rows are, where that is in doubt: "polygon", or "box" to leave out all that follows the box.
        labels: The name of the folder that has the label files, if it is not labels, labelTxt or Annotations.
        allow_empty: Whether it is meant that every label file is empty.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        urls: Whether to fetch the URLs in its annotations that lie outside the root.
    """

    @paths.opens
    def __init__(
        self,
        path: PathLike,
        split: str | None = None,
        classes: Sequence[str] | None = None,
        *,
        masks: Masks = False,
        kpt_shape: tuple[int, int] | None = None,
        rows: RowFormat | None = None,
        labels: str | None = None,
        allow_empty: bool = False,
        storage_options: StorageOptions | None = None,
        urls: bool = False,
    ) -> None:
        if rows not in (None, "box", "polygon"):
            raise ValueError(f'rows must be "box" or "polygon", not {rows!r}.')
        if labels is not None and (not isinstance(labels, str) or os.sep in labels):
            raise ValueError(f'labels must be the name of a folder, such as "boxes", and not a path: {labels!r}.')
        classes = classes_to_read(classes, masks)
        numbered = ordinary_classes(classes) if classes and masks == "semantic" else classes  # rows have no background
        layout = read_settings(absolute(path))
        draft = Draft(absolute(path), layout.root)
        settings = layout.settings | ({} if kpt_shape is None else {"kpt_shape": kpt_shape})
        point_count, point_values, pairs = _pose(draft.origin, settings)
        with collector_paused():
            add_images(draft, layout, split)
            files = label_files(draft, labels)
            folders = [file and file.rpartition(os.sep)[0] for file in files]
            names = Names(draft, layout, dict.fromkeys(filter(None, folders)), numbered)
            table = Rows(draft, files)
        draft.counts["missing_label_files"] = files.count(None)
        if not (len(table.owners) or draft.errors or allow_empty):
            raise ValueError(
                f"Every label file of {draft.origin} is empty, such as {next(filter(None, files))}. Export it again, "
                "or pass allow_empty=True if all of its images are background."
            )

        boxes, spans, poses = table.shapes(rows, point_count * point_values)
        classes, numbers = _labels(draft, table, folders, names, classes)
        further: dict[str, NDArray[Any]] = {}
        if point_count:
            points = poses.astype(np.float32).reshape(-1, point_count, point_values)
            if point_values == 2:  # a point at the origin, or before it, is not labelled
                points = np.dstack([points, np.float32(2) * ((points >= 0).all(2) & points.any(2))])
            further["keypoints"] = points
            self.keypoint_pairs = pairs
        self._in_shares = not table.named
        sizes = [(1, 1) if self._in_shares else (0, 0)] * len(files)
        if table.named:
            further["difficult"] = np.array([table.named[row][1] for row in range(len(boxes))])
        self._polygons = table.values if masks else None
        if masks:
            if len(spans) and not spans.any():
                raise ValueError(f"{draft.origin} has no polygons. Leave out masks=True.")
            for row in np.flatnonzero(~spans.any(1) & (numbers != LEFT_OUT)).tolist():
                table.fail(row, "it is a box, and has no polygon", "Add one, or leave out masks=True.")
            further["masks"] = spans
        elif spans.any():
            draft.unread.append(f"label files: {spans.any(1).sum()} polygons give only boxes, without masks=True")
        objects = Objects(draft, sizes, table.owners, boxes, numbers, table.place, further, ADVICE)
        if table.named:
            objects.refuse_relative(draft.origin)
        super().__init__(draft, classes, masks, objects)

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = super().__getitem__(index)
        sample["annotated_size"] = (0, 0)
        if self._polygons is None and not (self._in_shares and len(sample["boxes"])):
            return sample
        height, width = self._image_size(sample, sample["path"])
        x, y = (width, height) if self._in_shares else (1, 1)
        sample["boxes"] *= np.array([x, y, x, y], np.float32)
        if "keypoints" in sample:
            sample["keypoints"] *= np.array([x, y, 1], np.float32)
        if self._polygons is not None:
            polygons = (self._polygons[start:end].reshape(-1, 2) * (x, y) for start, end in sample["masks"].tolist())
            shapes = [(position, [polygon.ravel().tolist()]) for position, polygon in enumerate(polygons, 1)]
            return self._with_masks(sample, shapes, (height, width), sample["path"])
        return sample


def _pose(origin: str, settings: Settings) -> tuple[int, int, list[tuple[int, int]] | None]:
    """How many keypoints there are, how many values each has, and which of them a flip swaps."""
    try:
        count, values = map(whole_number, settings.get("kpt_shape", (0, 2)))
        flips = [whole_number(index) for index in settings.get("flip_idx", ())]
        if not 0 <= count <= MAX_KEYPOINTS or values not in (2, 3) or (flips and sorted(flips) != list(range(count))):
            raise ValueError
    except (ValueError, TypeError):
        raise ValueError(
            f"{origin}: kpt_shape must be [points, 2 or 3], with at most {MAX_KEYPOINTS:,} points, "
            "and flip_idx list each point once."
        ) from None
    return count, values, [(one, other) for one, other in enumerate(flips) if one < other] if flips else None


def _labels(
    draft: Draft, table: Rows, folders: Sequence[str | None], names: Names, classes: list[str] | None
) -> tuple[list[str], NDArray[np.int64]]:
    """The classes, and each row's label. A class number means what the names of its own folder say."""
    # Rows are looked up in groups, by their names and their class as it is written.
    lists = list(dict.fromkeys(map(tuple, names.by_folder.values())))
    list_of = {folder: lists.index(tuple(own)) for folder, own in names.by_folder.items()}
    owner_lists = np.array([list_of[folder] if folder else 0 for folder in folders])[table.owners]
    written: list[float | str] = table.numbers.tolist()
    for row, (name, _) in table.named.items():
        written[row] = name
    groups = defaultdict[tuple[int, float | str], list[int]](list)
    for row, key in enumerate(zip(owner_lists.tolist(), written, strict=True)):
        groups[key].append(row)

    found: list[tuple[str, list[int]]] = []
    for (position, label), rows in groups.items():
        try:
            found.append((_name_of(label, lists[position], classes), rows))
        except ValueError as error:
            for row in rows:
                table.fail(row, error)
    if classes is None:
        classes = names.all or _unnamed_classes(draft, table, [name for name, _ in found])
        for name, rows in found if names.declared else ():
            if name not in classes:
                raise ValueError(
                    f"{table.place(rows[0])}: its folder's names file calls this class {name!r}, which is not among "
                    "the dataset's names. Make them agree, remove that file, or choose names from it with classes=."
                )
    labels = np.zeros(len(written), np.int64)
    for label, (_, rows) in zip(numbers_in(classes, (name for name, _ in found)), found, strict=True):
        labels[rows] = label
    return classes, labels


def _name_of(label: float | str, names: Sequence[str], classes: list[str] | None) -> str:
    if not isinstance(label, str):
        number = class_number(label, len(names) or MAX_UNNAMED_CLASSES)
        return names[number] if names else str(number)
    # DOTA's rows have hyphens for the spaces in a name.
    name = label if label in names else next((name for name in names if plain(name) == plain(label)), None)
    if name is None and names and classes is None:
        raise ValueError(f"{shown(label)} is not among the dataset's names")
    return name or label


def _unnamed_classes(draft: Draft, table: Rows, used: list[str]) -> list[str]:
    """The numbers up to the largest. DOTA's names are sorted, with those of the other splits, so that splits agree."""
    if not table.named:
        return [str(label) for label in range(max(map(int, used), default=-1) + 1)]
    files = {paths.join(draft.root, path) for path in walk(draft.root, (".txt",))}.difference(draft.files)
    others = Rows(Draft(draft.origin, draft.root), list(files))
    return sorted({*used, *(name for name, _ in others.named.values())})

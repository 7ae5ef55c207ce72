"""The objects of all images: checked together, then kept in one array for each field, sorted by image."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runflat.sources.draft import Draft
from runflat.transforms.boxes import clipped, have_area, unsound, why_unsound

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]  # two corners; a corner and a size; the centre and a size
LEFT_OUT = -1  # the label of an object whose class is not wanted
MAX_KEYPOINTS = 10_000  # of one object


class Objects:
    def __init__(
        self,
        draft: Draft,
        sizes: Sequence[tuple[int, int]],
        owners: ArrayLike,
        boxes: ArrayLike,
        labels: ArrayLike,
        place: Callable[[int], str],
        further: Mapping[str, NDArray[np.generic]] | None = None,
        advice: str = "Correct or remove it.",
    ) -> None:
        """`sizes` has the height and width of each sample, or (0, 0). The rest has a row for each object.

        `owners` are the objects' samples, and `place` says where an object was written. Samples with unsound boxes
        are failed in the draft.
        """
        self._sizes = np.array(sizes, np.int32).reshape(-1, 2)
        owners, labels = np.asarray(owners, np.int64), np.asarray(labels, np.int64)
        with np.errstate(over="ignore"):  # what is too large becomes infinite, and is reported
            boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
        known = self._sizes[owners, 0] > 0
        heights, widths = np.where(known, self._sizes[owners].T, np.inf)

        wanted = labels != LEFT_OUT
        for row in np.flatnonzero(wanted & unsound(boxes, heights, widths)).tolist():
            draft.fail(owners.item(row), place(row), why_unsound(boxes[row], heights[row], widths[row]), advice)
        usable = ~np.isin(owners, list(draft.errors))
        # Where the size is unknown, Decode must still be able to see that a box is far off.
        boxes = np.where(known[:, None], clipped(boxes, heights, widths), boxes)
        kept = np.flatnonzero(usable & wanted & have_area(boxes))
        kept = kept[np.argsort(owners[kept], kind="stable")]

        per_sample = np.bincount(owners[kept], minlength=len(sizes))
        self._starts = np.concatenate([[0], np.cumsum(per_sample)])
        columns = {"boxes": boxes, "labels": labels, **(further or {})}
        self.columns = {name: np.ascontiguousarray(values[kept]) for name, values in columns.items()}
        self.fields = (*columns, "annotated_size")
        draft.counts["boxes"] = len(kept)
        draft.counts["dropped_boxes"] = int((usable & wanted).sum()) - len(kept)
        draft.counts["other_classes"] = int((usable & ~wanted).sum())
        draft.counts["background"] = int((per_sample == 0).sum()) - len(draft.errors)
        if draft.counts["other_classes"] and not len(kept):
            draft.problems.append(f"No object of {draft.origin} is in classes. Check how the names are spelled.")

    def __getitem__(self, index: int) -> dict[str, object]:
        index = range(len(self._sizes))[index]
        rows = slice(self._starts[index], self._starts[index + 1])
        fields: dict[str, object] = {name: values[rows].copy() for name, values in self.columns.items()}
        fields["annotated_size"] = tuple(self._sizes[index].tolist())
        return fields

    def refuse_relative(self, origin: str) -> None:
        """For formats in pixels. Shares of the image's size would pass every other check, as specks in a corner."""
        boxes = self.columns["boxes"]
        if len(boxes) and boxes.max() < 1.5 and (boxes % 1).any():
            raise ValueError(f"All boxes of {origin} lie between 0 and 1. Multiply them by their image's size.")


def corners(boxes: ArrayLike, box_format: BoxFormat) -> NDArray[np.float64]:
    rows = np.asarray(boxes, np.float64).reshape(-1, 4)
    if box_format == "xyxy":
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        starts = rows[:, :2] - rows[:, 2:] / 2 if box_format == "cxcywh" else rows[:, :2]
        return np.concatenate([starts, starts + rows[:, 2:]], 1)

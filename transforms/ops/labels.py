"""Steps about the labels alone."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

import runflat.transforms.boxes as box_rules
import runflat.transforms.objects as objects
from runflat.transforms.arguments import one_of
from runflat.transforms.base import ANY_IMAGE, Transform
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields

# Each takes a box of its format, as a row, to corners.
_TO_CORNERS = {
    "xyxy": np.eye(4),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_FROM_CORNERS = {name: np.linalg.inv(matrix) for name, matrix in _TO_CORNERS.items()}
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "xyxyn", "xywhn", "cxcywhn"]
BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)


class ConvertBoxes(Transform):
    """Between "xyxy", "xywh" and "cxcywh" in pixels, and "xyxyn", "xywhn" and "cxcywhn" in shares of the image."""

    needs = ANY_IMAGE

    def __init__(self, format: BoxFormat, source: BoxFormat = "xyxy") -> None:
        self.format = one_of("format", format, BOX_FORMATS)
        self.source = one_of("source", source, BOX_FORMATS)
        self.label_needs = {"boxes": source}
        self.gives = {"boxes": format}

    def apply(self, fields: Fields, context: Context) -> None:
        if self.source == "xyxy" and not context.labels_checked:  # the last chance: no later step can judge them
            objects.check(fields, context)
        size = np.array([fields["image"].width, fields["image"].height] * 2)
        boxes = objects.as_boxes(fields["boxes"]) @ _TO_CORNERS[self.source.rstrip("n")]
        boxes *= size if self.source.endswith("n") else 1
        boxes = boxes @ _FROM_CORNERS[self.format.rstrip("n")] / (size if self.format.endswith("n") else 1)
        fields["boxes"] = boxes.astype(np.float32)
        context.labels_checked = False

    def review(self, review: Review) -> None:
        review.check_boxes(self, "Remove ConvertBoxes.")
        super().review(review)


class PerObject(Transform):
    """Declare further fields that have a row for each box. They are dropped and joined with it, and stay ragged."""

    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f'PerObject takes the names of fields, as in PerObject("scores"), not {names!r}.')
        self.names = names
        self.per_object = tuple(name for name in names if name not in objects.PER_OBJECT)

    def run(self, sample: Any, context: Context) -> Any:
        if missing := [name for name in self.per_object if name not in sample]:
            raise KeyError(f"PerObject names {missing}, but the sample has {list(sample)}.")
        return sample

    def review(self, review: Review) -> None:
        """It holds for the whole chain, wherever it stands."""

    def __repr__(self) -> str:
        return f"PerObject({', '.join(map(repr, self.names))})"


class TrackOriginal(Transform):
    """Add `original_size` (height, width), and `to_original`, the maps back to this point, kept up to date.

    There is one 3 x 3 map for boxes and one for keypoints, since a flip moves the two a pixel apart.
    """

    needs = ANY_IMAGE
    label_needs = {"place": "unmoved"}  # noqa: RUF012

    def apply(self, fields: Fields, context: Context) -> None:
        fields["original_size"] = np.array([fields["image"].height, fields["image"].width])
        fields["to_original"] = np.array([np.eye(3)] * 2)

    def review(self, review: Review) -> None:
        review.labels.add("to_original")
        super().review(review)


def to_original(coordinates: ArrayLike, maps: ArrayLike) -> NDArray[np.float32]:
    """Map boxes (N x 4, corners) or points (... x 2 or ... x 3) back, by a sample's `to_original`."""
    if np.shape(maps) != (2, 3, 3):
        raise ValueError(
            f"Give one sample's to_original, of 2 x 3 x 3, not {tuple(np.shape(maps))}. Pick its row of the batch."
        )
    values, (for_boxes, for_points) = np.array(coordinates, np.float32), np.asarray(maps, np.float64)
    if not values.size:
        return values
    if values.shape[-1] == 4:
        return box_rules.moved(values.reshape(-1, 4), for_boxes).astype(np.float32).reshape(values.shape)
    values[..., :2] = box_rules.moved_points(values[..., :2], for_points)
    return values

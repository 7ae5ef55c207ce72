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
from runflat.transforms.roles import PER_OBJECT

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
    """Convert `boxes` to another format. The steps that move the image need "xyxy".

    "xyxy" is two corners, "xywh" the top left corner and the size, and "cxcywh" the centre and the size, in pixels.
    With an "n" added, the values are fractions of the image's width and height.

    Args:
        format, source: The format to convert to, and the one that the boxes have now.
    """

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
    """Declare more fields that have a row for each box, so that their rows are dropped and joined with the boxes.

    Args:
        *names: The names of the fields, as in `PerObject("scores")`. They apply to the whole chain.
    """

    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f'PerObject takes the names of fields, as in PerObject("scores"), not {names!r}.')
        self.names = names
        self.per_object = tuple(name for name in names if name not in PER_OBJECT)

    def run(self, sample: Any, context: Context) -> Any:
        if missing := [name for name in self.per_object if name not in sample]:
            raise KeyError(f"PerObject names {missing}, but the sample has {list(sample)}.")
        return sample

    def review(self, review: Review) -> None:
        """It holds for the whole chain, wherever it stands."""

    def __repr__(self) -> str:
        return f"PerObject({', '.join(map(repr, self.names))})"


class TrackOriginal(Transform):
    """Record how later steps move the image, so that `to_original` can map predictions back. Put it after `Decode`.

    It adds the fields `original_size` (height, width) and `to_original`. The latter has one 3 x 3 matrix for boxes
    and one for keypoints, since a flip moves the two a pixel apart.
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
    """Map boxes or points from a transformed image back to the image that `TrackOriginal` saw.

    Args:
        coordinates: Boxes as N x 4 corners, or points as ... x 2 or ... x 3, in pixels.
        maps: The `to_original` field of one sample, or one row of that field in a batch.
    """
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

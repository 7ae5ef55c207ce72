"""The masks and keypoints of a COCO file."""

import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import length_hint
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from runflat.sources.draft import Draft
from runflat.sources.objects import LEFT_OUT, MAX_KEYPOINTS
from runflat.sources.shapes import bitmap, hull
from runflat.transforms.boxes import unsound, why_unsound
from runflat.transforms.codecs.formats import MAX_PIXELS
from runflat.transforms.errors import AnnotationError

MAX_MASK_BYTES = 4_000_000_000  # of one sample


def add_segmentation(data: bytearray, annotation_id: object, segmentation: object) -> tuple[int, int]:
    """Keep polygons or an RLE as they were written, to be drawn only when needed. Returns their span in `data`."""
    start = len(data)
    data += pickle.dumps((annotation_id, segmentation))
    return start, len(data)


def segmentations_at(data: NDArray[np.uint8], spans: NDArray[np.int64]) -> list[tuple[object, object]]:
    """Each annotation's id, and its segmentation as it was written."""
    return [pickle.loads(data[start:end].tobytes()) for start, end in spans.tolist()]


def draw_masks(segmentations: Sequence[tuple[object, object]], size: tuple[int, int], path: str) -> NDArray[np.uint8]:
    count, (height, width) = len(segmentations), size
    if height * width > MAX_PIXELS or count * height * width > MAX_MASK_BYTES:
        raise AnnotationError(
            f"{path}: {count} masks of {width} x {height} are above the limit of {MAX_PIXELS:,} pixels each and "
            f"{MAX_MASK_BYTES:,} together. Correct the image's size, cut it into tiles, or leave out masks=True."
        )
    masks = np.zeros((count, height, width), np.uint8)
    for mask, (annotation_id, segmentation) in zip(masks, segmentations, strict=True):
        try:
            cv2.transpose(_decode(segmentation, height, width).T, mask)  # it comes column by column
        except (ValueError, TypeError, OverflowError) as error:
            raise AnnotationError(
                f"{path}, annotation {annotation_id!r}: its mask cannot be drawn: {error}. Correct or remove it."
            ) from None
    return masks


def box_around(segmentation: object) -> list[float]:
    """The x1, y1, x2, y2 of polygons or an RLE. Raises only ValueError."""
    try:
        if not isinstance(segmentation, dict):
            polygons = _polygons(segmentation, np.inf, np.inf)
            return hull(np.concatenate(polygons).reshape(-1, 2)) if polygons else [0, 0, 0, 0]
        height, width = map(int, segmentation.get("size", ()))
        counts = segmentation.get("counts")
        # It comes column by column.
        y1, x1, y2, x2 = bitmap(0, 0, width, height, _runs(counts) if isinstance(counts, str) else counts or ())[0]
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"it has no bbox, and its segmentation gives none: {error}") from None
    return [x1, y1, x2, y2]


def _decode(segmentation: object, height: int, width: int) -> NDArray[np.uint8]:
    """pycocotools trusts its input: it can crash on a bad polygon, and fills a short RLE with stale memory."""
    from pycocotools import mask as codec

    if isinstance(segmentation, dict):
        size, counts = segmentation.get("size"), segmentation.get("counts")
        if size != [height, width]:
            raise ValueError(f"its height and width are {size}, but the image's are {[height, width]}")
        runs = _runs(counts) if isinstance(counts, str) else counts or ()
        if sum(runs) != height * width or min(runs) < 0 or any(run % 1 for run in runs):
            raise ValueError("its counts do not add up to the image's area")
        rle = codec.frPyObjects({"size": [height, width], "counts": runs}, height, width)
    elif polygons := _polygons(segmentation, height, width):
        rle = codec.merge(codec.frPyObjects(polygons, height, width))
    else:
        return np.zeros((height, width), np.uint8, "F")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about its own use of numpy
        mask: NDArray[np.uint8] = codec.decode(rle)
    return mask


def _runs(counts: str) -> list[int]:
    """Unpack a compressed RLE, which pycocotools cannot do without drawing it.

    A character holds five bits of a signed number, and a sixth that says that more follow.
    """
    runs: list[int] = []
    value = shift = 0
    for character in counts.encode():
        if not 0 <= (bits := character - 48) < 64 or shift > 64:
            raise ValueError("its counts are not a compressed RLE")
        value |= (bits & 31) << shift
        shift += 5
        if bits < 32:
            value -= (bits >> 4) << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)  # later runs are stored as differences
            value = shift = 0
    if shift:
        raise ValueError("its counts are cut short")
    return runs


def _polygons(segmentation: Any, height: float, width: float) -> list[list[float]]:
    polygons = []
    for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
        if np.size(polygon) % 2:
            raise ValueError("a polygon has an odd number of coordinates")
        points = np.array(polygon, np.float64).reshape(-1, 2)
        if len(points) >= 3:  # fewer enclose nothing, and pycocotools would take two for a box
            box = np.array(hull(points))
            if unsound(box[None], height, width)[0]:
                raise ValueError(f"around a polygon, {why_unsound(box, height, width)}")
            polygons.append(points.ravel().tolist())
    return polygons


@np.errstate(over="ignore")  # what is too large becomes infinite, and is reported
def pack_keypoints(
    draft: Draft,
    records: Sequence[dict[str, Any]],
    owners: Sequence[int],
    labels: Sequence[int],
    names: Mapping[int, Sequence[str]],
    place: Callable[[int], str],
) -> NDArray[np.float32]:
    """N x K x 3, where K is the most that any class has. What an object lacks is zero, which means not labelled."""
    rows = [row for row, record in enumerate(records) if record.get("keypoints") and labels[row] != LEFT_OUT]
    lengths = Counter((labels[row], length_hint(records[row]["keypoints"]) // 3) for row in rows)
    usual = {label: count for (label, count), _ in reversed(lengths.most_common())}
    expected = {label: len(names[label]) or usual.get(label, 0) for label in names}
    if (most := max(expected.values(), default=0)) > MAX_KEYPOINTS:
        raise ValueError(f"{draft.origin} has a class with {most:,} keypoints. Keep at most {MAX_KEYPOINTS:,}.")
    packed = np.zeros((len(records), most, 3), np.float32)
    for row in rows:
        count = expected[labels[row]]
        try:
            packed[row, :count] = np.asarray(records[row]["keypoints"], np.float32).reshape(count, 3)
        except (ValueError, TypeError, OverflowError):
            draft.fail(owners[row], place(row), f"its keypoints must be x, y and visibility for {count} points")
    packed[(packed[..., 2] == 0) & ~np.isfinite(packed).all(2)] = 0
    for row in np.flatnonzero(~np.isfinite(packed).all((1, 2))).tolist():
        draft.fail(owners[row], place(row), "its keypoints are not all finite numbers")
    return packed

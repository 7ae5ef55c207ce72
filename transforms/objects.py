"""The labels of a sample: checked against its image, moved with it, and dropped together."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Number

import numpy as np
from numpy.typing import ArrayLike, NDArray

import runflat.transforms.boxes as box_rules
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError
from runflat.transforms.fields import Fields, render
from runflat.transforms.render.pending import Pending
from runflat.transforms.roles import PER_OBJECT

Matrix = NDArray[np.float64]  # 3 x 3, from old coordinates to new
_NUMBERED = ("labels", "iscrowd", "difficult")
_TOO_LARGE_FOR_FRACTIONS = 16


def has(fields: Fields, name: str) -> bool:
    return fields.get(name) is not None


def per_object_names(fields: Fields, context: Context) -> Iterator[str]:
    for name in (*PER_OBJECT, *context.roles.per_object):
        # Keypoints of K x 2 or K x 3 are one skeleton, unless there is one for each box.
        value = fields.get(name)
        if value is not None and (name != "keypoints" or np.ndim(value) != 2 or _one_per_box(fields, name)):
            yield name


def check(fields: Fields, context: Context) -> None:
    """Bring labels from a dataset or a user's function into the standard form, or say why they cannot be."""
    height, width = fields["image"].height, fields["image"].width
    check_masks(fields, context)
    if has(fields, "keypoints"):
        fields["keypoints"] = _checked_keypoints(fields["keypoints"])
    if has(fields, "boxes"):
        check_rows(fields, context)
        boxes = fields["boxes"]
        if (bad := box_rules.unsound(boxes, height, width)).any():
            raise AnnotationError(
                f"In this sample, {box_rules.why_unsound(boxes[bad][0], height, width)}. Mend it; or if the boxes "
                'have another format, put ConvertBoxes("xyxy", source=...) first.'
            )
        if len(boxes) and 0 < boxes.max() <= 1 and min(height, width) > _TOO_LARGE_FOR_FRACTIONS and not context.moved:
            raise AnnotationError(
                "All boxes lie between 0 and 1, but they must be in pixels. "
                'Put ConvertBoxes("xyxy", source="xyxyn") first.'
            )
        _clip(fields, context, boxes)
    context.labels_checked = True


def check_masks(fields: Fields, context: Context) -> None:
    for name in (*context.roles.masks, "masks"):
        if has(fields, name):
            fields[name] = _checked_mask(name, fields[name], fields["image"].height, fields["image"].width)


def check_rows(fields: Fields, context: Context) -> None:
    """Every per-object field has a row for each box, whatever the boxes' format."""
    fields["boxes"] = as_boxes(fields["boxes"])
    for name in per_object_names(fields, context):
        if not _one_per_box(fields, name):
            raise AnnotationError(f"There are {len(fields['boxes'])} boxes, but {name} does not have one row for each.")
        rows = fields[name]
        # As an array it keeps its dtype when it loses all its rows.
        if isinstance(rows, (list, tuple)) and name in _NUMBERED and all(isinstance(row, Number) for row in rows):
            fields[name] = np.array(rows, None if rows else np.int64)


def widen_masks(fields: Fields, context: Context, mask_fill: int) -> None:
    """Widen a mask that cannot hold the fill, such as uint8 and -100."""
    for name in context.roles.masks if mask_fill else ():
        if has(fields, name) and ((mask := fields[name]).dtype.kind in "bu" or not -128 <= mask_fill < 128):
            dtype = np.promote_types(mask.dtype, np.min_scalar_type(mask_fill))
            fields[name] = mask if dtype == mask.dtype else render(mask).astype(dtype)


def as_boxes(value: ArrayLike) -> box_rules.Boxes:
    boxes = np.asarray(value, np.float32)
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
        raise AnnotationError(f"boxes must be N x 4, not {boxes.shape}. Keep classes in the field labels.")
    return boxes.reshape(-1, 4)


def keep(fields: Fields, context: Context, kept: NDArray[np.bool_]) -> None:
    if not kept.all():
        context.dropped_boxes += int((~kept).sum())
        select(fields, context, np.flatnonzero(kept))


def select(fields: Fields, context: Context, rows: NDArray[np.intp]) -> None:
    for name in list(per_object_names(fields, context)):
        value = fields[name]
        fields[name] = [value[row] for row in rows] if isinstance(value, (list, tuple)) else value[rows]


def joined(parts: Sequence[Fields], context: Context) -> Fields:
    """The per-object fields of several samples, one after the other."""
    fields: Fields = {}
    for name in per_object_names(parts[0], context):
        values = [part[name] for part in parts if len(part[name])] or [parts[0][name]]
        is_list = isinstance(values[0], (list, tuple))
        fields[name] = [row for value in values for row in value] if is_list else np.concatenate(values)
    return fields


def move(fields: Fields, context: Context, matrix: Matrix, keypoint_matrix: Matrix | None = None) -> None:
    """Move the coordinates onto the image, which has been moved already. What leaves it is dropped or hidden."""
    context.moved = True
    keypoint_matrix = matrix if keypoint_matrix is None else keypoint_matrix
    if has(fields, "to_original"):
        fields["to_original"] = fields["to_original"] @ np.linalg.inv([matrix, keypoint_matrix])
    if has(fields, "keypoints"):
        points = fields["keypoints"].copy()
        points[..., :2] = box_rules.moved_points(points[..., :2], keypoint_matrix)
        fields["keypoints"] = hidden(
            points, ~within(points, -0.999, -0.999, fields["image"].width, fields["image"].height)
        )
    if has(fields, "boxes"):
        _clip(fields, context, box_rules.moved(fields["boxes"], matrix))


def within(points: NDArray[np.float32], left: float, top: float, right: float, bottom: float) -> NDArray[np.bool_]:
    x, y = points[..., 0], points[..., 1]
    return (x >= left) & (y >= top) & (x < right) & (y < bottom)


def hidden(points: NDArray[np.float32], which: NDArray[np.bool_]) -> NDArray[np.float32]:
    """As in COCO, a keypoint that is not labelled is all zeros. Those with no visibility column stay as they are."""
    if points.shape[-1] == 2:
        return points
    return np.where((which | (points[..., 2] == 0))[..., None], np.float32(0), points)


def put_off_masks(fields: Fields, context: Context) -> None:
    """Make the H x W masks of class ids pending, until a step needs their pixels."""
    for name in context.roles.masks:
        if type(mask := fields.get(name)) is np.ndarray and mask.ndim == 2 and mask.dtype.kind in "iu":
            fields[name] = Pending.of(mask)


def render_masks(fields: Fields, context: Context) -> None:
    for name in context.roles.masks:
        if type(mask := fields.get(name)) is Pending:
            fields[name] = mask.array()


def change_masks(
    fields: Fields,
    context: Context,
    change: Callable[[Array, bool], Array],
    change_pending: Callable[[Pending], Pending] | None = None,
) -> None:
    """Call this before the image changes. `change` gets ... x H x W, and whether it is a mask of class ids."""
    if has(fields, "masks"):
        fields["masks"] = change(fields["masks"], False)
    for name in context.roles.masks:
        if (mask := fields.get(name)) is None:
            continue
        if type(mask) is Pending:
            fields[name] = change_pending(mask) if change_pending else change(mask.array(), True)
        elif has_channels_last(mask, fields):
            fields[name] = np.moveaxis(change(np.moveaxis(mask, 2, 0), True), 0, 2)
        else:
            fields[name] = change(mask, True)


def has_channels_last(mask: Array, fields: Fields) -> bool:
    image = fields["image"]
    is_clip_mask = len(image.shape) == 4 and mask.shape == (len(image.frames), image.height, image.width)
    return mask.ndim == 3 and mask.shape[:2] == (image.height, image.width) and not is_clip_mask


def _clip(fields: Fields, context: Context, boxes: Array) -> None:
    fields["boxes"] = box_rules.clipped(boxes, fields["image"].height, fields["image"].width)
    keep(fields, context, box_rules.have_area(fields["boxes"]))


def _one_per_box(fields: Fields, name: str) -> bool:
    value = fields[name]
    is_sequence = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    return has(fields, "boxes") and is_sequence and len(value) == len(fields["boxes"])


def _checked_mask(name: str, value: ArrayLike | Pending, height: int, width: int) -> Array:
    mask = np.asarray(value.array() if isinstance(value, Pending) else value)
    if name == "masks" and not mask.size:
        return np.zeros((0, height, width), mask.dtype if mask.ndim == 3 else np.uint8)
    shapes = [mask.shape[1:]] if name == "masks" else [mask.shape[-2:], mask.shape[:2]]
    if mask.ndim > 3 or (height, width) not in shapes:
        raise AnnotationError(
            f"{name} has the shape {mask.shape}, but the image is {height} x {width}. "
            "Give both one size; or if it is not a mask of the image, name the field otherwise."
        )
    return mask


def _checked_keypoints(value: ArrayLike) -> NDArray[np.float32]:
    points = np.asarray(value, np.float32)
    if not points.size and points.ndim < 2:
        return points.reshape(0, 0, 3)
    if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
        raise AnnotationError(f"keypoints must be N x K x 3 (x, y, visibility) or N x K x 2, not {points.shape}.")
    return points

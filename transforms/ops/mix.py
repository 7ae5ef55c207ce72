"""Steps that mix a sample with one other."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import runflat.transforms.boxes as boxes
import runflat.transforms.geometry as geometry
import runflat.transforms.objects as objects
from runflat.transforms.arguments import positive_number, probability
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError, ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.ops.mixer import Mixer, paste_labels, planes_of, size_of

_NEEDS_BATCH = "has per_batch=True, which needs a whole batch. Move it to batch_transform."


class _Draw(NamedTuple):
    share: float  # of the sample itself
    y: float  # where CutMix cuts, as shares of the height and width
    x: float


class _PairMixer(Mixer):
    mixes_with_itself = False  # that would only give each object twice
    keeps_image_size = True

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        p: float = 1.0,
        label_smoothing: float = 0.0,
        per_batch: bool = False,
    ) -> None:
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must be at least 0 and below 1, not {label_smoothing!r}.")
        self.label_smoothing = label_smoothing
        self.per_batch = per_batch
        self.alpha = positive_number("alpha", alpha)
        self.num_classes = None if num_classes is None else positive_number("num_classes", num_classes)
        self.p = probability(p)

    def take(self, fields: Fields, context: Context) -> None:
        super().take(fields, context)
        if objects.has(fields, "label"):  # mixed or not, so that all samples have labels of one form
            fields["label"] = self._soft(fields["label"], context)

    def form(self, fields: Fields, context: Context) -> tuple[object, ...]:
        size = () if objects.has(fields, "boxes") else size_of(fields)
        return *super().form(fields, context), *np.shape(fields.get("label", 0)), *size

    def apply(self, fields: Fields, context: Context) -> None:
        if self.per_batch:
            raise ChainError(f"{self.name} {_NEEDS_BATCH}")
        self._apply_drawn(self._draw(context), fields, context)

    def for_batch(self, context: Context) -> Callable[[Fields, Context], None]:
        return partial(self._apply_drawn, self._draw(context)) if self.per_batch else self.apply

    def _draw(self, context: Context) -> _Draw | None:
        if context.random() >= self.p:
            return None
        return _Draw(context.rng.beta(self.alpha, self.alpha), context.random(), context.random())

    def _apply_drawn(self, draw: _Draw | None, fields: Fields, context: Context) -> None:
        if draw:
            other = self.partner(fields, context)
            _pad_to(fields, context, *map(max, size_of(fields), size_of(other)))
            _pad_to(other, context, *size_of(fields))
            share = self.mix(fields, other, context, draw)
            fields.update(objects.joined([fields, other], context))
            if objects.has(fields, "image_size") and objects.has(other, "image_size"):
                fields["image_size"] = np.maximum(fields["image_size"], other["image_size"])
            if objects.has(fields, "label"):
                mixed = share * fields["label"] + (1 - share) * other["label"]
                fields["label"] = mixed.astype(np.float32)

    def mix(self, fields: Fields, other: Fields, context: Context, draw: _Draw) -> float:
        """Returns the share of the result that is the sample's own."""
        raise NotImplementedError

    def review(self, review: Review) -> None:
        if self.per_batch and review.on_batches is False:
            review.report(self, _NEEDS_BATCH)
        super().review(review)
        if "label" in review.labels:
            review.learn(self, {"label": "soft"})

    def _soft(self, label: ArrayLike, context: Context) -> NDArray[np.float32]:
        label = np.asarray(label)
        if label.ndim or label.dtype.kind == "f":  # soft already, or a number to predict
            return np.asarray(label, np.float32)
        count = self.num_classes or context.class_count
        if not count:
            raise ChainError(f"{self.name} needs num_classes=, since the dataset has no classes attribute.")
        if not 0 <= label.item() < count:
            raise AnnotationError(f"The label is {label}, but there are {count} classes. Check num_classes.")
        soft = np.full(count, self.label_smoothing / count, np.float32)
        soft[int(label)] += 1 - self.label_smoothing
        return soft


class MixUp(_PairMixer):
    """Blend the image with another sample's. `label` becomes a vector with a weight for each class.

    The other sample comes from the dataset in `transform`, and from the same batch in `batch_transform`.
    With boxes, the images may differ in size, and the objects of both are kept.

    Args:
        alpha: The blend's weight is drawn from Beta(alpha, alpha).
        num_classes: The length of the new `label`. The default is `len(dataset.classes)`.
        p: The probability of mixing a sample.
        label_smoothing: The weight that a class number first spreads evenly over all classes.
        per_batch: Whether all samples of a batch share one draw, as in timm. It needs `batch_transform`.
    """

    refuses = Mixer.refuses | {"mask": "cannot blend the class ids of a mask. Use CutMix or Mosaic."}

    def mix(self, fields: Fields, other: Fields, context: Context, draw: _Draw) -> float:
        _overlay(fields, other, context, 0, 0, draw.share)
        return draw.share


class CutMix(_PairMixer):
    """Paste in a rectangle of another sample, with its objects. `label` becomes a weight for each class, by area.

    The other sample comes from the dataset in `transform`, and from the same batch in `batch_transform`.

    Args:
        alpha: The fraction of the area to keep is drawn from Beta(alpha, alpha).
        num_classes: The length of the new `label`. The default is `len(dataset.classes)`.
        p: The probability of mixing a sample.
        label_smoothing: The weight that a class number first spreads evenly over all classes.
        per_batch: Whether all samples of a batch share one draw, as in timm. It needs `batch_transform`.
    """

    def mix(self, fields: Fields, other: Fields, context: Context, draw: _Draw) -> float:
        (rows, columns), reach = size_of(fields), math.sqrt(1 - draw.share) / 2
        y, x, down, across = int(draw.y * rows), int(draw.x * columns), int(reach * rows), int(reach * columns)
        top, left, bottom, right = max(y - down, 0), max(x - across, 0), min(y + down, rows), min(x + across, columns)
        if top == bottom or left == right:
            objects.select(other, context, np.arange(0))
            return 1
        geometry.crop(other, context, top, left, bottom - top, right - left)
        _cover(fields, context, left, top, right, bottom)
        _overlay(fields, other, context, top, left)
        paste_labels(fields, other, context, top, left)
        return 1 - (bottom - top) * (right - left) / (rows * columns)


def _pad_to(fields: Fields, context: Context, height: int, width: int) -> None:
    rows, columns = size_of(fields)
    if (rows, columns) != (height, width):
        geometry.pad(fields, context, (0, 0, width - columns, height - rows), 0)


def _overlay(fields: Fields, other: Fields, context: Context, top: int, left: int, through: float = 0) -> None:
    for name, by, _ in planes_of(fields, context):
        theirs = iter(other[name].frames)
        fields[name] = fields[name].each(
            lambda frame, theirs=theirs, by=by: frame.overlaid(next(theirs), top * by, left * by, through)
        )


def _cover(fields: Fields, context: Context, left: int, top: int, right: int, bottom: int) -> None:
    """Take from the sample's objects what a rectangle hides."""
    if objects.has(fields, "masks"):
        fields["masks"] = fields["masks"].copy()
        fields["masks"][:, top:bottom, left:right] = 0
    if objects.has(fields, "keypoints"):
        points = fields["keypoints"]
        fields["keypoints"] = objects.hidden(points, objects.within(points, left, top, right, bottom))
    if objects.has(fields, "boxes"):
        old, cover = fields["boxes"], np.array([left, top, right, bottom], np.float32)
        inside = np.concatenate([old[:, :2] >= cover[:2], old[:, 2:] <= cover[2:]], 1)
        spanned = np.tile((inside[:, :2] & inside[:, 2:])[:, ::-1], 2)  # the rectangle covers a whole side's length
        begins_under = spanned & inside & np.concatenate([old[:, :2] < cover[2:], old[:, 2:] > cover[:2]], 1)
        fields["boxes"] = np.where(begins_under, cover[[2, 3, 0, 1]], old)
        objects.keep(fields, context, boxes.have_area(fields["boxes"]))

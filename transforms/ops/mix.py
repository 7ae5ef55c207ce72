"""Steps that combine samples.

Among a loader's `transform`, a partner is another sample that has been through the earlier steps. Among its
`batch_transform`, it is a batch-mate, which costs nothing more.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

import runflat.transforms.boxes as boxes
import runflat.transforms.geometry as geometry
import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, Size, filter_name, positive_number, probability, size_pair
from runflat.transforms.base import ANY_IMAGE
from runflat.transforms.check import Review
from runflat.transforms.codecs import pixels
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context, partners_from
from runflat.transforms.errors import AnnotationError, ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.ops.pad import Padding, fit
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.resample import Filter
from runflat.transforms.roles import PER_OBJECT

_NEEDS_BATCH = "has per_batch=True, which needs a whole batch. Move it to batch_transform."
_TRIES = 8
_TINY_BATCH = 3


class _Mixer(geometry.Geometric):
    needs = ANY_IMAGE
    draws_partners = True
    mixes_with_itself = True  # in a batch where no other sample goes with it
    refuses = {"to_original": "joins several images, so there is no one original. Remove TrackOriginal."}  # noqa: RUF012

    def take(self, fields: Fields, context: Context) -> None:
        super().take(fields, context)
        names = set(objects.per_object_names(fields, context))
        if objects.has(fields, "keypoints") and "keypoints" not in names:
            raise ChainError(f"{self.name} joins objects, but keypoints is one skeleton. Make it 1 x K x 3.")
        if "labels" in names and names.isdisjoint(("boxes", "masks", "keypoints")):
            raise ChainError(f"{self.name} takes labels to have a row for each box. Name the image's own class label.")

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        """A sample's partners are the next ones that go with it. One that goes with none is left to the collation."""
        batch = [self._prepared(sample, context) for sample in samples]
        forms = [self.form(fields, context) for fields in batch]
        if len(samples) > _TINY_BATCH and 2 * max(map(forms.count, forms)) <= len(forms):
            raise ChainError(self._unlike(*list(dict.fromkeys(forms))[:2]))
        results, own_partner, apply = [], context.partner, self.for_batch(context)
        try:
            for place, sample in enumerate(samples):
                after = [*range(place + 1, len(samples)), *range(place + 1)]
                mates = [batch[at] for at in after if forms[at] == forms[place]]
                context.partner = partners_from(itertools.cycle(mates))
                fields = dict(batch[place])
                if len(mates) > 1 or self.mixes_with_itself:
                    apply(fields, context)
                results.append(self.in_form_of(sample, fields, context))
        finally:
            context.partner = own_partner
        return results

    def for_batch(self, context: Context) -> Callable[[Fields, Context], None]:
        """What to apply to each sample of one batch."""
        return self.apply

    def partner(self, fields: Fields, context: Context) -> Fields:
        """If several in a row do not go with the sample, the sample is the odd one."""
        for _ in range(_TRIES):
            other: Fields = context.partner(lambda sample: self._prepared(sample, context))
            ours, theirs = self.form(fields, context), self.form(other, context)
            if ours == theirs:
                return other
        raise ValueError(self._unlike(ours, theirs))

    def form(self, fields: Fields, context: Context) -> tuple[object, ...]:
        """What must be the same in samples that are mixed."""
        roles = context.roles
        names = [name for name in ("label", *roles.masks, *PER_OBJECT, *roles.per_object) if objects.has(fields, name)]
        planes = [(name, by, fields[name]) for name, by, _ in _planes(fields, context)]
        return *((name, by, len(each.frames), each.depth, each.channels) for name, by, each in planes), *names

    def _prepared(self, sample: Any, context: Context) -> Fields:
        fields = self.fields_of(sample, context)
        context.labels_checked = False
        self.take(fields, context)
        images.change(fields, context, Pending.decoded)  # now, while a damaged file is still its own sample's fault
        return fields

    def _unlike(self, ours: object, theirs: object) -> str:
        return f"{self.name} needs samples of one form, but got {ours} and {theirs}. Put it after the resize or crop."


class _Draw(NamedTuple):
    share: float  # of the sample itself
    y: float  # where CutMix cuts, as shares of the height and width
    x: float


class _PairMixer(_Mixer):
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
        size = () if objects.has(fields, "boxes") else _size(fields)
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
            _pad_to(fields, context, *map(max, _size(fields), _size(other)))
            _pad_to(other, context, *_size(fields))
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

    refuses = _Mixer.refuses | {"mask": "cannot blend the class ids of a mask. Use CutMix or Mosaic."}

    def mix(self, fields: Fields, other: Fields, context: Context, draw: _Draw) -> float:
        for name, _, _ in _planes(fields, context):
            theirs = iter(other[name].frames)
            fields[name] = fields[name].each(lambda frame, theirs=theirs: _blended(frame, next(theirs), draw.share))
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
        (rows, columns), reach = _size(fields), math.sqrt(1 - draw.share) / 2
        y, x, down, across = int(draw.y * rows), int(draw.x * columns), int(reach * rows), int(reach * columns)
        top, left, bottom, right = max(y - down, 0), max(x - across, 0), min(y + down, rows), min(x + across, columns)
        if top == bottom or left == right:
            objects.select(other, context, np.arange(0))
            return 1
        geometry.crop(other, context, top, left, bottom - top, right - left)
        _cover(fields, context, left, top, right, bottom)
        for name, _, _ in _planes(fields, context):
            fields[name] = fields[name].each(lambda frame: frame.replaced(frame.hwc().copy()))
        _paste(fields, other, context, top, left)
        return 1 - (bottom - top) * (right - left) / (rows * columns)


class Mosaic(_Mixer, Padding):
    """Arrange the sample and three others, with their labels, around a random point of one image, as YOLO does.

    Args:
        size: The output's (height, width), or one number for a square. Each image is fitted into half of it.
        p: The probability of making a mosaic. Otherwise the sample stays as it is, at its own size.
        fill, mask_fill: The padding's value in the image, where None is YOLO's grey (114), and in `mask`.
        interpolation: The resampling filter.
    """

    refuses = _Mixer.refuses | {"label": "is for boxes and masks, and has no one class label. Use MixUp or CutMix."}

    def __init__(
        self,
        size: Size,
        p: float = 1.0,
        fill: Fill | None = None,
        interpolation: Filter = "bilinear",
        mask_fill: int = 0,
    ) -> None:
        super().__init__(fill, mask_fill)
        self.size = size_pair(size)
        if min(self.size) < 4:
            raise ValueError(f"size must be at least 4, not {size!r}.")
        self.p = probability(p)
        self.interpolation = filter_name(interpolation)

    def apply(self, fields: Fields, context: Context) -> None:
        if context.random() >= self.p:
            return
        height, width = self.size
        tiles = [dict(fields), *(self.partner(fields, context) for _ in range(3))]
        y, x = int(context.uniform(0.25, 0.75) * height), int(context.uniform(0.25, 0.75) * width)
        if objects.has(fields, "masks"):
            fields["masks"] = None  # until the tiles' are joined
        objects.change_masks(
            fields, context, lambda mask, _: np.full((*mask.shape[:-2], *self.size), self.mask_fill, mask.dtype)
        )
        fill = self.fill_for(fields, context)
        for name, by, is_map in _planes(fields, context):
            fields[name] = fields[name].each(partial(_blank, height * by, width * by, 0 if is_map else fill))
        corners = context.shuffled(list(itertools.product((1, 0), repeat=2)))
        for tile, (above, before) in zip(tiles, corners, strict=True):
            fit(tile, context, (height // 2, width // 2), self.interpolation)
            rows, columns = _size(tile)
            shown_rows, shown_columns = min(rows, y if above else height - y), min(columns, x if before else width - x)
            top, left = (rows - shown_rows) * above, (columns - shown_columns) * before
            geometry.crop(tile, context, top, left, shown_rows, shown_columns)
            _paste(fields, tile, context, y - shown_rows * above, x - shown_columns * before)
        fields.update(objects.joined(tiles, context))


def _size(fields: Fields) -> tuple[int, int]:
    return fields["image"].height, fields["image"].width


def _pad_to(fields: Fields, context: Context, height: int, width: int) -> None:
    rows, columns = _size(fields)
    if (rows, columns) != (height, width):
        geometry.pad(fields, context, (0, 0, width - columns, height - rows), 0)


def _planes(fields: Fields, context: Context) -> list[tuple[str, int, bool]]:
    """As `images.followers`, with the image itself."""
    return [("image", 1, False), *images.followers(fields, context)]


def _blended(ours: Pending, theirs: Pending, share: float) -> Pending:
    other = theirs.hwc()

    def blend(part: Array, at: slice) -> Array:
        return cv2.addWeighted(part, share, other[:, :, at].astype(part.dtype, copy=False), 1 - share, 0)

    return ours.replaced(pixels.through_opencv(ours.hwc(), blend))


def _blank(height: int, width: int, fill: Fill, like: Pending) -> Pending:
    canvas = np.empty((height, width, like.channels), like.dtype)
    pixels.paint(canvas, like.colour(fill))
    return like.replaced(canvas)


def _paste(fields: Fields, tile: Fields, context: Context, top: int, left: int) -> None:
    """Put the tile on the sample, whose images must be new arrays, and move its objects to where they now lie."""
    (rows, columns), (height, width) = _size(tile), _size(fields)
    for name, by, _ in _planes(fields, context):
        for canvas, piece in zip(fields[name].frames, tile[name].frames, strict=True):
            canvas.source[top * by : (top + rows) * by, left * by : (left + columns) * by] = piece.hwc()
    window = slice(top, top + rows), slice(left, left + columns)
    for name in context.roles.masks:
        if objects.has(fields, name):
            mask = fields[name] = fields[name].astype(np.promote_types(fields[name].dtype, tile[name].dtype))
            mask[window if objects.has_channels_last(mask, fields) else (..., *window)] = tile[name]
    for name in (*context.roles.interpolated, *context.roles.masks):
        tile.pop(name, None)
    if not context.roles.spatial.isdisjoint(tile):
        geometry.pad(tile, context, (left, top, width - left - columns, height - top - rows), 0)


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

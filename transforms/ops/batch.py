"""Steps on a whole batch, for a loader's `batch_transform`. Alone, they take a list of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import runflat.transforms.geometry as geometry
import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, Size, colour, filter_name, positive_number, size_pair
from runflat.transforms.base import ANY_IMAGE, NOTHING, Transform
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.clip import PerView
from runflat.transforms.render.resample import Filter

_NOT_FOR_ONE = "works on a whole batch. Move it to batch_transform."


class BatchStep(Transform):
    needs = ANY_IMAGE
    on_batches = True

    def run(self, sample: Any, context: Context) -> Any:
        raise ChainError(f"{self.name} {_NOT_FOR_ONE}")

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        batch = [self.fields_of(sample, context) for sample in samples]
        for fields in batch:
            context.labels_checked = False
            self.take(fields, context)
        self.apply_to_batch(batch, context)
        return [self.in_form_of(sample, fields, context) for sample, fields in zip(samples, batch, strict=True)]

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        raise NotImplementedError

    def review(self, review: Review) -> None:
        if review.on_batches is False:
            review.report(self, _NOT_FOR_ONE)
        super().review(review)


class PadBatch(BatchStep):
    """Pad a batch's images and masks to one size, at the bottom and right. Use it in `batch_transform`.

    It adds the field `image_size`, which is each image's height and width before padding.

    Args:
        stride: The batch's largest height and width are rounded up to a multiple of this.
        fill, mask_fill: The padding's value in the image (one number, or one for each channel), and in `mask`.
        relative_boxes: Whether to accept boxes that are fractions of the size before padding, as DETR takes them.
    """

    def __init__(self, stride: int = 1, fill: Fill = 0, mask_fill: int = 0, relative_boxes: bool = False) -> None:
        self.stride = positive_number("stride", stride)
        self.fill = colour(fill)
        self.mask_fill = mask_fill
        self.relative_boxes = relative_boxes

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        sizes = np.array([(fields["image"].height, fields["image"].width) for fields in batch])
        largest = -(-sizes.max(0) // self.stride) * self.stride
        names = ("image", *context.roles.interpolated, *context.roles.masks, "masks")
        for fields, size, (rows, columns) in zip(batch, sizes, (largest - sizes).tolist(), strict=True):
            # No coordinate changes, so boxes in any format can stay out of it.
            planes: Fields = {name: fields[name] for name in names if name in fields}
            images.check_followers(planes, context)
            objects.check_masks(planes, context)
            objects.widen_masks(planes, context, self.mask_fill)
            geometry.pad(planes, context, (0, 0, columns, rows), self.fill, self.mask_fill)
            fields.update(planes, image_size=size)

    def review(self, review: Review) -> None:
        if (boxes := review.known.get("boxes")) and boxes.value.endswith("n") and not self.relative_boxes:
            review.report(
                self,
                f"changes the image's size, but the boxes are {boxes.value}, shares of that size. "
                "Move ConvertBoxes to batch_transform, after PadBatch; or if the model takes shares of the size "
                "before padding, as DETR does, pass relative_boxes=True.",
            )
        review.check_fill(self, self.fill)
        review.labels.add("image_size")
        super().review(review)


class RandomBatchResize(BatchStep, geometry.Geometric):
    """Resize all images of a batch, and their labels, to one random size. Use it in `batch_transform`.

    Args:
        sizes: The sizes to choose from. Each is (height, width), or one number for a square.
        interpolation: The resampling filter.
    """

    kernels = ("resize",)

    def __init__(self, sizes: Sequence[Size], interpolation: Filter = "bilinear") -> None:
        if not isinstance(sizes, Sequence) or not sizes:
            raise ValueError(f"sizes must be a list of sizes, not {sizes!r}.")
        self.sizes = [size_pair(size) for size in sizes]
        self.interpolation = filter_name(interpolation)

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        size = self.sizes[context.below(len(self.sizes))]
        for fields in batch:
            geometry.resize(fields, context, *size, self.interpolation)


class PadBoxes(BatchStep):
    """Pad a batch's per-object fields to one length, so that they are stacked. Use it in `batch_transform`.

    The added rows are -1 in `labels` and 0 elsewhere. The new field `num_boxes` counts the real ones.

    Args:
        max_boxes: The length. A sample with more boxes fails. The default is the batch's largest number of boxes.
    """

    needs = NOTHING

    def __init__(self, max_boxes: int | None = None) -> None:
        self.max_boxes = None if max_boxes is None else positive_number("max_boxes", max_boxes)

    def take(self, fields: Fields, context: Context) -> None:
        if type(fields.get("boxes")) is PerView:
            raise ChainError("PadBoxes cannot work on several views. Remove it, and take each view's boxes as lists.")
        if not objects.has(fields, "boxes"):
            raise KeyError(f'PadBoxes works on the field "boxes", but the sample has {list(fields)}.')
        objects.check_rows(fields, context)

    def review(self, review: Review) -> None:
        review.check_boxes(self, "Remove PadBoxes.")
        super().review(review)
        boxes = review.known.get("boxes")
        review.learn(self, {"boxes": f"padded {boxes.value}" if boxes else "padded"})

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        length = self.max_boxes or max(len(fields["boxes"]) for fields in batch)
        fullest = dict(max(batch, key=lambda fields: len(fields["boxes"])))  # for the form of an empty field
        for fields in batch:
            if (count := len(fields["boxes"])) > length:
                raise ValueError(f"The sample has {count} boxes, but max_boxes is {length}. Raise it, or leave it out.")
            for name in list(objects.per_object_names(fields, context)):
                rows = np.asarray(fields[name])
                if not count and not (name == "masks" and rows.ndim == 3):  # which have their own image's size
                    rows = np.asarray(fullest.get(name, rows))[:0]
                numbered = name == "labels" and rows.dtype.kind in "buif"
                dtype = np.promote_types(rows.dtype, np.int8) if numbered else rows.dtype
                fields[name] = np.zeros((length, *rows.shape[1:]), dtype)
                fields[name][:count] = rows
                if numbered:
                    fields[name][count:] = -1
            fields["num_boxes"] = count

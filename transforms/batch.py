"""Steps on a whole batch, for a loader's `batch_transform`. Alone, they take a list of samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runflat.transforms import geometry, objects
from runflat.transforms.arguments import Fill, Size, colour, filter_name, positive_number, size_pair
from runflat.transforms.base import ANY_IMAGE, NOTHING, Transform
from runflat.transforms.check import Review
from runflat.transforms.context import Context
from runflat.transforms.errors import ChainError
from runflat.transforms.fields import Fields

_NOT_FOR_ONE = "works on a whole batch. Move it to batch_transform."


class BatchStep(Transform):
    needs = ANY_IMAGE
    on_batches = True

    def run(self, sample: Any, context: Context) -> Any:
        raise ChainError(f"{self.name} {_NOT_FOR_ONE}")

    def run_batch(self, samples: list[Any], context: Context) -> list[Any]:
        batch = [self.fields_of(sample) for sample in samples]
        for fields in batch:
            context.labels_checked = False
            self.take(fields, context)
        self.apply_to_batch(batch, context)
        return [self.in_form_of(sample, fields) for sample, fields in zip(samples, batch, strict=True)]

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        raise NotImplementedError

    def review(self, review: Review) -> None:
        if review.on_batches is False:
            review.complain(self, _NOT_FOR_ONE)
        super().review(review)


class PadBatch(BatchStep):
    """Pad images and masks at the bottom and right, to the batch's largest size rounded up to `stride`.

    Adds `image_size`, the height and width before padding. Padding and picture go straight into the batch.
    """

    def __init__(self, stride: int = 1, fill: Fill = 0, mask_fill: int = 0) -> None:
        self.stride = positive_number("stride", stride)
        self.fill = colour(fill)
        self.mask_fill = mask_fill

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        sizes = np.array([(fields["image"].height, fields["image"].width) for fields in batch])
        largest = -(-sizes.max(0) // self.stride) * self.stride
        for fields, size, (rows, columns) in zip(batch, sizes, (largest - sizes).tolist(), strict=True):
            # No coordinate changes, so boxes in any format can stay out of it.
            planes: Fields = {name: fields[name] for name in ("image", "mask", "masks") if name in fields}
            if len(planes) > 1:
                objects.check(planes, context)
            geometry.pad(planes, context, (0, 0, columns, rows), self.fill, self.mask_fill)
            fields.update(planes, image_size=size)

    def review(self, review: Review) -> None:
        if (boxes := review.known.get("boxes")) and boxes.value.endswith("n"):
            review.complain(
                self,
                f"changes the image's size, but the boxes are {boxes.value}, shares of that size. "
                "Move ConvertBoxes to batch_transform, after PadBatch.",
            )
        review.check_fill(self, self.fill)
        review.labels.add("image_size")
        super().review(review)


class RandomBatchResize(BatchStep, geometry.Geometric):
    """Resize all images of a batch to one of `sizes`, each a side of a square or (height, width)."""

    def __init__(self, sizes: Sequence[Size], interpolation: str = "bilinear") -> None:
        if not isinstance(sizes, Sequence) or not sizes:
            raise ValueError(f"sizes must be a list of sizes, not {sizes!r}.")
        self.sizes = [size_pair(size) for size in sizes]
        self.interpolation = filter_name(interpolation)

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        size = self.sizes[context.below(len(self.sizes))]
        for fields in batch:
            geometry.resize(fields, context, *size, self.interpolation)

    def review(self, review: Review) -> None:
        if "image_size" in review.labels:
            review.complain(self, "would leave PadBatch's image_size out of date. Move it before PadBatch.")
        super().review(review)


class PadBoxes(BatchStep):
    """Give the per-object fields one length, so that they are stacked: `max_boxes`, or the batch's largest.

    Further rows have the label -1 and are 0 elsewhere. Adds `num_boxes`. A sample with too many boxes fails.
    """

    needs = NOTHING
    gives = {"boxes": "padded"}  # noqa: RUF012

    def __init__(self, max_boxes: int | None = None) -> None:
        self.max_boxes = None if max_boxes is None else positive_number("max_boxes", max_boxes)

    def take(self, fields: Fields, context: Context) -> None:
        fields["boxes"] = objects.as_boxes(fields["boxes"])

    def apply_to_batch(self, batch: list[Fields], context: Context) -> None:
        length = self.max_boxes or max(len(fields["boxes"]) for fields in batch)
        fullest = dict(max(batch, key=lambda fields: len(fields["boxes"])))  # an empty list has no dtype or shape
        for fields in batch:
            if (count := len(fields["boxes"])) > length:
                raise ValueError(f"The sample has {count} boxes, but max_boxes is {length}. Raise it, or leave it out.")
            for name in list(objects.per_object_names(fields, context)):
                rows = np.asarray(fields[name] if count or hasattr(fields[name], "shape") else fullest[name])
                dtype = np.promote_types(rows.dtype, np.int8) if name == "labels" else rows.dtype
                fields[name] = np.full((length, *rows.shape[1:]), -1 if name == "labels" else 0, dtype)
                fields[name][:count] = rows[:count]
            fields["num_boxes"] = count

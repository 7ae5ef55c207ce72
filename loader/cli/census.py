"""What `runflat check` counts in a dataset on disk. Workers describe each sample, and the command adds them up."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from runflat.sources.combine import Chain
from runflat.transforms.codecs.jpeg import Jpeg
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.context import Context
from runflat.transforms.image_files import bytes_of
from runflat.transforms.ops.decode import DecodeAny


class Description(NamedTuple):
    digest: int  # of the image's file
    size: tuple[int, int]  # width and height
    labels: tuple[int, ...]  # of the whole image
    objects: tuple[int, ...]  # the label of each
    mask_ids: tuple[int, ...]


class Describe(DecodeAny):
    """Decodes a sample, and gives its description in its place."""

    @property
    def name(self) -> str:
        return "Decode"

    def run(self, sample: Any, context: Context) -> Description:
        data, _ = bytes_of(sample["image"])
        fields = super().run(sample | {"image": data}, context)
        image = fields["image"]
        if isinstance(image.source, Jpeg):  # whose data is read to its end at any scale
            image.source.decode(image.source.reduction(16), image.window)
        label = np.asarray(fields.get("label", ()))
        return Description(
            int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], "little"),
            (image.width, image.height),
            tuple(np.flatnonzero(label).tolist()) if label.ndim else (label.item(),),
            tuple(np.asarray(fields.get("labels", ())).tolist()),
            _ids(fields["mask"]) if "mask" in fields else (),
        )


def _ids(mask: Array) -> tuple[int, ...]:
    return tuple((np.flatnonzero(np.bincount(mask.ravel())) if mask.dtype == np.uint8 else np.unique(mask)).tolist())


@dataclass
class Counts:
    """Of the samples of one part that passed."""

    images: Counter[int] = field(default_factory=Counter)  # by class
    objects: Counter[int] = field(default_factory=Counter)
    mask_ids: Counter[int] = field(default_factory=Counter)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    background: int = 0


class Census:
    def __init__(self, dataset: Chain) -> None:
        self.dataset = dataset
        self.counts = [Counts() for _ in dataset.datasets]
        self.labels: list[tuple[int, ...]] = [()] * len(dataset)
        self._digests = np.zeros(len(dataset), np.uint64)  # 0 for a sample that did not pass

    def add(self, indices: Iterable[int], descriptions: Iterable[Description]) -> None:
        for index, (digest, size, labels, objects, mask_ids) in zip(indices, descriptions, strict=True):
            counts = self.counts[self.dataset.locate(index)[0]]
            counts.sizes[size] += 1
            counts.images.update({*labels, *objects})
            counts.objects.update(objects)
            counts.mask_ids.update(mask_ids)
            counts.background += not objects
            self._digests[index], self.labels[index] = digest, labels

    def identical(self) -> list[list[int]]:
        """The groups of samples whose files have the same bytes."""
        order = np.argsort(self._digests, kind="stable")
        digests, starts, sizes = np.unique(self._digests[order], return_index=True, return_counts=True)
        repeated = (sizes > 1) & (digests != 0)
        spans = zip(starts[repeated].tolist(), sizes[repeated].tolist(), strict=True)
        return sorted(order[start : start + size].tolist() for start, size in spans)

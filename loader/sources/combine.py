"""Datasets made of others, which may be any with a length and items."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runflat.dataset import Dataset, key_of, name_checksums_of, reads_of
from runflat.log import logger

_FLAGS = ("iscrowd", "difficult")  # false where a source does not have them
_TARGETS = ("label", "boxes", "mask", "masks", "keypoints")


class Subset:
    """The samples of `dataset` at these `indices`, in their order. A boolean mask will do too."""

    def __init__(self, dataset: Dataset, indices: ArrayLike) -> None:
        chosen, size = np.asarray(indices), len(dataset)
        if chosen.dtype == bool and chosen.shape == (size,):
            chosen = np.flatnonzero(chosen)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise ValueError(f"indices must be a list of integers, or {size} flags, not {chosen.dtype} {chosen.shape}.")
        if (outside := chosen[(chosen < -size) | (chosen >= size)]).size:
            raise IndexError(f"indices has {outside[0]}, but the dataset has {size} samples.")
        self.dataset = dataset
        self.wrapped = [dataset]
        self.indices = chosen.astype(np.int64) % max(size, 1)
        self.classes = list(getattr(dataset, "classes", ()))
        self.sample_facts = dict(getattr(dataset, "sample_facts", {}))
        for name in ("fields", "keypoint_pairs", "category_ids", "shuffle_block"):
            if hasattr(dataset, name):
                setattr(self, name, getattr(dataset, name))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[self.indices.item(index)]

    def key(self, index: int) -> str:
        """What a failure calls the sample at this `index`."""
        return _key(self.dataset, self.indices.item(index))

    def name_checksums(self) -> NDArray[np.uint32] | None:
        """One for each sample's name, by which the loader notices that files have moved."""
        checksums = name_checksums_of(self.dataset)
        return None if checksums is None else checksums[self.indices]

    def reads(self, index: int) -> list[Any]:
        """The files of the sample at this `index`, for the loader to read ahead."""
        return reads_of(self.dataset, self.indices.item(index))

    def __repr__(self) -> str:
        return f"Subset({self.dataset!r}): {len(self)} samples"


class Chain:
    """Datasets one after another, whatever their samples are like."""

    def __init__(self, datasets: list[Any]) -> None:
        self.datasets = self.wrapped = datasets
        self._starts = list(itertools.accumulate(map(len, datasets), initial=0))
        first, *others = (getattr(part, "sample_facts", {}) for part in datasets)
        self.sample_facts = {name: fact for name, fact in first.items() if all(o.get(name) == fact for o in others)}

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Any:
        part, index = self.locate(index)
        return self.datasets[part][index]

    def key(self, index: int) -> str:
        """What a failure calls the sample at this `index`."""
        part, index = self.locate(index)
        return _key(self.datasets[part], index)

    def name_checksums(self) -> NDArray[np.uint32] | None:
        """One for each sample's name, by which the loader notices that files have moved."""
        parts = [each for each in map(name_checksums_of, self.datasets) if each is not None]
        return np.concatenate(parts) if parts and len(parts) == len(self.datasets) else None

    def reads(self, index: int) -> list[Any]:
        """The files of the sample at this `index`, for the loader to read ahead."""
        part, index = self.locate(index)
        return reads_of(self.datasets[part], index)

    def locate(self, index: int) -> tuple[int, int]:
        """Which dataset has the sample at this `index`, and where."""
        index = range(len(self))[index]
        part = bisect.bisect_right(self._starts, index) - 1
        return part, index - self._starts[part]


class Concat(Chain):
    """The `datasets`, one after another. Their class numbers must agree.

    Of built-in sources, samples keep the fields that all have, and `iscrowd` and `difficult`.
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        if hasattr(datasets, "sample_facts") or not (parts := list(datasets)):
            raise ValueError(f"Concat needs a list of datasets, such as Concat([first, second]), not {datasets!r}.")
        super().__init__(parts)
        self.classes = _agreed_classes(parts)
        if pairs := [part.keypoint_pairs for part in parts if hasattr(part, "keypoint_pairs")]:
            if any(other != pairs[0] for other in pairs):
                raise ValueError(f"The datasets' keypoints differ: their left and right pairs are {pairs}.")
            self.keypoint_pairs = pairs[0]
        if all(getattr(part, "shuffle_block", None) for part in parts):
            self.shuffle_block = min(part.shuffle_block for part in parts)
        self._evens_fields = False
        if all(isinstance(getattr(part, "fields", None), tuple) and hasattr(part, "sample_facts") for part in parts):
            self.fields = _shared_fields(parts)
            self._evens_fields = any(set(part.fields) != set(self.fields) for part in parts)

    def __getitem__(self, index: int) -> Any:
        sample = super().__getitem__(index)
        if not self._evens_fields:
            return sample
        return {name: sample[name] if name in sample else np.zeros(len(sample["boxes"]), bool) for name in self.fields}

    def __repr__(self) -> str:
        return f"Concat({self.datasets!r}): {len(self)} samples"


def split(dataset: Dataset, sizes: Sequence[float], seed: int) -> list[Subset]:
    """Random parts of `dataset` that share no sample, and are the same for the same `seed`.

    `sizes` are counts that add up to the length, or shares that add up to 1: `train, val = split(data, [0.9, 0.1], 0)`.
    """
    total = len(dataset)
    if not isinstance(seed, Integral):
        raise ValueError(f"seed must be an integer, so that every run and rank gets the same parts, not {seed!r}.")
    counted = all(isinstance(size, Integral) for size in sizes) and sum(sizes) == total
    if min(sizes, default=-1) < 0 or not (counted or math.isclose(sum(sizes), 1)):
        raise ValueError(f"sizes must be counts that add up to {total}, or shares that add up to 1, not {sizes!r}.")
    ends = [round(end * (1 if counted else total)) for end in itertools.accumulate(sizes)]
    # Unlike numpy's newer generators, this one is promised to stay the same in every version.
    order = np.random.RandomState(int(seed) % 2**32).permutation(total)
    return [Subset(dataset, np.sort(part)) for part in np.split(order, ends[:-1])]


def _key(dataset: Dataset, index: int) -> str:
    if (key := key_of(dataset, index, None)) is None:  # the loader then looks for a path in the sample
        raise LookupError(f"{type(dataset).__name__} has no key for sample {index}.")
    return key


def _agreed_classes(parts: list[Any]) -> list[str]:
    """The longest list, with which the others must start."""
    lists = [list(getattr(part, "classes", ())) for part in parts]
    longest = max(lists, key=len)
    for position, names in enumerate(lists):
        for number, (name, other) in enumerate(zip(names, longest, strict=False)):
            if name != other:
                raise ValueError(
                    f"Class {number} is {name!r} in dataset {position}, but {other!r} in dataset "
                    f"{lists.index(longest)}. Give every source the same classes=."
                )
    return longest


def _shared_fields(parts: list[Any]) -> tuple[str, ...]:
    """A batch needs the same keys in all its samples."""
    names = dict.fromkeys(name for part in parts for name in part.fields)
    has_boxes = "boxes" in names
    lost = [name for name in names if not (name in _FLAGS and has_boxes) and any(name not in p.fields for p in parts)]
    if targets := [name for name in lost if name in (*_TARGETS, "labels")]:
        raise ValueError(f"Only some of the datasets have {targets}. Join datasets with the same kind of labels.")
    if lost:
        logger.warning("runflat: Concat leaves out %s, which only some of its datasets have.", lost)
    return tuple(name for name in names if name not in lost)

"""Samplers that take some samples more often than others."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runflat.dataset import Dataset
from runflat.sampling.keys import classes_of
from runflat.sampling.sampler import (
    SPARES,
    IndexSampler,
    checksum,
    finite_numbers,
    grouped,
    length_of,
    refuse_any,
    uniform,
)
from runflat.sampling.shuffle import Slots, shuffled, shuffled_in_groups
from runflat.seeds import derive


class Weighted(IndexSampler):
    """Draws each sample in proportion to its weight, with replacement, as PyTorch's WeightedRandomSampler does.

    Args:
        weights: One for each sample of the dataset. They need not add up to 1, and a sample of weight 0 is never read.
        num_samples: The length of an epoch, for all ranks together. By default it is the dataset's.
        seed: For use outside runflat's loaders. Those combine it with their own.
    """

    def __init__(self, weights: ArrayLike, num_samples: int | None = None, *, seed: int = 0) -> None:
        self._ends = _running_shares(weights)
        self._checksum = checksum(self._ends)
        super().__init__(len(self._ends), num_samples, seed)

    def at(self, slots: Slots, seed: int, step_size: int) -> Slots:
        return self._ends.searchsorted(uniform(slots, seed), "right")

    def spares(self, seed: int) -> list[int]:
        return list(self.at(np.arange(SPARES), seed, 1).tolist())

    def _settings(self) -> str:
        return f"weights={self._checksum}, num_samples={self.num_samples}"


class _Groups(IndexSampler):
    """Each group gets its share of an epoch, and gives all of its samples before it gives one twice."""

    def __init__(
        self, length: int, sizes: Slots, weights: ArrayLike, members: Slots | None, num_samples: int | None, seed: int
    ) -> None:
        """`members` has the indices, group after group. With None, the dataset is in that order."""
        super().__init__(length, num_samples, seed)
        self._sizes, self._starts, self._members = sizes, sizes.cumsum() - sizes, members
        self._ends = _running_shares(weights)

    def at(self, slots: Slots, seed: int, step_size: int) -> Slots:
        # Shares are rounded at random, so that a group that is due half a sample gets one in every other epoch.
        rounding = derive(seed, 0) / 2**52
        ends = np.minimum((self._ends * len(self) + rounding).astype(np.int64), len(self))
        draws = shuffled(slots, len(self), derive(seed, 1))
        groups = ends.searchsorted(draws, "right")
        sizes = self._sizes[groups]
        places = (draws - np.append(0, ends)[groups]) % sizes
        return self._member(groups, shuffled_in_groups(places, sizes, groups, derive(seed, 2)))

    def spares(self, seed: int) -> list[int]:
        for_group, for_place = uniform(np.arange(2 * SPARES), seed).reshape(2, SPARES)
        groups = self._ends.searchsorted(for_group, "right")
        return list(self._member(groups, (for_place * self._sizes[groups]).astype(np.int64)).tolist())

    def _member(self, groups: Slots, places: Slots) -> Slots:
        positions = self._starts[groups] + places
        return np.asarray(positions if self._members is None else self._members[positions])


class Balanced(_Groups):
    """Gives every class the same share of an epoch. A class gives all of its samples before it gives one twice.

    A sample with several classes is drawn for each of them. Samples with none keep their share of the dataset.

    Args:
        labels: A class number or name for each sample, or a multi-hot row. Or a dataset: a built-in source with labels
            or boxes, one that has `labels` or `targets`, or a Subset or Concat of those.
        num_samples: The length of an epoch, for all ranks together. By default it is the dataset's.
        seed: For use outside runflat's loaders. Those combine it with their own.
    """

    def __init__(self, labels: ArrayLike | Dataset, num_samples: int | None = None, *, seed: int = 0) -> None:
        length, owners, classes = classes_of(labels)
        if not len(owners):
            raise ValueError("No sample has a label, so there are no classes to balance.")
        order, sizes = grouped(np.unique(classes, return_inverse=True)[1])
        unlabelled = np.flatnonzero(np.bincount(owners, minlength=length) == 0)
        weights = np.append(np.full(len(sizes), (length - len(unlabelled)) / len(sizes)), len(unlabelled))
        members, sizes = np.append(owners[order], unlabelled), np.append(sizes, len(unlabelled))
        super().__init__(length, sizes, weights, members, num_samples, seed)
        self._checksum = checksum(members, sizes)

    def _settings(self) -> str:
        return f"labels={self._checksum}, num_samples={self.num_samples}"


class Mixture(_Groups):
    """Gives each of several joined datasets a share of an epoch. Each gives all its samples before it gives one twice.

    Args:
        datasets: The loader's Concat or ConcatDataset; or a list of its parts, or of their lengths.
        weights: One for each part, whatever its length. They need not add up to 1, and a part of weight 0 is not read.
        num_samples: The length of an epoch, for all ranks together. By default it is the sum of the parts' lengths.
        seed: For use outside runflat's loaders. Those combine it with their own.
    """

    def __init__(
        self,
        datasets: Dataset | Iterable[Sized | int],
        weights: ArrayLike,
        num_samples: int | None = None,
        *,
        seed: int = 0,
    ) -> None:
        parts: Any = getattr(datasets, "datasets", datasets)
        if not isinstance(parts, Iterable):
            raise TypeError(f"datasets must be a Concat, or a list of datasets or their lengths, not {datasets!r}.")
        sizes = np.array([length_of(f"datasets[{number}]", part) for number, part in enumerate(parts)], np.int64)
        shares = finite_numbers("weights", weights)
        if len(shares) != len(sizes):
            raise ValueError(f"There are {len(shares)} weights for {len(sizes)} datasets. Give one for each dataset.")
        refuse_any("weights", shares, (shares > 0) & (sizes == 0), "That dataset is empty, so give it the weight 0.")
        super().__init__(int(sizes.sum()), sizes, shares, None, num_samples, seed)

    def check(self, dataset: Sized) -> None:
        super().check(dataset)
        ours, theirs = self._sizes.tolist(), [len(part) for part in getattr(dataset, "datasets", ())]
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise ValueError(
                f"Mixture was given parts of the lengths {ours}, but the dataset has them in the order {theirs}. "
                "Give it the loader's own dataset, and the weights in that order."
            )

    def _settings(self) -> str:
        return f"lengths={checksum(self._sizes)}, weights={checksum(self._ends)}, num_samples={self.num_samples}"


def _running_shares(weights: ArrayLike) -> NDArray[np.float64]:
    """Where each one's stretch of 0 to 1 ends. The last ends at exactly 1, and a weight of 0 has an empty one."""
    values = finite_numbers("weights", weights)
    refuse_any("weights", values, values < 0, "A weight cannot be negative.")
    if not values.any():
        raise ValueError("All weights are 0, so there is nothing to draw. At least one must be above 0.")
    ends = (values / values.max()).cumsum()  # the sum of the weights themselves may overflow
    return np.asarray(ends / ends[-1])

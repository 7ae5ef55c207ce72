"""What runflat's own samplers share. Their order is computed, so any place in an epoch costs the same to reach."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sized
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runflat import checks
from runflat.sampling.shuffle import CHUNK, Slots
from runflat.seeds import derive_all, epoch_seed

SPARES = 1024  # for one step to draw its stand-ins and partners from


class ComputedSampler(ABC):
    """A loader gives it a seed for each pass, and never iterates over it."""

    shuffle = True

    def __init__(self, dataset_length: int, seed: int) -> None:
        self.dataset_length = dataset_length
        self.seed = checks.integer("seed", seed, 0)
        self.epoch: int | None = None
        self._passes = 0

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the number of the next pass. Until this is called, each pass is the next epoch."""
        self.epoch = checks.integer("epoch", epoch, 0)

    def check(self, dataset: Sized) -> None:
        """Refuse a loader's `dataset` that this sampler was not made for."""
        if self.dataset_length != len(dataset):
            raise ValueError(
                f"{type(self).__name__} was made for {self.dataset_length} samples, but the dataset has "
                f"{len(dataset)}. Make it from the loader's own dataset, after any split."
            )

    def _next_seed(self) -> int:
        """For a pass outside runflat's loaders."""
        self._passes += 1
        return epoch_seed(self.seed, self._passes - 1 if self.epoch is None else self.epoch)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def _settings(self) -> str:
        """All else that decides the order."""

    def __repr__(self) -> str:
        """A checkpoint holds this, and is refused if it has changed."""
        return f"{type(self).__name__}({self._settings()}, seed={self.seed})"


class IndexSampler(ComputedSampler):
    """Gives indices, as a loader's `sampler`."""

    def __init__(self, dataset_length: int, num_samples: int | None, seed: int) -> None:
        super().__init__(dataset_length, seed)
        self.num_samples = dataset_length if num_samples is None else checks.integer("num_samples", num_samples, 1)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        seed = self._next_seed()
        for start in range(0, len(self), CHUNK):
            yield from self.at(np.arange(start, min(start + CHUNK, len(self))), seed, 1).tolist()

    @abstractmethod
    def at(self, slots: Slots, seed: int, step_size: int) -> Slots:
        """The indices at these places of the epoch that has this seed, and this global batch size."""

    @abstractmethod
    def spares(self, seed: int) -> list[int] | range:
        """What stand-ins and partners are drawn from. Each index is as likely as in an epoch."""


def uniform(slots: Slots, seed: int) -> NDArray[np.float64]:
    """A draw from 0 to below 1 for each place."""
    return np.asarray(derive_all(range(seed, seed + 1), slots.tolist())[0] / 2.0**52)


def checksum(*arrays: NDArray[Any]) -> str:
    value = 0
    for array in arrays:
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return f"<checksum {value:08x}>"


def length_of(name: str, value: object) -> int:
    if isinstance(value, Integral):
        return checks.integer(name, value, 0)
    if not isinstance(value, Sized) or isinstance(value, (str, bytes)):
        raise TypeError(f"{name} must be a dataset with a length, or that length, not {value!r}.")
    return len(value)


def finite_numbers(name: str, values: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a list of numbers: {error}") from None
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must be a list of one or more numbers, but its shape is {array.shape}.")
    refuse_any(name, array, ~np.isfinite(array), "Each must be a finite number.")
    return array


def refuse_any(name: str, values: NDArray[Any], wrong: NDArray[np.bool_], rule: str) -> None:
    if wrong.any():
        raise ValueError(f"{name}[{wrong.argmax()}] is {values[wrong.argmax()]}. {rule}")


def grouped(groups: NDArray[Any]) -> tuple[Slots, Slots]:
    """From each item's group number: the items, group after group, and the size of each group."""
    narrow = groups.astype(np.min_scalar_type(groups.max(initial=0)))  # which NumPy sorts in linear time
    return np.argsort(narrow, kind="stable"), np.bincount(groups)

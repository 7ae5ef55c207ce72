"""Repeated augmentation."""

from collections.abc import Sized

import numpy as np

from runflat import checks
from runflat.sampling.sampler import IndexSampler, length_of
from runflat.sampling.shuffle import Slots, shuffled


class Repeated(IndexSampler):
    """Repeated augmentation, as in DeiT: a shuffle in which each sample comes several times, with other draws.

    The repeats are spread over one step, or over two that follow each other. With at least as many ranks as repeats,
    those of a step go to different ranks.

    Args:
        dataset: The loader's dataset, or its length.
        repeats: How often each sample comes.
        num_samples: The length of an epoch, for all ranks together. By default it is the dataset's, so that an epoch
            has a new part of the samples. With `repeats` times that, it has all of them.
        seed: For use outside runflat's loaders. Those combine it with their own.
    """

    def __init__(
        self, dataset: Sized | int, repeats: int = 3, num_samples: int | None = None, *, seed: int = 0
    ) -> None:
        if isinstance(dataset, IndexSampler):
            raise TypeError("Repeated takes a dataset or its length, and cannot repeat another sampler.")
        super().__init__(length_of("dataset", dataset), num_samples, seed)
        self.repeats = checks.integer("repeats", repeats, 1)
        if self.num_samples > (most := self.dataset_length * self.repeats):
            raise ValueError(f"num_samples is {num_samples}, but the samples and their repeats are only {most}.")

    def at(self, slots: Slots, seed: int, step_size: int) -> Slots:
        """Of the sequence a a a b b b c c c, a step takes its stretch as a b c a b c a b c, since ranks split it."""
        steps, places = np.divmod(slots, step_size)
        starts, rows = steps * step_size, np.arange(len(slots))
        ends, copies = np.minimum(starts + step_size, len(self)), np.arange(self.repeats)
        # For each copy, the first sample that has it in the step, and how many do.
        firsts = (starts[:, None] - copies + self.repeats - 1) // self.repeats
        counts = (ends[:, None] - copies + self.repeats - 1) // self.repeats - firsts
        limits = counts.cumsum(axis=1)
        copy = (limits <= places[:, None]).sum(axis=1)
        backwards = limits[rows, copy] - 1 - places
        # Every other step runs backwards, which keeps apart the copies of a sample that two steps share.
        numbers = firsts[rows, copy] + np.where(steps % 2, backwards, counts[rows, copy] - 1 - backwards)
        return shuffled(numbers, self.dataset_length, seed)

    def spares(self, seed: int) -> range:
        return range(self.dataset_length)

    def _settings(self) -> str:
        return f"repeats={self.repeats}, num_samples={self.num_samples}"

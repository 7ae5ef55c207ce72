"""Samplers: the built-in ones, and a user's own."""

import random
from collections import Counter

from runflat import DataLoader, samplers

BUCKETS = 4
BUILT_IN = ("Weighted", "Balanced", "Mixture", "Repeated", "Buckets")
_SIZES = [(16, 24), (16, 16), (24, 16), (32, 16)]


def built_in(name, size, batch_size):
    """As a loader's options."""
    if name == "Buckets":
        ratios = [width / height for height, width in _SIZES]
        keys = [ratios[index % BUCKETS] for index in range(size)]
        return {"batch_size": 1, "batch_sampler": samplers.Buckets(keys, batch_size, sizes=_SIZES)}
    make = {
        "Weighted": lambda: samplers.Weighted([index % 5 for index in range(size)]),
        "Balanced": lambda: samplers.Balanced([min(index % 6, 2) for index in range(size)]),
        "Mixture": lambda: samplers.Mixture([size // 3, size - size // 3], [1, 1]),
        "Repeated": lambda: samplers.Repeated(size),
    }
    return {"batch_size": batch_size, "sampler": make[name]()}


def planned(scenario, epoch):
    """How often each index is due. A sampler's draws are taken from one rank with no faults, steps or stops."""
    if scenario.sampler in (None, "Buckets"):
        return Counter(range(scenario.size))
    order = built_in(scenario.sampler, scenario.size, scenario.options["batch_size"] * scenario.ranks)
    with DataLoader(range(scenario.size), **order, seed=scenario.seed, num_workers=0) as loader:
        loader.set_epoch(epoch)
        return Counter(index for batch in loader for index in batch.tolist())


class EpochSampler:
    """Shuffles by its epoch, as torch's DistributedSampler does."""

    def __init__(self, size):
        self.size, self.epoch = size, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(self.size), self.size))


class Buckets(EpochSampler):
    """Batches of samples that have one shape."""

    def __init__(self, size, batch_size):
        super().__init__(size)
        buckets = [range(first, size, BUCKETS) for first in range(BUCKETS)]
        self.batches = [each[at : at + batch_size] for each in buckets for at in range(0, len(each), batch_size)]

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(self.batches, len(self.batches)))

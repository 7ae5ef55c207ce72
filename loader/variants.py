"""Loaders with the user's dataset and steps, for looking at them. None disturbs the user's own loader or files."""

import sys
from itertools import islice
from numbers import Integral
from typing import Any

from runflat.data_loader import DataLoader
from runflat.ranks import default_workers
from runflat.stream import is_stream
from runflat.transforms import Decode


def as_loader(value: Any) -> DataLoader:
    """From a loader, ours or PyTorch's, or from a dataset, whose samples then go alone and are decoded if need be."""
    if isinstance(value, DataLoader):
        return value
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].utils.data.DataLoader):
        from runflat.interop.torch.engine import Engine

        return Engine.behind(value)
    encoded = getattr(value, "sample_facts", {}).get("stage") == "encoded"
    return DataLoader(value, transform=Decode() if encoded else None, shard=False)


def trial(loader: DataLoader, **changes: Any) -> DataLoader:
    """As one rank, with no cache, and with no end to its patience."""
    defaults = {"shard": False, "cache": None, "on_error": "skip", "max_failures": 1.0, "output": "numpy"}
    return loader._with(**defaults | {"with_info": False} | changes)


def every_sample(loader: DataLoader) -> DataLoader:
    """Each sample once, in workers, whatever the loader's own order leaves out."""
    checker = trial(loader, shuffle=False, shuffle_buffer=None, drop_last=False, ordered=True)
    # An IterableDataset that was written for no workers may not split itself among several.
    checker.num_workers = loader.num_workers or (1 if reads_stream(loader) else default_workers())
    if reads_stream(loader):
        return checker
    size = len(loader.dataset)
    if loader.batch_sampler is not None:  # it may be what puts samples of one shape together
        checker.batch_sampler = _covering([list(batch) for batch in islice(loader.batch_sampler, size)], size)
    elif gives_indices(loader):
        checker.sampler = None
    return checker


def reads_stream(loader: DataLoader) -> bool:
    return is_stream(getattr(loader, "source", loader.dataset))  # the drop-in keeps an IterableDataset there


def gives_indices(loader: DataLoader) -> bool:
    """Whether the loader's samples go by number, and not by some other key that only its sampler knows."""
    return loader.sampler is None or isinstance(next(iter(loader.sampler), 0), Integral)


def _covering(batches: list[list[Any]], size: int) -> list[list[Any]]:
    if not all(isinstance(index, Integral) for batch in batches for index in batch):
        return batches
    left = dict.fromkeys(range(size), True)
    once = [[index for index in batch if left.pop(index, False)] for batch in batches]
    return once + [[index] for index in left]

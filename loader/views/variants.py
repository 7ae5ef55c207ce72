"""Loaders with the user's dataset and steps, for looking at them. None disturbs the user's own loader or files."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from numbers import Integral
from typing import Any

from runflat.data_loader import DataLoader
from runflat.execution.seeding import Generators
from runflat.sampling.sharding import default_workers
from runflat.sampling.stream import is_stream
from runflat.sources.files import IMAGE_SUFFIXES
from runflat.transforms import Decode


def as_loader(value: Any) -> DataLoader:
    """From a loader, ours or PyTorch's, or from a dataset, whose samples then go alone and are decoded if need be."""
    if isinstance(value, DataLoader):
        return value
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].utils.data.DataLoader):
        from runflat.interop.torch.engine import Engine

        return Engine.behind(value)
    encoded = getattr(value, "sample_facts", {}).get("stage") == "encoded"
    return DataLoader(value, transform=Decode() if encoded else decode, seed=0, shard=False)


def decode(sample: Any) -> Any:
    """For a dataset that does not say what it gives. Left as a path, a damaged image would pass."""
    if isinstance(sample, dict):
        image = sample.get("image")
        return Decode()(sample) if isinstance(image, bytes) or _names_image(image) else sample
    if type(sample) in (tuple, list) and sample and _names_image(sample[0]):
        return Decode()(sample[0]), *sample[1:]
    return Decode()(sample) if _names_image(sample) else sample


def _names_image(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike)) and os.fsdecode(value).lower().endswith(IMAGE_SUFFIXES)


def trial(loader: DataLoader, **changes: Any) -> DataLoader:
    """As one rank, with no cache, and with no end to its patience."""
    defaults = {"shard": False, "cache": None, "on_error": "skip", "max_failures": 1.0, "output": "numpy"}
    return loader._with(**defaults | {"with_info": False} | changes)


def every_sample(loader: DataLoader) -> DataLoader:
    """Each sample once, in workers. The order is the loader's, since it decides which shapes meet in a batch."""
    checker = trial(loader, drop_last=False, ordered=True)
    # An IterableDataset that was written for no workers may not split itself among several.
    checker.num_workers = loader.num_workers or (1 if reads_stream(loader) else default_workers())
    if reads_stream(loader):
        return checker
    size = len(loader.dataset)
    if loader.batch_sampler is not None:
        checker.batch_sampler = _covering([list(batch) for batch in _one_pass(loader.batch_sampler, size)], size)
    elif loader.sampler is not None:
        checker.sampler = list(chain.from_iterable(_covering([list(_one_pass(loader.sampler, size))], size)))
    return checker


def at_random(loader: DataLoader, count: int) -> dict[str, Any]:
    """The settings for random samples, with no sampler of the user's among them."""
    if reads_stream(loader):
        return {}
    batched = loader.batch_sampler is not None
    sampler = loader.batch_sampler if batched else loader.sampler
    drawn = _peek(sampler, count)
    batches = [list(batch) for batch in drawn] if batched else [[key] for key in drawn]
    if not _are_indices(batches):  # only the sampler knows the keys
        return {"batch_sampler": batches} if batched else {"sampler": drawn}
    size = max(map(len, batches), default=1) if batched else loader.batch_size
    return {"shuffle": True, "sampler": None, "batch_sampler": None, "batch_size": size}


def reads_stream(loader: DataLoader) -> bool:
    return is_stream(getattr(loader, "source", loader.dataset))  # the drop-in keeps an IterableDataset there


def _peek(sampler: Iterable[Any] | None, count: int) -> list[Any]:
    """The first that it would give. It stays as it was, and so do the generators that it draws from."""
    if sampler is None or isinstance(sampler, Iterator):
        return []
    with Generators({"sampler": sampler}, restore=True).watching():
        return list(islice(copy.copy(sampler), count))


def _one_pass(sampler: Iterable[Any], dataset_size: int) -> Iterator[Any]:
    """A sampler with no length may have no end."""
    with contextlib.suppress(TypeError):
        return islice(sampler, len(sampler))  # type: ignore[arg-type]
    return islice(sampler, dataset_size)


def _are_indices(batches: list[list[Any]]) -> bool:
    return all(isinstance(index, Integral) for batch in batches for index in batch)


def _covering(batches: list[list[Any]], size: int) -> list[list[Any]]:
    """Without repeats, and followed by the samples that they leave out."""
    if not _are_indices(batches):
        return batches
    left = dict.fromkeys(range(size), True)
    once = [[index for index in batch if left.pop(index, False)] for batch in batches]
    return once + [[index] for index in left]

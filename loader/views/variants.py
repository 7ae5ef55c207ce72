"""Loaders with the user's dataset and steps, for looking at them. None disturbs the user's own loader or files."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from numbers import Integral
from typing import Any

from runflat.config import Config
from runflat.data_loader import BaseLoader, DataLoader
from runflat.dataset import facts_of
from runflat.generators import Generators
from runflat.runtime.engine import Engine
from runflat.sampling.buckets import Buckets
from runflat.sampling.sharding import default_workers
from runflat.sources.files import IMAGE_SUFFIXES
from runflat.transforms import Decode, Fields
from runflat.transforms.roles import Role

_FROM_ONE_BUCKET = 4  # few, so that a preview shows several buckets


def as_engine(value: Any) -> Engine:
    """From a loader, ours or PyTorch's, or from a dataset, whose samples then go alone and are decoded if need be."""
    if isinstance(value, Engine):
        return value
    if isinstance(value, BaseLoader):
        return value.current_engine()
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].utils.data.DataLoader):
        from runflat.interop.torch.patching import engine_of

        return engine_of(value)
    facts = facts_of(value)
    # As maps, further files are read whatever they hold.
    roles: dict[str, Role] = {name.removeprefix("file:"): "map" for name in facts if name.startswith("file:")}
    steps: list[Any] = [Decode() if facts.get("stage") == "encoded" else decode, *([Fields(**roles)] if roles else [])]
    return DataLoader(value, transform=steps, seed=0, shard=False).current_engine()


def decode(sample: Any) -> Any:
    """For a dataset that does not say what it gives. Left as a path, a damaged image would pass."""
    if isinstance(sample, dict):
        image = sample.get("image")
        return Decode()(sample) if isinstance(image, (bytes, dict)) or _names_image(image) else sample
    if type(sample) in (tuple, list) and sample and _names_image(sample[0]):
        return Decode()(sample[0]), *sample[1:]
    return Decode()(sample) if _names_image(sample) else sample


def _names_image(value: object) -> bool:
    return isinstance(value, (str, os.PathLike)) and os.fsdecode(value).lower().endswith(IMAGE_SUFFIXES)


def trial(engine: Engine, **changes: Any) -> Engine:
    """As one rank, with no cache, and with no limit on failures."""
    defaults: dict[str, Any] = {
        "shard": False,
        "cache": None,
        "on_error": "skip",
        "max_failures": 1.0,
        "output": "numpy",
    }
    if (sampler := engine.config.computed_sampler) is not None:  # a pass may move its epoch on
        defaults["sampler" if sampler is engine.config.sampler else "batch_sampler"] = copy.copy(sampler)
    return engine.variant(**defaults | {"with_info": False} | changes)


def every_sample(config: Config) -> dict[str, Any]:
    """The settings for each sample once, in workers. The order stays, since it decides which shapes meet in a batch."""
    # An IterableDataset that was written for no workers may not split itself among several.
    workers = config.num_workers or (default_workers() if config.indexed else 1)
    changes: dict[str, Any] = {"drop_last": False, "ordered": True, "num_workers": workers}
    if isinstance(config.batch_sampler, Buckets):
        changes["batch_sampler"] = _changed(config.batch_sampler, drop_last=False)
    elif config.computed_sampler is not None:
        changes["sampler"] = None
    elif config.batch_sampler is not None:
        size = len(config.dataset)
        changes["batch_sampler"] = _covering([list(batch) for batch in _one_pass(config.batch_sampler, size)], size)
    elif config.sampler is not None:
        size = len(config.dataset)
        changes["sampler"] = list(chain.from_iterable(_covering([list(_one_pass(config.sampler, size))], size)))
    return changes


def at_random(config: Config, count: int) -> dict[str, Any]:
    """The settings for random samples, with no sampler of the user's among them."""
    if not config.indexed:
        return {}
    if isinstance(buckets := config.batch_sampler, Buckets):  # steps and batches may depend on the bucket
        size = min(buckets.batch_size, _FROM_ONE_BUCKET)
        return {"batch_sampler": _changed(buckets, batch_size=size, drop_last=False, shuffle=True)}
    batched = config.batch_sampler is not None
    sampler = config.batch_sampler if batched else config.sampler
    drawn = _peek(sampler, count)
    batches = [list(batch) for batch in drawn] if batched else [[key] for key in drawn]
    if not _are_indices(batches):  # only the sampler knows the keys
        return {"batch_sampler": batches} if batched else {"sampler": drawn}
    size = max(map(len, batches), default=1) if batched else config.batch_size
    return {"shuffle": True, "sampler": None, "batch_sampler": None, "batch_size": size}


def _changed(buckets: Buckets, **changes: Any) -> Buckets:
    other = copy.copy(buckets)
    vars(other).update(changes)
    return other


def _peek(sampler: Iterable[Any] | None, count: int) -> list[Any]:
    """The first that it would give. It stays as it was, and so do the generators that it draws from."""
    if sampler is None or isinstance(sampler, Iterator):
        return []
    with Generators({"sampler": sampler}).preserved():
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

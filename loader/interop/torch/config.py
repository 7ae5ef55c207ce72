"""From a PyTorch loader's attributes to runflat's settings."""

import inspect
import multiprocessing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    default_collate,
)

from runflat.config import CHECKS, Config, default_on_error
from runflat.data_loader import OPTIONS
from runflat.interop.alone import Alone

_REFUSED = {
    "output": "batches hold torch tensors",
    "device": "pass pin_memory=True and move the batch in your loop, or use runflat.DataLoader",
    "ordered": "use in_order",
    "shuffle_buffer": "shuffle inside the IterableDataset, or give it to runflat.DataLoader as a stream",
}


_PYTORCHS = inspect.signature(DataLoader).parameters
OWN_OPTIONS = [name for name in OPTIONS if name not in _PYTORCHS and name not in _REFUSED]


@dataclass(frozen=True, kw_only=True)
class TorchConfig(Config):
    batched: bool
    generator: Any


class Unsized:
    """A dataset with no length, of which only its sampler knows the indices."""

    def __init__(self, dataset: Any) -> None:
        self.wrapped = [dataset]

    def __len__(self) -> int:
        return 0

    def __getitem__(self, index: object) -> Any:
        return self.wrapped[0][index]


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """runflat's own. None means the default, except that it lifts a timeout."""
    for name in options:
        if name in _REFUSED:
            raise TypeError(f"This DataLoader has no {name}: {_REFUSED[name]}.")
        if name not in OWN_OPTIONS:
            raise TypeError(f"DataLoader has no argument {name!r}, in PyTorch or in runflat.")
    return {
        name: CHECKS[name](name, value) if name in CHECKS and value is not None else value
        for name, value in options.items()
    }


def config_of(loader: Any, options: Mapping[str, Any]) -> TorchConfig:
    """PyTorch's samplers run as they are. Only with a `seed` does runflat shuffle in place of a plain RandomSampler."""
    iterable = isinstance(loader.dataset, IterableDataset)
    if iterable and options.get("shard"):
        raise ValueError("An IterableDataset splits itself. Leave out shard, or give it to runflat.DataLoader.")
    sampler, batch_size, drop_last = _order(loader)
    batch_sampler = loader.batch_sampler if sampler is None else None
    shuffle = is_plain_shuffle(sampler, loader.dataset) and (options.get("seed") is not None or options.get("shard"))
    in_turn = type(sampler) is SequentialSampler and sampler.data_source is loader.dataset
    # Accelerate gathers batches from all ranks, which needs them equally long.
    is_sharded = accelerate_shard_of(sampler if batch_sampler is None else batch_sampler) is not None
    batched = loader.batch_sampler is not None
    settings: dict[str, Any] = {
        "on_error": default_on_error(drop_last or loader.drop_last or is_sharded, batch_sampler),
        "start_method": _start_method(loader),
        "prefetch": (loader.prefetch_factor or 0) * loader.num_workers or None,
        "sample_timeout": options.get("sample_timeout", loader.timeout or (None if iterable else 60)),
    }
    settings |= {name: None for name in ["outage_timeout"] if name in options}
    settings |= {name: value for name, value in options.items() if value is not None and name != "quarantine_dir"}
    collate_fn = None if loader.collate_fn is default_collate else loader.collate_fn
    return TorchConfig(
        loader.dataset if iterable or hasattr(loader.dataset, "__len__") else Unsized(loader.dataset),
        batch_size,
        collate_fn=collate_fn if batched else Alone(loader.collate_fn),
        shuffle=bool(shuffle),
        sampler=None if shuffle or in_turn or iterable else sampler,
        batch_sampler=batch_sampler,
        drop_last=drop_last,
        num_workers=loader.num_workers,
        ordered=getattr(loader, "in_order", True),
        worker_init_fn=loader.worker_init_fn,
        ragged_objects=False,
        read_in_workers=iterable,
        prefers_workers=getattr(loader, "in_order", True),
        judges_last_sample=False,
        may_be_empty=True,
        batched=batched,
        persistent_workers=loader.persistent_workers,
        generator=loader.generator,
        **settings,
    )


def accelerate_shard_of(sampler: Any) -> Any:
    """Accelerate's sampler that splits batches among the ranks, if there is one. Resuming wraps it in another."""
    while sampler is not None and not hasattr(sampler, "num_processes"):
        sampler = getattr(sampler, "batch_sampler", None)
    return sampler if sampler is not None and sampler.num_processes > 1 else None


def _start_method(loader: Any) -> str | None:
    asked = loader.multiprocessing_context and loader.multiprocessing_context.get_start_method()
    return multiprocessing.get_start_method(allow_none=True) if asked in (None, "auto") else str(asked)


def _order(loader: Any) -> tuple[Any, int, bool]:
    """The sampler, batch size and drop_last. There is no sampler if the batches come some other way."""
    batches = loader.batch_sampler
    if batches is None:
        return loader.sampler, 1, False
    if type(batches) is BatchSampler:
        return batches.sampler, batches.batch_size, batches.drop_last
    return None, 1, False


def is_plain_shuffle(sampler: Any, dataset: Any) -> bool:
    if type(sampler) is not RandomSampler or sampler.replacement:
        return False
    return sampler.data_source is dataset and sampler.num_samples == len(dataset)

"""Frameworks rebuild a loader from its attributes, to shard it. This keeps the new one on runflat.

Lightning calls the loader's own class, so it only has to pass the context on. Accelerate calls PyTorch's class, so
it needs a hook. Whoever else does that gets an error, and never a loader that has silently lost its isolation.
"""

import functools
from multiprocessing.context import BaseContext
from typing import Any, NoReturn

from torch.utils.data import IterableDataset

from runflat.interop.torch.engine import EngineSlot

_KEPT = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "generator",
    "prefetch_factor",
    "persistent_workers",
    "pin_memory_device",
    "in_order",
)


class OptionsContext(BaseContext):
    """Stands as a loader's `multiprocessing_context`."""

    def __init__(self, slot: EngineSlot, method: str | None, dataset: object) -> None:
        self.slot = slot
        self.method = method
        self.dataset = dataset  # a loader for any other is a new one, and no rebuild

    def get_start_method(self, allow_none: bool = False) -> str:
        return self.method or "auto"

    def Queue(self, maxsize: int = 0) -> NoReturn:
        """The first thing that PyTorch's own loader asks of a context."""
        raise RuntimeError(
            "A runflat DataLoader was rebuilt as PyTorch's own, where one bad sample ends the run. Give the "
            "framework a loader that it need not rebuild, with its sampler in place; with Accelerate, prepare it first."
        )


def rebuilt(kind: type, stock: Any, slot: EngineSlot, method: str | None, **changes: object) -> Any:
    """A loader of this kind on the engine in this slot, with the data, samplers and settings of one of PyTorch's."""
    arguments = {name: getattr(stock, name) for name in _KEPT if hasattr(stock, name)}
    if stock.batch_size is None and stock.batch_sampler is not None:
        arguments["batch_sampler"] = stock.batch_sampler
    else:
        arguments |= {"batch_size": stock.batch_size, "drop_last": stock.drop_last}
        if not isinstance(stock.dataset, IterableDataset):
            arguments["sampler"] = stock.sampler
    context = OptionsContext(slot, method, stock.dataset)  # the framework may have wrapped the dataset
    return kind(stock.dataset, multiprocessing_context=context, **arguments | changes)


@functools.cache
def hook_accelerate(kind: type) -> None:
    """Each of Accelerate's loaders wraps a stock one. Replace those that are made from a runflat loader, only."""
    from accelerate.data_loader import DataLoaderAdapter

    original = DataLoaderAdapter.__init__

    @functools.wraps(original)
    def init(self: Any, *arguments: Any, **keywords: Any) -> None:
        context = keywords.get("multiprocessing_context")
        if not isinstance(context, OptionsContext):
            original(self, *arguments, **keywords)
            return
        if keywords.get("use_stateful_dataloader"):
            raise ValueError("use_stateful_dataloader would replace the runflat loader with torchdata's. Turn it off.")
        original(self, *arguments, **keywords | {"multiprocessing_context": None})
        self.base_dataloader = rebuilt(kind, self.base_dataloader, context.slot, context.method)

    DataLoaderAdapter.__init__ = init

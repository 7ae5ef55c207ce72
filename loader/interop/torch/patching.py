"""Puts PyTorch's own DataLoader class on runflat, for programs that build their loaders out of the user's reach."""

import copy
import os
from typing import Any

from torch.utils.data import DataLoader, IterDataPipe, MapDataPipe
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter, _SingleProcessDataLoaderIter

from runflat.interop.torch.config import checked_options
from runflat.interop.torch.engine import EngineSlot, TorchEngine
from runflat.interop.torch.iterator import LoaderIterator
from runflat.log import logger

_SLOT = "_runflat"
_options: dict[str, Any] = {}


def patch(**options: Any) -> None:
    """Make `torch.utils.data.DataLoader` and its subclasses run on runflat, whenever they were imported or built.

    They keep their own arguments, `num_workers` included, and gain `quarantine`, `stats()` and `replay()`.
    `options` are those of `runflat.DataLoader`, for every loader that has not run yet:

        patch(quarantine_dir="failed")
    """
    checked = checked_options(options)
    _options.clear()
    _options.update(checked)
    gains = {
        "_get_iterator": get_iterator,
        "quarantine": Fallback(lambda loader: engine_of(loader).quarantine),
        "stats": lambda loader: copy.deepcopy(engine_of(loader).stats),
        "replay": lambda loader, failure: engine_of(loader).replay(failure),
    }
    for name, gain in gains.items():
        setattr(DataLoader, name, gain)


class Fallback:
    """A property that gives way to an attribute of the same name, which a subclass may set for a use of its own."""

    def __init__(self, get: Any) -> None:
        self._get = get
        self.__doc__ = get.__doc__

    def __get__(self, loader: object, kind: type | None = None) -> Any:
        return self if loader is None else self._get(loader)


def attach(loader: object, options: dict[str, Any] | EngineSlot) -> None:
    """`options` come on top of those that `patch` was given."""
    of_the_run = {"quarantine_dir": os.environ.get("RUNFLAT_RUN_QUARANTINE")}  # from `runflat run`
    if on_error := os.environ.get("RUNFLAT_RUN_ON_ERROR"):
        of_the_run["on_error"] = on_error
    vars(loader)[_SLOT] = options if isinstance(options, EngineSlot) else EngineSlot(of_the_run | _options | options)


def slot_of(loader: object) -> EngineSlot:
    if _SLOT not in vars(loader):
        attach(loader, {})
    slot: EngineSlot = vars(loader)[_SLOT]
    return slot


def engine_of(loader: object) -> TorchEngine:
    return slot_of(loader).follow(loader)


def get_iterator(loader: Any) -> Any:
    if is_data_pipe(loader.dataset):
        logger.warning("runflat: a DataPipe runs on PyTorch's own loader, where one bad sample ends the run.")
        return (_MultiProcessingDataLoaderIter if loader.num_workers else _SingleProcessDataLoaderIter)(loader)
    return LoaderIterator(loader, engine_of)


def is_data_pipe(dataset: object) -> bool:
    return isinstance(dataset, (IterDataPipe, MapDataPipe))

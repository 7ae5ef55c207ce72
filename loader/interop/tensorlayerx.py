"""TensorLayerX's `dataflow.DataLoader`, with workers that really run."""

import importlib
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from runflat import checks, data_loader
from runflat.collation.tree import children, map_leaves, rebuilt
from runflat.config import Config
from runflat.interop.alone import Alone

_ZERO_COPY = ("paddle", "torch")  # the backends that the loader has an output for


class DataLoader(data_loader.DataLoader):
    """TensorLayerX's arguments and batch types, and as further keywords runflat's own.

    Args:
        dataset, batch_size, shuffle, drop_last, sampler, batch_sampler, collate_fn, worker_init_fn: As in TensorLayerX.
        num_workers, prefetch_factor: As in TensorLayerX, but automatic if left out.
        time_out: Seconds for one sample, after which it is quarantined.
        persistent_workers: Keep the workers from pass to pass, until an attribute of the dataset changes.
        **more: The options of `runflat.DataLoader`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        time_out: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        **more: Any,
    ) -> None:
        if batch_size is None and drop_last:
            raise ValueError("batch_size=None gives single samples, so there is no last batch to drop.")
        self._backend = _backend()
        self._converts = collate_fn is None  # what the user's function makes is left as it is
        if batch_size is None:
            collate_fn = Alone(collate_fn) if collate_fn else operator.itemgetter(0)
        if time_out:
            more.setdefault("sample_timeout", time_out)
        if self._converts and self._backend in _ZERO_COPY:
            more.setdefault("output", self._backend)
        super().__init__(
            dataset,
            1 if batch_size is None else batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            worker_init_fn=worker_init_fn,
            persistent_workers=persistent_workers,
            **more,
        )
        if prefetch_factor is not None:
            self.prefetch = checks.integer("prefetch_factor", prefetch_factor, 1) * max(self.num_workers, 1)

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        if self.with_info:
            return ((self._as_theirs(batch), info) for batch, info in batches)
        return map(self._as_theirs, batches)

    def _frozen_config(self) -> Config:
        return replace(super()._frozen_config(), ragged_objects=False)

    def _as_theirs(self, batch: Any) -> Any:
        if not self._converts:
            return batch
        return _with_lists(batch if self._backend in _ZERO_COPY else map_leaves(_to_tensor, batch))


def _backend() -> str:
    """Importing TensorLayerX takes seconds, so where the variable names the backend, that is left to the user."""
    if "tensorlayerx" not in sys.modules and os.environ.get("TL_BACKEND") in _ZERO_COPY:
        return os.environ["TL_BACKEND"]
    try:
        return str(importlib.import_module("tensorlayerx").BACKEND)
    except ImportError as error:
        raise ImportError(f"Install tensorlayerx, or set TL_BACKEND to paddle or torch ({error}).") from error


def _to_tensor(value: Any) -> Any:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return sys.modules["tensorlayerx"].convert_to_tensor(value) if is_numbers else value


def _with_lists(value: Any) -> Any:
    """TensorLayerX gives a list for each plain tuple."""
    if (parts := children(value)) is None:
        return value
    return rebuilt([] if type(value) is tuple else value, {key: _with_lists(part) for key, part in parts.items()})

"""The drop-in for PyTorch's DataLoader."""

import multiprocessing
import sys
from collections.abc import Callable, Iterable
from multiprocessing.context import BaseContext
from typing import Any, TypeVar, get_args

import torch

from runflat.data_loader import BaseLoader
from runflat.interop.torch.config import OWN_OPTIONS, checked_options
from runflat.interop.torch.engine import TorchEngine
from runflat.interop.torch.patching import Fallback, attach, engine_of, get_iterator, is_data_pipe, slot_of
from runflat.interop.torch.rebuilding import OptionsContext, hook_accelerate
from runflat.sampling.sharding import default_workers
from runflat.workers import StartMethod

Sample = TypeVar("Sample", covariant=True)


class DataLoader(BaseLoader, torch.utils.data.DataLoader[Sample]):  # type: ignore[misc]
    """Takes PyTorch's arguments and gives its batches, but a sample that raises, crashes or hangs costs only itself.

    Args:
        dataset, batch_size, shuffle, sampler, batch_sampler, collate_fn, pin_memory, drop_last, worker_init_fn,
            multiprocessing_context, generator, prefetch_factor, persistent_workers, pin_memory_device, in_order:
            As in PyTorch.
        num_workers: If it is left out, one for each usable CPU; but none for an IterableDataset.
        timeout: Seconds for one sample, after which it is quarantined. 0 means 60, or for an IterableDataset no limit.
        **options: Those of `runflat.DataLoader`, such as `on_error`, `quarantine_dir` and `transform`.
    """

    _get_iterator = get_iterator
    quarantine = Fallback(BaseLoader.quarantine.fget)  # type: ignore[attr-defined]
    epoch = Fallback(BaseLoader.epoch.fget)  # type: ignore[attr-defined]
    seed = Fallback(lambda loader: engine_of(loader).seed)

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            _automatic_workers(dataset) if num_workers is None else num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )
        self.in_order = in_order
        context = multiprocessing_context
        is_rebuild = isinstance(context, OptionsContext) and context.dataset is dataset and not options
        attach(self, context.slot if is_rebuild else options)
        self.current_engine().check()

    def __setattr__(self, name: str, value: object) -> None:
        """A subclass may have a `transform` or `seed` of its own, so there only an option that was given is set."""
        if name in OWN_OPTIONS and (type(self) is DataLoader or name in slot_of(self).options):
            slot_of(self).options |= checked_options({name: value})
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name in OWN_OPTIONS and name != "quarantine_dir":
            return getattr(self.current_engine().config, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def multiprocessing_context(self) -> BaseContext:
        """Frameworks read this when they rebuild a loader, and pass it on. So it carries the options and the engine."""
        if is_data_pipe(self.dataset):
            return multiprocessing.get_context(self._start_method)
        if "accelerate" in sys.modules:
            hook_accelerate(DataLoader)
        return OptionsContext(slot_of(self), self._start_method, self.dataset)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if isinstance(context, OptionsContext):
            context = context.method
        elif isinstance(context, BaseContext):
            context = context.get_start_method()
        if context is not None and context not in get_args(StartMethod):
            raise ValueError(
                f"multiprocessing_context must be a context or one of {get_args(StartMethod)}, not {context!r}."
            )
        self._start_method: str | None = context

    def current_engine(self) -> TorchEngine:
        return engine_of(self)

    @property
    def _engine(self) -> TorchEngine:  # type: ignore[override]
        return slot_of(self).engine or engine_of(self)


def _automatic_workers(dataset: object) -> int:
    """An IterableDataset may not split itself among workers, and may keep a state that only the caller can save."""
    return 0 if isinstance(dataset, torch.utils.data.IterableDataset) else default_workers()

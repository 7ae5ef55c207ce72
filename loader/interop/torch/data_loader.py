import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, get_args

import torch
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from runflat.data_loader import BaseLoader
from runflat.interop.torch.engine import TorchEngine
from runflat.interop.torch.rebuilding import Carrier, hook_accelerate
from runflat.sampling.sharding import default_workers
from runflat.workers import StartMethod


class DataLoader(BaseLoader, torch.utils.data.DataLoader):  # type: ignore[misc]
    """Takes PyTorch's arguments and gives its batches, but a sample that raises, crashes or hangs costs only itself.

    Args:
        dataset, batch_size, shuffle, sampler, batch_sampler, collate_fn, pin_memory, drop_last, worker_init_fn,
            multiprocessing_context, generator, persistent_workers, pin_memory_device, in_order: As in PyTorch.
        num_workers, prefetch_factor: As in PyTorch, but automatic if left out.
        timeout: Seconds for one sample, after which it is quarantined. 0 means 60.
        **options: Those of `runflat.DataLoader`, such as `on_error`, `quarantine_dir` and `transform`.
    """

    _engine: TorchEngine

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
        self.prefetch_factor = prefetch_factor  # None stays, and means automatic
        carrier = multiprocessing_context
        if isinstance(carrier, Carrier) and carrier.dataset is dataset and not options:  # a framework's rebuild
            self._engine = carrier.engine.follow(self)
        else:
            self._engine = TorchEngine.of(self, options)

    @property
    def multiprocessing_context(self) -> Carrier:
        """Frameworks read this when they rebuild a loader, and pass it on. So it carries the engine."""
        if "accelerate" in sys.modules:
            hook_accelerate(DataLoader)
        return Carrier(vars(self).get("_engine"), self._start_method, self.dataset)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if isinstance(context, Carrier):
            context = context.method
        elif isinstance(context, BaseContext):
            context = context.get_start_method()
        if context is not None and context not in get_args(StartMethod):
            raise ValueError(
                f"multiprocessing_context must be a context or one of {get_args(StartMethod)}, not {context!r}."
            )
        self._start_method: str | None = context

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self, self._engine.draw_seed(self), _can_pin(self))

    @property
    def seed(self) -> int:
        """That of the current or last pass."""
        return self._engine.seed

    def current_engine(self) -> TorchEngine:
        return self._engine.follow(self)


class _Pass(Iterator[Any]):
    """Starts at the first `next`: Lightning sets the sampler's epoch after `iter`."""

    def __init__(self, loader: DataLoader, seed: int, pin: bool) -> None:
        self._loader = loader
        self._seed = seed
        self._pin = pin
        self._batches: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._batches is None:
            engine = self._loader.current_engine()
            self._batches, self._with_info = engine.start(self._seed), engine.config.with_info
        batch = next(self._batches)
        if not self._pin:
            return batch
        return (pinned(batch[0]), batch[1]) if self._with_info else pinned(batch)


def _automatic_workers(dataset: Any) -> int:
    """An IterableDataset that was written for no workers may not split itself, and would repeat its samples."""
    return 1 if isinstance(dataset, torch.utils.data.IterableDataset) else default_workers()


def _can_pin(loader: DataLoader) -> bool:
    if not loader.pin_memory:
        return False
    if loader.pin_memory_device:
        warnings.warn("pin_memory_device is ignored: memory is pinned for the current accelerator.", stacklevel=3)
    accelerator = getattr(torch, "accelerator", torch.cuda)  # before torch 2.6 there is only the latter
    if accelerator.is_available() and not torch.backends.mps.is_available():
        return True
    # It begins as PyTorch's warning does, so that filters for that one still match.
    warnings.warn("'pin_memory' argument is set as true but no accelerator is found that can use it.", stacklevel=3)
    return False

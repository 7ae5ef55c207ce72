import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from runflat.failures.failure import Failure
from runflat.interop.torch import rebuilding
from runflat.interop.torch.engine import Engine
from runflat.interop.torch.rebuilding import Carrier
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.stats import Stats
from runflat.sampling.sharding import default_workers
from runflat.workers import START_METHODS


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """Takes PyTorch's arguments and gives its batches, but a sample that raises, crashes or hangs costs only itself.

    An omitted `num_workers` is automatic. `options` are runflat's own, such as `on_error` and `quarantine_dir`.
    """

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
        carrier = multiprocessing_context if isinstance(multiprocessing_context, Carrier) else None
        if carrier and carrier.engine.source is dataset and not options:  # a framework is rebuilding this loader
            self._engine = carrier.engine
        else:
            self._engine = Engine(dataset, options)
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
        self._engine.follow(self)  # to refuse what does not go together now

    @property
    def multiprocessing_context(self) -> Carrier:
        """Frameworks read this when they rebuild a loader, and pass it on. So it carries the runflat loader."""
        if "accelerate" in sys.modules:
            rebuilding.hook_accelerate()
        return Carrier(self._engine, self._start_method)

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if isinstance(context, Carrier):
            context = context.method
        elif isinstance(context, BaseContext):
            context = context.get_start_method()
        if context is not None and context not in START_METHODS:
            raise ValueError(f"multiprocessing_context must be a context or one of {START_METHODS}, not {context!r}.")
        self._start_method: str | None = context

    def __iter__(self) -> Iterator[Any]:
        return _Pass(self, self._engine.draw_seed(self), _can_pin(self))

    @property
    def quarantine(self) -> Quarantine:
        return self._engine.quarantine

    @property
    def seed(self) -> int:
        """That of the current or last pass."""
        return self._engine.seed

    def stats(self) -> Stats:
        """The account of the current or last epoch, as of now."""
        return self._engine.stats()

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass, and tell the sampler if it has a `set_epoch` too."""
        self._engine.follow(self).set_epoch(epoch)

    @property
    def epoch(self) -> int:
        """The number of the next pass."""
        return self._engine.follow(self).epoch

    def state_dict(self) -> dict[str, Any]:
        """What the training loop has received. An IterableDataset resumes from its epoch's start."""
        return self._engine.follow(self).state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next pass the rest of the epoch that was stopped, or the next epoch if none of it was left."""
        self._engine.follow(self).load_state_dict(state_dict)

    def replay(self, failure: Failure) -> Any:
        """Run a failed sample again with the same random draws, as `runflat.DataLoader.replay` does."""
        return self._engine.follow(self).replay(failure)

    def close(self) -> None:
        """Stop the workers. Batches stay intact, and a new pass starts new workers."""
        self._engine.close()

    def __enter__(self) -> "DataLoader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
        engine = self._loader._engine
        if self._batches is None:
            engine.follow(self._loader).seed = self._seed
            self._batches = iter(engine)
        batch = next(self._batches)
        if not self._pin:
            return batch
        return (pinned(batch[0]), batch[1]) if engine.with_info else pinned(batch)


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

"""What `iter(loader)` gives, for the drop-in and for PyTorch's own class once that is patched."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from runflat.interop.torch.engine import TorchEngine


class LoaderIterator(Iterator[Any]):
    def __init__(self, loader: Any, engine_of: Callable[[Any], TorchEngine]) -> None:
        self._engine_of = engine_of
        self._pins = _can_pin(loader)
        self._start(loader, keep_workers=False)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """With persistent workers, PyTorch's `__iter__` calls this for each pass after the first."""
        self._start(loader, keep_workers=True)

    def _start(self, loader: Any, *, keep_workers: bool) -> None:
        self._engine = engine = self._engine_of(loader)
        self._config = engine.config
        self._batches: Iterator[Any] = iter(())  # ends the last pass
        self._count, self._has_begun = 0, False
        self._claimed = vars(loader).get("_IterableDataset_len_called")
        engine.keep_workers(keep_workers)
        engine.pins = self._pins
        # Accelerate resumes at an epoch's end by skipping all of it.
        if not (hasattr(self._config.batch_sampler, "skip_batches") and len(engine.plan()) == 0):
            self._batches = iter(engine)
        self._epoch_settings = engine.epoch_settings()

    def _shutdown_workers(self) -> None:
        """Programs call this on PyTorch's iterator."""
        self._batches = iter(())
        if self._config.persistent_workers:
            self._engine.close()

    def __len__(self) -> int:
        return len(self._engine.plan())

    def __next__(self) -> Any:
        # A framework may set the epoch after it has called iter().
        if not self._has_begun and self._engine.epoch_settings() != self._epoch_settings:
            self._engine.keep_workers(True)
            self._batches = iter(self._engine)
        self._has_begun = True
        batch = next(self._batches)
        self._count += 1
        self._engine.warn_of_shifted_rows()
        if self._claimed is not None and self._count > self._claimed:
            warnings.warn(
                f"Length of IterableDataset {self._config.dataset} was reported to be {self._claimed}(when accessing "
                f"len(dataloader)), but {self._count} samples have been fetched. Does it split itself among workers?",
                stacklevel=2,
            )
        return batch


def _can_pin(loader: Any) -> bool:
    if not loader.pin_memory:
        return False
    if loader.pin_memory_device:
        warnings.warn("pin_memory_device is ignored: memory is pinned for the current accelerator.", stacklevel=5)
    accelerator = getattr(torch, "accelerator", torch.cuda)  # before torch 2.6 there is only the latter
    if accelerator.is_available() and not torch.backends.mps.is_available():
        return True
    # It begins as PyTorch's warning does, so that filters for that one still match.
    warnings.warn("'pin_memory' argument is set as true but no accelerator is found that can use it.", stacklevel=5)
    return False

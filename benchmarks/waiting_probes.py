"""The training loop of waiting.py, and its loaders. It runs in a process of its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from recipe import BATCH_SIZE
from workloads import Batches, imagenet, torch_imagenet


@dataclass(frozen=True)
class Waiting:
    """All but `first_batch_s` count from the run's first batch."""

    first_batch_s: float
    percent: float
    epoch_start_ms: float  # from the end of an epoch's last step to the next one's first batch
    step_ms: float  # for any other batch


def with_pytorch(folder: Path, workers: int, *, persistent: bool) -> Batches:
    import torch

    torch.set_num_threads(1)
    loader: Batches = torch.utils.data.DataLoader(
        torch_imagenet.image_folder(folder), BATCH_SIZE, True, num_workers=workers, persistent_workers=persistent
    )
    return loader


# Each with the module that it needs.
LOADERS: dict[str, tuple[Callable[[Path, int], Batches], str]] = {
    "runflat": (imagenet.with_runflat, "runflat"),
    "pytorch": (partial(with_pytorch, persistent=False), "torchvision"),
    "pytorch-persistent": (partial(with_pytorch, persistent=True), "torchvision"),
}


def measure_waiting(name: str, folder: Path, workers: int, epochs: int, step_s: float) -> Waiting:
    """All the time outside the steps is waiting: also that in `iter`, at the epoch's end, and in freeing a batch."""
    loader = LOADERS[name][0](folder, workers)
    starts: list[float] = []
    others: list[float] = []
    working, step_ended = 0.0, time.perf_counter()
    for _ in range(epochs):
        for step, _batch in enumerate(loader):
            step_began = time.perf_counter()
            (others if step else starts).append(step_began - step_ended)
            time.sleep(step_s)
            step_ended = time.perf_counter()
            working += step_ended - step_began
    first = starts.pop(0)
    waiting = sum(starts) + sum(others)
    return Waiting(
        first, 100 * waiting / (waiting + working), 1e3 * sum(starts) / len(starts), 1e3 * sum(others) / len(others)
    )

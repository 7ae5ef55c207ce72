"""The training loop of waiting.py, and its loaders. It runs in a process of its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean

from recipe import BATCH_SIZE
from workloads import Batches, imagenet, torch_imagenet


@dataclass(frozen=True)
class Waiting:
    """All but `first_batch_s` count from the run's first batch."""

    first_batch_s: float
    percent: float
    later_percent: float  # without the first epoch, in which memory is new and files are met for the first time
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
    waits: list[list[float]] = [[] for _ in range(epochs)]  # by epoch and step
    steps: list[list[float]] = [[] for _ in range(epochs)]
    step_ended = time.perf_counter()
    for epoch in range(epochs):
        for _batch in loader:
            step_began = time.perf_counter()
            waits[epoch].append(step_began - step_ended)
            time.sleep(step_s)
            step_ended = time.perf_counter()
            steps[epoch].append(step_ended - step_began)
    return Waiting(
        first_batch_s=waits[0][0],
        percent=_percent([waits[0][1:], *waits[1:]], steps),
        later_percent=_percent(waits[1:], steps[1:]),
        epoch_start_ms=1e3 * mean(each[0] for each in waits[1:]),
        step_ms=1e3 * mean(wait for each in waits for wait in each[1:]),
    )


def _percent(waits: list[list[float]], steps: list[list[float]]) -> float:
    waiting = sum(map(sum, waits))
    return 100 * waiting / (waiting + sum(map(sum, steps)))

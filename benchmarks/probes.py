"""The measurements of overheads.py. Each runs in a process of its own."""

import importlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import usage
from photos import labelled_paths
from setups import runflat_loader
from workloads import imagenet


class Stamped:
    """Image files whose samples say which process fetched them, and when."""

    def __init__(self, folder: Path) -> None:
        self.paths = labelled_paths(folder)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, label = self.paths[index]
        # The monotonic clock is the same in every process.
        return {"image": path, "label": label, "pid": os.getpid(), "fetched_at": time.monotonic()}


@dataclass(frozen=True)
class Overheads:
    first_batch_s: float
    worker_private_mb: float | None
    # From the kill until the new worker fetches a sample, and until the training loop has a batch from it.
    restart_s: float
    restart_to_batch_s: float


@dataclass(frozen=True)
class Growth:
    total_memory_mb: list[float]
    descriptors: list[int]


def measure_overheads(dataset_module: str, folder: Path, workers: int) -> Overheads:
    """Run the ImageNet recipe on the `Stamped` dataset of the named module."""
    dataset = importlib.import_module(dataset_module).Stamped(folder)
    steps = imagenet.runflat_steps()

    started = time.monotonic()
    batches = iter(runflat_loader(dataset, workers, batch_size=imagenet.BATCH_SIZE, transform=steps))
    next(batches)
    first_batch_s = time.monotonic() - started

    # By the middle of an epoch, every worker has its buffers. The next epoch would have new workers.
    pids = {int(next(batches)["pid"][0]) for _ in range(len(dataset) // imagenet.BATCH_SIZE // 2)}
    if len(pids) != workers:
        raise RuntimeError(f"{len(pids)} of {workers} workers delivered a batch. Give more --images.")
    worker_private_mb = usage.worker_private_mb()

    # Looked up among this process's descendants, so that no other process can get the signal.
    victim = next(child for child in psutil.Process().children(recursive=True) if child.pid in pids)
    killed_at = time.monotonic()
    victim.kill()
    if (batch := next((each for each in batches if each["pid"][0] not in pids), None)) is None:
        raise RuntimeError("The epoch ended before a new worker delivered a batch. Give more --images.")
    return Overheads(
        first_batch_s=first_batch_s,
        worker_private_mb=worker_private_mb,
        restart_s=float(batch["fetched_at"].min()) - killed_at,
        restart_to_batch_s=time.monotonic() - killed_at,
    )


def measure_growth(folder: Path, workers: int, epochs: int) -> Growth:
    """What the whole process tree holds after each epoch of the ImageNet recipe."""
    loader = imagenet.with_runflat(folder, workers)
    growth = Growth([], [])
    for _ in range(epochs):
        for batch in loader:
            batch["image"].max()
        growth.total_memory_mb.append(usage.total_memory_mb())
        growth.descriptors.append(usage.open_descriptors())
    return growth

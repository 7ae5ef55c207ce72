"""Times one loader on one workload. It runs in a process of its own, which stands for the training process."""

import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

import usage
from workloads import Batches, Workload


@dataclass(frozen=True)
class Measurement:
    """Steady state is every epoch but the first, with the gaps between them. CPU figures cover that span."""

    samples_per_s: float
    # These three count from building the loader, after the imports.
    first_batch_s: float
    first_epoch_s: float
    whole_run_s: float
    # The whole process tree, the consumer included.
    cpu_us_per_sample: float
    system_percent: float
    # The training process, all its threads, less the consumer's own pass over the batch.
    own_cpu_ms_per_batch: float
    worker_private_mb: float | None
    total_memory_mb: float


@dataclass
class Consumer:
    """Stands for the training step, the same for every loader: checks each batch and reads all of it."""

    workload: Workload
    may_lose: int
    samples: int = 0
    batches: int = 0
    cpu_s: float = 0.0
    first_batch_at: float | None = None

    def run_epoch(self, loader: Batches) -> None:
        before = self.samples
        for batch in loader:
            self.read(batch)
        delivered, planned = self.samples - before, self.workload.samples
        if not planned - self.may_lose <= delivered <= planned:
            raise ValueError(f"The epoch gave {delivered} samples of {planned}.")

    def read(self, batch: Any) -> None:
        if self.first_batch_at is None:
            self.first_batch_at = time.perf_counter()
        started = time.thread_time()
        if isinstance(batch, Mapping):
            batch = batch["image"], batch["label"] if "label" in batch else batch["labels"]
        views = batch[0] if self.workload.further_views else [batch[0]]
        for view, shape in zip(views, (self.workload.shape, *self.workload.further_views), strict=True):
            self.read_images(np.asarray(view), len(batch[1]), shape)
        self.samples += len(batch[1])
        self.batches += 1
        self.cpu_s += time.thread_time() - started

    def read_images(self, images: NDArray[Any], count: int, shape: tuple[int | None, ...]) -> None:
        expected = (count, *(side or found for side, found in zip(shape, images.shape[1:], strict=True)))
        if images.shape != expected or images.dtype != self.workload.dtype:
            raise ValueError(f"Expected {self.workload.dtype} {expected}, got {images.dtype} {images.shape}.")
        if len(images) > self.workload.batch_size or not images.flags.c_contiguous:
            raise ValueError(f"Expected a contiguous batch of at most {self.workload.batch_size} samples.")
        # Vectorised and on one thread: about the cost of copying the batch out, page faults included.
        images.view(np.uint8).max()


def measure(workload: Workload, loader_name: str, workers: int, epochs: int) -> Measurement:
    setup = workload.loaders[loader_name]
    for module in setup.modules:
        importlib.import_module(module)
    data = setup.preload(setup.data) if setup.preload else setup.data
    first, steady = Consumer(workload, setup.may_lose), Consumer(workload, setup.may_lose)

    started = time.perf_counter()
    loader = setup.build(data, workers)
    first.run_epoch(loader)
    assert first.first_batch_at is not None

    # From here the clock never stops: a loader that prefetches would work through a pause for free.
    warm = time.perf_counter()
    tree_before, own_before = usage.cpu_seconds(), time.process_time()
    for _ in range(epochs - 1):
        steady.run_epoch(loader)
    ended = time.perf_counter()
    own_after, tree_after = time.process_time(), usage.cpu_seconds()
    user, system = tree_after.user - tree_before.user, tree_after.system - tree_before.system

    # Memory is read part of the way through a further, untimed epoch, while the loader has batches in flight.
    untimed = iter(loader)
    for batch in islice(untimed, workload.samples // workload.batch_size // 4):
        first.read(batch)

    return Measurement(
        samples_per_s=steady.samples / (ended - warm),
        first_batch_s=first.first_batch_at - started,
        first_epoch_s=warm - started,
        whole_run_s=ended - started,
        cpu_us_per_sample=1e6 * (user + system) / steady.samples,
        system_percent=100 * system / (user + system) if system else 0.0,
        own_cpu_ms_per_batch=1e3 * (own_after - own_before - steady.cpu_s) / steady.batches,
        worker_private_mb=usage.worker_private_mb(),
        total_memory_mb=usage.total_memory_mb(),
    )

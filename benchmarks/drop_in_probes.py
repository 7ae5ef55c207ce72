"""The measurements of drop_in.py. Each runs in a process of its own."""

import importlib
import statistics
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import psutil

from setups import InMemory
from workloads.torch_small import cifar

MODULES = {"runflat": "runflat.interop.torch", "pytorch": "torch.utils.data"}


@dataclass
class FirstBatches:
    first_s: float
    later_s: float


@dataclass
class HugeList:
    epochs_s: float
    worker_mb: float
    total_mb: float


@dataclass
class NoWorkers:
    cifar_per_s: float
    free_per_s: float


def loader_class(name: str) -> Any:
    return importlib.import_module(MODULES[name]).DataLoader


def first_batches(name: str, folder: Path) -> FirstBatches:
    from torchvision import datasets, transforms

    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    dataset, kind = datasets.ImageFolder(folder, transforms.Compose(steps)), loader_class(name)
    started, seconds = perf_counter(), []
    loader = kind(dataset, 8, shuffle=True, num_workers=2)  # small batches, whose making hides little
    for _ in range(4):
        batches = iter(loader)
        next(batches)
        seconds.append(perf_counter() - started)
        for _ in batches:
            pass
        started = perf_counter()
    return FirstBatches(seconds[0], statistics.median(seconds[1:]))


class Paths:
    def __init__(self, count: int) -> None:
        self.paths = [f"train/n{number:08}.jpg" for number in range(count)]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> int:
        return len(self.paths[index])


def huge_list(name: str) -> HugeList:
    dataset, trainer = Paths(10_000_000), psutil.Process()
    loader = loader_class(name)(dataset, 64, sampler=range(0, len(dataset), len(dataset) // 2048), num_workers=2)
    started = perf_counter()
    for _ in range(3):
        for _ in loader:
            pass
    seconds = perf_counter() - started
    batches = iter(loader)
    for _ in range(24):
        next(batches)
    below = [process.memory_full_info() for process in trainer.children(recursive=True)]
    total = trainer.memory_full_info().pss + sum(each.pss for each in below)
    return HugeList(seconds, max(each.uss for each in below) / 1e6, total / 1e6)


def no_workers(name: str) -> NoWorkers:
    import torch

    torch.set_num_threads(1)
    speeds = []
    for dataset in (cifar((12_800, 32)), InMemory(np.ones((100, 8, 8, 3), np.uint8), 51_200)):
        loader, seconds = loader_class(name)(dataset, 128, shuffle=True, num_workers=0), []
        for _ in range(3):
            started = perf_counter()
            for _ in loader:
                pass
            seconds.append(perf_counter() - started)
        speeds.append(len(dataset) / min(seconds))
    return NoWorkers(*speeds)

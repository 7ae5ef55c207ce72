"""Small samples through the PyTorch adapter: torchvision's CIFAR10 class, on random pixels."""

from typing import Any

import numpy as np

from photos import Photos
from workloads import Workload
from workloads.torch_imagenet import both_loaders

SAMPLES, BATCH_SIZE = 25_600, 128


def prepare(photos: Photos) -> Workload:
    return Workload(
        title="torchvision's CIFAR10 with ToTensor, through runflat.interop.torch",
        samples=SAMPLES,
        batch_size=BATCH_SIZE,
        shape=(3, 32, 32),
        dtype="float32",
        loaders=both_loaders(cifar, (SAMPLES, 32), BATCH_SIZE),
    )


def cifar(sizes: tuple[int, int]) -> Any:
    from torchvision import datasets, transforms

    count, side = sizes
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor wants the real files
    dataset.data = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    dataset.targets = [index % 10 for index in range(count)]
    dataset.transform, dataset.target_transform = transforms.ToTensor(), None
    return dataset

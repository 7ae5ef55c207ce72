"""Small samples, as in CIFAR: the loader's own cost for each sample."""

import numpy as np

from photos import Photos
from setups import InMemory, in_memory_workload
from workloads import Workload


def prepare(photos: Photos) -> Workload:
    images = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
    return in_memory_workload("small samples from a Python __getitem__", InMemory(images, 102_400), batch_size=256)

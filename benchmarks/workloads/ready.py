"""Large samples that need no work: the cost of moving bytes from the workers to the training loop."""

import numpy as np

from photos import Photos
from setups import InMemory, in_memory_workload
from workloads import Workload


def prepare(photos: Photos) -> Workload:
    images = np.random.default_rng(0).random((64, 3, 224, 224), np.float32)
    return in_memory_workload("ready-made float32 samples from memory", InMemory(images, 4096), batch_size=64)

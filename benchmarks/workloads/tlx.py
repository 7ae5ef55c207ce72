"""A dataset that decodes and crops for itself, under the TensorLayerX adapter and under TensorLayerX's own loader."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from photos import Photos, labelled_paths
from workloads import Batches, Loader, Workload

os.environ.setdefault("TL_BACKEND", "torch")

BATCH_SIZE, SIZE = 64, 224


def prepare(photos: Photos) -> Workload:
    loaders = {
        "runflat": Loader(with_runflat, photos.folder, ("runflat.interop.tensorlayerx", "torch")),
        "tensorlayerx": Loader(with_tensorlayerx, photos.folder, ("tensorlayerx",)),
    }
    title = "a dataset that decodes and resizes with OpenCV"
    return Workload(title, photos.per_epoch, BATCH_SIZE, (SIZE, SIZE, 3), "float32", loaders)


class Images:
    def __init__(self, folder: Path) -> None:
        self.paths = labelled_paths(folder)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import cv2

        path, label = self.paths[index]
        return cv2.resize(cv2.imread(path), (SIZE, SIZE)) / np.float32(255), label


def with_runflat(folder: Path, workers: int) -> Batches:
    from runflat.interop.tensorlayerx import DataLoader

    return DataLoader(Images(folder), BATCH_SIZE, shuffle=True, num_workers=workers)


def with_tensorlayerx(folder: Path, workers: int) -> Batches:
    """It accepts num_workers, and starts none."""
    from tensorlayerx.dataflow import DataLoader

    loader: Batches = DataLoader(Images(folder), BATCH_SIZE, shuffle=True, num_workers=workers)
    return loader

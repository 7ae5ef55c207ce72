"""The usual ImageNet training recipe from JPEG files: random resized crop, flip, normalise, float32 CHW."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photos import Photos, labelled_paths
from setups import grain_loader, pytorch_loader, runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload

BATCH_SIZE = 64
SIZE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


def prepare(photos: Photos) -> Workload:
    return Workload(
        title="decode, random resized crop, flip, normalise",
        samples=photos.per_epoch,
        batch_size=BATCH_SIZE,
        shape=(3, SIZE, SIZE),
        dtype="float32",
        loaders={
            "runflat": Loader(with_runflat, photos.folder, RUNFLAT_MODULES),
            "pytorch-pillow": Loader(with_pytorch_pillow, photos.folder, ("torchvision",)),
            "pytorch-v2": Loader(with_pytorch_v2, photos.folder, ("torchvision.transforms.v2",)),
            "grain-opencv": Loader(with_grain_opencv, photos.folder, ("grain", "cv2")),
        },
    )


def runflat_steps() -> list[Any]:
    from runflat import transforms as T

    return [T.Decode(), T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD), T.ToCHW()]


def with_runflat(folder: Path, workers: int) -> Batches:
    from runflat.sources import ImageFolder

    return runflat_loader(ImageFolder(folder), workers, batch_size=BATCH_SIZE, transform=runflat_steps())


def with_pytorch_pillow(folder: Path, workers: int) -> Batches:
    from torchvision import datasets
    from torchvision import transforms as T

    steps = [T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD, inplace=True)]
    return pytorch_loader(datasets.ImageFolder(folder, T.Compose(steps)), workers, batch_size=BATCH_SIZE)


def with_pytorch_v2(folder: Path, workers: int) -> Batches:
    """As torchvision recommends for speed: no Pillow, and uint8 tensors until after the resize."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = [
        v2.RandomResizedCrop(SIZE, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    dataset = datasets.ImageFolder(folder, v2.Compose([_decode_to_tensor, *steps]), loader=io.read_file)
    return pytorch_loader(dataset, workers, batch_size=BATCH_SIZE)


def _decode_to_tensor(encoded: Any) -> Any:
    from torchvision import io

    return io.decode_jpeg(encoded, mode="RGB")


def with_grain_opencv(folder: Path, workers: int) -> Batches:
    """Images stay uint8 until they are normalised straight into the batch. That beats stacking float samples."""
    import cv2

    cv2.setNumThreads(1)
    return grain_loader(labelled_paths(folder), workers, BATCH_SIZE, _opencv_crop, _opencv_batch)


def _opencv_crop(sample: tuple[str, int], rng: np.random.Generator) -> tuple[NDArray[Any], int]:
    import cv2

    path, label = sample
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    assert image is not None, path
    # OpenCV's linear resize does not antialias, so this peer does a little less than the other loaders.
    image = cv2.resize(_random_region(image, rng), (SIZE, SIZE), interpolation=cv2.INTER_LINEAR)
    return cv2.flip(image, 1) if rng.random() < 0.5 else image, label


def _opencv_batch(samples: Sequence[tuple[NDArray[Any], int]]) -> tuple[NDArray[Any], NDArray[Any]]:
    import cv2

    batch = np.empty((len(samples), 3, SIZE, SIZE), np.float32)
    for (image, _), row in zip(samples, batch, strict=True):
        for plane, target, mean, std in zip(cv2.split(image), row, MEAN, STD, strict=True):
            # One pass converts, scales, shifts and stores.
            cv2.addWeighted(plane, 1 / (255 * std), plane, 0, -mean / std, dst=target, dtype=cv2.CV_32F)
    return batch, np.array([label for _, label in samples])


def _random_region(image: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """The region that torchvision's RandomResizedCrop would draw, with its default scale and ratio."""
    height, width = image.shape[:2]
    for _ in range(10):
        area = height * width * rng.uniform(0.08, 1)
        ratio = (4 / 3) ** rng.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
            break
    else:
        rows, columns = min(height, round(width * 4 / 3)), min(width, round(height * 4 / 3))
        top, left = (height - rows) // 2, (width - columns) // 2
    return image[top : top + rows, left : left + columns]

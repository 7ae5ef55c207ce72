"""The usual CIFAR training recipe, on 32 x 32 images in an array."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from photos import CLASSES, Photos
from recipe import MEAN, STD
from setups import Mapped, pytorch_loader, runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload

BATCH_SIZE, SIZE, PADDING = 256, 32, 4
Data = tuple[NDArray[Any], NDArray[Any]]  # images and labels


def prepare(photos: Photos) -> Workload:
    samples = 12 * photos.per_epoch  # each image is a small part of the work of a photo
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (samples, SIZE, SIZE, 3), np.uint8), rng.integers(CLASSES, size=samples)
    loaders = {
        "runflat": Loader(with_runflat, data, RUNFLAT_MODULES),
        "pytorch-pillow": Loader(with_pytorch_pillow, data, ("torchvision",)),
        "pytorch-v2": Loader(with_pytorch_v2, data, ("torchvision.transforms.v2",)),
    }
    return Workload("pad, random crop, flip, normalise", samples, BATCH_SIZE, (3, SIZE, SIZE), "float32", loaders)


def with_runflat(data: Data, workers: int) -> Batches:
    from runflat import transforms as T
    from runflat.sources import Arrays

    steps = [T.RandomCrop(SIZE, PADDING), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD), T.ToCHW()]
    return runflat_loader(Arrays(*data), workers, batch_size=BATCH_SIZE, transform=steps)


def with_pytorch_pillow(data: Data, workers: int) -> Batches:
    """By way of Pillow, as torchvision's CIFAR10 class does it."""
    from torchvision import transforms as T

    steps = [
        Image.fromarray,
        T.RandomCrop(SIZE, PADDING),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(MEAN, STD, inplace=True),
    ]
    return _pytorch(*data, T.Compose(steps), workers)


def with_pytorch_v2(data: Data, workers: int) -> Batches:
    """On uint8 tensors whose channels come first already."""
    import torch
    from torchvision.transforms import v2

    steps = [
        v2.RandomCrop(SIZE, PADDING),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    images, labels = data
    return _pytorch(torch.from_numpy(images).permute(0, 3, 1, 2).contiguous(), labels, v2.Compose(steps), workers)


def _pytorch(images: Any, labels: NDArray[Any], steps: Any, workers: int) -> Batches:
    dataset = Mapped(range(len(images)), partial(_sample, images, labels.tolist(), steps))
    return pytorch_loader(dataset, workers, batch_size=BATCH_SIZE)


def _sample(images: Any, labels: list[int], steps: Any, index: int) -> tuple[Any, int]:
    return steps(images[index]), labels[index]

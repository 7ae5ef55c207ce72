"""PyTorch's loader with a library of transforms."""

from functools import partial
from pathlib import Path
from typing import Any

from recipe import BATCH_SIZE, MEAN, SIZE, STD, opencv
from setups import pytorch_loader
from workloads import Batches


def with_pillow(folder: Path, workers: int) -> Batches:
    from torchvision import datasets
    from torchvision import transforms as T

    steps = [T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD, inplace=True)]
    return pytorch_loader(datasets.ImageFolder(folder, T.Compose(steps)), workers, batch_size=BATCH_SIZE)


def with_v2(folder: Path, workers: int) -> Batches:
    """As torchvision recommends for speed: no Pillow, and uint8 tensors until after the resize."""
    from torchvision import datasets, io

    dataset = datasets.ImageFolder(folder, v2_steps(), loader=io.read_file)
    return pytorch_loader(dataset, workers, batch_size=BATCH_SIZE)


def v2_steps() -> Any:
    """For a file's bytes in a tensor."""
    import torch
    from torchvision.transforms import v2

    steps = [
        v2.RandomResizedCrop(SIZE, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    return v2.Compose([_decode_to_tensor, *steps])


def _decode_to_tensor(encoded: Any) -> Any:
    from torchvision import io

    return io.decode_jpeg(encoded, mode="RGB")


def with_albumentations(folder: Path, workers: int) -> Batches:
    """Its resize does not antialias, so this peer does a little less."""
    import albumentations as A
    import cv2
    from albumentations.pytorch import ToTensorV2
    from torchvision import datasets

    cv2.setNumThreads(1)
    steps = A.Compose([A.RandomResizedCrop((SIZE, SIZE)), A.HorizontalFlip(), A.Normalize(MEAN, STD), ToTensorV2()])
    dataset = datasets.ImageFolder(folder, partial(_augment, steps), loader=opencv.decode)
    return pytorch_loader(dataset, workers, batch_size=BATCH_SIZE)


def _augment(steps: Any, image: Any) -> Any:
    return steps(image=image)["image"]

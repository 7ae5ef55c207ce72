"""The ImageNet recipe as a PyTorch program has it, with only the loader's import changed."""

from functools import partial
from pathlib import Path
from typing import Any

from photos import Photos
from setups import pytorch_loader
from workloads import Batches, Loader, Workload
from workloads.imagenet import BATCH_SIZE, MEAN, SIZE, STD


def prepare(photos: Photos) -> Workload:
    return Workload.of_crops(
        photos,
        "torchvision's ImageFolder and Pillow transforms, through runflat.interop.torch",
        loaders=both_loaders(image_folder, photos.folder, BATCH_SIZE),
    )


def image_folder(folder: Path) -> Any:
    from torchvision import datasets
    from torchvision import transforms as T

    steps = [T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
    return datasets.ImageFolder(folder, T.Compose(steps))


def both_loaders(make_dataset: Any, data: object, batch_size: int) -> dict[str, Loader]:
    """The adapter and PyTorch's loader, with the same dataset and the same arguments."""
    adapter = partial(_build, _adapter, make_dataset, batch_size)
    return {
        "runflat": Loader(adapter, data, ("torchvision", "runflat.interop.torch")),
        "pytorch": Loader(partial(_build, pytorch_loader, make_dataset, batch_size), data, ("torchvision",)),
    }


def _build(make_loader: Any, make_dataset: Any, batch_size: int, data: object, workers: int) -> Batches:
    loader: Batches = make_loader(make_dataset(data), workers, batch_size=batch_size)
    return loader


def _adapter(dataset: Any, workers: int, *, batch_size: int) -> Batches:
    import torch

    from runflat.interop.torch import DataLoader

    torch.set_num_threads(1)
    return DataLoader(dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=True)

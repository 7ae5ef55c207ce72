"""The ImageNet recipe with uint8 output, on one Ray node and without Ray. The gap is the cost of Ray's transport."""

import atexit
import contextlib
from pathlib import Path
from typing import Any

from photos import Photos
from ray_guard import loopback_only
from setups import runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload
from workloads.imagenet import BATCH_SIZE, SIZE


def prepare(photos: Photos) -> Workload:
    return Workload.of_crops(
        photos,
        "decode, random resized crop, flip, as uint8 through Ray",
        dtype="uint8",
        loaders={
            "runflat": Loader(with_ray, photos.folder, (*RUNFLAT_MODULES, "ray", "runflat.interop.ray")),
            "runflat-local": Loader(without_ray, photos.folder, RUNFLAT_MODULES),
        },
    )


def with_ray(folder: Path, workers: int) -> Batches:
    from runflat.interop.ray import DataLoader
    from runflat.sources import ImageFolder

    # The first pass starts Ray, after this function has returned. So the guard lasts as long as the process.
    guard = contextlib.ExitStack()
    guard.enter_context(loopback_only())
    atexit.register(guard.close)
    dataset = ImageFolder(folder)
    return DataLoader(
        dataset, BATCH_SIZE, transform=_steps(), shuffle=True, seed=0, num_workers=workers, address="local"
    )


def without_ray(folder: Path, workers: int) -> Batches:
    from runflat.sources import ImageFolder

    return runflat_loader(ImageFolder(folder), workers, batch_size=BATCH_SIZE, transform=_steps())


def _steps() -> list[Any]:
    from runflat import transforms as T

    return [T.Decode(), T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.ToCHW()]

"""Each module here is one workload, found by its file name.

A module has a `prepare(photos) -> Workload`, which makes the data outside the timing, and one function for each
loader. Those functions import their library themselves, so that a process holds only the library it measures.
"""

import importlib
import importlib.util
import os
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from photos import Photos
from recipe import BATCH_SIZE, SIZE

# No peer is to look for updates or probe for a cloud.
os.environ.update(
    NO_ALBUMENTATIONS_UPDATE="1",
    LITDATA_DISABLE_VERSION_CHECK="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
)

# Each pass is one epoch. A batch is (images, labels), or a dict with "image" and "label".
Batches = Iterable[Any]

RUNFLAT_MODULES = ("runflat", "runflat.sources", "runflat.transforms")


@dataclass(frozen=True)
class Loader:
    build: Callable[[Any, int], Batches]  # called with `data` and the number of workers
    data: object
    modules: tuple[str, ...]  # imported before the clock starts
    may_lose: int = 0  # bad samples in an epoch
    preload: Callable[[Any], object] | None = None  # converts `data` in the measuring process, before the clock starts

    def installed(self) -> bool:
        return all(map(is_installed, self.modules))


@dataclass(frozen=True)
class Workload:
    title: str
    samples: int  # in an epoch
    batch_size: int
    shape: tuple[int | None, ...]  # of one sample's image; None where it varies
    dtype: str
    loaders: dict[str, Loader]
    further_views: tuple[tuple[int, ...], ...] = ()  # their shapes, where the images are a list with one for each view

    @classmethod
    def of_crops(cls, photos: Photos, title: str, loaders: dict[str, Loader], dtype: str = "float32") -> "Workload":
        """An epoch of the photos, with the ImageNet recipe's batches."""
        return cls(title, photos.per_epoch, BATCH_SIZE, (3, SIZE, SIZE), dtype, loaders)


def is_installed(module: str) -> bool:
    """Imports no library. `nvidia` is only a namespace, which PyTorch's dependencies use too."""
    top = module.partition(".")[0]
    return bool(importlib.util.find_spec(top) and (top != "nvidia" or importlib.util.find_spec(module)))


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def prepare(name: str, photos: Photos) -> Workload:
    workload: Workload = importlib.import_module(f"{__name__}.{name}").prepare(photos)
    return workload

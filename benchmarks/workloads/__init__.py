"""Each module here is one workload, found by its file name.

A module has a `prepare(photos) -> Workload`, which makes the data outside the timing, and one function for each
loader. Those functions import their library themselves, so that a process holds only the library it measures.
"""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from photos import Photos

# Each pass is one epoch. A batch is (images, labels), or a dict with "image" and "label".
Batches = Iterable[Any]

RUNFLAT_MODULES = ("runflat", "runflat.sources", "runflat.transforms")


@dataclass(frozen=True)
class Loader:
    build: Callable[[Any, int], Batches]  # called with `data` and the number of workers
    data: object
    modules: tuple[str, ...]  # imported before the clock starts
    may_lose: int = 0  # bad samples in an epoch

    def installed(self) -> bool:
        return all(importlib.util.find_spec(module.partition(".")[0]) for module in self.modules)


@dataclass(frozen=True)
class Workload:
    title: str
    samples: int  # in an epoch
    batch_size: int
    shape: tuple[int | None, ...]  # of one sample's image; None where it varies
    dtype: str
    loaders: dict[str, Loader]


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def prepare(name: str, photos: Photos) -> Workload:
    workload: Workload = importlib.import_module(f"{__name__}.{name}").prepare(photos)
    return workload

"""How each loader is set up, wherever that is the same for every workload."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from workloads import RUNFLAT_MODULES, Batches, Loader, Workload


def runflat_loader(dataset: Any, workers: int, *, batch_size: int, **options: Any) -> Batches:
    """Default settings, so with crash and hang isolation."""
    from runflat import DataLoader

    return DataLoader(dataset, batch_size, shuffle=True, seed=0, num_workers=workers, **options)


def pytorch_loader(dataset: Any, workers: int, *, batch_size: int, **options: Any) -> Batches:
    import torch

    # Its workers do this themselves. Here it keeps idle threads of the training process off their cores.
    torch.set_num_threads(1)
    loader: Batches = torch.utils.data.DataLoader(
        dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=True, **options
    )
    return loader


def shared_tensor(shape: tuple[int, ...]) -> Any:
    """Float32 zeros in shared memory. PyTorch's own collation builds its batches there, which saves it a copy."""
    import torch

    return torch.empty(0).set_(torch.UntypedStorage._new_shared(4 * math.prod(shape))).view(shape)


def grain_loader(records: Any, workers: int, batch_size: int, prepare: Any, collate: Any) -> Batches:
    """Threads, since the image libraries release the GIL and threads need no transport.

    Making whole batches in the reading threads gains nothing, and nor do more threads than cores.
    """
    import grain

    samples = grain.MapDataset.source(records).seed(0).shuffle().repeat().random_map(prepare)
    options = grain.ReadOptions(num_threads=workers, prefetch_buffer_size=workers * batch_size)
    batches = samples.to_iter_dataset(options).batch(batch_size, batch_fn=collate)
    return Epochs(iter(batches), len(records) // batch_size)


@dataclass
class Epochs:
    """Cuts an endless stream into epochs, so that a loader which can prefetch across their ends does."""

    stream: Iterator[Any]
    batches_per_epoch: int

    def __iter__(self) -> Iterator[Any]:
        return islice(self.stream, self.batches_per_epoch)


@dataclass
class Mapped:
    records: Sequence[Any]
    recipe: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Any:
        return self.recipe(self.records[index])


@dataclass
class InMemory:
    """An ordinary Python dataset of `length` samples, which goes round the rows of an array."""

    images: NDArray[Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[NDArray[Any], int]:
        return self.images[index % len(self.images)], index % 10


def in_memory_workload(title: str, dataset: InMemory, batch_size: int) -> Workload:
    """Both loaders get the same dataset and no transform, which leaves only batching and transport."""
    return Workload(
        title=title,
        samples=len(dataset),
        batch_size=batch_size,
        shape=dataset.images.shape[1:],
        dtype=dataset.images.dtype.name,
        loaders={
            "runflat": Loader(partial(runflat_loader, batch_size=batch_size), dataset, RUNFLAT_MODULES),
            "pytorch": Loader(partial(pytorch_loader, batch_size=batch_size), dataset, ("torch",)),
        },
    )

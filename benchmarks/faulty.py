"""A dataset with one bad sample, and the plainest way to read it in order with each loader."""

import ctypes
import errno
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from workloads import Batches

SAMPLES, BAD, BATCH_SIZE, WORKERS, TIMEOUT_S = 40, 21, 4, 2, 3
SHAPE = (8, 8)
OUTAGE_S = 0.5
OWN_COLLATOR = "odd sample, own collator"
_OUTAGE_START = Path("outage")  # a file, so that every worker sees it; each case has a folder of its own
_damaged: set[int] = set()  # process ids


def _raise(error: type[Exception]) -> NoReturn:
    raise error("a bad sample")


def _filled(index: int, shape: tuple[int, int] = SHAPE) -> Any:
    return np.full(shape, index, np.float32)


def _start_outage() -> Any:
    with suppress(FileExistsError):
        _OUTAGE_START.touch(exist_ok=False)
    _check_storage()
    return _filled(BAD)


def _check_storage() -> None:
    if _OUTAGE_START.exists() and time.time() < _OUTAGE_START.stat().st_mtime + OUTAGE_S:
        raise OSError(errno.EIO, os.strerror(errno.EIO))


def _damage_process() -> Any:
    _damaged.add(os.getpid())
    return _filled(BAD)


def _collate(samples: Sequence[Any]) -> Any:
    return np.stack(samples)


FAULTS: dict[str, Callable[[], Any]] = {
    "healthy": lambda: _filled(BAD),  # shows that the set-up itself is sound
    "exception": lambda: _raise(ValueError),
    "None": lambda: None,
    "shape": lambda: _filled(BAD, (5, 3)),
    "StopIteration": lambda: _raise(StopIteration),
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(0),
    "hang": lambda: time.sleep(600),
    "outage": _start_outage,
    OWN_COLLATOR: lambda: _filled(BAD, (5, 3)),
    "delayed crash": _damage_process,
}


@dataclass
class Faulty:
    fault: str

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> Any:
        if os.getpid() in _damaged:
            ctypes.string_at(0)
        _check_storage()
        return FAULTS[self.fault]() if index == BAD else _filled(index)

    def collator(self, argument: str = "collate_fn") -> dict[str, Any]:
        """The argument that gives a loader the user's collator, in the case that has one."""
        return {argument: _collate} if self.fault == OWN_COLLATOR else {}


def with_runflat(dataset: Faulty) -> Batches:
    from runflat import DataLoader

    return DataLoader(dataset, BATCH_SIZE, num_workers=WORKERS, sample_timeout=TIMEOUT_S, **dataset.collator())


def with_pytorch(dataset: Faulty) -> Batches:
    from torch.utils.data import DataLoader

    return DataLoader(dataset, BATCH_SIZE, num_workers=WORKERS, timeout=TIMEOUT_S, **dataset.collator())


def with_grain(dataset: Faulty, processes: bool = False) -> Batches:
    import grain

    samples = grain.MapDataset.source(dataset).to_iter_dataset(grain.ReadOptions(num_threads=WORKERS))
    batches = samples.batch(BATCH_SIZE, **dataset.collator("batch_fn"))
    return batches.mp_prefetch(grain.MultiprocessingOptions(num_workers=WORKERS)) if processes else batches


def with_spdl(dataset: Faulty) -> Iterator[Any]:
    from spdl.pipeline import PipelineBuilder

    samples = PipelineBuilder().add_source(range(SAMPLES)).pipe(dataset.__getitem__, concurrency=WORKERS)
    pipeline = samples.aggregate(BATCH_SIZE).pipe(_collate).add_sink().build(num_threads=WORKERS)
    with pipeline.auto_stop(timeout=TIMEOUT_S):
        yield from pipeline.get_iterator(timeout=TIMEOUT_S)


def with_dali(dataset: Faulty) -> Iterator[Any]:
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(BATCH_SIZE, WORKERS, device_id=None, py_num_workers=WORKERS)
    with pipeline:
        pipeline.set_outputs(fn.external_source(lambda info: _dali_sample(dataset, info), batch=False, parallel=True))
    while True:
        try:
            (batch,) = pipeline.run()
        except StopIteration:
            return
        yield batch.as_array()


def _dali_sample(dataset: Faulty, info: Any) -> Any:
    if info.idx_in_epoch >= SAMPLES:
        raise StopIteration  # how a source tells DALI that the epoch is over
    return dataset[info.idx_in_epoch]


def with_tf_data(dataset: Faulty) -> Batches:
    import tensorflow as tf

    samples = tf.data.Dataset.range(SAMPLES).map(
        lambda index: tf.numpy_function(dataset.__getitem__, [index], tf.float32), num_parallel_calls=WORKERS
    )
    return samples.batch(BATCH_SIZE)


def with_turboloader(dataset: Faulty) -> Batches:
    from turboloader import DataLoader

    return DataLoader(dataset=dataset, batch_size=BATCH_SIZE, num_workers=WORKERS, **dataset.collator())


def with_webdataset(dataset: Faulty) -> Batches:
    import webdataset as wds

    samples = wds.DataPipeline(partial(range, SAMPLES), wds.split_by_worker, wds.map(dataset.__getitem__))
    return wds.WebLoader(samples, batch_size=BATCH_SIZE, num_workers=WORKERS, timeout=TIMEOUT_S, **dataset.collator())


class Setup(NamedTuple):
    build: Callable[[Faulty], Batches]
    module: str
    takes_collator: bool = True


LOADERS = {
    "runflat": Setup(with_runflat, "runflat"),
    "pytorch": Setup(with_pytorch, "torch"),
    "grain-threads": Setup(with_grain, "grain"),
    "grain-processes": Setup(partial(with_grain, processes=True), "grain"),
    "spdl": Setup(with_spdl, "spdl.pipeline"),
    "dali": Setup(with_dali, "nvidia.dali", takes_collator=False),
    "tf.data": Setup(with_tf_data, "tensorflow", takes_collator=False),
    "turboloader": Setup(with_turboloader, "turboloader"),
    "webdataset": Setup(with_webdataset, "webdataset"),
}

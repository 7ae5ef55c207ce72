"""Hand-tuned OpenCV, under the loaders that bring no transforms of their own.

Images stay uint8 until they are normalised straight into the batch. That beats stacking float samples.
OpenCV's linear resize does not antialias, so these peers do less than runflat, unless they take cykooz.resizer.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photos import labelled_paths
from recipe import AREA, ATTEMPTS, BATCH_SIZE, MEAN, RATIO, SIZE, STD
from setups import Epochs, Mapped, grain_loader, pytorch_loader, shared_tensor
from workloads import Batches

Record = tuple[str | NDArray[Any], int]  # a file or its pixels, and a label
Sample = tuple[NDArray[Any], int]


def with_grain(records: Sequence[Record], workers: int, antialias: bool = False) -> Batches:
    _one_thread()
    return grain_loader(records, workers, BATCH_SIZE, partial(_crop, _antialiased if antialias else _linear), _batch)


def with_pytorch(records: Sequence[Record], workers: int) -> Batches:
    _one_thread()
    collate = partial(_batch, allocate=shared_tensor)
    return pytorch_loader(Mapped(records, _crop_unseeded), workers, batch_size=BATCH_SIZE, collate_fn=collate)


def with_spdl(records: Sequence[Record], workers: int) -> Batches:
    from spdl.pipeline import PipelineBuilder

    def shuffled() -> Iterator[Record]:
        rng = np.random.default_rng(0)
        while True:
            yield from (records[index] for index in rng.permutation(len(records)))

    _one_thread()
    # More tasks than threads, so that no thread waits for the event loop to hand it the next.
    samples = PipelineBuilder().add_source(shuffled()).pipe(_crop_unseeded, concurrency=4 * workers)
    pipeline = samples.aggregate(BATCH_SIZE).pipe(_batch).add_sink().build(num_threads=workers)
    return Epochs(iter(pipeline), len(records) // BATCH_SIZE)


def decode(path: str) -> NDArray[Any]:
    import cv2

    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    assert image is not None, path
    return image


def decode_all(folder: Path) -> list[Sample]:
    """An array for each file, even where files repeat, so that the processor's caches help no more than in training."""
    return [(decode(path), label) for path, label in labelled_paths(folder)]


def _one_thread() -> None:
    import cv2

    cv2.setNumThreads(1)


def _linear(image: NDArray[Any]) -> NDArray[Any]:
    import cv2

    return cv2.resize(image, (SIZE, SIZE), interpolation=cv2.INTER_LINEAR)


def _antialiased(image: NDArray[Any]) -> NDArray[Any]:
    """With the fastest antialiasing resizer on PyPI."""
    import cykooz_resizer as resizer

    worker, result, options = _resizer_of(threading.get_ident())
    worker.resize(resizer.ImageData(*image.shape[1::-1], resizer.PixelType.U8x3, image.tobytes()), result, options)
    return np.ndarray((SIZE, SIZE, 3), np.uint8, result.get_buffer())


@cache
def _resizer_of(thread: int) -> tuple[Any, Any, Any]:
    import cykooz_resizer as resizer

    options = resizer.ResizeOptions(resizer.ResizeAlg.convolution(resizer.FilterType.bilinear), use_alpha=False)
    return resizer.Resizer(), resizer.ImageData(SIZE, SIZE, resizer.PixelType.U8x3), options


def _crop(resize: Callable[[NDArray[Any]], NDArray[Any]], record: Record, rng: np.random.Generator) -> Sample:
    import cv2

    source, label = record
    image = decode(source) if isinstance(source, str) else source
    image = resize(_random_region(image, rng))
    return cv2.flip(image, 1) if rng.random() < 0.5 else image, label


def _crop_unseeded(record: Record) -> Sample:
    """For loaders that hand out no generator. One for each process costs less than one for each sample."""
    return _crop(_linear, record, _generator(os.getpid()))


@cache
def _generator(process: int) -> np.random.Generator:
    return np.random.default_rng(process)


def _batch(
    samples: Sequence[Sample], allocate: Callable[..., Any] = lambda shape: np.empty(shape, np.float32)
) -> tuple[Any, NDArray[Any]]:
    import cv2

    batch = allocate((len(samples), 3, SIZE, SIZE))
    for (image, _), row in zip(samples, np.asarray(batch), strict=True):
        for plane, target, mean, std in zip(cv2.split(image), row, MEAN, STD, strict=True):
            # One pass converts, scales, shifts and stores.
            cv2.addWeighted(plane, 1 / (255 * std), plane, 0, -mean / std, dst=target, dtype=cv2.CV_32F)
    return batch, np.array([label for _, label in samples])


def _random_region(image: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """The region that torchvision's RandomResizedCrop would draw, with its default scale and ratio."""
    height, width = image.shape[:2]
    for _ in range(ATTEMPTS):
        area = height * width * rng.uniform(*AREA)
        ratio = RATIO[1] ** rng.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
            break
    else:
        rows, columns = min(height, round(width / RATIO[0])), min(width, round(height * RATIO[1]))
        top, left = (height - rows) // 2, (width - columns) // 2
    return image[top : top + rows, left : left + columns]

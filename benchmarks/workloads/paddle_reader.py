"""`xmap_readers` with Paddle's image helpers, against the same mapper in threads, which is how Paddle runs it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from photos import Photos, labelled_paths
from workloads import Batches, Loader, Workload

BATCH_SIZE, RESIZE, CROP = 64, 256, 224
MEAN = (103.94, 116.78, 123.68)


def prepare(photos: Photos) -> Workload:
    loaders = {
        "runflat": Loader(with_runflat, photos.folder, ("runflat.interop.paddle",)),
        "threads-opencv": Loader(with_threads, photos.folder, ("cv2",)),
    }
    title = "xmap_readers with load_image and simple_transform"
    return Workload(title, photos.per_epoch, BATCH_SIZE, (3, CROP, CROP), "float32", loaders)


@dataclass
class Fed:
    """Stacks a reader's samples, as Paddle's feeder does."""

    reader: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        for samples in zip(*[self.reader()] * BATCH_SIZE, strict=True):
            yield np.stack([image for image, _ in samples]), [label for _, label in samples]


def with_runflat(folder: Path, workers: int) -> Batches:
    from runflat.interop import paddle

    def mapper(sample: tuple[str, int]) -> Any:
        return paddle.load_and_transform(sample[0], RESIZE, CROP, True, mean=MEAN), sample[1]

    return Fed(paddle.xmap_readers(mapper, labelled_paths(folder).__iter__, workers, 1024))


def with_threads(folder: Path, workers: int) -> Batches:
    import cv2

    cv2.setNumThreads(1)

    def mapper(sample: tuple[str, int]) -> Any:
        image = cv2.imread(sample[0])
        size = np.array(image.shape[1::-1]) * RESIZE // min(image.shape[:2])
        left, top = np.random.randint(size - CROP + 1)
        image = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)[top : top + CROP, left : left + CROP]
        image = image[:, :: np.random.choice((1, -1))].transpose(2, 0, 1).astype(np.float32, order="C")
        image -= np.array(MEAN, np.float32)[:, None, None]
        return image, sample[1]

    threads, paths = ThreadPoolExecutor(workers), labelled_paths(folder)
    return Fed(lambda: threads.map(mapper, paths))

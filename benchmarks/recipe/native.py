"""Loaders whose whole recipe runs in their own compiled code. Each decodes only the region that it crops."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photos import labelled_paths
from recipe import AREA, ATTEMPTS, BATCH_SIZE, MEAN, RATIO, SIZE, STD
from setups import Epochs
from workloads import Batches

Records = list[tuple[str, int]]
MEAN_LEVELS, STD_LEVELS = [255 * mean for mean in MEAN], [255 * std for std in STD]


def with_dali(records: Records, workers: int) -> Batches:
    """Its ResNet example, on the CPU alone."""
    from nvidia.dali import fn, pipeline_def, types

    paths, labels = map(list, zip(*records, strict=True))

    @pipeline_def(batch_size=BATCH_SIZE, num_threads=workers, device_id=None, seed=0)
    def recipe() -> tuple[Any, Any]:
        encoded, label = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        image = fn.decoders.image_random_crop(
            encoded, device="cpu", random_area=AREA, random_aspect_ratio=RATIO, num_attempts=ATTEMPTS
        )
        image = fn.resize(image, size=(SIZE, SIZE), interp_type=types.INTERP_LINEAR, antialias=True)
        image = fn.crop_mirror_normalize(
            image, mean=MEAN_LEVELS, std=STD_LEVELS, mirror=fn.random.coin_flip(), output_layout="CHW"
        )
        return image, label

    def batches(pipeline: Any) -> Iterator[Any]:
        while True:
            yield [np.asarray(output.as_tensor()) for output in pipeline.run()]  # views, not copies

    return Epochs(batches(recipe()), len(records) // BATCH_SIZE)


def with_tf_data(records: Records, workers: int, antialias: bool = False) -> Batches:
    """As TensorFlow's ResNet models do. They do not antialias, and they take JPEG's fast, inexact transform."""
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    scale, shift = 1 / np.float32(STD_LEVELS)[:, None, None], -np.float32(np.divide(MEAN, STD))[:, None, None]

    def prepare(path: Any, label: Any) -> tuple[Any, Any]:
        encoded = tf.io.read_file(path)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            tf.zeros((1, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=RATIO,
            area_range=AREA,
            max_attempts=ATTEMPTS,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(encoded, tf.concat([start[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, (SIZE, SIZE), antialias=antialias))
        # Planes first, since broadcasting along three interleaved channels is slow.
        return tf.transpose(image, (2, 0, 1)) * scale + shift, label

    options = tf.data.Options()
    options.threading.private_threadpool_size = workers
    options.threading.max_intra_op_parallelism = 1
    options.deterministic = False
    files = tf.data.Dataset.from_tensor_slices(tuple(map(list, zip(*records, strict=True))))
    samples = files.shuffle(len(records), seed=0).repeat().map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
    batches = samples.batch(BATCH_SIZE, drop_remainder=True).prefetch(tf.data.AUTOTUNE).with_options(options)
    return Epochs(batches.as_numpy_iterator(), len(records) // BATCH_SIZE)


def pack(folder: Path) -> tuple[str, NDArray[Any]]:
    """TurboLoader reads only archives, which hold no labels. Packing one is left out of its time."""
    records, archive = labelled_paths(folder), folder.with_suffix(".tar")
    if not archive.exists():
        with tarfile.open(archive, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
            for number, (path, _) in enumerate(records):
                tar.add(path, f"{number:08}.jpg")
    return str(archive), np.array([label for _, label in records])


def with_turboloader(packed: tuple[str, NDArray[Any]], workers: int) -> Batches:
    """Its threads follow the number of cores, whatever `workers` says."""
    import turboloader

    archive, labels = packed
    loader = turboloader.DataLoader(
        archive,
        batch_size=BATCH_SIZE,
        num_workers=workers,
        shuffle=True,
        image_size=SIZE,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        train_aug=True,
        antialias=True,
        pin_memory=True,  # reuses its buffers, so a batch is only good until the next is taken
    )
    return _Labelled(loader, labels)


@dataclass
class _Labelled:
    loader: Any
    labels: NDArray[Any]
    epoch: int = 0

    def __iter__(self) -> Iterator[Any]:
        self.loader.set_epoch(self.epoch)
        self.epoch += 1
        return ((images, self.labels[meta["indices"]]) for images, meta in self.loader)

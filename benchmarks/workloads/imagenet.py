"""The usual ImageNet training recipe from JPEG files: random resized crop, flip, normalise, float32 CHW."""

from functools import partial
from pathlib import Path
from typing import Any

from photos import Photos, labelled_paths
from recipe import BATCH_SIZE, MEAN, SIZE, STD, native, opencv, pytorch
from setups import runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload


def prepare(photos: Photos) -> Workload:
    folder, records = photos.folder, labelled_paths(photos.folder)
    return Workload.of_crops(
        photos,
        "decode, random resized crop, flip, normalise",
        loaders={
            "runflat": Loader(with_runflat, folder, RUNFLAT_MODULES),
            "pytorch-pillow": Loader(pytorch.with_pillow, folder, ("torchvision",)),
            "pytorch-v2": Loader(pytorch.with_v2, folder, ("torchvision.transforms.v2",)),
            "pytorch-albumentations": Loader(
                pytorch.with_albumentations, folder, ("torchvision", "albumentations.pytorch")
            ),
            "grain-opencv": Loader(opencv.with_grain, records, ("grain", "cv2")),
            "grain-antialiased": Loader(
                partial(opencv.with_grain, antialias=True), records, ("grain", "cv2", "cykooz_resizer")
            ),
            "spdl-opencv": Loader(opencv.with_spdl, records, ("spdl.pipeline", "cv2")),
            "dali": Loader(native.with_dali, records, ("nvidia.dali",)),
            "tf.data": Loader(native.with_tf_data, records, ("tensorflow",)),
            "tf.data-antialiased": Loader(partial(native.with_tf_data, antialias=True), records, ("tensorflow",)),
            "turboloader": Loader(native.with_turboloader, folder, ("turboloader", "torch"), preload=native.pack),
        },
    )


def runflat_steps() -> list[Any]:
    from runflat import transforms as T

    return [T.Decode(), T.RandomResizedCrop(SIZE), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD), T.ToCHW()]


def with_runflat(folder: Path, workers: int, **options: Any) -> Batches:
    from runflat.sources import ImageFolder

    return runflat_loader(ImageFolder(folder), workers, batch_size=BATCH_SIZE, transform=runflat_steps(), **options)

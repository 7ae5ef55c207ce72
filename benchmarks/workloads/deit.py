"""DeiT's training recipe: bicubic crop, flip, RandAugment, normalise, erase, then MixUp or CutMix on each batch."""

from functools import partial
from pathlib import Path
from typing import Any

from photos import Photos
from recipe import BATCH_SIZE, MEAN, SIZE, STD
from setups import runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload

CLASSES, SMOOTHING, ERASING = 1000, 0.1, 0.25
MIXUP_ALPHA, CUTMIX_ALPHA = 0.8, 1.0


def prepare(photos: Photos) -> Workload:
    return Workload.of_crops(
        photos,
        "DeiT's recipe, with RandAugment, erasing, MixUp and CutMix",
        loaders={
            "runflat": Loader(with_runflat, photos.folder, RUNFLAT_MODULES),
            "timm": Loader(with_timm, photos.folder, ("timm.data",)),
        },
    )


def with_runflat(folder: Path, workers: int) -> Batches:
    from runflat import transforms as T
    from runflat.sources import ImageFolder

    fill = [round(255 * mean) for mean in MEAN]
    steps = [
        T.Decode(),
        T.RandomResizedCrop(SIZE, interpolation="bicubic"),
        T.RandomHorizontalFlip(),
        T.RandAugment(2, 9, operations="timm", magnitude_std=0.5, interpolation="bicubic", fill=fill),
        T.Normalize(MEAN, STD),
        T.ToCHW(),
        T.RandomErasing(ERASING, scale=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3), value="random"),
    ]
    labels: dict[str, Any] = {"num_classes": CLASSES, "label_smoothing": SMOOTHING, "per_batch": True}
    mix = T.RandomChoice([T.MixUp(MIXUP_ALPHA, **labels), T.CutMix(CUTMIX_ALPHA, **labels)])
    return runflat_loader(ImageFolder(folder), workers, batch_size=BATCH_SIZE, transform=steps, batch_transform=mix)


def with_timm(folder: Path, workers: int) -> Batches:
    """Its prefetcher would normalise and erase on a GPU. Without that, it is fastest with the mixing in the workers."""
    import torch
    from timm.data import ImageDataset, Mixup, create_loader

    torch.set_num_threads(1)
    mix = Mixup(MIXUP_ALPHA, CUTMIX_ALPHA, label_smoothing=SMOOTHING, num_classes=CLASSES)
    loader: Batches = create_loader(
        ImageDataset(str(folder)),
        (3, SIZE, SIZE),
        BATCH_SIZE,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        mean=MEAN,
        std=STD,
        re_prob=ERASING,
        re_mode="pixel",
        num_workers=workers,
        collate_fn=partial(_collate_and_mix, mix),
        use_prefetcher=False,
    )
    return loader


def _collate_and_mix(mix: Any, samples: list[Any]) -> Any:
    from torch.utils.data import default_collate

    return mix(*default_collate(samples))  # in place, so the batch stays in shared memory

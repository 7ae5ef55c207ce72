"""DINO's multi-crop recipe: two large and eight small bicubic crops of each photo, each with its own colours."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from photos import Photos
from recipe import MEAN, STD
from setups import pytorch_loader, runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload


class View(NamedTuple):
    size: int
    area: tuple[float, float]
    blur: float  # probabilities
    solarize: float


VIEWS = [View(224, (0.4, 1.0), 1.0, 0.0), View(224, (0.4, 1.0), 0.1, 0.2), *[View(96, (0.05, 0.4), 0.5, 0.0)] * 8]
JITTER, SIGMA = (0.4, 0.4, 0.2, 0.1), (0.1, 2.0)
BATCH_SIZE = 32


def prepare(photos: Photos) -> Workload:
    first, *further = ((3, view.size, view.size) for view in VIEWS)
    return Workload(
        title="DINO's ten crops, with colour jitter, grey, blur and solarize",
        samples=photos.per_epoch,
        batch_size=BATCH_SIZE,
        shape=first,
        further_views=tuple(further),
        dtype="float32",
        loaders={
            "runflat": Loader(with_runflat, photos.folder, RUNFLAT_MODULES),
            "pytorch-pillow": Loader(with_pillow, photos.folder, ("torchvision",)),
            "pytorch-v2": Loader(with_v2, photos.folder, ("torchvision.transforms.v2",)),
        },
    )


def steps_of(view: View, T: Any, bicubic: Any, blur: Any) -> list[Any]:
    """The three libraries have the same names for these steps."""
    return [
        T.RandomResizedCrop(view.size, view.area, interpolation=bicubic),
        T.RandomHorizontalFlip(),
        T.RandomApply([T.ColorJitter(*JITTER)], 0.8),
        T.RandomGrayscale(0.2),
        T.RandomApply([blur], view.blur),
        *([T.RandomSolarize(128, view.solarize)] if view.solarize else []),
    ]


def with_runflat(folder: Path, workers: int) -> Batches:
    from runflat import transforms as T
    from runflat.sources import ImageFolder

    views = [steps_of(view, T, "bicubic", T.GaussianBlur(sigma=SIGMA)) for view in VIEWS]
    steps = [T.Decode(), T.Views(views), T.Normalize(MEAN, STD), T.ToCHW()]
    return runflat_loader(ImageFolder(folder), workers, batch_size=BATCH_SIZE, transform=steps)


def with_pillow(folder: Path, workers: int) -> Batches:
    """As DINO's own code does it."""
    from torchvision import datasets
    from torchvision import transforms as T

    finish = [T.ToTensor(), T.Normalize(MEAN, STD, inplace=True)]
    views = [T.Compose(steps_of(view, T, T.InterpolationMode.BICUBIC, _blur) + finish) for view in VIEWS]
    return pytorch_loader(datasets.ImageFolder(folder, partial(_each, views)), workers, batch_size=BATCH_SIZE)


def with_v2(folder: Path, workers: int) -> Batches:
    """On uint8 tensors. The blur has DINOv2's kernel of 9, which is cut shorter than the others'."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    finish = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    blur = v2.GaussianBlur(9, SIGMA)
    views = [v2.Compose(steps_of(view, v2, v2.InterpolationMode.BICUBIC, blur) + finish) for view in VIEWS]
    dataset = datasets.ImageFolder(folder, partial(_each, views), loader=partial(io.decode_image, mode="RGB"))
    return pytorch_loader(dataset, workers, batch_size=BATCH_SIZE)


def _each(views: list[Any], image: Any) -> list[Any]:
    return [view(image) for view in views]


def _blur(image: Any) -> Any:
    import random

    from PIL import ImageFilter

    return image.filter(ImageFilter.GaussianBlur(random.uniform(*SIGMA)))

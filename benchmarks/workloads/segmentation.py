"""A semantic segmentation recipe at 512 pixels. A PNG under --data that has an image's name is its mask."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from photos import Photos, own_copy
from recipe import MEAN, STD
from setups import Mapped, grain_loader, pytorch_loader, runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload

BATCH_SIZE, SIZE, IGNORE = 16, 512, 255
SHORT_SIDES = SIZE // 2, SIZE * 2
JITTER = 0.4, 0.4, 0.4, 0.1
Record = tuple[str, str]  # an image and its mask
Sample = tuple[NDArray[Any], NDArray[Any]]


def prepare(photos: Photos) -> Workload:
    root = photos.scratch / "segmentation"
    files = photos.epoch[: photos.per_epoch // 4]  # each image is four times the work of a classifier's
    records = _laid_out(files, photos.data, root)
    loaders = {
        "runflat": Loader(with_runflat, root, RUNFLAT_MODULES),
        "pytorch-albumentations": Loader(with_pytorch, records, ("torch", "albumentations")),
        "grain-albumentations": Loader(with_grain, records, ("grain", "albumentations")),
    }
    title = "decode image and mask, scale by 0.5 to 2, pad, crop to 512, flip, jitter colours, normalise"
    return Workload(title, len(records), BATCH_SIZE, (3, SIZE, SIZE), "float32", loaders)


def runflat_steps() -> list[Any]:
    from runflat import transforms as T

    return [
        T.Decode(),
        T.RandomResize(*SHORT_SIDES),
        T.RandomCrop(SIZE, pad_if_needed=True, mask_fill=IGNORE),
        T.RandomHorizontalFlip(),
        T.ColorJitter(*JITTER),
        T.Normalize(MEAN, STD),
        T.ToCHW(),
    ]


def with_runflat(root: Path, workers: int) -> Batches:
    from runflat.sources import MaskFolder

    dataset = MaskFolder(root / "images", root / "masks")
    return Pairs(runflat_loader(dataset, workers, batch_size=BATCH_SIZE, transform=runflat_steps()))


class Pairs:
    """Batches as (images, masks)."""

    def __init__(self, loader: Batches) -> None:
        self.loader = loader

    def __iter__(self) -> Any:
        return ((batch["image"], batch["mask"]) for batch in self.loader)


def with_pytorch(records: list[Record], workers: int) -> Batches:
    return pytorch_loader(Mapped(records, Albu()), workers, batch_size=BATCH_SIZE)


def with_grain(records: list[Record], workers: int) -> Batches:
    recipe: Callable[[Record], Sample] = Albu()
    return grain_loader(records, workers, BATCH_SIZE, lambda record, _: recipe(record), _stacked)


class Albu:
    """Its resize does not antialias."""

    def __init__(self) -> None:
        import albumentations as A
        import cv2

        cv2.setNumThreads(1)
        self.steps = A.Compose(
            [
                A.SmallestMaxSize(list(range(*SHORT_SIDES))),
                A.RandomCrop(SIZE, SIZE, pad_if_needed=True, pad_position="random", fill_mask=IGNORE),
                A.HorizontalFlip(),
                A.ColorJitter(*JITTER, p=1),
                A.Normalize(MEAN, STD),
            ]
        )

    def __call__(self, record: Record) -> Sample:
        import cv2

        image, mask = cv2.imread(record[0], cv2.IMREAD_COLOR_RGB), cv2.imread(record[1], cv2.IMREAD_GRAYSCALE)
        result = self.steps(image=image, mask=mask)
        return result["image"].transpose(2, 0, 1), result["mask"]


def _stacked(samples: Sequence[Sample]) -> Sample:
    images, masks = zip(*samples, strict=True)
    return np.stack(images, out=np.empty((len(images), 3, SIZE, SIZE), np.float32)), np.stack(masks)


def _laid_out(files: list[Path], data: Path | None, root: Path) -> list[Record]:
    """Files in root/images and root/masks. An image with no mask gets a generated one."""
    for folder in ("images", "masks", "generated"):
        (root / folder).mkdir(parents=True)
    known = {path.stem: path for path in data.resolve().rglob("*.png")} if data else {}
    rng, records = np.random.default_rng(0), []
    masks = {
        file: known.get(file.stem) or _generated(file, root / "generated" / f"{number}.png", rng)
        for number, file in enumerate(dict.fromkeys(files))
    }
    for number, file in enumerate(files):
        image = own_copy(file, root / "images" / f"{number}.jpg")
        (mask := root / "masks" / f"{number}.png").symlink_to(masks[file])
        records.append((str(image), str(mask)))
    return records


def _generated(file: Path, path: Path, rng: np.random.Generator) -> Path:
    """A few regions with smooth edges."""
    with Image.open(file) as image:
        heights = Image.fromarray(rng.random((4, 5), np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    Image.fromarray((np.asarray(heights).clip(0, 1) * 4).astype(np.uint8)).save(path)
    return path

"""An SSD-style detection recipe, padded into batches. With COCO's folder as --data, the boxes are COCO's."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from photos import Photos, own_copy
from setups import Mapped, grain_loader, pytorch_loader, runflat_loader, shared_tensor
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload
from workloads.imagenet import MEAN, STD

BATCH_SIZE, SHORT, LONG, STRIDE, ZOOM = 16, 512, 1333, 32, (1.0, 1.25)
Record = tuple[str, NDArray[np.float32]]  # a file and its boxes
Sample = tuple[Any, Any, Any]  # a CHW image, boxes and labels


def prepare(photos: Photos) -> Workload:
    files = photos.epoch[: photos.per_epoch // 4]  # each image is four times the work of a classifier's
    records = records_of(files, photos.data, photos.scratch / "detection")
    annotations = as_coco(records, photos.scratch / "detection.json")
    loaders = {"runflat": Loader(with_runflat, annotations, RUNFLAT_MODULES)}
    for name, recipe, module in (("v2", V2, "torchvision.transforms.v2"), ("albumentations", Albu, "albumentations")):
        loaders[f"pytorch-{name}"] = Loader(partial(with_pytorch, recipe), records, ("torch", module))
        loaders[f"grain-{name}"] = Loader(partial(with_grain, recipe), records, ("grain", module))
    title = "decode, distort colours, zoom out, IoU crop, flip, resize to 512, normalise, pad the batch"
    return Workload(title, len(records), BATCH_SIZE, (3, None, None), "float32", loaders)


def with_runflat(annotations: Path, workers: int) -> Batches:
    from runflat import transforms as T
    from runflat.sources import COCO

    steps = [
        T.Decode(),
        T.RandomPhotometricDistort(),
        T.RandomZoomOut(side_range=ZOOM),
        T.RandomIoUCrop(),
        T.RandomHorizontalFlip(),
        T.Resize(SHORT, max_size=LONG),
        T.Normalize(MEAN, STD),
        T.ToCHW(),
    ]
    dataset = COCO("/", annotations)
    return runflat_loader(dataset, workers, batch_size=BATCH_SIZE, transform=steps, batch_transform=T.PadBatch(STRIDE))


def with_pytorch(recipe: Any, records: list[Record], workers: int) -> Batches:
    return pytorch_loader(Mapped(records, recipe()), workers, batch_size=BATCH_SIZE, collate_fn=pad_into_shared_memory)


def with_grain(recipe: Any, records: list[Record], workers: int) -> Batches:
    run = recipe()
    return grain_loader(records, workers, BATCH_SIZE, lambda record, _: run(record), _pad)


class V2:
    def __init__(self) -> None:
        import torch
        from torchvision.transforms import v2

        torch.set_num_threads(1)
        self.steps = v2.Compose(
            [
                v2.RandomPhotometricDistort(),
                v2.RandomZoomOut(side_range=ZOOM),
                v2.RandomIoUCrop(),
                v2.SanitizeBoundingBoxes(),
                v2.RandomHorizontalFlip(),
                v2.Resize(SHORT, max_size=LONG),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD, inplace=True),
            ]
        )

    def __call__(self, record: Record) -> Sample:
        import torch
        from torchvision import io, tv_tensors

        image = tv_tensors.Image(io.decode_jpeg(io.read_file(record[0]), mode="RGB"))
        boxes = tv_tensors.BoundingBoxes(record[1].copy(), format="XYXY", canvas_size=image.shape[1:])
        image, target = self.steps(image, {"boxes": boxes, "labels": torch.zeros(len(boxes), dtype=torch.int64)})
        return image.numpy(), target["boxes"].numpy(), target["labels"].numpy()


class Albu:
    """It has no zoom out or IoU crop, so those are OpenCV and numpy. Its resize does not antialias."""

    def __init__(self) -> None:
        import albumentations as A
        import cv2

        cv2.setNumThreads(1)
        # Each does two of the four changes at once, and so runs when either would.
        self.colours = A.Compose(
            [
                A.RandomBrightnessContrast(0.125, 0.5, p=0.75),
                A.HueSaturationValue(9, 60, 0, p=0.75),
                A.ChannelShuffle(p=0.5),
            ]
        )
        self.rest = A.Compose(
            [A.HorizontalFlip(), A.SmallestMaxSize(SHORT), A.Normalize(MEAN, STD)],
            bbox_params=A.BboxParams("pascal_voc", label_fields=["labels"], clip=True),
        )

    def __call__(self, record: Record) -> Sample:
        import cv2

        rng = np.random.default_rng()
        image, boxes = self.colours(image=cv2.imread(record[0], cv2.IMREAD_COLOR_RGB))["image"], record[1]
        if rng.random() < 0.5:
            extra = (np.array(image.shape[:2]) * (rng.uniform(*ZOOM) - 1)).astype(int)
            top, left = rng.integers(extra + 1).tolist()
            image = cv2.copyMakeBorder(image, top, extra[0] - top, left, extra[1] - left, cv2.BORDER_CONSTANT)
            boxes = boxes + np.array([left, top] * 2)
        image, boxes = _iou_crop(image, boxes, rng)
        result = self.rest(image=image, bboxes=boxes, labels=np.zeros(len(boxes), np.int64))
        return result["image"][:LONG, :LONG].transpose(2, 0, 1), result["bboxes"], result["labels"]


def _iou_crop(image: NDArray[Any], boxes: NDArray[Any], rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    from runflat.transforms.boxes import overlaps

    size, centres = np.array(image.shape[1::-1]), (boxes[:, :2] + boxes[:, 2:]) / 2
    while len(boxes) and (least := (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)[rng.integers(7)]) < 1:
        sides = (size * rng.uniform(0.3, 1, (40, 2))).astype(int)
        starts = rng.integers(size - sides + 1)
        crops = np.hstack([starts, starts + sides])
        inside = ((starts[:, None] < centres) & (centres < crops[:, None, 2:])).all(2)
        fits = (inside & (overlaps(crops, boxes) >= least)).any(1) & (sides.max(1) <= 2 * sides.min(1))
        if fits.any():
            left, top, right, bottom = crops[first := fits.argmax()]
            return image[top:bottom, left:right], boxes[inside[first]] - np.array([left, top] * 2)
    return image, boxes


def _pad(
    samples: Sequence[Sample], zeros: Callable[..., Any] = lambda shape: np.zeros(shape, np.float32)
) -> dict[str, Any]:
    images, boxes, labels = zip(*samples, strict=True)
    height, width = (math.ceil(max(image.shape[axis] for image in images) / STRIDE) * STRIDE for axis in (1, 2))
    batch = zeros((len(images), 3, height, width))
    for image, row in zip(images, np.asarray(batch), strict=True):
        row[:, : image.shape[1], : image.shape[2]] = image
    return {"image": batch, "boxes": boxes, "labels": labels}


pad_into_shared_memory = partial(_pad, zeros=shared_tensor)


def records_of(files: list[Path], data: Path | None, folder: Path) -> list[Record]:
    """Of copies in the folder."""
    known = defaultdict(list)
    for path in data.rglob("instances_*.json") if data else ():
        coco = json.loads(path.read_bytes())
        names = {image["id"]: image["file_name"] for image in coco["images"]}
        for each in coco["annotations"]:
            x, y, width, height = each["bbox"]
            known[names[each["image_id"]]].append([x, y, x + width, y + height])
    rng = np.random.default_rng(0)

    def made_up(file: Path) -> NDArray[Any]:
        starts = rng.uniform(0, 0.6, (7, 2))
        with Image.open(file) as image:
            return np.hstack([starts, starts + rng.uniform(0.05, 0.4, (7, 2))]) * np.array(image.size * 2)

    boxes = [np.float32(known[file.name] if known else made_up(file)).reshape(-1, 4) for file in files]
    return [(str(own_copy(file, folder / f"{number}.jpg")), boxes[number]) for number, file in enumerate(files)]


def as_coco(records: list[Record], path: Path) -> Path:
    images, annotations = [], []
    for number, (file, boxes) in enumerate(records):
        images.append({"id": number, "file_name": file})
        for x1, y1, x2, y2 in boxes.tolist():
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"id": len(annotations), "image_id": number, "category_id": 1, "bbox": box})
    categories = [{"id": 1, "name": "object"}]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path

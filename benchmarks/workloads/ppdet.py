"""PaddleDetection's commonest reader, that of Faster R-CNN with FPN, against its operators written out in OpenCV."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from photos import Photos
from setups import Mapped, pytorch_loader
from workloads import Batches, Loader, Workload
from workloads.detection import STRIDE, Record, Sample, as_coco, pad_into_shared_memory, records_of
from workloads.imagenet import MEAN, STD

BATCH_SIZE, SHORT, LONG = 2, 800, 1333
CONFIG = f"""\
TrainReader:
  inputs_def:
    fields: [image, im_info, im_id, gt_bbox, gt_class, is_crowd]
  dataset: !COCODataSet
    anno_path: ANNOTATIONS
  sample_transforms:
  - !DecodeImage {{}}
  - !RandomFlipImage {{}}
  - !NormalizeImage {{is_channel_first: false, mean: {list(MEAN)}, std: {list(STD)}}}
  - !ResizeImage {{target_size: {SHORT}, max_size: {LONG}}}
  - !Permute {{to_bgr: false}}
  batch_transforms:
  - !PadBatch {{pad_to_stride: {STRIDE}}}
  batch_size: {BATCH_SIZE}
  shuffle: true
  drop_empty: false
"""


def prepare(photos: Photos) -> Workload:
    files = photos.epoch[: photos.per_epoch // 4]  # each image is several times the work of a classifier's
    records = records_of(files, photos.data, photos.scratch / "ppdet")
    config = photos.scratch / "ppdet.yml"
    config.write_text(CONFIG.replace("ANNOTATIONS", str(as_coco(records, photos.scratch / "ppdet.json"))))
    loaders = {
        "runflat": Loader(with_runflat, config, ("runflat", "runflat.interop.ppdet")),
        "pytorch-opencv": Loader(with_pytorch, records, ("torch", "cv2")),
    }
    title = "a PaddleDetection config: decode, flip, normalise, resize to 800, permute, pad the batch"
    return Workload(title, len(records), BATCH_SIZE, (3, None, None), "float32", loaders)


def with_runflat(config: Path, workers: int) -> Batches:
    from runflat.interop.ppdet import load_reader

    return Labelled(load_reader(config, seed=0, num_workers=workers))


@dataclass
class Labelled:
    """The classes under the name that the measuring loop reads."""

    loader: Batches

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (batch | {"labels": batch["gt_class"]} for batch in self.loader)


def with_pytorch(records: list[Record], workers: int) -> Batches:
    dataset = Mapped(records, operators)
    return pytorch_loader(dataset, workers, batch_size=BATCH_SIZE, collate_fn=pad_into_shared_memory)


def operators(record: Record) -> Sample:
    """In the config's order, so it is the float image that is resized."""
    import cv2

    cv2.setNumThreads(1)
    image, boxes = cv2.imread(record[0], cv2.IMREAD_COLOR_RGB), record[1].copy()
    height, width = image.shape[:2]
    if np.random.random() < 0.5:
        image = cv2.flip(image, 1)
        boxes[:, [0, 2]] = width - 1 - boxes[:, [2, 0]]
    floats = image.astype(np.float32)
    floats /= 255
    floats -= np.float32(MEAN)
    floats /= np.float32(STD)
    scale = min(SHORT / min(height, width), LONG / max(height, width))
    resized = cv2.resize(floats, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR)
    return resized.transpose(2, 0, 1), boxes, np.ones((len(boxes), 1), np.int32)

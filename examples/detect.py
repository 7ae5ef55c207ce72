"""Trains a torchvision Faster R-CNN from scratch on a folder in Pascal VOC format, such as the BCCD blood cells."""

import argparse
import itertools
from typing import Any

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as faster_rcnn

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import VOC

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--size", type=int, default=320)
options = parser.parse_args()


def for_torchvision(sample: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Its detectors keep class 0 for the background."""
    return sample["image"], {"boxes": sample["boxes"], "labels": sample["labels"] + 1}


dataset = VOC(options.folder, "all")
steps = [
    T.Decode(),
    T.RandomIoUCrop(),
    T.RandomHorizontalFlip(),
    T.Resize(options.size, max_size=2 * options.size),
    T.Normalize(mean=0, std=1),  # to floats from 0 to 1, since the model normalises them itself
    T.ToCHW(),
    for_torchvision,
]
loader = DataLoader(
    dataset, 2, shuffle=True, transform=steps, collate_fn=lambda rows: [*zip(*rows, strict=True)], output="torch"
)

model = faster_rcnn(
    weights_backbone=None, num_classes=len(dataset.classes) + 1, min_size=options.size, max_size=2 * options.size
)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
endless = itertools.chain.from_iterable(itertools.repeat(loader))
for step, (images, targets) in enumerate(itertools.islice(endless, options.steps)):
    loss = sum(model(images, targets).values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")

"""Trains a tiny classifier on generated images, of which one is unreadable, one crashes and one hangs."""

import ctypes
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder

CLASSES = ("blue", "green", "red")
IMAGES_PER_CLASS = 400


def write_images(root: Path) -> None:
    rng = np.random.default_rng(0)
    for channel, name in enumerate(CLASSES):
        (root / name).mkdir()
        for number in range(IMAGES_PER_CLASS):
            blotches = rng.integers(0, 200, (12, 16, 3), np.uint8)
            blotches[..., channel] += 20
            cv2.imwrite(str(root / name / f"{number:03}.jpg"), cv2.resize(blotches, (500, 375)))
    (root / "blue" / "007.jpg").write_text("<html>404 Not Found</html>")


def buggy_library(sample: dict[str, Any]) -> dict[str, Any]:
    if sample["path"].endswith("green/013.jpg"):
        ctypes.string_at(0)  # a segmentation fault
    if sample["path"].endswith("red/042.jpg"):
        time.sleep(3600)
    return sample


def train(loader: DataLoader, epochs: int) -> None:
    weights = np.zeros((3, len(CLASSES)))
    for epoch in range(epochs):
        started, right = time.perf_counter(), 0
        for batch in loader:
            features, labels = batch["image"][:, :, ::8, ::8].mean(axis=(2, 3)), batch["label"]
            odds = np.exp(features @ weights)
            chances = odds / odds.sum(axis=1, keepdims=True)
            right += (chances.argmax(axis=1) == labels).sum()
            weights -= features.T @ (chances - np.eye(len(CLASSES))[labels]) / len(labels)
        stats = loader.stats()
        print(
            f"epoch {epoch}: {stats.delivered} of {stats.planned} images at "
            f"{stats.delivered / (time.perf_counter() - started):,.0f} a second, {stats.restarts} worker restarts, "
            f"accuracy {right / stats.delivered:.0%}\n"
        )


with tempfile.TemporaryDirectory() as folder:
    write_images(Path(folder))
    steps = [
        buggy_library,
        T.Decode(),
        T.RandomResizedCrop(224),
        T.RandomHorizontalFlip(),
        T.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        T.ToCHW(),
    ]
    with DataLoader(ImageFolder(folder), 64, shuffle=True, transform=steps, sample_timeout=1, seed=0) as loader:
        train(loader, epochs=3)
        print("In quarantine:")
        for failure in loader.quarantine:
            print(f"  {failure.kind:8} {Path(str(failure.key)).relative_to(folder)}  at {failure.place}")

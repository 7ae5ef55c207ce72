"""The generated data and the measurements of indexes.py. Each measurement runs in a process of its own."""

import json
import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import usage
from runflat import DataLoader
from runflat.sources import COCO, ImageFolder

FILES_PER_CLASS = 1300
# As in COCO's training set.
OBJECTS_PER_IMAGE = 7.3
POINTS_PER_POLYGON = 27


@dataclass(frozen=True)
class Start:
    index_s: float
    first_batch_s: float
    worker_private_mb: float | None


@dataclass(frozen=True)
class Opening:
    open_s: float
    peak_mb: float


def write_folder(root: Path, files: int) -> Path:
    """Every class is a link to the same folder of empty files, which the measurement never reads."""
    (root / "files").mkdir(parents=True)
    (root / "train").mkdir()
    for number in range(FILES_PER_CLASS):
        (root / "files" / f"n01440764_{number:05}.JPEG").touch()
    for number in range(max(files // FILES_PER_CLASS, 1)):
        (root / "train" / f"n{number:08}").symlink_to(root / "files")
    return root / "train"


def write_coco(root: Path, annotations: int) -> Path:
    rng = np.random.default_rng(0)
    Image.new("RGB", (640, 480)).save(root / "0.jpg")
    count = max(round(annotations / OBJECTS_PER_IMAGE), 1)
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 480, "width": 640, "license": 1} for n in range(count)]
    categories = [{"id": n + 1, "name": f"class {n}"} for n in range(80)]
    # Neither reader gains from shapes that repeat, and writing them is far quicker.
    shapes = [json.dumps(_shape(rng))[1:-1] for _ in range(2000)]
    with (root / "coco.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": [')
        for n, image in enumerate(rng.integers(count, size=annotations).tolist()):
            ids = f'"image_id": {image}, "category_id": {n % 80 + 1}, "id": {n}'
            file.write(f"{',' if n else ''}{{{shapes[n % len(shapes)]}, {ids}}}")
        file.write("]}")
    return root / "coco.json"


def _shape(rng: np.random.Generator) -> dict[str, object]:
    angles = np.sort(rng.uniform(0, 2 * np.pi, 3 + rng.geometric(1 / (POINTS_PER_POLYGON - 3))))
    points = rng.uniform(120, 360, 2) + rng.uniform(5, 120, 2) * np.stack([np.cos(angles), np.sin(angles)], 1)
    box = np.concatenate([points.min(0), np.ptp(points, axis=0)]).round(2).tolist()
    return {"segmentation": [points.round(2).ravel().tolist()], "area": box[2] * box[3], "iscrowd": 0, "bbox": box}


def measure_start(folder: Path, workers: int) -> Start:
    started = time.perf_counter()
    source = ImageFolder(folder)
    indexed = time.perf_counter()
    with DataLoader(source, 256, shuffle=True, seed=0, num_workers=workers) as loader:
        batches = iter(loader)
        next(batches)
        first_batch_s = time.perf_counter() - indexed
        # Enough random samples that each worker has touched nearly every page of the index.
        for _ in zip(range(400), batches, strict=False):
            pass
        return Start(indexed - started, first_batch_s, usage.worker_private_mb())


def measure_opening(reader: str, path: Path) -> Opening:
    from pycocotools import coco

    started = time.perf_counter()
    opened = coco.COCO(path) if reader == "pycocotools" else COCO(path.parent, path, masks="masks" in reader)
    open_s = time.perf_counter() - started
    del opened  # only now, since freeing it takes time too
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Opening(open_s, peak / usage.MB)

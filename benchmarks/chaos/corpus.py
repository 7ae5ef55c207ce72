"""The small pictures that all scenarios share, in each layout."""

import tarfile

import numpy as np
from PIL import Image

from runflat import sources

PICTURES, CLASSES = 300, 3
CUT_SHORT = (41, 170, 299)  # of those on disk


def build(folder):
    """The sources, by name. Their samples are in the order of the pictures' numbers."""
    rng = np.random.default_rng(0)
    paths = [_write_picture(folder, number, rng) for number in range(PICTURES)]
    for shard in range(3):
        with tarfile.open(folder / f"{shard}.tar", "w") as tar:
            for path in paths[shard * PICTURES // 3 :][: PICTURES // 3]:
                tar.add(path, path.name)
                tar.add(path.with_suffix(".cls"), f"{path.stem}.cls")
    corners = [rng.uniform(0, 14, (rng.integers(4), 2)) for _ in paths]
    boxes = [np.hstack([corner, corner + 12]) for corner in corners]
    return {
        "Arrays": sources.Arrays(
            rng.integers(256, size=(PICTURES, 20, 20, 3), dtype=np.uint8), np.arange(PICTURES) % CLASSES
        ),
        "ImageFolder": sources.ImageFolder(folder / "classes"),
        "TarShards": sources.TarShards(str(folder / "*.tar"), index_dir=folder / "index"),
        "boxes": sources.Arrays(list(map(str, paths)), [np.arange(len(each)) for each in boxes], boxes=boxes),
    }


def _write_picture(folder, number, rng):
    label = number * CLASSES // PICTURES
    path = folder / "classes" / str(label) / f"{number:03}.{'png' if number % 5 == 0 else 'jpg'}"
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
    coarse.resize(rng.integers(32, 72, 2).tolist()).save(path)
    path.with_suffix(".cls").write_text(str(label))
    if number in CUT_SHORT:
        path.write_bytes(path.read_bytes()[:-200])
    return path

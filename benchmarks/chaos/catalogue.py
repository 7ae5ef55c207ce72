"""The sources that a scenario may draw."""

from typing import Any, NamedTuple

import numpy as np

from chaos import corpus
from runflat import sources


class Source(NamedTuple):
    dataset: Any  # for PaddleDetection, the config. None for a user's own
    family: str = "pictures"  # which decides the chain
    weight: float = 2  # in the draw
    max_size: int = 600  # cheap samples come in greater numbers
    is_encoded: bool = True
    is_remote: bool = False


def open_all(folder, storage_options):
    """By name. `folder` has the corpus, and so has the storage, if there are options for one."""
    return _in_memory() | _on_disk(folder) | (_remote(folder, storage_options) if storage_options else {})


def _in_memory():
    rng = np.random.default_rng(0)

    def noise(*shape):
        return rng.integers(256, size=(corpus.PICTURES, *shape), dtype=np.uint8)

    arrays = sources.Arrays(noise(20, 20, 3), np.arange(corpus.PICTURES) % corpus.CLASSES)
    return {
        "user's dataset": Source(None, "numbers", 42, 50_000, is_encoded=False),
        "Arrays": Source(arrays, "pictures", 10, 6_000, is_encoded=False),
        "bands": Source([{"image": each} for each in noise(6, 20, 20)], "CHW", is_encoded=False),
        "decoded clips": Source([{"image": each} for each in noise(3, 20, 20, 3)], "THWC", is_encoded=False),
    }


def _on_disk(folder):
    rng, paths = np.random.default_rng(0), list(map(str, corpus.pictures_in(folder)))
    corners = [rng.uniform(0, 14, (rng.integers(4), 2)) for _ in paths]
    boxes = [np.hstack([corner, corner + 12]) for corner in corners]
    classes = [f"kind {kind}" for kind in range(corpus.CLASSES)]
    paired = sources.Paired(folder / "classes", mask=folder / "masks", depth=folder / "depth", classes=classes)
    found = {
        "ImageFolder": Source(sources.open(folder / "classes"), weight=6, max_size=1_200),
        "large JPEGs": Source(sources.ImageFolder(folder / "large"), weight=6),
        "TarShards": Source(sources.TarShards(f"{folder}/shards/*.tar", index_dir=folder / "index"), weight=4),
        "a zip file": Source(sources.open(folder / "classes.zip")),
        "boxes": Source(sources.Arrays(paths, [np.arange(len(each)) for each in boxes], boxes=boxes), "boxes", 3),
        "COCO": Source(sources.open(folder / "coco.json", root=folder / "classes"), "boxes"),
        "LabelMe": Source(sources.open(folder / "labelme", masks=True), "boxes"),
        "Paired": Source(paired, "paired", 3),
        "clips": Source([{"image": [path, path]} for path in paths], "clips"),
        "PaddleDetection 2.x": Source(folder / "ppdet.yml", "ppdet"),
    }
    return found | ({"Parquet": Source(sources.Parquet(folder / "parquet"))} if corpus.HAS_PYARROW else {})


def _remote(folder, options):
    """Most do not retry, so that even a short stop of the server is an outage for the loader."""
    impatient = {"retry_config": {"max_retries": 0}}
    s3, http = options | impatient, f"{options['endpoint']}/files"
    found = {
        "S3 folder": sources.open("s3://corpus/classes", storage_options=s3),
        "S3 TarShards": sources.TarShards("s3://corpus/shards/*.tar", index_dir=folder / "index", storage_options=s3),
        "HTTP table": sources.open(f"{http}/table.csv", storage_options=impatient),
        "HTTP zip file": sources.ImageFolder(f"{http}/classes.zip/classes"),
    }
    if corpus.HAS_PYARROW:
        found["S3 Parquet"] = sources.Parquet("s3://corpus/parquet", storage_options=s3)
    return {name: Source(dataset, weight=1.2, max_size=300, is_remote=True) for name, dataset in found.items()}

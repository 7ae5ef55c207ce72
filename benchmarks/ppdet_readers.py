"""A 2.x config's reader, as runflat builds it and as PaddleDetection does, and the datasets that they are given.

PaddleDetection needs old versions of its dependencies, so it gets a Python of its own:

    python -m venv paddledet
    paddledet/bin/pip install paddlepaddle==2.6.2 "numpy<2" "opencv-python-headless<4.11" "setuptools<70" \
        matplotlib psutil pycocotools pyyaml requests scipy six tqdm typeguard
    paddledet/bin/pip install --no-deps paddledet==2.6.0
"""

import argparse
import importlib.util
import json
import os
import random
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageEnhance

Batch = dict[str, Any]


class Reader(NamedTuple):
    config: Path
    mode: str  # Train or Eval
    folder: Path  # which holds dataset/coco and dataset/voc, where the configs look for them
    workers: int = 0
    keys: dict[str, object] = {}  # noqa: RUF012, these replace the config's
    updated: bool = False  # whether PaddleDetection gets the two changes made since 2.6
    output: str = "numpy"  # of runflat


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", type=os.path.abspath, required=True, help="one with paddledet: ppdet_readers.py")
    parser.add_argument("--configs", type=os.path.abspath, required=True, help="PaddleDetection's configs folder")
    parser.add_argument("--coco", type=Path, required=True, help="the folder of annotations, train2017 and val2017")


def with_runflat(reader: Reader) -> Iterator[Batch]:
    """Batches without end, as from `with_paddledet`."""
    from runflat.interop.ppdet import load_reader

    os.chdir(reader.folder)
    options = {"seed": 0, "num_workers": reader.workers, "on_error": "raise", "output": reader.output}
    with load_reader(reader.config, f"{reader.mode}Reader", **options, **reader.keys) as loader:
        while True:
            yield from loader


def with_paddledet(reader: Reader) -> Iterator[Batch]:
    """Built as its Trainer does it."""
    config = paddledet_config(reader.config)
    from ppdet.core.workspace import create
    from ppdet.data import transform

    os.chdir(reader.folder)
    if reader.updated:
        transform.RandomDistort = type("RandomDistort", (PillowDistort, transform.BaseOperator), {})
        transform.Resize.apply = with_whole_sides(transform.Resize.apply)
    random.seed(0)
    np.random.seed(0)
    config[f"{reader.mode}Reader"].update(reader.keys)
    dataset = create(f"{reader.mode}Dataset")()
    dataset.check_or_download_dataset = lambda: None  # a missing folder is an error, and starts no download
    loader = create(f"{reader.mode}Reader")(dataset, reader.workers)
    while True:
        yield from loader


@cache
def paddledet_config(path: Path) -> dict[str, Any]:
    for package in ("ppdet", "ppdet.modeling"):  # left empty, since they import every model and its dependencies
        sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
    for package in ("ppdet.data", "ppdet.optimizer"):  # for their tags
        importlib.import_module(package)
    return importlib.import_module("ppdet.core.workspace").load_config(str(path))


def with_whole_sides(apply: Callable[..., Batch]) -> Callable[..., Batch]:
    """Since 2.6, keep_ratio rounds the sides first and takes the factors from them. runflat does the same."""

    def rounded(resize: Any, sample: Batch, context: object = None) -> Batch:
        if resize.keep_ratio:
            sides, target = sample["image"].shape[:2], resize.target_size
            scale = min(min(target) / min(sides), max(target) / max(sides))
            resize = type(resize)([int(scale * side + 0.5) for side in sides], False, resize.interp)
        return apply(resize, sample, context)

    return rounded


class PillowDistort:
    """RandomDistort as it is since 2.6, whose own has other colours. runflat follows this one."""

    def __init__(self, random_apply: bool = True, count: int = 4, random_channel: bool = False, **triples: Any) -> None:
        usual = dict.fromkeys(("brightness", "contrast", "saturation"), (0.5, 1.5, 0.5)) | {"hue": (-18, 18, 0.5)}
        self._id, self.prob = "RandomDistort", triples.pop("prob", 1)
        self.triples, self.random_apply, self.count = usual | triples, random_apply, count
        self.random_channel = random_channel and not random_apply

    def apply(self, sample: Batch, context: object = None) -> Batch:
        if random.random() >= self.prob:
            return sample
        order = ["brightness", "saturation", "hue"]
        order.insert(random.choice((1, 3)), "contrast")
        image = Image.fromarray(sample["image"].astype(np.uint8))
        for name in random.sample(order, self.count) if self.random_apply else order:
            low, high, skipping = self.triples[name]
            if random.random() >= skipping:
                image = _changed(image, name, random.uniform(low, high))
        channels = random.sample(range(3), 3) if self.random_channel and random.random() < 0.5 else [0, 1, 2]
        return sample | {"image": np.asarray(image, np.float32).take(channels, 2)}


def _changed(image: Image.Image, name: str, amount: float) -> Image.Image:
    if name == "hue":
        hue, *others = image.convert("HSV").split()
        return Image.merge("HSV", [hue.point(lambda level: int(level + amount) % 256), *others]).convert("RGB")
    return getattr(ImageEnhance, "Color" if name == "saturation" else name.title())(image).enhance(amount)


def link_coco(coco: Path, folder: Path) -> None:
    (folder / "dataset").mkdir(exist_ok=True)
    (folder / "dataset/coco").symlink_to(coco.resolve())


def copy_coco(coco: Path, folder: Path, count: int) -> None:
    """A training set of `count` files. Those of a small one are copied several times, under new names and ids."""
    source, target = json.loads((coco / "annotations/instances_train2017.json").read_bytes()), folder / "dataset/coco"
    by_image = defaultdict(list)
    for annotation in source["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
    for name in ("train2017", "annotations"):
        (target / name).mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        image = source["images"][number % len(source["images"])]
        shutil.copyfile(coco / "train2017" / image["file_name"], target / f"train2017/{number}.jpg")
        images.append(image | {"id": number, "file_name": f"{number}.jpg"})
        for annotation in by_image[image["id"]]:
            annotations.append(annotation | {"id": len(annotations), "image_id": number})
    copy = source | {"images": images, "annotations": annotations}
    (target / "annotations/instances_train2017.json").write_text(json.dumps(copy))


def list_voc(voc: Path, folder: Path) -> None:
    """The lists that the VOC configs name, with all images in both."""
    target, files = folder / "dataset/voc", sorted((voc / "Annotations").glob("*.xml"))
    target.mkdir(parents=True)
    for name in ("JPEGImages", "Annotations"):
        (target / name).symlink_to((voc / name).resolve())
    for name in ("trainval.txt", "test.txt"):
        (target / name).write_text("".join(f"JPEGImages/{file.stem}.jpg Annotations/{file.name}\n" for file in files))
    classes = {name.text for file in files for name in ElementTree.parse(file).findall("object/name")}
    (target / "label_list.txt").write_text("".join(f"{name}\n" for name in sorted(classes)))

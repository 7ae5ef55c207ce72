"""Runs the manual's Python examples, in a folder that has every file they name."""

import contextlib
import functools
import json
import re
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from pictures import encoded, jpeg, photo, write_files
from ray_guard import loopback_only

from runflat import DataLoader

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A word in an example, and the framework that it then needs.
FRAMEWORKS = {
    "torch": "torch",
    "torchvision": "torchvision",
    "huggingface": "transformers",
    "ray": "ray",
    "Parquet": "pyarrow",
    "tensorlayerx": "torch",
}
COMMON = """
import runflat
from runflat import DataLoader, sources, transforms as T
from runflat.sources import *

dataset, steps = ImageFolder("train"), [T.Decode(), T.RandomResizedCrop(16)]
loader = DataLoader(dataset, 4, transform=steps, num_workers=0)
"""
# What a fragment takes as given, by its page or by a phrase in it. The README and the recipes stand alone.
PRELUDES = {
    "distributed.md": """
model, checkpoint, step, save = loader, None, len, repr
loader = DataLoader(dataset, 64, shuffle=True, seed=0, transform=steps, num_workers=0)
loader.set_epoch(88)
checkpoint = {"loader": loader.state_dict()}
""",
    "all_reduce": """
import torch, types

val, val_steps, device, model = dataset, steps, "cpu", lambda images: images.flatten(1)[:, :2]
dist = types.SimpleNamespace(all_reduce=len)  # a process group would outlast the test
""",
    "paddle.md": 'list_files = lambda: ((sample["path"], sample["label"]) for sample in dataset)',
    "paddledetection.md": "from runflat.interop import ppdet",
    "pytorch.md": 'dataset = [(runflat.transforms.Decode()(sample["image"]), sample["label"]) for sample in dataset]',
    "sources.md": 'coco = COCO("train2017", "annotations/instances_train2017.json")\ndataset = Concat([dataset] * 9)',
    "huggingface": """
import torch
from transformers import Seq2SeqTrainer, TrainingArguments

class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}

model, dataset = Model(2, 1), [{"x": torch.ones(2)}] * 8
args = TrainingArguments("runs", max_steps=1, use_cpu=True, report_to=[], save_strategy="no")
""",
}
READER = """\
{name}:
  inputs_def:
    fields: [{fields}]
  dataset: !COCODataSet
    image_dir: train2017
    anno_path: annotations/instances_train2017.json
  sample_transforms: [!DecodeImage {{}}, !ResizeImage {{target_size: 32}}, !Permute {{}}]
"""
READERS_2X = """\
TrainDataset: !COCODataSet
  image_dir: train2017
  anno_path: annotations/instances_train2017.json
  data_fields: [image, gt_bbox, gt_class]
TrainReader:
  sample_transforms: &steps [Decode: {}, Resize: {target_size: 32, keep_ratio: false}, Permute: {}]
  batch_transforms: [PadGT: {}]
TestReader: {sample_transforms: *steps}
"""
VOC_XML = """<annotation><object><name>cat</name>
<bndbox><xmin>8</xmin><ymin>8</ymin><xmax>50</xmax><ymax>40</ymax></bndbox></object></annotation>"""


class Example(NamedTuple):
    page: Path
    line: int
    code: str

    @property
    def name(self):
        return f"{self.page.name}:{self.line}"

    @property
    def frameworks(self):
        return {module for word, module in FRAMEWORKS.items() if re.search(rf"\b{word}\b", self.code)}

    @property
    def is_remote(self):
        return "://" in self.code

    @property
    def prelude(self):
        if self.page.name in ("README.md", "recipes.md"):
            return ""
        return "\n".join(
            [COMMON, *(code for key, code in PRELUDES.items() if key == self.page.name or key in self.code)]
        )


def examples():
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            yield Example(page, text.count("\n", 0, block.start(1)) + 1, block[1])


def write_data(root):
    image, numbers = jpeg(photo(48, 64)), range(6)
    coco = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in numbers],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": [8, 8, 40, 30]} for n in numbers],
        "categories": [{"id": 1, "name": "cat"}],
    }
    texts = {f"annotations/instances_{split}2017.json": json.dumps(coco) for split in ("train", "val")}
    texts |= {f"extra/{n}.xml": VOC_XML for n in numbers}
    texts["configs/faster_rcnn_r50_fpn_1x.yml"] = READER.format(name="TrainReader", fields="image, im_info, gt_bbox")
    texts["configs/yolov3_darknet.yml"] = READER.format(name="TestReader", fields="image, im_size")
    texts["configs/ppyoloe/ppyoloe_plus_crn_s_80e_coco.yml"] = READERS_2X
    texts |= {"member/a.cls": "0", "member/a.txt": "a caption"}
    folders = (
        "train/cat",
        "train/dog",
        "train2017",
        "val2017",
        "extra",
        "demo",
        "images",
        "data/pets/train/cat",
        "data/pets/val/cat",
        "export/JPEGImages",
        "polygons",
    )
    images = {f"{folder}/{n}.jpg": image for folder in folders for n in numbers} | {"member/a.jpg": image}
    images |= {f"{name}/{n}.png": encoded(photo(48, 64)[..., 0] * 0) for name in ("masks", "depth") for n in numbers}
    images |= {f"right/{n}.jpg": image for n in numbers}
    red = encoded((photo(48, 64)[..., :1] > 127) * np.array([255, 0, 0], np.uint8))
    images |= {f"export/SegmentationClass/{n}.png": red for n in numbers}
    texts["export/labelmap.txt"] = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:255,0,0::\n"
    images["export/JPEGImages/empty.jpg"] = jpeg(photo(70, 40))
    texts["export/ImageSets/Segmentation/Train.txt"] = "0\n1\n2\n3\n"
    texts["export/ImageSets/Segmentation/Validation.txt"] = "4\n5\nempty\n"
    polygon = {"label": "cat", "shape_type": "polygon", "points": [[8, 8], [50, 8], [30, 40]]}
    texts |= {f"polygons/{n}.json": json.dumps({"imagePath": f"{n}.jpg", "shapes": [polygon]}) for n in numbers}
    texts["labels.csv"] = "id,label,split\n" + "".join(
        f"images/{n},cat,{'val' if n % 3 else 'train'}\n" for n in numbers
    )
    texts["train.csv"] = "file,tags\nimages/0.jpg,clear forest\nimages/1.jpg,road"
    texts["train/metadata.jsonl"] = '{"file_name": "cat/0.jpg", "objects": {"bbox": [[1, 2, 9, 9]], "categories": [0]}}'
    write_files(root, images | {name: text.encode() for name, text in texts.items()})
    shutil.make_archive(root / "pets", "zip", root / "data/pets")
    with tarfile.open(root / "shard.tar", "w") as shard:
        for member in sorted((root / "member").iterdir()):
            shard.add(member, member.name)
    shards = ["shards/0.tar", *(f"imagenet/train-{n:06}.tar" for n in range(147))]
    write_files(root, dict.fromkeys(shards, (root / "shard.tar").read_bytes()))


def write_parquet(root):
    import pyarrow.parquet

    rows = [{"image": {"bytes": jpeg(photo(48, 64)), "path": None}, "label": label} for label in ("cat", "dog")]
    (root / "hub").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "hub/train-0.parquet")


def run(example, folder, monkeypatch, s3=None):
    """Each loader that the example builds must deliver, and lose nothing. So must each source."""
    write_data(folder)
    monkeypatch.chdir(folder)
    for name, value in {"XDG_CACHE_HOME": str(folder), "TL_BACKEND": "torch", "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    if s3:
        s3.upload(folder, "bucket")
        for name, value in s3.options.items():
            monkeypatch.setenv(f"AWS_{name.upper()}", value)
    for module in example.frameworks:
        pytest.importorskip(module)
    if "pyarrow" in example.frameworks:
        write_parquet(folder)
    with loopback_only() if "ray" in example.frameworks else contextlib.nullcontext():
        _execute(example, monkeypatch)


def _execute(example, monkeypatch):
    names, loaders, build = {"__name__": "example"}, [], DataLoader.__init__
    exec(example.prelude, names)

    @functools.wraps(build)
    def build_and_note(loader, *arguments, **options):
        build(loader, *arguments, **options)
        loaders.append(loader)

    monkeypatch.setattr(DataLoader, "__init__", build_and_note)
    try:
        exec(compile("\n" * (example.line - 1) + example.code, example.page, "exec"), names)
        for source in [value for value in names.values() if hasattr(value, "sample_facts") and type(value) is not type]:
            DataLoader(source, 64, collate_fn=list, num_workers=0)
        for loader in loaders:
            assert loader.stats().delivered or list(loader)
            assert not loader.quarantine
    finally:
        for loader in loaders:
            loader.close()

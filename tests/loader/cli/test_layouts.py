"""Folders as tools and people lay them out, and the samples that the commands find in them."""

import io
import json
import os
import tarfile

import pytest
from pictures import encoded, photo, write_files

from runflat.cli import layouts

PNG = encoded(photo(8, 8))
ROW = b"0 0.5 0.5 0.2 0.2\n"
XML = b"""<annotation><object><name>%s</name>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>"""


def images(*names):
    return dict.fromkeys(names, PNG)


def coco(*names, encoding="utf-8"):
    content = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [1, 1, 4, 4]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    return json.dumps(content).encode(encoding)


def shard():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("a.png")).size = len(PNG)
        archive.addfile(member, io.BytesIO(PNG))
    return file.getvalue()


def year(name, kind):
    files = images(f"{name}/JPEGImages/a.png", f"{name}/SegmentationClass/a.png")
    return files | {f"{name}/Annotations/a.xml": XML % kind}


ROBOFLOW = b"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat]\n"
SAME_NAMES = images("train/a.png", "val/a.png", "trainval/a.png")
# The files, the layout, the samples, and the classes.
CASES = {
    "captions": (images("a.png", "b.png") | {"a.txt": b"2 cats", "b.xml": b"<note/>"}, "folder", "a.png b.png", ""),
    "a class named train": (images("bus/a.png", "train/a.png"), "folder", "bus/a.png train/a.png", "bus train"),
    "splits": (images("train/cat/a.png", "val/dog/a.png"), "folder", "train/cat/a.png val/dog/a.png", "cat dog"),
    "an empty split": (images("train/cat/a.png") | {"val/notes": b""}, "folder", "train/cat/a.png", "cat"),
    "darknet": (images("obj/a.png") | {"obj/a.txt": ROW, "obj.names": b"cat"}, "yolo", "obj/a.png", "cat"),
    "roboflow yolo": (
        images("train/images/a.png", "valid/images/b.png", "test/images/c.png")
        | {"train/labels/a.txt": ROW, "valid/labels/b.txt": ROW, "data.yaml": ROBOFLOW},
        "yolo",
        "train/images/a.png valid/images/b.png",
        "cat",
    ),
    "roboflow coco": (
        images("train/a.png", "valid/a.png")
        | dict.fromkeys(["train/_annotations.coco.json", "valid/_annotations.coco.json"], coco("a.png")),
        "coco",
        "train/a.png valid/a.png",
        "cat",
    ),
    "coco in UTF-16, without its first image": (
        images("images/b.png") | {"boxes.json": coco("a.png", "b.png", encoding="utf-16")},
        "coco",
        "images/a.png images/b.png",
        "cat",
    ),
    "coco splits with the same names": (
        SAME_NAMES | {f"annotations/{split}.json": coco("a.png") for split in ("train", "val")},
        "coco",
        "train/a.png val/a.png",
        "cat",
    ),
    "VOCdevkit": (
        year("VOC2007", b"dog") | year("VOC2012", b"cat"),
        "voc",
        "VOC2007/JPEGImages/a.png VOC2012/JPEGImages/a.png",
        "dog cat",
    ),
    "VOC beside other XML files": (
        {"a/Annotations/a.xml": XML % b"cat", "b/b.xml": XML % b"cat"} | images("a/JPEGImages/a.png", "b/b.png"),
        "voc",
        "a/JPEGImages/a.png b/b.png",
        "cat",
    ),
    "masks in splits": (
        images("train/images/a.png", "train/masks/a.png", "val/images/a.png", "val/masks/a.png"),
        "masks",
        "train/images/a.png val/images/a.png",
        "",
    ),
    "shards beside a picture": (images("preview.png") | {"0.tar": shard()}, "shards", "0.tar:a", ""),
}


def opened(root, split=None):
    layout = layouts.recognise(str(root))
    source = layouts.LAYOUTS[layout](layouts.Request(str(root), split))
    assert all(source[index] for index in range(len(source)))
    keys = [os.path.relpath(source.key(index), root) for index in range(len(source))]
    return layout, " ".join(keys), " ".join(source.classes)


@pytest.mark.parametrize("case", CASES)
def test_layout_is_recognised(tmp_path, monkeypatch, case):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    files, *expected = CASES[case]
    assert list(opened(write_files(tmp_path / "data", files))) == expected


@pytest.mark.parametrize("case", ["splits", "roboflow yolo", "roboflow coco", "masks in splits"])
def test_split_leaves_the_others_out(tmp_path, case):
    files, _, samples, _ = CASES[case]
    assert opened(write_files(tmp_path / "train", files), "train")[1] == samples.split()[0]


def test_a_yolo_split_that_is_not_on_disk_is_named(tmp_path, caplog):
    files = images("train/images/a.png") | {"train/labels/a.txt": ROW, "data.yaml": ROBOFLOW}
    assert opened(write_files(tmp_path, files))[1] == "train/images/a.png"
    assert "'val' is not checked" in caplog.text

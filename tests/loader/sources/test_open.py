"""Folders as tools and people lay them out, and the samples that `sources.open` finds in them."""

import io
import json
import os
import tarfile

import pytest
from pictures import encoded, photo, write_files

from runflat import sources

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
SPLITS = images("train/cat/a.png", "train/dog/a.png", "val/dog/a.png", "val/emu/a.png")
# The files, the source, and the samples of each split.
CASES = {
    "notes": (images("cat/a.png") | {"README.txt": b"See a.png", "cat/info.json": b"{}"}, "ImageFolder", "cat/a.png"),
    "a class named train": (images("bus/a.png", "train/a.png"), "ImageFolder", "bus/a.png train/a.png"),
    "splits": (
        SPLITS,
        "ImageFolder",
        {"train": "train/cat/a.png train/dog/a.png", "val": "val/dog/a.png val/emu/a.png"},
    ),
    "an empty split": (images("train/cat/a.png") | {"val/notes": b""}, "ImageFolder", "train/cat/a.png"),
    "splits from an archive": (
        images("x/seg_train/seg_train/cat/a.png", "x/seg_test/seg_test/cat/a.png", "x/seg_pred/seg_pred/a.png"),
        "ImageFolder",
        {"train": "x/seg_train/seg_train/cat/a.png", "seg_pred": "x/seg_pred/seg_pred/a.png"},
    ),
    "darknet": (images("obj/a.png") | {"obj/a.txt": ROW, "obj.names": b"cat"}, "YOLO", "obj/a.png"),
    "roboflow yolo": (
        images("train/images/a.png", "valid/images/b.png", "test/images/c.png")
        | {"train/labels/a.txt": ROW, "valid/labels/b.txt": ROW, "data.yaml": ROBOFLOW},
        "YOLO",
        {"train": "train/images/a.png", "validation": "valid/images/b.png"},
    ),
    "roboflow coco": (
        images("train/a.png", "valid/a.png")
        | dict.fromkeys(["train/_annotations.coco.json", "valid/_annotations.coco.json"], coco("a.png")),
        "COCO",
        {"train": "train/a.png", "val": "valid/a.png"},
    ),
    "coco in UTF-16, without its first image": (
        images("images/b.png") | {"boxes.json": coco("a.png", "b.png", encoding="utf-16")},
        "COCO",
        "images/a.png images/b.png",
    ),
    "coco splits with the same names": (
        SAME_NAMES | {f"annotations/{split}.json": coco("a.png") for split in ("train", "val")},
        "COCO",
        {"train": "train/a.png", "val": "val/a.png"},
    ),
    "coco with keypoints beside its instances": (
        images("val2017/a.png", "val2017/b.png")
        | {"annotations/instances_val2017.json": coco("a.png"), "annotations/keypoints_val2017.json": coco("b.png")},
        "COCO",
        "val2017/a.png",
    ),
    "VOC beside other XML files": (
        {"a/Annotations/a.xml": XML % b"cat", "b/b.xml": XML % b"cat"} | images("a/JPEGImages/a.png", "b/b.png"),
        "VOC",
        "a/JPEGImages/a.png b/b.png",
    ),
    "masks in splits": (
        images("train/images/a.png", "train/masks/a.png", "val/images/a.png", "val/masks/a.png"),
        "MaskFolder",
        {"train": "train/images/a.png", "val": "val/images/a.png"},
    ),
    "a table for each split": (
        images("images/a.png", "images/b.png")
        | {f"{name}.CSV": b"file;label\nimages/%s.png;cat" % file for name, file in (("train", b"a"), ("val", b"b"))},
        "CSV",
        {"train": "images/a.png", "val": "images/b.png"},
    ),
    "lists": (
        images("a.png", "b.png") | {"train.txt": b"a.png 0", "test.txt": b"b.png 1"},
        "ListFile",
        {"train": "a.png", "test": "b.png"},
    ),
    "shards in a folder that is named like a split": (
        {"train_data/train-0.tar": shard(), "train_data/val-0.tar": shard()},
        "TarShards",
        {"train": "train_data/train-0.tar:a", "val": "train_data/val-0.tar:a"},
    ),
    "splits with joined names": (
        images("trainingSet/cat/a.png", "testset/cat/a.png"),
        "ImageFolder",
        {"train": "trainingSet/cat/a.png", "test": "testset/cat/a.png"},
    ),
    "a competition's form": (
        images("train/a.png", "test/b.png")
        | {"labels.csv": b"id,label\na,cat", "sample_submission.csv": b"id,label\nb,0"},
        "CSV",
        "train/a.png",
    ),
    "a training run's settings": (images("cat/a.png") | {"x.yaml": b"train:\n  lr: 1"}, "ImageFolder", "cat/a.png"),
    "coco whose images come late": (
        images("images/a.png") | {"x.json": b'{"info": "%s", ' % (b"x" * 100_000) + coco("a.png")[1:]},
        "COCO",
        "images/a.png",
    ),
    "coco deep in an archive": (images("a/b/c/d/a.png") | {"a/b/c/d/x.json": coco("a.png")}, "COCO", "a/b/c/d/a.png"),
    "coco with a test split that has no instances": (
        SAME_NAMES | {"instances_train.json": coco("a.png"), "image_info_val.json": coco("a.png")},
        "COCO",
        {"train": "train/a.png", "val": "val/a.png"},
    ),
    "lists of the names in each split's folder": (
        images("train/a.png", "val/a.png") | {"train.txt": b"a.png 0", "val.txt": b"a.png 1"},
        "ListFile",
        {"train": "train/a.png", "val": "val/a.png"},
    ),
    "shards beside a picture": (images("preview.png") | {"0.tar": shard()}, "TarShards", "0.tar:a"),
    "shards of two splits": (
        {"train-000.tar": shard(), "train-001.tar": shard(), "val-000.tar": shard()},
        "TarShards",
        {"train": "train-000.tar:a train-001.tar:a", "val": "val-000.tar:a"},
    ),
}


@pytest.fixture(autouse=True)
def own_index_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def keys(source, root):
    assert all(source[index] for index in range(len(source)))
    return " ".join(os.path.relpath(source.key(index), root) for index in range(len(source)))


@pytest.mark.parametrize("case", CASES)
def test_a_layout_is_recognised_and_its_splits_stay_apart(tmp_path, case):
    files, kind, splits = CASES[case]
    root = write_files(tmp_path / "train", files)
    for split, samples in splits.items() if isinstance(splits, dict) else [(None, splits)]:
        source = sources.open(root, split)
        assert (type(source).__name__, keys(source, root)) == (kind, samples)
    if isinstance(splits, dict):
        with pytest.raises(ValueError, match="Choose one with split="):
            sources.open(root)


def test_a_yolo_split_that_is_not_on_disk_is_named(tmp_path, caplog):
    files = images("train/images/a.png") | {"train/labels/a.txt": ROW, "data.yaml": ROBOFLOW}
    assert len(sources.open(write_files(tmp_path, files))) == 1
    assert "the split 'val', which has no images" in caplog.text


def test_a_yaml_below_the_folders_of_an_archive_names_the_classes(tmp_path):
    files = {"x.zip": b"", "a/b/train/labels/a.txt": ROW, "a/b/data.yaml": ROBOFLOW}
    assert sources.open(write_files(tmp_path, files | images("a/b/train/images/a.png"))).classes == ["cat"]


def test_masks_or_a_second_copy_beside_the_splits_are_no_split(tmp_path):
    others = images("ground_truth/fox/a.png", *(f"copy/{name}" for name in SPLITS))
    assert sources.open(write_files(tmp_path, SPLITS | others), "train").classes == ["cat", "dog", "emu"]


def test_the_column_of_splits_can_be_named(tmp_path):
    files = images("a.png", "b.png") | {"t.csv": b"file,label,x,z\na.png,0,train,val\nb.png,0,val,train"}
    assert keys(sources.open(write_files(tmp_path, files), "val", split_column="x"), tmp_path) == "b.png"


def test_importing_all_names_leaves_pythons_open():
    exec("from runflat.sources import *", names := {})
    assert "open" not in names


def test_the_years_of_voc_are_joined(tmp_path):
    source = sources.open(write_files(tmp_path, year("VOC2007", b"dog") | year("VOC2012", b"cat")))
    assert keys(source, tmp_path) == "VOC2007/JPEGImages/a.png VOC2012/JPEGImages/a.png"
    assert [source.classes[sample["labels"][0]] for sample in source] == ["dog", "cat"]


@pytest.mark.parametrize(
    "files",
    [
        SPLITS,
        SPLITS
        | {"train.csv": b"file,label\ntrain/cat/a.png,cat\ntrain/dog/a.png,dog"}
        | {"val.csv": b"file,label\nval/dog/a.png,dog\nval/emu/a.png,emu"},
    ],
    ids=["folders", "tables"],
)
def test_all_splits_get_the_same_class_numbers(tmp_path, files):
    train, val = (sources.open(write_files(tmp_path, files), split) for split in ("train", "val"))
    assert train.classes == val.classes == ["cat", "dog", "emu"]
    assert [sample["label"] for sample in (*train, *val)] == [0, 1, 1, 2]


def test_coco_splits_with_other_categories_get_the_same_class_numbers(tmp_path):
    files = SAME_NAMES | {"train.json": coco("a.png"), "val.json": coco("a.png").replace(b'cat"', b'dog"')}
    val = sources.open(write_files(tmp_path, files), "val")
    assert (val.classes, val[0]["labels"].tolist()) == (["cat", "dog"], [1])


def test_folders_that_are_numbers_get_those_labels(tmp_path):
    source = sources.open(write_files(tmp_path, images(*(f"{number}/a.png" for number in range(12)))))
    assert all(os.path.basename(os.path.dirname(sample["path"])) == str(sample["label"]) for sample in source)


def test_format_picks_another_layout_of_the_same_images(tmp_path):
    root = write_files(tmp_path, images("images/a.png", "masks/a.png") | {"labels/a.txt": ROW})
    assert "boxes" in sources.open(root).fields
    assert "mask" in sources.open(root, format="masks").fields


@pytest.mark.parametrize(
    ("files", "arguments", "words"),
    [
        (images("cat/a.png") | {"cat/a.txt": b"two cats"}, {}, "no source recognises: cat/a.txt.*format='folder'"),
        (images("a.png") | {"x.json": b'{"a.png": 3}'}, {}, "no source recognises: x.json"),
        (images("a.png") | {"x.tfrecord": b""}, {}, "TFRecord, which is not supported"),
        (images("a.png") | {"x.json": coco("a.png"), "y.json": coco("a.png")}, {}, r"splits \['x', 'y'\]"),
        (images("a.png") | {"x_val.json": coco("a.png"), "y_val.json": coco("a.png")}, {}, "Pass one of them"),
        (images("cat/a.png") | {"x.txt": b"cat/a"}, {}, "no source recognises: x.txt"),
        (images("cat/a.png") | {"x.txt": b"1 2 2 9 9"}, {}, "no source recognises: x.txt"),
        (images("cat/a.png") | {"Annotation/a": XML}, {}, "no source recognises: Annotation/a"),
        (images("cat/a.png", "dog/b.png") | {"x.csv": b"file\ncat/a.png\ndog/b.png"}, {}, "no labels.*format='folder'"),
        (images("cat/a.png"), {"split": "val"}, "has no splits"),
        (SPLITS, {"split": "test"}, "has no split 'test'"),
        (images("a.png"), {"format": "coco"}, "no file of the format 'coco'"),
        (images("a.png"), {"format": "pascal"}, "format must be one of"),
    ],
)
def test_what_is_unclear_is_refused_with_the_argument_that_settles_it(tmp_path, files, arguments, words):
    with pytest.raises((ValueError, FileNotFoundError), match=words):
        sources.open(write_files(tmp_path, files), **arguments)


def test_images_can_be_taken_without_their_annotations(tmp_path):
    root = write_files(tmp_path, images("cat/a.png") | {"cat/a.txt": b"two cats"})
    assert keys(sources.open(root, format="folder"), root) == "cat/a.png"


@pytest.mark.parametrize(
    ("path", "split", "count"),
    [
        ("coco", "val", 50),
        ("yolo", None, 40),
        ("voc/bccd", "train", 205),
        ("voc/bccd", "trainval", 292),
        ("imagenet", None, 400),
    ],
)
def test_public_datasets_open(real_data, path, split, count):
    assert len(sources.open(real_data / path, split)) == count

"""Whatever is done to a list, an annotation or a config: sound samples, or an error that names the file."""

import json
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mutations import edited_bytes, edited_data, edited_text, fuzz
from pictures import encoded, photo, write_files

from runflat.interop.ppdet import ConfigError, load_reader
from runflat.sources import COCO, CSV, VOC, YOLO, JSONLines, ListFile
from runflat.transforms import AnnotationError, ChainError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PNG = encoded(photo(48, 64))
XML = """<annotation><filename>b.png</filename><size><width>64</width><height>48</height></size>
<object><name>cat</name><difficult>0</difficult>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox></object>
</annotation>"""
XML_WORDS = ["<object>", "<!--", "<![CDATA[", "&x;", "&#0;", "<!DOCTYPE a>", '<?xml version="1.0" encoding="x"?>']
YAML_WORDS = [
    *(
        "&a ",
        "*a",
        "&a [*a]",
        "<<: ",
        "? ",
        "- ",
        "---\n",
        "|",
        "=",
        "%YAML 9.9\n",
        '"\\UFFFFFFFF"',
        "2024-13-45",
        "0x",
    ),
    *(
        "!!int ",
        "!!bool ",
        "!!float ",
        "!!timestamp ",
        "!!binary ",
        "!!map ",
        "!!set ",
        "!!omap ",
        "!x ",
        ".nan",
        ".inf",
    ),
]
ROW = {"image": "b.png", "width": 64, "height": 48, "boxes": [[1, 2, 30, 40]], "labels": ["cat"], "n": 1, "ids": [7]}
OBJECT = {"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 2, 10, 20], "iscrowd": 0, "keypoints": [5, 6, 2]}
COCO_FILE = {
    "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}, {"id": 2, "file_name": "b.png"}],
    "categories": [{"id": 3, "name": "cat", "keypoints": ["nose"]}, {"id": 1, "name": "dog"}],
    "annotations": [
        OBJECT | {"segmentation": [[1, 2, 11, 2, 11, 22]]},
        OBJECT | {"segmentation": {"size": [48, 64], "counts": [72, 1000, 2000]}},
        OBJECT | {"image_id": 2, "segmentation": {"size": [48, 64], "counts": "X2Xo0`n1"}},
    ],
}
CONFIG = """\
num_classes: 2
TrainReader:
  inputs_def: {fields: [image, gt_bbox, gt_class]}
  dataset: !VOCDataSet {anno_path: pairs.txt, use_default_label: true, sample_num: 5}
  sample_transforms:
  - !DecodeImage {to_rgb: true}
  - !RandomFlipImage {prob: 0.5}
  - !ResizeImage {target_size: 16, interp: 1}
  - !NormalizeImage {mean: &mean [0.4, 0.5, 0.6], std: *mean, is_channel_first: false}
  - !PadBox {num_max_boxes: 5}
  - !Permute {}
  batch_transforms:
  - !PadBatch {pad_to_stride: 32}
  batch_size: 2
"""
CONFIG_2X = """\
_BASE_: [base.yml]
num_classes: 2
TrainDataset: {name: VOCDataSet, anno_path: pairs.txt, data_fields: [image, gt_bbox, gt_class], empty_ratio: 0.5}
TrainReader:
  sample_transforms:
  - Decode: {}
  - Mixup: {alpha: 1.5}
  - RandomFlip: {prob: 0.5}
  - Resize: {target_size: [16, 16], keep_ratio: true, interp: 1}
  batch_transforms:
  - NormalizeImage: {mean: &mean [0.4, 0.5, 0.6], std: *mean}
  - Permute: {}
  - PadBatch: {pad_to_stride: 32}
  - PadGT: {}
  transform_schedulers: [{RandomFlip: {start_epoch: 1, stop_epoch: 3}}]
  mixup_epoch: 2
"""
PPDET_FILES = {
    "b.xml": XML.encode(),
    "pairs.txt": b"b.png b.xml",
    "base.yml": b"TrainReader: {batch_size: 2, drop_last: false}",
}


@pytest.fixture
def root(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "runflat")
    return write_files(tmp_path / "data", {"a.png": PNG, "b.png": PNG})


def samples_of(root, files, open_source):
    """The samples that can be had, by the name of their image, with the names of their classes."""
    write_files(root, {name: data.encode() if isinstance(data, str) else data for name, data in files.items()})
    samples, errors, source = {}, [], ()
    try:
        source = open_source()
    except (ValueError, FileNotFoundError) as error:
        errors.append(error)
    for index in range(len(source)):
        try:
            sample = source[index]
        except AnnotationError as error:
            errors.append(error)
        except (OSError, ValueError):  # the image was needed for its size, and the loader reports it by its key
            assert source.key(index) not in (str(root / "a.png"), str(root / "b.png"))
        else:
            samples.setdefault(sample["path"].removeprefix(f"{root}/"), checked(sample, source.classes))
    for error in errors:
        assert type(error) in (ValueError, FileNotFoundError, AnnotationError)
        assert str(root) in str(error)
    return samples


def checked(sample, classes):
    labels = np.ravel(sample.get("labels", sample.get("label", []))).tolist()
    assert all(0 <= label < len(classes) for label in labels)
    boxes = sample.get("boxes", np.zeros((0, 4), np.float32))
    assert boxes.dtype == np.float32
    assert np.isfinite(boxes).all()
    assert (boxes[:, :2] < boxes[:, 2:]).all()
    for name in {"labels", "masks", "keypoints", "iscrowd", "difficult", "ids"} & sample.keys():
        assert len(sample[name]) == len(boxes)
        assert np.isfinite(sample[name]).all()
    return [classes[label] for label in labels], boxes.round(3).tolist()


def saved(text, words=()):
    return st.one_of(edited_text(text, words), edited_text(text, words).map(str.encode), edited_bytes(text.encode()))


def as_bytes(text):
    return text.encode() if isinstance(text, str) else text


@fuzz(100)
@given(line=saved("b.png dog\n"))
def test_a_line_of_a_list_never_changes_another_sample(root, line):
    samples = samples_of(root, {"m": b"a.png cat\n" * 5 + as_bytes(line)}, lambda: ListFile(root / "m"))
    assert not samples or samples["a.png"] == (["cat"], [])


@fuzz(150)
@given(text=saved('image,label,xmin,ymin,xmax,ymax,n,ids\na.png,cat,1,2,30,40,1,7\n"b.png",dog,3,4,5,6,2,8\n'))
def test_csv(root, text):
    samples_of(root, {"m": text}, lambda: CSV(root / "m", fields={"n": int}, box_fields={"ids": int}))


@fuzz(150)
@given(line=edited_data(ROW).map(json.dumps) | edited_text(json.dumps(ROW)))
def test_a_json_line_never_changes_another_sample(root, line):
    text = f"{json.dumps(ROW | {'image': 'a.png'})}\n" * 5 + line
    samples = samples_of(root, {"m": text}, lambda: JSONLines(root / "m", fields={"n": int}, box_fields={"ids": int}))
    assert not samples or samples["a.png"] == (["cat"] * 5, [[1, 2, 30, 40]] * 5)


@fuzz(300)
@given(text=edited_data(COCO_FILE).map(json.dumps) | edited_text(json.dumps(COCO_FILE)), masks=st.booleans())
def test_coco(root, text, masks):
    samples_of(root, {"m": text}, lambda: COCO(root, root / "m", masks=masks))


@fuzz(150)
@given(text=saved(XML, XML_WORDS))
def test_an_xml_file_never_costs_another_sample(root, text):
    samples = samples_of(root, {"a.xml": XML, "b.xml": text}, lambda: VOC(root))
    assert samples["a.png"] == (["cat"], [[1, 2, 30, 40]])


@fuzz(120)
@given(text=saved("0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.9 0.1 0.5 0.8\n"))
def test_a_yolo_label_file_never_costs_another_sample(root, text):
    samples = samples_of(root, {"a.txt": "1 .5 .5 .5 .5", "b.txt": text}, lambda: YOLO(root, classes=["dog", "cat"]))
    assert samples["a.png"] == (["cat"], [[16, 12, 48, 36]])


@fuzz(150)
@given(
    text=edited_text("val: [list.txt]\nnames: {0: dog, 1: cat}\nkpt_shape: [2, 2]\nflip_idx: [1, 0]\n", YAML_WORDS),
    row=edited_text("1 .5 .5 .5 .5 .1 .2 .3 .4"),
)
def test_yolo_yaml_and_poses(root, text, row):
    files = {"d.yaml": text, "list.txt": "a.png\nb.png", "a.txt": "1 .5 .5 .5 .5 .1 .2 .3 .4", "b.txt": row}
    samples_of(root, files, lambda: YOLO(root / "d.yaml"))


@fuzz(150)
@given(text=st.one_of(edited_text(CONFIG, YAML_WORDS), edited_text(CONFIG_2X, YAML_WORDS)))
def test_a_paddledetection_config(root, monkeypatch, text):
    monkeypatch.chdir(write_files(root, {"r.yml": text.encode()} | PPDET_FILES))
    try:
        with load_reader(root / "r.yml", num_workers=0, seed=0) as loader:
            outcome = len(loader.dataset)
    except (ConfigError, ChainError) as error:
        outcome = error
    assert outcome == 1 or "r.yml" in str(outcome)


def test_the_files_are_sound_before_they_are_edited(root, monkeypatch):
    assert len(samples_of(root, {"m": json.dumps(COCO_FILE)}, lambda: COCO(root, root / "m", masks=True))) == 2
    for config in (CONFIG, CONFIG_2X):
        monkeypatch.chdir(write_files(root, {"r.yml": config.encode()} | PPDET_FILES))
        with load_reader(root / "r.yml", num_workers=0, seed=0) as loader:
            assert next(iter(loader))["image"].shape == (1, 3, 32, 32)

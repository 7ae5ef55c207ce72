"""Public configs on public data: a user's broken reader, PaddleDetection's own batches, and its stock models."""

import json
import re
from collections import Counter

import numpy as np
import psutil
import pytest
from PIL import Image

from runflat.interop.ppdet import COCODataSet, ConfigError, ImageFolder, VOCDataSet, load_reader
from runflat.interop.ppdet.config import read_config
from runflat.interop.ppdet.tags import TAGS
from runflat.transforms import ChainError

pytestmark = pytest.mark.slow

SECTIONS = ("TrainReader", "EvalReader", "TestReader")
MENDED = """\
_READER_: {}
TrainReader:
  inputs_def:
    fields: [image, im_info, im_id, gt_bbox, gt_class, gt_score, is_crowd]
  mixup_epoch: 1
  sample_transforms:
  - !DecodeImage {{with_mixup: true}}
  - !MixupImage {{}}
  - !RandomDistort {{brightness_lower: 0.75, contrast_lower: 0.75}}
  - !RandomExpand {{ratio: 1.25, fill_value: [123.675, 116.28, 103.53]}}
  - !RandomCrop {{}}
  - !RandomFlipImage {{}}
  - !NormalizeImage {{is_channel_first: false, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}}
  - !ResizeImage {{target_size: 512, max_size: 1333}}
  - !Permute {{to_bgr: false}}
"""


@pytest.fixture
def bccd(real_data, tmp_path):
    def dataset(count, **arguments):
        root = real_data / "voc/bccd"
        names = sorted(path.stem for path in (root / "Annotations").glob("*.xml"))[:count]
        (tmp_path / "list.txt").write_text("".join(f"JPEGImages/{n}.jpg Annotations/{n}.xml\n" for n in names))
        (tmp_path / "label_list.txt").write_text("RBC\nWBC\nPlatelets\n")
        return VOCDataSet(dataset_dir=tmp_path, image_dir=root, anno_path="list.txt", **arguments)

    return dataset


def test_polyps_config_is_refused_with_every_fault(real_data):
    children = set(psutil.Process().children())
    with pytest.raises(ChainError) as caught:
        load_reader(real_data / "ppdet/polyps_reader.yml")
    assert set(psutil.Process().children()) <= children
    for problem in (
        r"22, RandomFlipImage, would mirror boxes .* resized width.* Move ResizeImage after RandomFlipImage",
        r"24, RandomDistort, needs a uint8 .*NormalizeImage \(line 12\).*every sample. Move NormalizeImage after",
        r"39, ExpandImage, needs a uint8 .* fill colour .* Move NormalizeImage after",
        r"39, ExpandImage, .* discard every box.* Use !RandomExpand \{ratio: 1.25",
        r"39, ExpandImage, .* cut the picture off, and im_info and target_size .* Move ResizeImage after",
        r"43, RandomCrop, .* cut at another, and im_info .* Move ResizeImage after",
        r"47, MixupImage, needs a uint8 .* straight after DecodeImage",
        r"47, MixupImage, would do nothing, .* no mixup_epoch",
        r"47, MixupImage, .* gt_score.* Add it to fields",
    ):
        assert re.search(rf"polyps_reader\.yml:{problem}", str(caught.value)), problem


def test_mended_polyps_config_has_its_boxes_on_the_cells(real_data, bccd, tmp_path):
    (tmp_path / "mended.yml").write_text(MENDED.format(real_data / "ppdet/polyps_reader.yml"))
    with pytest.raises(ConfigError, match="!PolypsDataSet is not a built-in"):
        load_reader(tmp_path / "mended.yml")
    with load_reader(tmp_path / "mended.yml", dataset=bccd(48), seed=0) as loader:
        mixed, plain = list(loader), list(loader)
        assert not len(loader.quarantine)
    assert [len(batch["image"]) for batch in mixed + plain] == [16] * 6
    assert all((scores < 1).all() for batch in mixed for scores in batch["gt_score"])

    stained = []  # white cells are purple, where the rest is pink or grey
    for batch in plain:
        for image, info, boxes, classes, crowds in zip(
            *(batch[name] for name in ("image", "im_info", "gt_bbox", "gt_class", "is_crowd")), strict=True
        ):
            purple = (image[2] - image[1])[: round(info[0]), : round(info[1])]
            assert len(boxes) == len(classes) == len(crowds) > 0
            assert (boxes[:, 2:] * info[2] <= info[1::-1] + 0.01).all()
            for x1, y1, x2, y2 in (boxes[classes[:, 0] == 2] * info[2]).astype(int):
                stained.append(purple[y1 : y2 + 1, x1 : x2 + 1].mean() > purple.mean())
    assert len(stained) > 25
    assert np.mean(stained) > 0.9


@pytest.mark.parametrize(("name", "level"), [("rcnn", 1 / 255 / 0.229), ("ssd", 1), ("yolo", 1 / 255 / 0.229)])
def test_batches_are_paddledetections(real_data, monkeypatch, name, level):
    monkeypatch.chdir(real_data)
    expected = json.loads((real_data / f"ppdet/reference/{name}.expected.json").read_text())
    for batch, samples in zip(load_reader(f"ppdet/reference/{name}.yml", num_workers=0), expected, strict=True):
        assert list(batch) == list(samples[0])
        for field, values in batch.items():
            for value, sample in zip(values, samples, strict=True):
                assert_as_recorded(value, sample[field], level)


def assert_as_recorded(value, recorded, level):
    assert (list(value.shape), value.dtype.name) == (recorded["shape"], recorded["dtype"])
    if "grid_means" in recorded:
        cells = [np.array_split(band, 4, 2) for band in np.array_split(value, 4, 1)]
        means = np.array([[cell.mean((1, 2)) for cell in band] for band in cells]).transpose(2, 0, 1)
        np.testing.assert_allclose(means, recorded["grid_means"], rtol=0, atol=level)
        return
    expected = np.reshape(recorded["values"], value.shape) if "values" in recorded else np.zeros(value.shape)
    for *index, number in recorded.get("nonzero", ()):
        expected[tuple(index)] = number
    np.testing.assert_allclose(value, expected, rtol=0, atol=1e-3 if value.dtype.kind == "f" else 0)


def test_stock_configs_give_batches_or_say_why_not(real_data, bccd, tmp_path):
    coco = json.loads((real_data / "coco/annotations/instances_val2017.json").read_text())
    coco["images"] = coco["images"][:2]
    coco["annotations"] = [
        each for each in coco["annotations"] if each["image_id"] in [i["id"] for i in coco["images"]]
    ]
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    (tmp_path / "stuffthingmaps/train2017").mkdir(parents=True)
    for image in coco["images"]:
        path = tmp_path / "stuffthingmaps/train2017" / image["file_name"].replace("jpg", "png")
        Image.new("L", (image["width"], image["height"]), 5).save(path)
    images = real_data / "coco/val2017"

    def dataset_for(tag):
        kept = {name: value for name, value in tag.value.items() if name in ("with_background", "load_semantic")}
        if tag.name == "COCODataSet":
            return COCODataSet(dataset_dir=tmp_path, image_dir=images, anno_path="coco.json", **kept)
        return bccd(2, **kept) if tag.name == "VOCDataSet" else ImageFolder(image_dir=images, sample_num=2)

    def outcome(path, config):
        for section in SECTIONS:
            reader = config.get(section) or {}
            used = [*(reader.get("sample_transforms") or ()), *(reader.get("batch_transforms") or ())]
            if missing := {tag.name for tag in used} - TAGS.keys():
                with pytest.raises(ConfigError) as caught:
                    load_reader(path, section)
                assert all(re.search(rf"\.yml:\d+: !{name} is not", str(caught.value)) for name in missing)
                return "missing operator"
        for section in SECTIONS:
            options = {"dataset": dataset_for(config[section]["dataset"]), "num_workers": 0, "on_error": "raise"}
            try:
                loader = load_reader(path, section, batch_size=min(config[section].get("batch_size", 1), 2), **options)
            except ChainError as error:
                return f"{path.name.partition('_')[0]}: {str(error).rpartition('. ')[2]}"
            batch = next(iter(loader))
            assert set(batch) >= set(config[section]["inputs_def"]["fields"])
            assert (batch["image"].shape[1], batch["image"].dtype) == (3, np.float32), path
            if "semantic" in batch:
                assert batch["semantic"].shape[2:] == batch["image"].shape[2:]
        return "batches"

    configs = {path: read_config(path) for path in sorted((real_data / "ppdet/stock-configs").rglob("*.yml"))}
    outcomes = Counter(outcome(path, config) for path, config in configs.items() if "architecture" in config)
    assert outcomes == {"batches": 100, "ssdlite: Set is_normalized: true.": 8, "missing operator": 36}

"""Reading 2.x configs: includes, datasets, reader keys, batches and the user's own classes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import runflat
from runflat.interop import ppdet
from runflat.interop.ppdet import ConfigError, check_reader, load_reader, tags
from runflat.transforms import ChainError

DATASET = """\
TrainDataset:
  name: COCODataSet
  anno_path: coco.json
  data_fields: [image, gt_bbox, gt_class, is_crowd]
"""
READER = """\
_BASE_: [data.yml]
TrainReader:
  sample_transforms:
  - Decode: {}
  - Resize: {target_size: [15, 80], keep_ratio: false}
  batch_transforms:
  - Permute: {}
  - PadGT: {}
  batch_size: 2
  shuffle: false
  drop_last: false
"""
XML = "<annotation><size><width>40</width><height>30</height></size>{}</annotation>"
OBJECT = "<object><name>{}</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>8</ymax></bndbox></object>"
DECODE = {"Decode": {}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Six images, listed by falling id. 11 and 13 have no box, and 10 has the only dog and a crowd."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tags, "TAGS", dict(tags.TAGS))
    for number in range(6):
        Image.new("RGB", (40, 30), (number, 0, 200)).save(f"{number}.png")
    box = {"bbox": [2, 4, 10, 20], "segmentation": [[2, 4, 12, 4, 12, 24]]}
    objects = [box | {"image_id": 10 + n, "category_id": 3 if n else 9} for n in (0, 2, 4, 5)]
    crowd = box | {"image_id": 10, "category_id": 3, "iscrowd": 1, "segmentation": {"size": [30, 40], "counts": [1200]}}
    coco = {
        "images": [{"id": 10 + n, "file_name": f"{n}.png", "width": 40, "height": 30} for n in reversed(range(6))],
        "categories": [{"id": 9, "name": "dog"}, {"id": 3, "name": "cat"}],
        "annotations": [*objects, crowd],
    }
    write("coco.json", json.dumps(coco))
    write("data.yml", DATASET)


def write(name, text):
    with open(name, "w") as file:
        file.write(text)


def load(text=READER, section="TrainReader", **overrides):
    write("reader.yml", text)
    return load_reader("reader.yml", section, **{"num_workers": 0, "seed": 0} | overrides)


def column(loader, name="im_id"):
    return [value for batch in loader for value in batch[name].ravel().tolist()]


def test_a_batch_has_the_keys_dtypes_and_shapes_that_models_take():
    batch = next(iter(load()))
    assert {name: (value.dtype.name, value.shape) for name, value in batch.items()} == {
        "image": ("float32", (2, 3, 15, 80)),
        **dict.fromkeys(("im_shape", "scale_factor"), ("float32", (2, 2))),
        "im_id": ("int64", (2, 1)),
        **dict.fromkeys(("curr_iter", "curr_epoch"), ("int64", (2,))),
        "gt_bbox": ("float32", (2, 1, 4)),
        **dict.fromkeys(("gt_class", "is_crowd"), ("int32", (2, 1, 1))),
        "pad_gt_mask": ("float32", (2, 1, 1)),
    }
    assert batch["gt_bbox"][0].tolist() == [[4, 2, 24, 12]]  # exclusive corners, resized
    assert batch["gt_class"].ravel().tolist() == [0, 1]  # in the file's order, from 0


def test_counters_go_on_from_epoch_to_epoch():
    loader = load()
    assert column(loader, "curr_iter") + column(loader, "curr_iter") == list(range(8))
    assert column(loader, "curr_epoch") == [2] * 4


@pytest.mark.slow
def test_batches_are_the_same_with_workers():
    keys = {"shuffle": True, "collate_batch": False}
    with load(**keys, num_workers=2) as loader:
        np.testing.assert_equal(list(loader), list(load(**keys)))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [10, 12, 14, 15]),
        ({"allow_empty": True}, [10, 12, 14, 15, 11, 13]),
        ({"allow_empty": True, "empty_ratio": 0}, [10, 12, 14, 15]),
        ({"allow_empty": True, "sample_num": 3}, [10, 12, 11]),
        ({"sample_num": 2, "repeat": 3}, [10, 12] * 3),
    ],
)
def test_images_come_by_id_and_those_without_boxes_last(arguments, expected):
    assert column(load(dataset=arguments)) == expected


def test_empty_ratio_limits_the_share_without_boxes():
    assert column(load(dataset={"allow_empty": True, "empty_ratio": 0.25}))[4:] in ([11], [13])


def test_for_masks_an_image_whose_polygons_are_all_void_is_left_out(tmp_path):
    coco = json.loads((tmp_path / "coco.json").read_text())
    coco["annotations"][1]["segmentation"] = [[]]
    write("coco.json", json.dumps(coco))
    assert column(load(dataset={"data_fields": ["gt_bbox", "gt_poly"]})) == [10, 14, 15]
    assert column(load()) == [10, 12, 14, 15]


@pytest.mark.parametrize(
    "options", [{"dataset": {"data_fields": ["gt_class"]}}, {"batch_size": 1, "batch_sampler": [[0, 1]]}]
)
def test_labels_that_could_not_be_stacked_are_refused_at_once(options):
    with pytest.raises(ChainError, match="cannot stack boxes"):
        load(batch_transforms=[], **options)


def test_without_collate_batch_labels_stay_lists():
    def add_fields(record):
        return record | {"gt_own": np.zeros(len(record["gt_bbox"])), "weight": np.ones(3)}

    dataset = {"load_crowd": True, "data_fields": ["image", "gt_bbox", "is_crowd", "gt_poly"]}
    steps = {"sample_transforms": [DECODE, add_fields], "batch_transforms": []}
    batch = next(iter(load(collate_batch=False, dataset=dataset, **steps)))
    assert [each.tolist() for each in batch["is_crowd"]] == [[[0], [1]], [[0]]]
    assert [len(each) for each in batch["gt_own"]] == [2, 1]
    assert batch["gt_poly"][1][0][0].tolist() == [2, 4, 12, 4, 12, 24]
    assert (batch["weight"].shape, "gt_class" in batch) == ((2, 3), False)


def test_voc_evaluation_keeps_its_labels_as_lists():
    for name, objects in (("a", ["cat", "dog"]), ("b", []), ("c", ["dog"])):
        write(f"{name}.xml", XML.format("".join(map(OBJECT.format, objects))))
    write("pairs.txt", "0.png a.xml\n1.png b.xml\n2.png c.xml\n")
    write("names.txt", "dog\ncat\n")
    text = """
        metric: VOC
        EvalDataset: !VOCDataSet {anno_path: pairs.txt, data_fields: [image, gt_class, difficult, is_crowd]}
        EvalReader: {sample_transforms: [Decode: {}, Resize: {target_size: 8, keep_ratio: false}], batch_size: 3}
    """
    (batch,) = load(text, "EvalReader")
    assert [each.ravel().tolist() for each in batch["gt_class"]] == [[7, 11], [11]]
    assert batch.keys() & {"gt_bbox", "gt_score", "is_crowd", "difficult"} == {"difficult"}
    (batch,) = load(text, "EvalReader", dataset={"label_list": "names.txt", "allow_empty": True})
    assert [each.ravel().tolist() for each in batch["gt_class"]] == [[1, 0], [0], []]


def test_a_dataset_object_gives_the_files_and_the_config_the_rest():
    write("data.yml", DATASET.replace("coco.json", "gone.json\n  dataset_dir: gone\n  repeat: 2"))
    assert column(load(dataset=ppdet.COCODataSet(anno_path="coco.json", sample_num=2)), "gt_class") == [0, 1] * 2
    with pytest.raises(ConfigError, match=r"data.yml:2: the dataset cannot be used: .*gone"):
        load()


def test_a_folder_gives_images_and_for_a_tracker_the_original_frames():
    text = """
        TestDataset: {name: ImageFolder, dataset_dir: ., anno_path: coco.json}
        TestReader: &reader {sample_transforms: [Decode: {rtn_im_file: true}, NormalizeImage: {}]}
        TestMOTDataset: !MOTImageFolder {keep_ori_im: true}
        TestMOTReader: *reader
    """
    with pytest.raises(ConfigError, match="names no images"):
        load(text, "TestReader")
    assert column(load(text, "TestReader", dataset=ppdet.ImageFolder(image_dir="."))) == list(range(6))
    (batch,) = load(text, "TestMOTReader", dataset=ppdet.ImageFolder(image_dir="5.png"))
    assert (batch["ori_image"].shape, batch["ori_image"][0, 0, 0].tolist()) == ((1, 30, 40, 3), [200, 0, 5])
    assert batch["im_file"][0].endswith("5.png")


def test_later_bases_win_and_mappings_merge(tmp_path):
    (tmp_path / "base").mkdir()
    write("base/a.yml", "_BASE_: [../data.yml]\nworker_num: 3\nTrainDataset: {sample_num: 1, repeat: 2}")
    write("base/b.yml", "TrainDataset: {sample_num: 2}\nTrainReader: {batch_size: 7}")
    loader = load(READER.replace("data.yml", "base/a.yml, base/b.yml"))
    assert (column(loader), loader.batch_size) == ([10, 12, 10, 12], 2)
    assert load_reader("reader.yml").num_workers == 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_and_yaml_dump_save_it_gives_the_same_batches(tmp_path, encoding):
    plain = READER.replace("- Permute", "- RandomFlip: {prob: 0.5}\n  - Permute")
    saved = plain.replace("0.5", "5e-1").replace("[15", "!!python/tuple [15").replace("data.yml", ".\\data.yml")
    (tmp_path / "saved.yml").write_text("# 训练\n" + saved, encoding, newline="\r\n")
    np.testing.assert_equal(list(load_reader("saved.yml", num_workers=0, seed=0)), list(load(plain)))


def test_a_file_may_be_reached_in_many_ways_but_not_too_deep():
    def nest(depth):
        for level in range(depth):
            below = f"{level - 1}.yml" if level else "data.yml"
            write(f"{level}.yml", f"_BASE_: [{below}, ./{below}]")
        return READER.replace("data.yml", f"{depth - 1}.yml")

    assert len(load(nest(60))) == 2
    with pytest.raises(ConfigError, match="more than 100 files include one another"):
        load(nest(101))


def test_a_base_has_the_limits_of_any_yaml_file():
    write("data.yml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)))
    with pytest.raises(ConfigError, match=r"data.yml:\d+: .*aliases add more than"):
        load()


def test_only_training_shuffles_drops_and_shards(monkeypatch):
    write("data.yml", DATASET + DATASET.replace("Train", "Eval"))
    text = READER.partition("  batch_size")[0]
    write("reader.yml", text + text.partition("\n")[2].replace("Train", "Eval"))
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        train, val = (load_reader("reader.yml", name, num_workers=0) for name in ("TrainReader", "EvalReader"))
        assert (train.shuffle, train.drop_last, val.drop_last) == (True, True, False)
        assert column(val) == [10, 12, 14, 15]
        seen += column(train)
    assert sorted(seen) == [10, 12, 14, 15]


def test_an_operator_runs_only_in_its_epochs():
    loader = load(batch_size=1, transform_schedulers=[{"Resize": {"start_epoch": 1, "stop_epoch": 2}}])
    assert [next(iter(loader))["image"].shape[-1] for _ in range(3)] == [40, 80, 40]
    with pytest.raises(ChainError, match="several sizes"):
        load(transform_schedulers=[{"Resize": {"stop_epoch": 5}}])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data.yml", "gone.yml", r"reader.yml:1: _BASE_ names .*gone.yml, which is not a file"),
        ("data.yml", "data.yml, reader.yml", r"reader.yml:1: _BASE_ leads back"),
        ("_BASE_", "_base_", r"reader.yml:1: _base_ would include nothing. Write _BASE_"),
        ("_BASE_: [data.yml]", "", r"reader.yml:2: TrainReader has no TrainDataset"),
        ("_BASE_: [data.yml]", "TrainDataset: {repeat: 2}", r"reader.yml:1: TrainDataset has no name"),
        ("_BASE_: [data.yml]", "TrainDataset: !COCODataSet {data_fields: [box]}", r"reader.yml:1: .*must be among"),
        ("keep_ratio", "keep_ration", r"reader.yml:5: Resize has no argument 'keep_ration'. Did you mean keep_ratio"),
        ("Permute: {}", "!Permute {}", r"reader.yml:7: item 1 of batch_transforms is !Permute. In 2.x, write"),
        ("Permute: {}", "Permute: 3", r"reader.yml:7: the arguments of Permute must be a mapping"),
        ("PadGT: {}", "PadGT:\n    pad_img: true", r"reader.yml:8: pad_img stands beside PadGT. Indent it"),
        ("shuffle: false", "shuffle: 3", r"reader.yml:10: shuffle must be true or false"),
        ("shuffle: false", "pre_img_epoch: 3", r"reader.yml:10: pre_img_epoch .* not built in"),
        ("shuffle: false", "transform_schedulers: [Resize: {stop: 3}]", r"reader.yml:10: the schedule of Resize"),
        ("- PadGT: {}", "", r"reader.yml:9, the batch, cannot stack boxes .* Add PadGT"),
        ("- Decode: {}", "", r"reader.yml:5, Resize, needs a decoded image, .* Put Decode before it"),
        (
            "- Permute: {}",
            "- NormalizeImage: {}\n  - RandomDistort: {}",
            r"reader.yml:8, RandomDistort, .*\(line 7\).* Move NormalizeImage after RandomDistort",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(old, new, message):
    with pytest.raises((ConfigError, ChainError), match=message):
        load(READER.replace(old, new))


def test_an_unknown_key_is_ignored_with_a_warning(caplog):
    assert len(load(READER + "  shufle: true")) == 2
    assert "reader.yml:12: 'shufle' has no effect. Did you mean shuffle?" in caplog.text


def test_a_schedule_for_no_operator_is_ignored_with_a_warning(caplog):
    assert len(load(READER + "  transform_schedulers: [Resise: {stop_epoch: 3}]")) == 2
    assert "reader.yml:12: the reader has no Resise to schedule. Did you mean Resize?" in caplog.text


def test_one_error_names_all_that_is_missing():
    write("data.yml", DATASET.replace("COCODataSet", "MOTDataSet"))
    write("reader.yml", READER.replace("Resize", "ResizeImage").replace("PadGT", "Gt2FCOSTarget"))
    with pytest.raises(
        ConfigError, match=r"data.yml:2: MOTDataSet .*\n.*:5: ResizeImage .*\n.*:8: Gt2FCOSTarget .*regi"
    ):
        check_reader("reader.yml")


def test_a_name_means_what_it_does_in_the_configs_version():
    old = """
        TrainReader:
          inputs_def: {fields: [image]}
          dataset: !COCODataSet {anno_path: coco.json}
          sample_transforms: [!DecodeImage {}, !Permute {}]
    """
    assert [next(iter(load(text)))["image"][0, 0, 0, 0] for text in (old, READER)] == [200, 0]  # 0.x swaps to BGR


class BaseOperator:
    def __call__(self, sample, context=None):
        return list(map(self.apply, sample)) if isinstance(sample, list) else self.apply(sample)


def test_a_registered_operator_is_built_and_called_as_in_2x():
    @ppdet.register
    class Decode(BaseOperator):
        def apply(self, record):
            assert "image" not in record
            return record | {"image": np.array(Image.open(record["im_file"]))}

    @ppdet.register
    class Target(BaseOperator):
        def __init__(self, fill, num_classes=80):
            self.fill, self.num_classes = fill, num_classes

        def apply(self, record):
            return record | {"target": np.full(self.num_classes, self.fill + record["curr_iter"])}

    steps = {"sample_transforms": [DECODE], "batch_transforms": [{"Target": {"fill": 7}}, {"PadGT": None}]}
    assert next(iter(load(READER + "num_classes: 3", **steps)))["target"].tolist() == [[7] * 3, [8] * 3]


def test_a_users_operator_that_mixes_gets_the_partners():
    def count(records):
        return records[0] | {"count": len(records)} if isinstance(records, list) else records | {"count": 1}

    ppdet.register(lambda: count, "MyMosaic")
    loader = load(sample_transforms=[DECODE, {"MyMosaic": {}}], cutmix_epoch=1, mosaic_epoch=2)
    assert [set(column(loader, "count")) for _ in range(3)] == [{2}, {5}, {1}]
    with pytest.raises(ConfigError, match="mixup_epoch is set, but no operator takes the partners"):
        load(sample_transforms=[DECODE, count], mixup_epoch=0)


def test_a_registered_dataset_is_parsed_and_its_records_are_left_as_they_were():
    boxes = np.array([[1, 2, 9, 8]], np.float32)

    @ppdet.register
    class Mine:
        def __init__(self, anno_path, data_fields):
            self.data_fields, self.repeat = data_fields, 2

        def parse_dataset(self):
            self.roidbs = [{"im_file": "0.png", "gt_bbox": boxes, "gt_class": [4]}]

    def shift(record):
        record["gt_bbox"] += 1
        return record

    write("data.yml", DATASET.replace("COCODataSet", "Mine"))
    (batch,) = load(sample_transforms=[shift, DECODE])
    assert batch["gt_bbox"].tolist() == [[[2, 3, 10, 9]]] * 2
    assert (batch["gt_class"].dtype, "gt_score" in batch) == (np.int32, False)


@pytest.mark.slow
def test_a_preview_undoes_what_is_for_the_model():
    target = {"anchors": [[8, 8]], "anchor_masks": [[0]], "downsample_ratios": [5]}
    names = ["NormalizeBox", "PadBox", "BboxXYXY2XYWH", "NormalizeImage", "Permute"]
    for_yolo = [*({name: {}} for name in names), {"Gt2YoloTarget": target}]
    text = READER.replace("[15, 80]", "[32, 64]")  # so that the boxes come back exactly
    loaders = (
        load(text),
        load(text, batch_transforms=for_yolo),
        load(text, dataset={"data_fields": []}, batch_transforms=[]),
    )
    plain, yolo, unlabelled = (np.array(runflat.preview(each, 4), int) for each in loaders)
    assert np.abs(plain - yolo).max() <= 1
    assert (plain != unlabelled).any()


@pytest.mark.slow
def test_the_commands_take_a_config_that_only_includes_others(tmp_path):
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "runflat", *arguments], capture_output=True, text=True).stdout

    write("reader.yml", READER)
    write("model.yml", "_BASE_: [reader.yml]")
    write("2.png", "not an image")
    assert "chain is sound" in command("check", "model.yml", "--chain-only")
    assert "3 passed, 1 failed" in command("check", "model.yml", "--quarantine", "bad")
    command("report", "bad")
    assert "2.png" in (tmp_path / "bad/report.html").read_text()

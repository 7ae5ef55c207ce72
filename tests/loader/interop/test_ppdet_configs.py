"""Reading configs, datasets and the user's own tags."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from runflat.interop import ppdet
from runflat.interop.ppdet import ConfigError, load_reader, tags

READER = """\
TrainReader:
  inputs_def:
    fields: [image, im_id, gt_bbox, gt_class]
  dataset: !COCODataSet
    anno_path: coco.json
  sample_transforms:
  - !DecodeImage {}
  - !ResizeImage
    target_size: 16
  batch_size: 2
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Six images, of which the second has no box and the first has the only dog."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tags, "TAGS", dict(tags.TAGS))
    for number in range(6):
        Image.new("RGB", (40, 30), (number, 0, 200)).save(f"{number}.png")
    coco = {
        "images": [{"id": 10 + n, "file_name": f"{n}.png", "width": 40, "height": 30} for n in range(6)],
        "categories": [{"id": 9, "name": "dog"}, {"id": 3, "name": "cat"}],
        "annotations": [
            {"id": n, "image_id": 10 + n, "category_id": 3 if n else 9, "bbox": [2, 3, 10, 27]} for n in (0, 2, 3, 4, 5)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))


def write(name, text):
    with open(name, "w") as file:
        file.write(text)


def load(text=READER, **overrides):
    write("reader.yml", text)
    return load_reader("reader.yml", **{"num_workers": 0, "seed": 0} | overrides)


def ids(loader):
    return [batch["im_id"].ravel().tolist() for batch in loader]


def test_batch_is_a_dict_of_the_fields_in_paddles_conventions():
    batch = next(iter(load()))
    assert list(batch) == ["image", "im_id", "gt_bbox", "gt_class"]
    assert (batch["image"].shape, batch["image"].dtype) == ((2, 16, 16, 3), np.float32)
    assert batch["gt_bbox"][0].tolist() == [[2, 3, 11, 29]]
    assert [each.tolist() for each in batch["gt_class"]] == [[[1]], [[2]]]  # in the file's order, after background


def test_drop_empty_keeps_batches_full():
    assert ids(load()) == [[10, 12], [13, 14], [15]]
    assert ids(load(drop_empty=False)) == [[10, 11], [12, 13], [14, 15]]


def test_sampler_indexes_the_whole_dataset():
    assert ids(load(sampler=[5, 1, 0], shuffle=True)) == [[15], [10]]


def test_class_aware_sampling_evens_out_the_classes():
    loader = load(class_aware_sampling=True, batch_size=5, shuffle=True)
    epochs = [ids(loader)[0] for _ in range(30)]
    assert 0.35 < np.mean(np.array(epochs) == 10) < 0.65
    assert epochs[0] != epochs[1]


def test_include_is_merged_by_key_and_lists_are_replaced(tmp_path):
    (tmp_path / "configs").mkdir()
    write("configs/base.yml", READER)
    over = "TrainReader:\n  inputs_def: {image_shape: [3]}\n  sample_transforms: [!DecodeImage {to_rgb: false}]\n"
    write("configs/model.yml", "_READER_: base.yml\nLearningRate: [!PiecewiseDecay {gamma: 0.1}]\n" + over)
    batch = next(iter(load_reader("configs/model.yml", num_workers=0)))
    assert [image.shape for image in batch["image"]] == [(30, 40, 3)] * 2
    assert batch["image"][0][0, 0].tolist() == [200, 0, 0]


def test_error_in_an_include_names_that_file():
    write("base.yml", READER.replace("16", "big"))
    with pytest.raises(ConfigError, match=r"base\.yml:9: !ResizeImage: target_size must be a whole number"):
        load("_READER_: base.yml\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size", "batchsize", ":10: TrainReader has no key 'batchsize'. Did you mean batch_size"),
        ("batch_size: 2", "shuffle: 'no'", ":10: shuffle must be true or false"),
        ("batch_size: 2", "batch_size: 0", ":10: batch_size must be 1 or more"),
        ("target_size", "target_sise", ":9: !ResizeImage has no argument 'target_sise'"),
        ("16", "0", ":9: !ResizeImage: target_size must be above 0"),
        ("!ResizeImage", "!ResizeImg", ":8: !ResizeImg is not a built-in .* Did you mean ResizeImage"),
        ("!DecodeImage {}", "DecodeImage", ":6: item 1 of sample_transforms"),
        ("coco.json", "other.json", ":4: the dataset cannot be used: .*other.json is not a file"),
        ("  batch_size", "\tbatch_size", ":10: this is not valid YAML"),
        ("fields", "field", ":2: inputs_def.fields must be a list"),
        ("TrainReader:", "_READER_: none.yml\nTrainReader:", ":1: _READER_ names .*none.yml"),
        ("TrainReader:", "_READER_: reader.yml\nTrainReader:", ":1: _READER_ leads back"),
        ("TrainReader", "EvalReader", " has no section TrainReader. Its readers: EvalReader"),
    ],
)
def test_error_gives_file_and_line(old, new, message):
    with pytest.raises(ConfigError, match=r"reader\.yml" + message):
        load(READER.replace(old, new))


def test_unknown_override_is_refused():
    with pytest.raises(TypeError, match="Did you mean num_workers"):
        load(num_worker=1)


def test_tag_never_imports_or_runs_code(tmp_path):
    call = "!!python/object/apply:os.mkdir [made]"
    assert len(load(f"a: {call}\nb: !!python/module:this\n" + READER)) == 3
    with pytest.raises(ConfigError, match=r":7: .*os.mkdir is not a built-in"):
        load(READER.replace("!DecodeImage {}", call))
    assert not (tmp_path / "made").exists()
    assert "this" not in sys.modules


def test_registered_dataset_and_operator_run_in_workers(num_workers):
    @ppdet.register
    class Mine:
        def __init__(self, anno_path):
            self.anno_path = anno_path

        def get_roidb(self):
            return [{"im_file": f"{n}.png", "gt_bbox": [[1, 1, 5, 5]], "gt_class": [n]} for n in range(4)]

    class Without:
        def __init__(self, label):
            self.label = label

        def __call__(self, sample, context=None):
            assert "gt_class" in context["fields"]
            assert sample["image"].shape == (sample["h"], sample["w"], 3)
            return sample | {"gt_bbox": sample["gt_bbox"][sample["gt_class"][:, 0] != self.label]}

    ppdet.register(Without, "DropClass")
    text = READER.replace("COCODataSet", "Mine").replace("  - !Resize", "  - !DropClass [2]\n  - !Resize")
    with load(text, num_workers=num_workers) as loader:
        assert ids(loader) == [[0, 1], [3]]
        assert not len(loader.quarantine)


def test_bad_file_costs_one_sample_through_workers():
    write("3.png", "not an image")
    with load(num_workers=2, max_failures=1) as loader:
        assert ids(loader) == [[10, 12], [14], [15]]
        [failure] = loader.quarantine
    assert failure.kind == "decode"
    assert failure.key.endswith("3.png")


def test_voc_follows_its_lists():
    def xml(name, more=""):
        box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>40</xmax><ymax>9</ymax></bndbox>"
        found = f"<object><name>{name}</name><difficult>1</difficult>{box}</object>" if name else ""
        return f"<annotation>{more}<size><width>40</width><height>30</height></size>{found}</annotation>"

    for number, text in enumerate([xml("ant"), xml(""), xml("bee"), xml("ant", "<id>77</id>"), xml("wasp")]):
        write(f"{number}.xml", text)
    write("list.txt", "".join(f"{n}.png {n}.xml\n\n" for n in range(5)))
    write("label_list.txt", "bee\nant\n")
    loader = load(
        READER.replace("gt_class]", "gt_class, is_difficult]"),
        dataset=ppdet.VOCDataSet(anno_path="list.txt", with_background=False),
        batch_size=4,
        max_failures=1,
    )
    [batch] = loader
    assert batch["im_id"].ravel().tolist() == [0, 2, 77]
    assert np.ravel(batch["gt_class"]).tolist() == [1, 0, 1]
    assert (batch["gt_bbox"][0].tolist(), batch["is_difficult"][0].tolist()) == ([[1, 2, 39, 9]], [[1]])
    assert "'wasp' is not among the classes" in next(iter(loader.quarantine)).message


@pytest.mark.parametrize(("image_dir", "count"), [(".", 6), (["2.png", "."], 7)])
def test_image_folder_takes_files_and_folders(image_dir, count):
    loader = load(
        READER.replace(", gt_bbox, gt_class", ""), dataset=ppdet.ImageFolder(image_dir=image_dir), batch_size=9
    )
    assert ids(loader) == [list(range(count))]


def test_every_category_image_id_and_object_of_a_coco_file_stands():
    names = [("pets", "none"), ("cat", "pets"), ("cat", "pets")]
    coco = {
        "images": [{"id": n, "file_name": "0.png", "width": 40, "height": 30} for n in (7, 8)],
        "categories": [{"id": n, "name": name, "supercategory": above} for n, (name, above) in enumerate(names)],
        "annotations": [
            {"image_id": image, "category_id": category, "bbox": [2, 3, 10, 27]}
            for image, category in [(7, 0), (7, 2), (8, 1), (8, 1)]
        ],
    }
    write("coco.json", json.dumps(coco))
    (batch,) = load()
    assert batch["im_id"].ravel().tolist() == [7, 8]
    assert [each.ravel().tolist() for each in batch["gt_class"]] == [[1, 3], [2, 2]]

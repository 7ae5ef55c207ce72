"""What the annotation tools export is read as the tool means it, or refused by name."""

import numpy as np
import pytest
from exports import EXPORTS
from exports.scene import BACKGROUND, SCENE
from pictures import difference, write_files
from running import runflat

from runflat import DataLoader, sources
from runflat import transforms as T

# With the word that the refusal must have.
UNSUPPORTED = {
    ("Roboflow", "TFRecord"): "TFRecord",
    ("Roboflow", "CreateML"): "CreateML",
    ("Roboflow", "PaliGemma"): "PaliGemma",
    ("Roboflow", "OpenAI"): "OpenAI",
    ("CVAT", "CVAT for video"): "video",
    ("CVAT", "LabelMe 3.0"): "LabelMe",
    ("CVAT", "Datumaro"): "Datumaro",
    ("CVAT", "KITTI"): "KITTI",
    ("CVAT", "Open Images"): "Open Images",
    ("Label Studio", "JSON"): "Label Studio",
    ("Label Studio", "JSON-MIN, choices"): "Label Studio",
    ("Label Studio", "JSON-MIN, boxes"): "Label Studio",
    ("Label Studio", "CSV, choices"): "Label Studio",
    ("Label Studio", "CSV, boxes"): "Label Studio",
    ("Label Studio", "TSV"): "Label Studio",
    ("Label Studio", "Brush labels to PNG"): "Label Studio",
    ("Label Studio", "Brush labels to NumPy"): "Label Studio",
    ("Ultralytics", "NDJSON"): "NDJSON",
}
SUPPORTED = [key for key in EXPORTS if key not in UNSUPPORTED]
IGNORED = 255


def each(keys):
    return pytest.mark.parametrize("key", keys, ids=": ".join)


@pytest.fixture
def root(key, tmp_path_factory):
    """Not named after the test, since messages have the path and are searched for the format's name."""
    return write_files(tmp_path_factory.mktemp("export") / "animals", EXPORTS[key].files())


def rounded(numbers):
    return np.asarray(numbers, float).round(2).ravel().tolist()


def targets(sample, task, classes):
    """In the form of `Export.truth`."""

    def name(label):
        return classes[label] if classes else str(label)

    if task in ("label", "tags"):
        label = sample["label"]
        return sorted(map(name, np.flatnonzero(label))) if np.ndim(label) else [name(label)]
    if task == "mask":
        ids, counts = np.unique(sample["mask"], return_counts=True)
        pixels = {name(label): count for label, count in zip(ids, counts.tolist(), strict=True) if label != IGNORED}
        return {name: count for name, count in pixels.items() if name != "background"}
    columns = [map(name, sample["labels"]), map(rounded, sample["boxes"])]
    if task == "instances":
        columns.append(map(np.count_nonzero, sample["masks"]))
    if task == "keypoints":
        columns.append(map(rounded, sample["keypoints"]))
    return sorted(zip(*columns, strict=True))


def read(source, task):
    """The targets by picture, which is known by its pixels since the tools rename files."""
    with DataLoader(source, transform=T.Decode(), num_workers=0) as loader:
        samples = [{field: values[0] for field, values in batch.items()} for batch in loader]
        # The picture that nobody labelled has no class or mask to give.
        assert all(each.kind == "annotation" and BACKGROUND in each.key for each in loader.quarantine)
    stems = [min(SCENE, key=lambda picture: difference(sample["image"], picture.pixels)).stem for sample in samples]
    assert len(set(stems)) == len(source) - len(loader.quarantine)
    return {stem: targets(sample, task, source.classes) for stem, sample in zip(stems, samples, strict=True)}


@each(SUPPORTED)
def test_an_export_is_read_as_its_tool_means_it(key, root):
    export = EXPORTS[key]
    options = {"masks": True} if export.task == "instances" else {}
    classes = []
    for split, truth in export.truth().items():
        source = sources.open(root, split, **options)
        found = read(source, export.task)
        if export.background == "unmarked" and split in (None, "train"):
            assert not found.pop(BACKGROUND, None), "left out or without targets, but never in a class"
        assert found == truth
        classes.append(source.classes)
    assert classes == classes[:1] * len(classes), "a class has the same number in every split"


@each(UNSUPPORTED)
def test_an_export_that_cannot_be_read_is_refused_by_name(key, root):
    with pytest.raises((ValueError, FileNotFoundError), match=UNSUPPORTED[key]):
        sources.open(root, next(iter(EXPORTS[key].truth())))


@pytest.mark.slow
@each(EXPORTS)
def test_check_counts_all_splits_of_an_export_or_names_its_format(key, root):
    export, ended = EXPORTS[key], runflat("check", root, "--json")
    if key in UNSUPPORTED:
        assert ended.code != 0
        assert UNSUPPORTED[key] in ended.out + ended.errors
        assert "Traceback" not in ended.errors
    else:
        total = sum(map(len, export.truth().values()))
        failed = [each["key"] for each in ended.json["failures"] if export.background == "unmarked"]
        assert ended.code == len(failed) == sum(BACKGROUND in key for key in failed), ended.out + ended.errors
        assert ended.json["passed"] in {total, total + (export.background == "unmarked")}

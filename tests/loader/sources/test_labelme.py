import base64
import math
import pickle

import numpy as np
import pytest
from annotated import PNG, column, contents, failures, save
from drawn import base64_png, labelme_json, labelme_shape

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import LabelMe, labelme

TRIANGLE = [[20, 10], [40, 10], [20, 30]]


@pytest.fixture
def load(tmp_path):
    def load(*texts, **options):
        files = {f"{name}.json": text for name, text in zip("abc", texts, strict=False)}
        return LabelMe(save(tmp_path, files, [name.replace("json", "png") for name in files]), **options)

    return load


def test_each_kind_of_shape_gives_its_box_and_mask(load):
    painted = np.zeros((5, 8), np.uint8)
    painted[1:4, 2:8] = 1
    shapes = [
        labelme_shape(points=[[11, 2], [1, 22]]),
        labelme_shape(points=[[1, 2], [11, 2], [11, 22], [1, 22]]),
        labelme_shape(None, TRIANGLE, "ant"),
        labelme_shape("circle", [[30, 20], [36, 28]]),
        labelme_shape("rotation", [[30, 10], [40, 20], [30, 30], [20, 20]], direction=math.pi / 4),
        labelme_shape("mask", [[58.0, 3.0], [65.0, 7.0]], mask=base64_png(painted)),
    ]
    source = pickle.loads(pickle.dumps(load(labelme_json(*shapes), labelme_json(), masks=True)))
    boxes = [[1, 2, 11, 22]] * 2 + [[20, 10, 40, 30], [20, 10, 40, 30], [20, 10, 40, 30], [60, 4, 64, 7]]
    assert (column(source, "boxes"), source.classes) == ([boxes, []], ["ant", "cat"])
    assert (column(source, "labels")[0], tuple(source[0])) == ([1, 1, 0, 1, 1, 1], source.fields)
    assert source[0]["masks"].sum((1, 2)).tolist() == pytest.approx([200, 200, 200, 314, 200, 12], rel=0.06)
    assert source[0]["masks"][5, 4:7, 60:].all()
    assert source[1]["masks"].shape == (0, 48, 64)


def test_shapes_of_one_label_and_group_are_one_object(load):
    square = [[50, 40], [60, 40], [60, 45], [50, 45]]
    parts = [labelme_shape("polygon", square, group_id=0), labelme_shape(label="ant", group_id=0)]
    parts += [labelme_shape("mask", [[2, 3], [3, 4]], mask=base64_png(np.ones((2, 2), bool)), group_id=0)]
    parts += [labelme_shape(points=[[1, 1], [61, 46]], group_id=0), labelme_shape(), labelme_shape(group_id=1)]
    sample = load(labelme_json(*parts), masks=True)[0]
    assert (sample["labels"].tolist(), sample["boxes"][0].tolist()) == ([1, 0, 1, 1], [1, 1, 61, 46])
    assert sample["masks"][0].sum() == 54


def test_the_points_of_a_group_are_its_objects_keypoints(load):
    points = [labelme_shape("point", [[x, 5]], name, group_id=4) for x, name in ((3, "right_eye"), (7, "left_eye"))]
    box = labelme_shape(group_id=4)
    source = load(labelme_json(*points, box), labelme_json(box, points[0]), labelme_json(box, points[0], points[0]))
    assert (source.classes, source.keypoint_names) == (["cat"], ["left_eye", "right_eye"])
    assert [source[n]["keypoints"].tolist() for n in (0, 1)] == [[[[7, 5, 2], [3, 5, 2]]], [[[0, 0, 0], [3, 5, 2]]]]
    assert source.keypoint_pairs == [(0, 1)]
    assert "'right_eye' twice" in failures(source)[2]


@pytest.mark.parametrize("kind", ["point", "line", "linestrip", "spiral"])
def test_a_shape_that_cannot_be_given_is_refused_until_it_is_skipped(load, kind):
    text = labelme_json(labelme_shape(), labelme_shape(kind, [[3, 4]], "other"))
    with pytest.raises(ValueError, match=rf"a\.json.*skip=\['{kind}'\]"):
        load(text)
    source = load(text, skip=[kind])
    assert (source.classes, column(source, "labels")) == (["cat"], [[0]])
    assert [kind in line for line in source.unread] == [True]


def test_flags_are_the_images_labels(load):
    flags = [{"__ignore__": False, "dog": dog, "cat": cat, "owl": False} for dog, cat in ((1, 0), (0, 1), (0, 0))]
    source = load(*(labelme_json(flags=each) for each in flags))
    assert (source.classes, source.fields) == (["cat", "dog", "owl"], ("image", "label", "path"))
    assert ([source[0]["label"], source[1]["label"]], "no flag" in failures(source)[2]) == ([1, 0], True)
    texts = [labelme_json(flags=each) for each in (flags[0] | {"owl": True}, *flags[1:])]
    with pytest.raises(ValueError, match="multi_label=True"):
        load(*texts)
    assert column(load(*texts, multi_label=True), "label") == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_flags_beside_shapes_cost_no_image_and_renumber_no_object(load):
    texts = labelme_json(labelme_shape(), flags={"blurred": True}), labelme_json(labelme_shape())
    with pytest.raises(ValueError, match=r"multi_label=True.*skip=\['flag'\]"):
        load(*texts)
    source = load(*texts, multi_label=True)
    assert (source.classes, column(source, "label")) == (["cat", "blurred"], [[0, 1], [0, 0]])
    assert "label" not in load(*texts, skip=["flag"])[0]


@pytest.mark.parametrize(
    ("written", "images", "found"),
    [
        ("..\\photos\\x.png", ["photos/x.png"], "photos/x.png"),
        ("D:\\gone\\x.png", ["photos/x.png"], "photos/x.png"),
        ("old.png", ["notes/a.PNG"], "notes/a.PNG"),
        ("b.png", ["notes/a.png", "notes/b.png"], "notes/a.png"),
        ("C:\\me\\a.jpg", ["notes/a.jpg", "notes/a.png"], "notes/a.jpg"),
    ],
)
def test_the_image_is_found_whatever_became_of_its_path(tmp_path, written, images, found):
    source = LabelMe(save(tmp_path, {"notes/a.JSON": labelme_json(imagePath=written)}, images))
    assert (column(source, "path"), source.counts["unannotated"]) == ([found], len(images) - 1)


def test_an_image_within_the_file_is_loaded(tmp_path):
    text = labelme_json(labelme_shape(), imageData=base64.b64encode(PNG).decode(), imageHeight=None)
    with DataLoader(
        LabelMe(save(tmp_path, {"a.json": text}), masks=True), transform=T.Decode(), num_workers=0
    ) as loader:
        (batch,) = loader
    assert (batch["image"].shape, batch["masks"][0].shape) == ((1, 48, 64, 3), (1, 48, 64))


def test_splits_stay_apart_and_agree_on_the_classes(tmp_path):
    files = {f"labels/{split}/a.json": labelme_json(labelme_shape(label=split)) for split in ("train", "valid")}
    save(tmp_path, files | {"settings.json": "{}"}, ["images/train/a.png", "images/val/a.png"])
    assert (labelme.splits(str(tmp_path)), labelme.splits(str(tmp_path / "labels/train"))) == (["train", "valid"], [])
    with pytest.raises(ValueError, match="split="):
        LabelMe(tmp_path)
    source = LabelMe(tmp_path, "val")
    assert (source.classes, column(source, "labels")) == (["train", "valid"], [[1]])
    assert list(source.files()) == [str(tmp_path / "images/val/a.png"), str(tmp_path / "labels/valid/a.json")]


def test_files_beside_a_split_folder_are_a_split_too(tmp_path):
    save(tmp_path, dict.fromkeys(["a.json", "test/a.json"], labelme_json()), ["a.png", "test/a.png"])
    assert labelme.splits(str(tmp_path)) == [".", "test"]
    assert column(LabelMe(tmp_path, "."), "path") == ["a.png"]


def test_the_images_folders_give_the_splits_where_the_files_lie_together(tmp_path):
    files = {f"notes/{name}.json": labelme_json(imagePath=f"{name}.png") for name in "ab"}
    save(tmp_path, files, ["train/a.png", "val/b.png"])
    assert labelme.splits(str(tmp_path)) == ["train", "val"]
    assert column(LabelMe(tmp_path, "val"), "path") == ["val/b.png"]


def test_labels_txt_orders_the_classes_and_classes_picks_them(load, tmp_path):
    save(tmp_path, {"labels.txt": "__ignore__\r\ndog\r\ncat\r\n"})
    text = labelme_json(*(labelme_shape(label=name) for name in ("cat", "ant", "__ignore__")))
    assert (load(text).classes, column(load(text), "labels")) == (["dog", "cat", "ant"], [[1, 2]])
    assert "__ignore__" in load(text).unread[0]
    assert column(load(text, classes=["ant"]), "labels") == [[0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (labelme_json()[:-9], "line"),
        (labelme_json(shapes=None), "must be a list"),
        (labelme_json(labelme_shape(label=" ")), "no label"),
        (labelme_json(labelme_shape(points=[[1, 2]])), "1 points"),
        (labelme_json(labelme_shape(points=[[1, 2], [math.nan, 4]])), "finite"),
        (labelme_json(labelme_shape(points=[[500, 500], [900, 900]])), "far outside"),
        (labelme_json(labelme_shape("mask", mask="AAAA")), "not a PNG"),
    ],
    ids=range(7),
)
def test_a_bad_file_costs_its_image(load, text, cause):
    found = failures(load(labelme_json(labelme_shape()), text))
    assert (list(found), "b.json" in found[1], cause in found[1]) == ([1], True, True)


def test_a_missing_or_shared_image_is_reported(tmp_path):
    files = {"a.json": labelme_json(), "b.json": labelme_json(), "c.json": labelme_json(imagePath="gone.png")}
    found = failures(LabelMe(save(tmp_path, files, ["a.png"])))
    assert ("the same image" in found[1], "'gone.png' is missing" in found[2]) == (True, True)


@pytest.mark.parametrize("change", [str.lower, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_a_file_that_is_saved_differently_reads_the_same(load, change):
    text = labelme_json(labelme_shape("circle", [[30, 20], [36, 28]], group_id=1), labelme_shape(group_id=1))
    assert contents(load(change(text))) == contents(load(text))

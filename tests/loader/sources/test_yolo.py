import pytest
from annotated import column, failures, save
from pictures import jpeg, photo

from runflat.sources import YOLO

ROW, BOX = "1 0.5 0.5 0.25 0.5\n", [24, 12, 40, 36]
YAML = "path: .\ntrain: images/train\nval: images/val\nnames: [cat, no]\n"


def dataset(root, text=ROW, yaml=YAML):
    """This label file as b.txt, after a good one."""
    files = {"data.yaml": yaml, "labels/val/a.txt": ROW} | ({} if text is None else {"labels/val/b.txt": text})
    return save(root, files, ["images/val/a.png", "images/val/b.png"])


def test_boxes_are_in_pixels_of_the_upright_image(tmp_path):
    save(dataset(tmp_path), {"images/val/b.png": jpeg(photo(96, 32), orientation=6)})
    source = YOLO(tmp_path / "data.yaml", "val")
    assert (source.classes, column(source, "labels")) == (["cat", "no"], [[1], [1]])
    assert column(source, "boxes") == column(source, "boxes") == [[BOX], [[12, 24, 20, 72]]]
    assert source[0]["annotated_size"] == (0, 0)


def test_the_split_may_be_left_out_only_where_there_is_one(tmp_path, caplog):
    assert len(YOLO(dataset(tmp_path))) == 2
    assert "only 'val' is on disk" in caplog.text
    with pytest.raises(FileNotFoundError, match=r"no split 'train' at .*images/train. Those on disk: \['val'\]"):
        YOLO(tmp_path, "train")
    with pytest.raises(ValueError, match="Choose one with split="):
        YOLO(save(tmp_path, {}, ["images/train/a.png"]))


@pytest.mark.parametrize(
    "yaml",
    ["path: /elsewhere\nval: images\\val", "val: ../images/val", "path: images\nval: [val]", "val: lists/val.txt"],
)
def test_a_yaml_leads_to_its_images(tmp_path, yaml):
    save(dataset(tmp_path, yaml=yaml), {"lists/val.txt": "../images/val/a.png\r\n..\\images\\val\\b.png"})
    assert column(YOLO(tmp_path / "data.yaml"), "boxes") == [[BOX], [BOX]]


@pytest.mark.parametrize(
    ("images", "labels", "path", "split"),
    [
        ("images", "labels", "", None),
        ("images/val", "labels/val", "", "val"),
        ("images/val", "labels/val", "images/val", None),
        ("valid/images", "valid/labels", "", "valid"),
        ("JPEGImages", "labels", "", None),
        ("data", "data", "", None),
    ],
)
def test_folders_need_no_yaml(tmp_path, images, labels, path, split):
    save(tmp_path, {f"{labels}/a.txt": ROW}, [f"{images}/a.png"])
    source = YOLO(tmp_path / path, split)
    assert (source.classes, column(source, "boxes")) == (["0", "1"], [[BOX]])
    assert YOLO(tmp_path / path, split, classes=["a", "b", "c"]).classes == ["a", "b", "c"]
    save(tmp_path, {f"{labels}/classes.txt": "cat\nsea lion\n"})
    source = YOLO(tmp_path / path, split)
    assert (source.classes, source.problems) == (["cat", "sea lion"], [])


def test_classes_pick_and_order_by_name(tmp_path):
    source = YOLO(dataset(tmp_path, "0 .5 .5 .1 .1"), classes=["no"])
    assert (column(source, "labels"), source.counts["other_classes"]) == ([[0], []], 1)


@pytest.mark.parametrize("text", ["", " \n\n", None])
def test_an_empty_or_missing_label_file_is_background(tmp_path, text):
    source = YOLO(dataset(tmp_path, text))
    assert (source[1]["boxes"].shape, source[1]["labels"].shape) == ((0, 4), (0,))
    assert (source.counts["background"], source.counts["missing_label_files"]) == (1, text is None)


def test_repeated_rows_and_flat_boxes_are_dropped_and_counted(tmp_path):
    source = YOLO(dataset(tmp_path, ROW + "0 .5 .5 0 .1\n" + ROW + "0 0.25 0.5 0.6 1.01\n"))
    assert source[1]["boxes"].round().tolist() == [BOX, [0, 0, 35, 48]]
    assert (source.counts["duplicates"], source.counts["dropped_boxes"]) == (1, 1)


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5,0.5,0.25,0.5",
        "1, 0.5, 0.5, 0.25, 0.5,",
        "1 0,5 0,5 0,25 0,5",
        "1;0,5;0,5;0,25;0,5",
        "1.0\t5e-1\t.5\t.25\t.5",
        "class x y w h\n# by a model\n" + ROW,
        "1 0.375 0.25 0.625 0.3 0.5 0.75",
    ],
)
def test_a_row_may_be_written_in_other_ways(tmp_path, text):
    source = YOLO(dataset(tmp_path, text + "\n0 0.5 0.5 1 1"))
    assert (column(source, "boxes")[1], column(source, "labels")[1]) == ([BOX, [0, 0, 64, 48]], [1, 0])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2 is not between 0 and 1"),
        ("-1 .5 .5 .1 .1", "class -1"),
        ("0.5 .5 .1 .1 1", "not a whole number"),
        ("cat .5 .5 .1 .1", "'cat' is not a number"),
        ("0 .5 .5 .1", "has 4 values"),
        ("0 .5 .5 .1 .1 .9", "has 6 values"),
        ("0 32 24 10 10", "far outside"),
        ("0 .5 .5 -.1 .1", "reversed"),
        ("0 .1 .1 nan .2 .3 .3", "finite"),
    ],
)
def test_a_bad_row_costs_its_image(tmp_path, row, cause):
    found = failures(YOLO(dataset(tmp_path, f"\n{row}\n{ROW}")))
    assert list(found) == [1]
    assert f"{tmp_path}/labels/val/b.txt:2: " in found[1]
    assert cause in found[1]


def test_rows_with_keypoints_are_not_taken_for_polygons(tmp_path):
    dataset(tmp_path, ROW.strip() + " 0.5 0.25 0 0", YAML + "kpt_shape: [2, 2]\nflip_idx: [1, 0]")
    source = YOLO(tmp_path)
    assert (source[1]["boxes"].tolist(), source[1]["keypoints"].tolist()) == ([BOX], [[[32, 12, 2], [0, 0, 0]]])
    assert source.keypoint_pairs == [(0, 1)]
    assert "kpt_shape asks for 9" in failures(source)[0]


def test_a_label_file_without_an_image_is_reported(tmp_path):
    source = YOLO(save(dataset(tmp_path), {"labels/val/c.txt": ROW}), "val")
    assert ["c.txt has no image" in problem for problem in source.problems] == [True]


def test_yaml_builds_no_objects(tmp_path):
    assert YOLO(dataset(tmp_path, yaml=YAML.replace("cat", "!!python/name:os.getcwd cat"))).classes == ["cat", "no"]


@pytest.mark.parametrize(
    ("yaml", "error", "words"),
    [
        ("val: [", ValueError, "not valid YAML"),
        ("epochs: 3", ValueError, "not a dataset YAML"),
        ("val: images/val\nnames: {1: a, 2: b}", ValueError, "numbered from 0"),
        ("val: images/val\nnames: [a]", ValueError, "No sample.*class 1"),
        ("val: other", FileNotFoundError, "no label files"),
    ],
)
def test_a_dataset_that_is_wholly_wrong_is_refused(tmp_path, yaml, error, words):
    with pytest.raises(error, match=words):
        YOLO(save(dataset(tmp_path, yaml=yaml), {}, ["other/a.png"]) / "data.yaml")

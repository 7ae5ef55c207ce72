"""YOLO datasets as Darknet, CVAT, Roboflow, labelImg and Label Studio write them."""

import json
import os

import numpy as np
import pytest
from annotated import column, failures, save

from runflat.sources import YOLO
from runflat.sources.yolo_layout import splits

ROW, BOX = "0 0.5 0.5 0.25 0.5\n", [24, 12, 40, 36]
DOTA = "24 24 32 12 40 24 32 36"


def labelled(root, *names, files=()):
    """Images with their label files beside them."""
    return save(root, {f"{name}.txt": ROW for name in names} | dict(files), [f"{name}.png" for name in names])


def one_file(root, text, files=()):
    return save(root, {"labels/a.txt": text} | dict(files), ["images/a.png"])


def names_of(source):
    return [[source.classes[label] for label in labels] for labels in column(source, "labels")]


def others_of(source):
    return sorted(os.path.relpath(path, source.root) for path in source.files() if not path.endswith(".png"))


CVAT = ("obj_train_data/a", "obj_valid_data/b")
LISTS = {"train.txt": "data/obj_train_data/a.png", "valid.txt": "data\\obj_valid_data\\b.png"}
DATA = "classes = 1\ntrain = data/train.txt\nvalid=data/valid.txt\nnames = data/obj.names\nbackup = backup/\n"


@pytest.mark.parametrize(
    ("images", "files"),
    [
        (CVAT, LISTS | {"obj.data": DATA}),
        (CVAT, LISTS | {"Owls.DATA": DATA.replace("valid=", "Validation=")}),
        (CVAT, LISTS),
        (CVAT, {}),
        (("obj/a", "obj/b"), {"Train.TXT": "/content/x/obj/a.png", "val.txt": "C:\\x\\obj\\b.png"}),
        (("images/a", "images/b"), {"autosplit_train.txt": "./images/a.png", "autosplit_val.txt": "./images/b.png"}),
        (("data/frames/train/a", "data/frames/val/b"), {}),
        (("Train/Images/a", "Validation/Images/b"), {}),
        (("x/a", "y/b"), {"d.yaml": "Train: x\nvalidation: y"}),
        (("images/train/a", "images/val/b"), {"d.yaml": "train: /mnt/x/images/train\nval: /mnt/x/images/val"}),
    ],
)
def test_splits_are_never_merged(tmp_path, images, files):
    labelled(tmp_path, *images, files=files | {"obj.names": "owl"})
    with pytest.raises(ValueError, match="Choose one with split="):
        YOLO(tmp_path)
    expected = [[f"{name}.png"] for name in images]
    assert [column(YOLO(tmp_path, split), "image") for split in splits(str(tmp_path))] == expected
    source = YOLO(tmp_path, "val")
    assert (column(source, "image"), names_of(source), source.problems) == (expected[1], [["owl"]], [])
    assert others_of(source) == sorted([*files, "obj.names", f"{images[1]}.txt"])


def test_cvat_subsets_have_any_name_and_paths_from_another_root(tmp_path):
    files = {f"{name}.txt": f"data/images/{name}/a.png" for name in ("day", "night")}
    files |= {"data.yaml": "day: day.txt\nnight: night.txt\nnames: [owl]\npath: .", "labels/day/a.txt": ROW}
    save(tmp_path, files, ["images/day/a.png", "images/night/a.png"])
    assert (splits(str(tmp_path)), column(YOLO(tmp_path, "day"), "boxes")) == (["day", "night"], [[BOX]])
    with pytest.raises(FileNotFoundError, match="no label files"):
        YOLO(tmp_path, "night")


def test_a_missing_split_is_not_served_from_another_folder(tmp_path):
    labelled(tmp_path, "images/a", files={"d.yaml": "train: images\nval: /mnt/valid/images"})
    assert splits(str(tmp_path)) == ["train"]
    with pytest.raises(FileNotFoundError, match="no split 'val'"):
        YOLO(tmp_path, "val")


def test_each_folder_has_its_own_names_and_all_splits_agree(tmp_path):
    orders = {"train/x": "cat\ndog", "train/y": "dog\ncat", "val": "owl\ncat"}
    labelled(tmp_path, *(f"{folder}/a" for folder in orders), files={f"{f}/classes.txt": orders[f] for f in orders})
    train, val = YOLO(tmp_path, "train"), YOLO(tmp_path, "val")
    assert (names_of(train), names_of(val)) == ([["cat"], ["dog"]], [["owl"]])
    assert train.classes == val.classes == ["cat", "dog", "owl"]

    save(tmp_path, {"d.yaml": "names: [dog, cat]"})
    assert column(YOLO(tmp_path, "train"), "labels") == [[1], [0]]
    with pytest.raises(ValueError, match="'owl', which is not among the dataset's names"):
        YOLO(tmp_path, "val")
    (tmp_path / "d.yaml").unlink()
    with pytest.raises(ValueError, match="test has no names file"):
        YOLO(labelled(tmp_path, "test/a"), "test")


NOTES = json.dumps({"categories": [{"id": 1, "name": "sea lion"}, {"id": 0, "name": "owl"}]})


@pytest.mark.parametrize(
    "files",
    [
        *({name: "owl\r\nsea lion"} for name in ("_darknet.labels", "labels/_classes.txt", "x.NAMES", "Labels.txt")),
        {"classes.txt": "0: owl\n1: sea lion"},
        {"classes.txt": "owl\nsea lion", "notes.json": NOTES},
        {"d.yaml": "val: images\nNames: cfg/birds.txt\nnc: 2", "cfg/birds.txt": "owl\nsea lion"},
    ],
)
def test_names_files_of_all_tools_are_read(tmp_path, files):
    source = YOLO(one_file(tmp_path, ROW, files))
    assert (source.classes, source.problems) == (["owl", "sea lion"], [])
    assert others_of(source) == sorted([*files, "labels/a.txt"])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"d.yaml": "nc: 3\nnames: [a, b]"}, "nc is 3, but there are 2 names"),
        ({"obj.data": "classes = 3", "obj.names": "a\nb"}, "classes is 3"),
        ({"d.yaml": "val: images\nnc: 1"}, "class 1 is not between 0 and 0"),
        ({"d.yaml": "val: images\nnc: 99999999999"}, "up to 100,000"),
        ({"a.names": "a\nb", "b.names": "b\na"}, "name the classes differently"),
    ],
)
def test_names_that_contradict_are_refused(tmp_path, files, words):
    with pytest.raises(ValueError, match=words):
        YOLO(one_file(tmp_path, "1 .5 .5 .1 .1", files))


def test_nc_gives_the_number_of_classes(tmp_path):
    assert YOLO(one_file(tmp_path, ROW, {"d.yaml": "val: images\nnc: 3"})).classes == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("Images/a.png", "Annotations/a.txt"),
        ("IMAGES/x/a.PNG", "Labels/x/a.TXT"),
        ("x/a.png", "x/labels/a.txt"),
        ("x/a.png", "labels/x/a.txt"),
        ("images/a.png", "labels/A.txt"),
        ("images/a.png", "labels/a.png.txt"),
    ],
)
def test_labels_are_found_in_other_folders(tmp_path, image, label):
    source = YOLO(save(tmp_path, {label: ROW}, [image]))
    assert (column(source, "boxes"), source.problems) == ([[BOX]], [])


def test_labels_that_lie_elsewhere_are_not_taken_for_background(tmp_path):
    save(tmp_path, {"boxes/a.txt": ROW}, ["images/a.png"])
    with pytest.raises(FileNotFoundError, match=r"boxes/a.txt.*labels="):
        YOLO(tmp_path)
    assert column(YOLO(tmp_path, labels="boxes"), "boxes") == [[BOX]]
    save(tmp_path, {"labels/b.txt": ROW, "labels/gone/c.txt": ROW}, ["images/b.png"])
    source = YOLO(tmp_path)
    assert "boxes/a.txt: it is named after" in failures(source)[0]
    assert ["gone/c.txt has no image" in problem for problem in source.problems] == [True]


def test_a_background_image_may_have_the_name_of_one_in_another_split(tmp_path):
    source = YOLO(save(labelled(tmp_path, "train/a", "val/b"), {}, ["val/a.png"]), "val")
    assert column(source, "boxes") == [[], [BOX]]


def test_dota_rows_are_corners_in_pixels_with_names(tmp_path):
    files = {"train/labelTxt/a.txt": f"imagesource:x\ngsd:0.1\n{DOTA} sea-lion 1\n", "train/labelTxt/b.txt": "gsd:1"}
    files["val/labelTxt/a.txt"] = f"{DOTA} 7 0"
    save(tmp_path, files, ["train/images/a.png", "train/images/b.png", "val/images/a.png"])
    source = YOLO(tmp_path, "train")
    assert (column(source, "boxes"), column(source, "difficult")) == ([[BOX], []], [[True], []])
    assert source.classes == YOLO(tmp_path, "val").classes == ["7", "sea-lion"]
    assert names_of(YOLO(save(tmp_path, {"d.yaml": "names: [owl, sea lion]"}), "train"))[0] == ["sea lion"]
    with pytest.raises(ValueError, match="'7' is not among"):
        YOLO(tmp_path, "val")


def test_label_files_that_are_all_empty_must_be_meant(tmp_path):
    with pytest.raises(ValueError, match="allow_empty=True"):
        YOLO(one_file(tmp_path, "\n"))
    assert column(YOLO(tmp_path, allow_empty=True), "boxes") == [[]]


@pytest.mark.parametrize("row", ["0 .5 .5 .25 .5", "0 .375 .5 .5 .25 .625 .5 .5 .75"], ids=["box", "oriented"])
def test_a_track_id_is_left_out_and_a_confidence_must_be_declared(tmp_path, row):
    source = YOLO(one_file(tmp_path, f"{row} 17"))
    assert (column(source, "boxes"), "track id" in source.unread[0]) == ([[BOX]], True)
    kind = "box" if len(row) < 20 else "polygon"
    with pytest.raises(ValueError, match=f'pass rows="{kind}"'):
        YOLO(one_file(tmp_path, f"{row} 0.9"))
    assert column(YOLO(tmp_path, rows=kind), "boxes") == [[BOX]]


def as_text(rows):
    return "".join("0 " + " ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (2, 3), (3, 3), (12, 2), (17, 3)])
def test_poses_without_kpt_shape_are_refused(tmp_path, shape):
    random = np.random.default_rng(0)
    centres, sides = random.uniform(0.3, 0.7, (20, 1, 2)), random.uniform(0.1, 0.5, (20, 1, 2))
    points = centres + sides * random.uniform(-0.5, 0.5, (20, shape[0], 2))
    points = np.dstack([points, random.integers(1, 3, (20, shape[0]))])[..., : shape[1]]
    one_file(tmp_path, as_text(np.hstack([centres[:, 0], sides[:, 0], points.reshape(20, -1)])))
    with pytest.raises(ValueError, match=rf"kpt_shape=\({shape[0]}, {shape[1]}\)"):
        YOLO(tmp_path)
    assert YOLO(tmp_path, kpt_shape=shape)[0]["keypoints"].shape == (20, shape[0], 3)


@pytest.mark.parametrize("corners", [3, 4, 5, 32])
@pytest.mark.parametrize("spread", [0.01, 0.3])
def test_polygons_are_not_taken_for_poses(tmp_path, corners, spread):
    random = np.random.default_rng(0)
    angles = random.uniform(0, 7, (20, 1)) + np.arange(corners) * 2 * np.pi / corners
    offsets = random.uniform(0.02, 0.2, (20, 1, 1)) * np.dstack([np.cos(angles), np.sin(angles)])
    points = 0.5 + random.uniform(-spread, spread, (20, 1, 2)) + offsets
    boxes = YOLO(one_file(tmp_path, as_text(points.reshape(20, -1))))[0]["boxes"]
    assert np.allclose(boxes, np.hstack([points.min(1), points.max(1)]) * [64, 48, 64, 48], atol=0.01)


def test_polygons_give_masks_on_request(tmp_path):
    files = {"labels/b.txt": "", "labels/c.txt": ROW}
    one_file(save(tmp_path, files, ["images/b.png", "images/c.png"]), "0 .375 .25 .625 .25 .625 .75 .375 .75")
    source, expected = YOLO(tmp_path, masks=True), np.zeros((1, 48, 64), np.uint8)
    expected[0, 12:36, 24:40] = 1
    assert np.array_equal(source[0]["masks"], expected)
    assert (source[1]["masks"].shape, "no polygon" in failures(source)[2]) == ((0, 48, 64), True)
    with pytest.raises(ValueError, match="has no polygons"):
        YOLO(one_file(tmp_path, ROW), masks=True)

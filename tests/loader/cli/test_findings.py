"""What `runflat check` says that it understood of a dataset, and what it did not read."""

import json

import numpy as np
import pytest
from annotated import coco_json, coco_object, save, voc_object, voc_xml
from pictures import encoded, photo
from running import refusal, runflat

slow = pytest.mark.slow


def picture(seed, height=48):
    return encoded(photo(height, 64, seed=seed))


def check(*arguments):
    return runflat("check", "data", "--workers", 1, *arguments)


PETS = {
    "train/cat/a.png": picture(0),
    "train/cat/b.png": picture(1, 30),
    "train/dog/c.png": picture(1, 30),
    "val/dog/d.png": picture(0),
    "val/emu/e.png": picture(2),
    "README.txt": "Pets, such as a.png.",
}


def test_splits_classes_sizes_and_identical_files_are_reported(here):
    save(here / "data", PETS)
    ended = check("--json")
    train, val = ended.json["splits"]
    assert (ended.code, ended.json["layout"], train["split"], val["samples"]) == (0, "folder", "train", 2)
    assert train["classes"] == [{"label": 0, "name": "cat", "images": 2}, {"label": 1, "name": "dog", "images": 1}]
    assert train["sizes"] == [{"width": 64, "height": 30, "images": 2}, {"width": 64, "height": 48, "images": 1}]
    assert ended.json["class_differences"] == [
        {"split": "val", "compared_with": "train", "missing": ["cat"], "extra": ["emu"], "renumbered": ["dog"]}
    ]
    groups = ended.json["identical_files"]
    assert [[file["path"][-5:] for file in group["files"]] for group in groups] == [
        ["a.png", "d.png"],
        ["b.png", "c.png"],
    ]
    assert [(group["two_splits"], group["two_labels"]) for group in groups] == [(True, True), (False, True)]
    assert (ended.json["unread_files"], ended.json["unread_annotations"]) == (["README.txt"], [])


@slow
def test_what_was_understood_is_printed_before_the_failures(here):
    save(here / "data", PETS | {"val/dog/broken.png": b""})
    out = check().out
    lines = ["(folder)", "train: 3 samples", "64 x 30 (2)", "val: 3 samples", "It lacks cat", "in two splits"]
    places = [out.index(line) for line in [*lines, "with two labels", "README.txt", "1 x decode"]]
    assert places == sorted(places)


@slow
def test_one_split_is_checked_if_it_is_named(here):
    files = {f"{split}/_annotations.coco.json": coco_json(coco_object()) for split in ("train", "valid")}
    save(here / "data", files, ["train/1.png", "train/2.png", "valid/1.png"])
    assert (check().code, check("--split", "train").code) == (1, 0)


@slow
def test_every_layout_of_a_dataset_is_checked(here):
    mask = np.zeros((48, 64), np.uint8)
    mask[:9] = 7
    files = {"labels/a.txt": "0 0.5 0.5 0.2 0.2\n0 0.2 0.2 0.1 0.1", "labels/b.txt": "", "classes.txt": "cat"}
    masks = {"masks/a.png": encoded(mask), "masks/b.png": encoded(mask[:9])}
    save(here / "data", files | masks, ["images/a.png", "images/b.png"])
    ended = check("--json")
    boxes, masks = ended.json["splits"]
    assert (boxes["classes"], boxes["background"]) == ([{"label": 0, "name": "cat", "images": 1, "objects": 2}], 1)
    assert masks["mask_ids"] == [{"id": 0, "images": 1}, {"id": 7, "images": 1}]
    assert [(each["kind"], each["key"][-5:]) for each in ended.json["failures"]] == [("annotation", "b.png")]


FAR = (500, 500, 900, 900)
SMALL_MASK = encoded(np.zeros((7, 7), np.uint8))
LABELME = {"shapes": [{"label": "owl", "shape_type": "rectangle", "points": [FAR[:2], FAR[2:]]}], "imagePath": "a.png"}
CVAT = '<annotations><image name="a.png" width="64" height="48"><box label="owl" xtl="%d" ytl="%d" xbr="%d" ybr="%d"/></image></annotations>'  # noqa: E501
BROKEN = {
    "masks": (
        "train/a.png",
        {"train/a_mask.png": SMALL_MASK, "train/_classes.csv": "Pixel Value, Class\n0, no\n1, owl"},
    ),
    "table": (
        "train/a.png",
        {"train/_annotations.csv": "filename,class,xmin,ymin,xmax,ymax\na.png,owl,500,500,900,900"},
    ),
    "voc masks": ("JPEGImages/a.png", {"SegmentationClass/a.png": SMALL_MASK}),
    "labelme": ("a.png", {"a.json": json.dumps(LABELME)}),
    "cvat": ("images/a.png", {"annotations.xml": CVAT % FAR}),
    "cityscapes": ("leftImg8bit/val/x/a_leftImg8bit.png", {"gtFine/val/x/a_gtFine_labelIds.png": SMALL_MASK}),
    "camvid": ("train/a.png", {"trainannot/a.png": SMALL_MASK}),
}


@slow
@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_annotation_is_found_in_any_layout(here, case):
    image, files = BROKEN[case]
    save(here / "data", files, [image])
    ended = check("--json")
    assert ended.code == 1
    assert (
        ended.json.get("error", {}).get("type") == "AnnotationError"
        or ended.json["failures"][0]["kind"] == "annotation"
    )


@slow
@pytest.mark.parametrize("name", ["notes/a.txt", "boxes.json", "ground_truth/1.png", "points.mat"])
def test_unread_annotations_fail_the_check_until_they_are_ignored(here, name):
    save(here / "data", {"Annotations/a.xml": voc_xml(voc_object()), name: '{"a.png": 1}'}, ["JPEGImages/a.png"])
    ended = check("--json")
    assert (ended.code, ended.json["clean"], ended.json["unread_annotations"]) == (1, False, [name])
    assert check("--ignore", name.partition("/")[0]).code == 0


@slow
def test_a_split_that_cannot_be_opened_fails_the_check(here):
    files = {"train.csv": "file,label\na.png,cat", "val.csv": "file,label\ngone.png,cat"}
    save(here / "data", files, ["a.png"])
    ended = check()
    assert ended.code == 1
    assert "The split 'val' (csv) cannot be read" in ended.out
    assert "root= is --images" in " ".join(ended.out.split())
    assert (check("--ignore", "other").code, check("--ignore", "val.csv").code) == (1, 0)


@slow
def test_a_test_split_may_lack_the_column_that_is_named(here):
    save(here / "data", {"train.csv": "id,finding\na,cyst", "test.csv": "id\nb"}, ["train/a.png", "test/b.png"])
    ended = check("--option", "label=finding", "--json")
    assert (ended.code, ["label" in split["fields"] for split in ended.json["splits"]]) == (0, [True, False])


@slow
def test_a_refusal_names_the_option_that_settles_it(here):
    save(here / "data", {"t.csv": "file,age,finding\na.png,61,cyst"}, ["a.png"])
    assert "--option label=VALUE" in refusal("check", "data")
    ended = check("--option", "label=finding", "--json")
    assert (ended.code, ended.json["splits"][0]["classes"][0]["name"]) == (0, "cyst")
    assert "age" in ended.json["unread_fields"][0]
    assert "does not fit the format 'csv'" in refusal("check", "data", "--option", "colour=1")


@slow
@pytest.mark.parametrize(("path", "samples"), [("coco", 200), ("yolo", 80), ("voc/bccd", 364)])
def test_public_datasets_are_read_whole(real_data, path, samples):
    ended = runflat("check", real_data / path, "--json")
    assert (ended.code, ended.json["samples"], ended.json["unread_annotations"]) == (0, samples, [])


@slow
@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("monday/a", "friday/a"), ("a", "train_station")])
def test_the_masks_of_another_split_do_not_count_as_unread(here, first, second):
    files = {"ImageSets/Segmentation/train.txt": first, "ImageSets/Segmentation/val.txt": second}
    blank = encoded(np.zeros((48, 64), np.uint8))
    files |= {f"Segmentation{kind}/{name}.png": blank for kind in ("Class", "Object") for name in (first, second)}
    save(here / "data", files, [f"JPEGImages/{name}.png" for name in (first, second)])
    ended = check("--split", "train", "--json")
    assert (ended.code, ended.json["unread_annotations"]) == (0, [])

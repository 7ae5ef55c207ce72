"""Folders of masks."""

import pytest
from annotated import column, failures, save

from runflat.sources import MaskFolder


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("masks", "x/a.png"),
        ("masks", "x/a_mask.png"),
        ("masks", "x/a.jpg.png"),
        ("images/m", "x/a.png"),
        ("images", "x/a_gt.png"),
    ],
)
def test_masks_are_found_by_name(tmp_path, folder, name):
    save(tmp_path, {}, ["images/x/a.jpg", f"{folder}/{name}"])
    [sample] = source = MaskFolder(tmp_path / "images", tmp_path / folder, classes=["sky", "road"])
    assert (sample["image"], sample["mask"]) == (str(tmp_path / "images/x/a.jpg"), str(tmp_path / folder / name))
    assert source.classes == ["sky", "road"]


def test_a_missing_mask_shifts_no_other(tmp_path):
    save(tmp_path, {}, ["i/a.png", "i/b.png", "i/c.png", "m/b.png", "m/c.png", "m/c.bmp", "m/d.png"])
    source = MaskFolder(tmp_path / "i", tmp_path / "m")
    found = failures(source)
    assert ("no mask" in found[0], "may be" in found[2], source[1]["mask"]) == (True, True, str(tmp_path / "m/b.png"))
    assert "d.png has no image" in source.problems[0]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("i/c_01_leftImg8bit.png", "m/c_01_gtFine_labelIds.png"),
        ("i/c_01_leftImg8bit.png", "m/c_01_gtCoarse_labelTrainIds.png"),
        ("i/image_01.jpg", "m/mask_01.png"),
        ("i/7_sat.jpg", "i/7_mask.png"),
        ("i/hand_L.jpg", "i/hand_L_mask.png"),
        ("i/IMG_1.JPG", "m/img_1.png"),
    ],
)
def test_words_for_image_and_mask_are_no_part_of_the_name(tmp_path, image, mask):
    save(tmp_path, {}, [image, mask])
    [sample] = MaskFolder(tmp_path / "i", tmp_path / mask[0])
    assert (sample["image"], sample["mask"]) == (str(tmp_path / image), str(tmp_path / mask))


@pytest.mark.parametrize("folder", ["i", "m"])
@pytest.mark.parametrize(
    ("ending", "chosen"),
    [(None, "gtFine_labelIds"), ("labelTrainIds.png", "gtFine_labelTrainIds"), ("_gtFine_color", "gtFine_color")],
)
def test_the_ending_chooses_among_the_masks_of_an_image(tmp_path, folder, ending, chosen):
    kinds = ["gtFine_color", "gtFine_instanceIds", "gtFine_labelIds", "gtFine_labelTrainIds"]
    save(tmp_path, {}, ["i/a_leftImg8bit.png", *(f"{folder}/a_{kind}.png" for kind in kinds)])
    [sample] = source = MaskFolder(tmp_path / "i", tmp_path / folder, ending=ending)
    assert (sample["mask"], source.problems, len(source.unread)) == (str(tmp_path / folder / f"a_{chosen}.png"), [], 3)


def test_any_ending_can_be_named(tmp_path):
    save(tmp_path, {}, ["a.jpg", "a_1stHO.png", "a_gt.png"])
    assert column(MaskFolder(tmp_path, tmp_path, ending="_1stHO"), "mask") == ["a_1stHO.png"]
    with pytest.raises(FileNotFoundError, match="end in '_2ndHO'"):
        MaskFolder(tmp_path, tmp_path, ending="_2ndHO")


def test_a_second_mask_is_not_passed_over(tmp_path):
    save(tmp_path, {}, ["a.png", "a_mask.png", "a_mask_1.png", "b.png", "b_mask.png"])
    assert "a_mask_1.png" in failures(MaskFolder(tmp_path, tmp_path))[0]


def test_splits_are_not_merged(tmp_path):
    save(tmp_path, {}, ["i/train/a.png", "i/valid/b.png", "m/train/a.png", "m/val/b.png"])
    assert column(MaskFolder(tmp_path / "i", tmp_path / "m", split="val"), "image") == ["b.png"]
    assert len(MaskFolder(tmp_path / "i", tmp_path / "m", split="all")) == 2
    with pytest.raises(ValueError, match="split="):
        MaskFolder(tmp_path / "i", tmp_path / "m")

"""Folders of masks."""

import pytest
from annotated import failures, save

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

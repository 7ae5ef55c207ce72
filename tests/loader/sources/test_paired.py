"""Files in several folders go together by their names, and never by their places in a list."""

import io

import numpy as np
import pytest
from pictures import encoded, write_files

import runflat
from runflat import transforms as T
from runflat.sources import MaskFolder, Paired


def png(value, dtype=np.uint8, size=(8, 12)):
    return encoded(np.full(size, value, dtype))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def named(dataset, root):
    samples = (dataset[n] for n in range(len(dataset)))
    return [[value.removeprefix(f"{root}/") for name, value in each.items() if name != "path"] for each in samples]


def test_a_file_with_no_partner_costs_its_own_sample(tmp_path, make_loader):
    files = {f"rgb/room/{n}.png": png(n) for n in range(6)} | {"depth/room/9.png": png(9)}
    files |= {f"depth/room/{n}.png": png(1000 * n, np.uint16) for n in (0, 2, 3, 5)}
    files |= {f"depth/room/{n}.npy": npy(np.full((8, 12), 1000 * n, np.uint16)) for n in (3, 4)}
    write_files(tmp_path, files)
    dataset = Paired(image=tmp_path / "rgb", depth=tmp_path / "depth")
    loader = make_loader(dataset, transform=[T.Fields(depth="map"), T.Decode()], max_failures=1.0)
    assert {(batch["image"].max(), batch["depth"].max()) for batch in loader} == {(n, 1000 * n) for n in (0, 2, 4, 5)}
    lacking, doubled = sorted(loader.quarantine, key=lambda failure: failure.index)
    assert "it has no depth" in str(lacking)
    assert "3.npy or" in str(doubled)
    assert ["9.png has no image" in problem for problem in dataset.problems] == [True]


@pytest.mark.parametrize(
    ("places", "names"),
    [
        ({"image": "LR/*x4.png", "hr": "HR"}, ["LR/{}x4.png", "HR/{}.png"]),
        ({"image": "rgb_*", "depth": "depth_*.*"}, ["rgb_{}.jpg", "depth_{}.png"]),
        ({"image": "", "depth": "*_depth"}, ["{}.png", "{}_depth.png"]),
        ({"image": "*.jpg", "depth": "*.png"}, ["{}.JPG", "{}.png"]),
        ({"image": "", "right": "right"}, ["{}.png", "right/{}.png"]),
        ({"image": "", "mask": "", "depth": "*.npy"}, ["{}.jpg", "{}_mask.png", "{}.npy"]),
    ],
)
def test_patterns_say_which_part_of_the_names_is_shared(tmp_path, places, names):
    expected = [[name.format(n) for name in names] for n in ("01", "02", "14")]
    write_files(tmp_path, {name: png(0) for row in expected for name in row})
    dataset = Paired(**{field: tmp_path / place for field, place in places.items()})
    assert (named(dataset, tmp_path), dataset.problems) == (expected, [])


@pytest.mark.parametrize(
    ("places", "words"),
    [
        ({"hr": "HR"}, "put \\* for the part"),
        ({"hr": "LR"}, "fits both"),
        ({"hr": "HR/*.jpg"}, "has no files for hr"),
        ({"hr": "*/*.png"}, "must have one"),
        ({"boxes": "HR"}, "meaning of its own"),
        ({}, "needs a further folder"),
    ],
)
def test_folders_that_cannot_be_matched_are_refused(tmp_path, places, words):
    write_files(tmp_path, {"LR/1x4.png": png(0), "HR/1.png": png(0)})
    with pytest.raises((ValueError, FileNotFoundError), match=words):
        Paired(tmp_path / "LR", **{field: tmp_path / place for field, place in places.items()})


def test_masks_are_found_and_read_as_in_a_mask_folder(tmp_path):
    files = {"left/a/1_leftImg8bit.png": png(0), "gt/classes.txt": b"road\ncar"}
    write_files(tmp_path, files | {f"gt/a/1_gtFine_{kind}.png": png(255) for kind in ("color", "labelIds")})
    ours, theirs = Paired(tmp_path / "left", mask=tmp_path / "gt"), MaskFolder(tmp_path / "left", tmp_path / "gt")
    assert (ours[0], ours.classes) == (theirs[0], ["road", "car"])
    assert (T.Decode()(ours[0])["mask"] == 1).all()


def test_a_mask_may_be_an_array_file(tmp_path):
    write_files(tmp_path, {"rgb/1.png": png(0), "ids/1.npy": npy(np.full((8, 12), 300))})
    assert (T.Decode()(Paired(tmp_path / "rgb", mask=tmp_path / "ids")[0])["mask"] == 300).all()


def test_a_loader_asks_for_the_roles_but_a_preview_needs_none(tmp_path, make_loader):
    write_files(tmp_path, {"rgb/1.png": png(0), "depth/1.png": png(900, np.uint16)})
    dataset = Paired(image=tmp_path / "rgb", depth=tmp_path / "depth")
    with pytest.raises(T.ChainError, match=r"Add T\.Fields\(depth="):
        make_loader(dataset, transform=T.Decode())
    assert runflat.preview(dataset, 1).width > 2 * 160

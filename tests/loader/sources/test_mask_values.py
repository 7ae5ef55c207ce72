"""What the pixels of masks stand for."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from annotated import PNG, save
from mask_files import BLACK, GREEN, RED, decoded_ids, ids_of, mask, palette_mask, saved, stripes
from PIL import Image

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import CSV, Concat, ListFile, MaskFolder, Subset

TWO, THREE = ["ground", "owl"], ["ground", "owl", "fox"]
ONE_BIT = saved(Image.fromarray(stripes(False, True, dtype=bool)))


def load(root, masks, files=None, **options):
    """Each mask is a file's content, or its values."""
    masks = {f"masks/{n:03}.png": each if isinstance(each, bytes) else mask(*each) for n, each in enumerate(masks)}
    save(root, masks | (files or {}), [name.replace("masks", "images") for name in masks])
    return MaskFolder(root / "images", root / "masks", **options)


def assert_ids(source, expected):
    """Text stands for an AnnotationError with those words."""
    for found, wanted in zip(ids_of(source), expected, strict=True):
        assert (isinstance(found, str) and wanted in found) if isinstance(wanted, str) else found == wanted


@pytest.mark.parametrize(
    ("classes", "masks", "expected"),
    [
        (TWO, [(0,), (255,), (0, 255), ONE_BIT], [[0], [1], [0, 1], [0, 1]]),
        (None, [(0,), (255,), (0, 255)], [[0], [255], [0, 255]]),
        (TWO, [(0, 255), (255,), (0, 1, 255)], [[0, 255], [255], [0, 1, 255]]),
        (None, [(0, 255), (255,), (0, 7)], [[0, 255], [255], [0, 7]]),
        (THREE, [(0, 255), (255,), (0, 2)], [[0, 255], [255], [0, 2]]),
        (TWO, [(0, 1), (0, 255)], [[0, 1], "values="]),
        (TWO, [(0, 255), (0, 1, 128, 255)], [[0, 1], "holds 128,"]),
        (TWO, [(0, 38, 75), (0, 1)], ["holds 38, 75,", [0, 1]]),
        (["owl"], [(0, 255), (0, 1)], ["background", "background"]),
        ([*map(str, range(300))], [mask(255, 299, dtype="u2"), mask(300, dtype="u2")], [[255, 299], "holds 300"]),
    ],
)
def test_a_value_means_the_same_in_every_mask(tmp_path, classes, masks, expected):
    assert_ids(load(tmp_path, masks, classes=classes), expected)


def test_a_mask_that_contradicts_the_others_costs_its_sample(tmp_path):
    source = load(tmp_path, [(0, 255), (0,)], classes=TWO)
    save(tmp_path, {"masks/001.png": mask(0, 1, 255)})
    assert_ids(source, [[0, 1], "other masks"])


def test_a_damaged_mask_does_not_stop_the_source(tmp_path):
    assert decoded_ids(load(tmp_path, [b"", PNG[:99], (0, 255)], classes=TWO)[2]) == [0, 1]


@pytest.mark.parametrize(
    ("values", "masks", "expected"),
    [
        ([0, 38, 75], [(75, 0), (38, 255), ((38,) * 3,), (RED,)], [[2, 0], "holds 255,", [1], "colours"]),
        ({0: 0, 255: 255}, [(0, 255)], [[0, 255]]),
        ({0: 2, 255: 1}, [(0, 255), ONE_BIT], [[2, 1], [2, 1]]),
        (np.array([BLACK, RED, GREEN]), [(GREEN, RED), (0,), ((1, 2, 3),)], [[2, 1], [0], "(1, 2, 3)"]),
        ({"#800000": 2, GREEN: 255}, [palette_mask([GREEN, RED], 0, 1), ((*RED, 255),)], [[255, 2], [2]]),
        ({(0, 0, 0, 0): 0, (0, 0, 0, 255): 1}, [((0, 0, 0, 0), (0, 0, 0, 255)), (BLACK,)], [[0, 1], [1]]),
        ({1000: 1, 65535: 255}, [mask(1000, 65535, dtype="u2")], [[1, 255]]),
    ],
)
def test_values_map_numbers_and_colours_to_ids(tmp_path, values, masks, expected):
    assert_ids(load(tmp_path, masks, classes=THREE, values=values), expected)


def test_any_colours_give_their_ids(tmp_path):
    random = np.random.default_rng(0)
    colours = np.unique(random.integers(0, 256, (400, 3), np.uint8), axis=0)
    ids = random.integers(0, len(colours), (48, 64))
    source = load(tmp_path, [saved(Image.fromarray(colours[ids]))], values=colours.tolist())
    assert np.array_equal(T.Decode()(source[0])["mask"], ids)


@pytest.mark.parametrize(
    "values", ["red", [], [0, 1], [0, 0, 1], [0, 1, RED], {0: 3}, {0: -1}, {0: "owl"}, {0.5: 0}, 5]
)
def test_values_that_cannot_be_meant_are_refused(tmp_path, values):
    with pytest.raises(ValueError, match=r"^values "):
        load(tmp_path, [(0,)], classes=THREE, values=values)


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return {name: self.dataset[index][name] for name in ("image", "mask")}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_meaning_goes_with_the_path(tmp_path, workers):
    first, second = load(tmp_path / "a", [(255,)], classes=TWO), load(tmp_path / "b", [(255,)], values={255: 0})
    dataset = pickle.loads(pickle.dumps(Wrapper(Subset(Concat([first, second]), [1, 0]))))
    sample = pickle.loads(pickle.dumps(dataset[1]))
    assert (decoded_ids(sample), Path(sample["mask"]).read_bytes()) == ([1], mask(255))
    with DataLoader(dataset, 2, transform=T.Decode(), num_workers=workers) as loader:
        assert next(iter(loader))["mask"][:, 0, 0].tolist() == [0, 1]
    with DataLoader(dataset, 2, num_workers=workers) as loader:
        assert next(iter(loader))["mask"] == [str(tmp_path / part / "masks/000.png") for part in "ba"]


def test_listed_masks_are_checked_against_their_own_classes_only(tmp_path):
    files = {"m.png": mask(0, 7), "list.txt": "a.png m.png", "t.csv": "image,mask,label\na.png,m.png,owl"}
    save(tmp_path, files, ["a.png"])
    assert_ids(ListFile(tmp_path / "list.txt", classes=THREE), ["holds 7,"])
    assert_ids(CSV(tmp_path / "t.csv", classes=THREE), [[0, 7]])


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("LabelMap.txt", "My labels\r\nground:0,0,0::\r\nowl:0,128,0:head,wing:\r\nfox: 128, 0, 0::", (GREEN, RED)),
        ("labelmap.txt", "ground:::\nowl:::\nfox:::", (RED, GREEN)),
        ("label_colors.txt", "0,0,0,ground\n\n0;128;0;owl\n128 0 0 fox", (GREEN, RED)),
        ("class_dict.csv", "Colours\nB;G;R;Name\n0;0;0;ground\n0;128;0;owl\n0;0;128;fox", (GREEN, RED)),
        ("class_dict.csv", "ground,0,0,0\nowl,0,128,0\nfox,128,0,0", (GREEN, RED)),
        ("classes.csv", "class,color\nground,#000000\nowl,#008000\nfox,#800000", (GREEN, RED)),
        ("class_dict.csv", "name,r,g,b\nground,0,0,0\nowl,0,128,0\nfox,128,0,0", (1, 2)),
        ("_classes.csv", "PIXEL VALUE\tCLASS\n2\tfox\n0\tground\n1\towl\n255\tvoid", (1, 2)),
        ("_classes.csv", "Pixel Value, Class\n0, ground\n128, owl\n255, fox", (128, 255)),
        ("classes.txt", "0: ground\n1: owl\n2: fox", (1, 2)),
        ("codes.txt", "Classes:\nground\nowl\nfox", (1, 2)),
        ("class_names.txt", "__ignore__\nground\nowl\nfox\n", (1, 2)),
    ],
)
def test_a_class_file_gives_names_and_values(tmp_path, name, text, values):
    black = BLACK if isinstance(values[0], tuple) else 0
    source = load(tmp_path, [(black,), (black, *values)], {name: text})
    assert (source.classes, ids_of(source)) == (THREE, [[0], [0, 1, 2]])


def test_ids_that_start_at_one_get_a_background(tmp_path):
    source = load(tmp_path, [(0, 2)], {"objectInfo150.txt": "Idx\tRatio\tName\n1\t0.2\twall\n2\t0.1\tcar, auto"})
    assert (source.classes, ids_of(source)) == (["background", "wall", "car, auto"], [[0, 2]])


def test_the_names_of_yolos_boxes_are_not_those_of_masks(tmp_path):
    assert ids_of(load(tmp_path, [(0, 2)], {"classes.txt": "owl\nfox", "labels/000.txt": ""})) == [[0, 2]]


@pytest.mark.parametrize(
    ("options", "classes", "ids"),
    [
        ({"classes": ["fox", "ant", "ground", "owl"]}, ["fox", "ant", "ground", "owl"], [2, 3, 0, 255]),
        ({"classes": ["ground", "Eule", "Fuchs"]}, ["ground", "Eule", "Fuchs"], [0, 1, 2, 255]),
        ({"values": {0: 0, 1: 1, 2: 1, 255: 0}}, [], [0, 1]),
    ],
)
def test_arguments_go_before_the_class_file(tmp_path, options, classes, ids):
    source = load(tmp_path, [(0, 1, 2, 255)], {"_classes.csv": "id,name\n0,ground\n1,owl\n2,fox"}, **options)
    assert (source.classes, ids_of(source)) == (classes, [ids])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,r,g,b\nground,0,0,0\nowl,0,0,0", "same colour"),
        ("name,r,g,b\nground,0,0,0\nowl,0,0", "csv:3: the row has 3 cells"),
        ("name,r,g,b\nground,0,0,0\nowl,0,0,256", "csv:3: .* neither"),
        ("ground,0,0\nowl,128,0,0\nfox,0,128,0", "csv:1: "),
        ("id,name\n0,ground\n0,owl", "same value"),
        ("name,shade\nground,dark", "no columns"),
        ("id,name\n0,ground\n1,owl\n2,fox", "Put them all in classes="),
        ("", "1 to 100,000 lines"),
        pytest.param("a\n" * 100_001, "1 to 100,000 lines", id="many lines"),
        pytest.param("a" * 1001, "at most 1,000 characters", id="long line"),
        pytest.param(" " * 10_000_001, "10,000,000 bytes", id="large"),
    ],
)
def test_a_class_file_that_does_not_settle_the_ids_is_refused(tmp_path, text, words):
    with pytest.raises(ValueError, match=words):
        load(tmp_path, [(BLACK, RED)], {"class_dict.csv": text}, classes=TWO)
    assert ids_of(MaskFolder(tmp_path / "images", tmp_path / "masks", TWO, [BLACK, RED])) == [[0, 1]]


@pytest.mark.parametrize(("stray", "result"), [((1, 255), "both 1 and 255"), ((0, 1), [0, 1])])
def test_one_mask_does_not_decide_what_255_means_in_the_others(tmp_path, stray, result):
    assert_ids(load(tmp_path, [stray] + [(0, 255)] * 9, classes=TWO), [result] + [[0, 1]] * 9)


def test_a_total_is_no_class(tmp_path):
    table = "name,r,g,b\nground,0,0,0\nowl,128,0,0\nfox,0,128,0\nTotal,128,128,0"
    assert load(tmp_path, [(BLACK, RED)], {"class_dict.csv": table}).classes == THREE

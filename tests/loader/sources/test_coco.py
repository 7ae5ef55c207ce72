import gc
import math
import pickle

import numpy as np
import pytest
from annotated import coco_json, coco_object, column, failures, save
from pycocotools import mask as codec

from runflat.sources import COCO
from runflat.transforms import AnnotationError

SQUARE = [[4, 4, 14, 4, 14, 14, 4, 14]]
PERSON = [{"id": 3, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]}]


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        return COCO(save(tmp_path, {"coco.json": text}, ["1.png", "2.png"]), tmp_path / "coco.json", **options)

    return load


def test_a_sample_has_corners_in_pixels_and_labels_from_zero(load, tmp_path):
    source = load(coco_json(coco_object(category_id=90), coco_object(image_id=2), coco_object(bbox=[0, 0, 4, 4])))
    assert (source.classes, source.category_ids) == (["cat", "ant"], [3, 90])
    assert column(source, "boxes") == [[[1, 2, 11, 22], [0, 0, 4, 4]], [[1, 2, 11, 22]]]
    assert column(source, "labels") == [[1, 0], [0]]
    sample = source[-1]
    assert tuple(sample) == source.fields
    assert [sample[name].dtype for name in ("boxes", "labels", "iscrowd")] == [np.float32, np.int64, bool]
    assert (sample["image_id"], sample["annotated_size"], sample["path"]) == (2, (48, 64), str(tmp_path / "2.png"))
    assert source.sample_facts == {"container": "dict", "stage": "encoded", "boxes": "xyxy"}


def test_changing_a_sample_leaves_the_index_alone(load):
    source = load(coco_json(coco_object()))
    source[0]["boxes"] += 1
    assert source[0]["boxes"].tolist() == [[1, 2, 11, 22]]


def test_an_image_without_objects_has_empty_arrays(load):
    source = load(coco_json(coco_object(segmentation=SQUARE), categories=PERSON), masks=True)
    shapes = [source[1][name].shape for name in ("boxes", "labels", "iscrowd", "masks", "keypoints")]
    assert shapes == [(0, 4), (0,), (0,), (0, 48, 64), (0, 3, 3)]
    assert source.counts["background"] == 1


def test_boxes_a_little_outside_are_clipped(load):
    assert column(load(coco_json(coco_object(bbox=[-2, -1, 68, 50]))), "boxes")[0] == [[0, 0, 64, 48]]


def test_a_box_with_no_area_is_dropped_with_its_other_fields(load, caplog):
    flat = coco_object(bbox=[5, 5, 0, 9], iscrowd=1, segmentation=[[0, 0, 9, 0, 9, 9]], keypoints=[9] * 9)
    beyond = flat | {"bbox": [64, 5, 1, 9]}
    good = coco_object(segmentation=SQUARE, keypoints=[5, 6, 2, 0, 0, 0, 7, 8, 1])
    source = load(coco_json(flat, good, beyond, categories=PERSON), masks=True)
    sample = source[0]
    assert (sample["iscrowd"].tolist(), sample["masks"].sum()) == ([False], 100)
    assert sample["keypoints"].tolist() == [[[5, 6, 2], [0, 0, 0], [7, 8, 1]]]
    assert (source.counts["boxes"], source.counts["dropped_boxes"]) == (1, 2)
    assert ["2 boxes with no area" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bbox": [1, math.nan, 3, 4]}, "finite"),
        ({"bbox": [1, 1e300, 3, 4]}, "finite"),
        ({"bbox": [20, 20, -5, 4]}, "reversed"),
        ({"bbox": [500, 20, 5, 4]}, "far outside the image of 64 x 48"),
        ({"bbox": [1, 2, 3]}, "x, y, width and height"),
        ({"bbox": [1, 2, None, 4]}, "None is not a number"),
        ({"bbox": None}, "bbox"),
        ({"category_id": 4}, "category 4"),
        ({"iscrowd": "some"}, "neither 0 nor 1"),
        ({"keypoints": [1, 2, 2]}, "for 3 points"),
        ({"keypoints": ["a"] * 9}, "for 3 points"),
        ({"keypoints": [math.nan, 1, 2] * 3}, "finite"),
        ({"segmentation": None}, "no segmentation"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd number"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e9]]}, "far outside"),
        ({"segmentation": [[1, 2, 3, 4, 5, math.nan]]}, "finite"),
        ({"segmentation": {"size": [64, 48], "counts": [3072]}}, "the image's are [48, 64]"),
        ({"segmentation": {"size": [48, 64], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [48, 64], "counts": "55"}}, "do not add up"),
        ({"segmentation": {"size": [48, 64], "counts": ""}}, "do not add up"),
        ({"segmentation": {"size": [48, 64], "counts": "PP35"}}, "do not add up"),
        ({"segmentation": {"size": [48, 64], "counts": "PP3P"}}, "cut short"),
        ({"segmentation": {"size": [48, 64], "counts": "5 5"}}, "not a compressed RLE"),
        ({"segmentation": "mask.png"}, "cannot be drawn"),
    ],
)
def test_a_bad_annotation_costs_its_image_and_is_named_by_id(load, changes, cause):
    bad = coco_object(**{"id": 77, "image_id": 2, "segmentation": SQUARE} | changes)
    found = failures(load(coco_json(coco_object(segmentation=SQUARE), bad, categories=PERSON), masks=True))
    assert list(found) == [1]
    assert "coco.json, annotation 77" in found[1]
    assert cause in found[1]


def test_an_annotation_of_an_unknown_image_is_reported(load, caplog):
    source = load(coco_json(coco_object(), coco_object(id=8, image_id=5)))
    assert not failures(source)
    assert ["annotation 8 of image 5" in problem for problem in source.problems] == [True]
    assert source.problems[0] in caplog.text


def test_ids_may_be_text_or_repeated(load):
    images = [{"id": "a", "file_name": ".\\1.png"}, {"id": 2, "file_name": "2.png"}]
    categories = [{"id": "10", "name": "ten"}, {"id": "9", "name": "nine"}]
    objects = [coco_object(image_id=image, category_id=kind) for image, kind in (("a", 10), ("2", "9"), (2.0, "10"))]
    source = load(coco_json(*objects, images=images, categories=categories))
    assert (source.classes, source.category_ids) == (["nine", "ten"], ["9", "10"])
    assert column(source, "labels") == [[1], [0, 1]]
    assert column(source, "image_id") == ["a", "2"]
    assert (column(source, "path"), source[0]["annotated_size"]) == (["1.png", "2.png"], (0, 0))


def test_images_that_share_an_id_are_not_guessed_at(load):
    images = [{"id": n, "file_name": name} for n, name in ((1, "1.png"), (2, "2.png"), (2, "3.png"), (4, None))]
    found = failures(load(coco_json(coco_object(), images=images)))
    assert ("share this id" in found[1], found[2], "no file_name" in found[3]) == (True, found[1], True)


def test_classes_pick_and_order_the_categories(load):
    source = load(coco_json(coco_object(), coco_object(category_id=90)), classes=["bee", "ant"])
    assert (column(source, "labels"), source.category_ids) == ([[1], []], [None, 90])
    assert source.counts["other_classes"] == 1


def test_categories_of_one_name_stay_apart_in_another_split(load):
    text = coco_json(coco_object(), categories=[{"id": 0, "name": "cat"}, {"id": 3, "name": "cat"}])
    assert column(load(text, classes=load(text).classes), "labels") == [[1], []]


def test_polygons_and_both_kinds_of_rle_give_the_same_mask(load):
    mask = np.zeros((48, 64), np.uint8, "F")
    mask[4:14, 4:14] = 1
    packed = {"size": [48, 64], "counts": codec.encode(mask)["counts"].decode()}
    runs = {"size": [48, 64], "counts": [4 * 48 + 4, *[10, 38] * 9, 10, 34 + 50 * 48]}
    shapes = (SQUARE, [[1, 1, 9, 9], *SQUARE], SQUARE[0], packed, runs)
    text = coco_json(*(coco_object(segmentation=shape, iscrowd=int(shape is runs)) for shape in shapes))
    sample = pickle.loads(pickle.dumps(load(text, masks=True)))[0]
    assert (sample["masks"].dtype, sample["masks"].shape) == (np.uint8, (5, 48, 64))
    assert (sample["masks"] == mask).all()
    assert sample["iscrowd"].tolist() == [False] * 4 + [True]
    assert len(load(text, masks=True, crowd=False)[0]["masks"]) == 4
    assert "masks" not in load(text)[0]


def test_a_compressed_rle_with_uneven_runs_gives_its_mask(load):
    mask = np.asfortranarray(np.random.default_rng(0).random((48, 64)) < np.linspace(-0.2, 1.2, 64), np.uint8)
    packed = {"size": [48, 64], "counts": codec.encode(mask)["counts"].decode()}
    assert (load(coco_json(coco_object(segmentation=packed)), masks=True)[0]["masks"] == mask).all()


def test_masks_take_the_size_of_an_image_that_has_none_written(load):
    text = coco_json(coco_object(segmentation=SQUARE), images=[{"id": 1, "file_name": "1.png"}])
    assert load(text, masks=True)[0]["masks"].shape == (1, 48, 64)


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["nose", "right_eye", "left_eye"], [(2, 1)]),
        (["LAnkle", "Neck", "RAnkle"], [(0, 2)]),
        (["paw 1 (l)", "paw 1 (r)", "tail"], [(0, 1)]),
        (["leg", "reg", "tail"], []),
        ([], None),
    ],
)
def test_keypoint_pairs_come_from_the_names(load, names, pairs):
    source = load(coco_json(coco_object(keypoints=[1] * 9), categories=[{"id": 3, "name": "a", "keypoints": names}]))
    assert (source.keypoint_pairs, source.sample_facts["keypoints"]) == (pairs, "present")
    assert source[0]["keypoints"].shape == (1, 3, 3)


@pytest.mark.parametrize(
    ("text", "options", "error", "words"),
    [
        (coco_json()[:-9], {}, ValueError, "not valid JSON.*line"),
        ("[]", {}, ValueError, "not a COCO dataset"),
        (coco_json(categories=[{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]), {}, ValueError, "two categories"),
        (coco_json(coco_object(image_id=9)), {}, AnnotationError, "No annotation belongs"),
        (coco_json(*(coco_object(image_id=n, bbox=None) for n in (1, 2))), {}, AnnotationError, "No sample"),
        (coco_json(coco_object(bbox=[0.1, 0.1, 0.5, 0.5])), {}, ValueError, "between 0 and 1"),
        (coco_json(coco_object()), {"masks": True}, ValueError, "no segmentations"),
        (coco_json(images=[{"id": 1, "file_name": "val/1.png"}]), {}, FileNotFoundError, "val/1.png"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_a_file_that_is_wholly_wrong_is_refused(load, text, options, error, words):
    with pytest.raises(error, match=words):
        load(text, **options)
    assert gc.isenabled()

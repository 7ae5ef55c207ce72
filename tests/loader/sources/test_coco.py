import gc
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from annotated import coco_json, coco_object, column, failures, save
from pycocotools import mask as codec

from runflat import DataLoader
from runflat import transforms as T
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
        ({"bbox": None, "segmentation": None}, "bbox"),
        ({"bbox": None, "segmentation": {"size": [48, 64], "counts": [5, 5]}}, "its segmentation gives none"),
        ({"bbox": [1, 2, 3, 4, 0.5]}, "a score or an angle"),
        ({"attributes": {"rotation": math.nan}, "segmentation": None}, "rotation is nan"),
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


def test_categories_of_one_name_are_one_class_unless_classes_tells_them_apart(load):
    categories = [{"id": 0, "name": "cat"}, {"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}]
    text = coco_json(*(coco_object(category_id=n, bbox=[n, 1, 9, 9]) for n in (0, 3, 4)), categories=categories)
    source = load(text)
    assert (source.classes, source.category_ids, column(source, "labels")[0]) == (["cat", "dog"], [0, 4], [0, 0, 1])
    assert column(load(text, classes=["cat", "cat (3)", "dog"]), "labels")[0] == [0, 1, 2]


def test_categories_of_one_name_under_two_supercategories_stay_apart(load):
    categories = [{"id": n, "name": "mouse", "supercategory": above} for n, above in ((1, "animal"), (3, "device"))]
    text = coco_json(coco_object(), categories=categories)
    assert load(text).classes == ["mouse", "mouse (3)"]
    assert column(load(text, classes=load(text).classes), "labels") == [[1], []]


def roboflow(root, *used, **more):
    categories = [{"id": n, "name": name, "supercategory": root} | more for n, name in ((1, "owl"), (2, "fox"))]
    categories.insert(0, {"id": 0, "name": root, "supercategory": "none"})
    return coco_json(*(coco_object(category_id=n) for n in used), categories=categories)


@pytest.mark.parametrize("root", ["owl", "fox", "animals"])
@pytest.mark.parametrize("used", [(1, 2), (2,), ()])
def test_roboflows_root_category_is_no_class_in_any_split(load, root, used):
    for source in load(roboflow(root, *used)), load(roboflow(root, *used), classes=["owl", "fox"]):
        assert (source.classes, source.category_ids, source.category_places) == (["owl", "fox"], [1, 2], [1, 2])
        assert column(source, "labels")[0] == [n - 1 for n in used]


def test_a_root_category_with_objects_needs_classes(load):
    with pytest.raises(ValueError, match=r"classes=\['animals', 'owl', 'fox'\]"):
        load(roboflow("animals", 0, 2))
    assert column(load(roboflow("animals", 0, 2), classes=["animals", "owl", "fox"]), "labels")[0] == [0, 2]
    assert column(load(roboflow("owl", 1, 2), classes=["owl", "owl (1)", "fox"]), "labels")[0] == [1, 2]


def test_roboflows_keypoints_keep_their_names_under_a_root_of_the_same_name(load):
    source = load(roboflow("owl", 1, keypoints=["beak", "left-wing", "right-wing"]))
    assert (source[0]["keypoints"].shape, source.keypoint_pairs) == ((1, 3, 3), [(1, 2)])


def test_a_turned_box_is_the_box_around_it(load):
    turned = coco_object(bbox=[10, 20, 40, 10], attributes={"rotation": 90.0, "occluded": False}, segmentation=[])
    drawn = turned | {"image_id": 2, "bbox": [4, 4, 10, 10], "segmentation": SQUARE, "attributes": {"rotation": 30}}
    source = load(coco_json(turned, drawn))
    assert column(source, "boxes") == [[[25, 5, 35, 45]], [[4, 4, 14, 14]]]


def test_what_samples_do_not_carry_is_listed(load, tmp_path):
    text = coco_json(coco_object(segmentation=SQUARE, attributes={"colour": "red"}, score=0.5), videos=[{"id": 1}])
    lines = "\n".join(load(text).unread)
    assert all(word in lines for word in ("'colour'", "'score'", "'videos'", "masks=True"))
    assert load(coco_json(coco_object(segmentation=SQUARE, area=1)), masks=True).unread == []
    assert str(tmp_path / "coco.json") in load(text).files()


@pytest.mark.parametrize("masks", [False, True])
def test_records_that_repeat_count_once(load, masks):
    images = [{"id": n, "file_name": name} for n, name in ((1, "1.png"), (2, "2.png"), (1, "1.png"), (7, "./1.png"))]
    first = coco_object(segmentation=SQUARE, area=100)
    same_box = first | {"segmentation": [[4, 4, 14, 4, 14, 14]], "area": 50}
    objects = [first, first | {"id": 2}, first | {"image_id": 7}, first | {"image_id": 7, "category_id": 90}, same_box]
    source = load(coco_json(*objects, first | {"image_id": 2}, images=images), masks=masks)
    assert (column(source, "path"), column(source, "image_id")) == (["1.png", "2.png"], [1, 2])
    assert (column(source, "labels"), source.counts["duplicates"]) == ([[0, 1, 0], [0]], 4)


def test_one_name_with_two_sizes_is_not_merged_in_silence(load):
    images = [{"id": n, "file_name": f"{min(n, 2)}.png", "width": 63 + n, "height": 48} for n in (1, 2, 3)]
    assert "another size" in failures(load(coco_json(coco_object(), images=images)))[1]


@pytest.mark.parametrize("bbox", [None, [], [0, 0, 0, 0]])
def test_a_missing_box_is_taken_from_the_segmentation(load, bbox):
    mask = np.zeros((48, 64), np.uint8, "F")
    mask[3:9, 20:50] = 1
    packed = {"size": [48, 64], "counts": codec.encode(mask)["counts"].decode()}
    shapes = ([*SQUARE, [20, 1, 30, 1, 30, 5]], packed, {"size": [48, 64], "counts": [40, 10, 3022]})
    source = load(coco_json(*(coco_object(bbox=bbox, segmentation=shape) for shape in shapes)))
    assert column(source, "boxes")[0] == [[4, 1, 30, 14], [20, 3, 50, 9], [0, 0, 2, 48]]


def test_an_object_to_ignore_is_a_crowd(load):
    text = coco_json(coco_object(ignore=1), coco_object(image_id=2, ignore=0))
    assert (column(load(text), "iscrowd"), column(load(text, crowd=False), "labels")) == ([[True], [False]], [[], [0]])


@pytest.mark.parametrize("folder", ["", "val2017"])
def test_lvis_names_its_images_by_url(tmp_path, folder):
    names = ["val2017/1.png", "train2017/2.png"]
    images = [{"id": n, "coco_url": f"http://example.invalid/{name}"} for n, name in enumerate(names, 1)]
    save(tmp_path, {"m": coco_json(coco_object(), images=images)}, names)
    assert [Path(each["path"]).resolve() for each in COCO(tmp_path / folder, tmp_path / "m")] == [
        (tmp_path / name).resolve() for name in names
    ]


@pytest.mark.parametrize("folder", ["", "images"])
@pytest.mark.parametrize(
    "start",
    ["images/", "images/1/", "images\\1/", "/data/upload/1/", "C:\\me\\", "../../media/1/", "/data/local-files/?d=x/"],
)
def test_label_studios_paths_lead_to_the_exported_images(tmp_path, folder, start):
    images, categories = [{"id": 0, "file_name": start + "x.png"}], [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}]
    text = coco_json(coco_object(image_id=0, category_id=0), images=images, categories=categories)
    source = COCO(save(tmp_path, {"m": text.replace("/", "\\/")}, ["images/x.png"]) / folder, tmp_path / "m")
    assert (source[0]["path"], source[0]["labels"].tolist()) == (str(tmp_path / "images/x.png"), [0])


def test_two_folders_of_another_machine_never_become_one_image(load):
    images = [{"id": n, "file_name": f"/gone/camera{n}/1.png"} for n in (1, 2)]
    with pytest.raises(FileNotFoundError, match="camera1"):
        load(coco_json(coco_object(), images=images))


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
        (["lwrist", "rwrist", "lip"], [(0, 1)]),
        (["leftear", "nose", "rightear"], [(0, 2)]),
        (["earleft", "earright", "leg"], [(0, 1)]),
        (["leg", "reg", "tail"], None),
        (["1", "2", "3"], None),
        (["left_eye", "right_eye", "left_ear"], None),
        (["left_eye", "right_eye", "right_eye"], None),
        (["left_eye", "right_eye", "FL", "FR"], None),
        ([], None),
    ],
)
def test_keypoint_pairs_come_from_the_names(load, names, pairs):
    categories = [{"id": 3, "name": "a", "keypoints": names}]
    source = load(coco_json(coco_object(keypoints=[1, 1, 1] * (len(names) or 3)), categories=categories))
    assert (source.keypoint_pairs, source.sample_facts["keypoints"]) == (pairs, "present")
    assert source[0]["keypoints"].shape == (1, len(names) or 3, 3)


def test_a_flip_is_refused_until_unknown_pairs_are_given(load):
    categories = [{"id": 3, "name": "a", "keypoints": ["new-point-0", "new-point-1"]}]
    source = load(coco_json(coco_object(keypoints=[2, 3, 2, 9, 3, 2]), categories=categories))
    with pytest.raises(T.ChainError, match="keypoint_pairs"):
        DataLoader(source, transform=[T.Decode(), T.RandomHorizontalFlip(1)], num_workers=0)
    with DataLoader(source, transform=[T.Decode(), T.RandomHorizontalFlip(1, [(0, 1)])], num_workers=0) as loader:
        first, second = next(iter(loader))["keypoints"][0][0, :, 0]
    assert second - first == 7


@pytest.mark.parametrize(
    ("text", "options", "error", "words"),
    [
        (coco_json()[:-9], {}, ValueError, "not valid JSON.*line"),
        ("[]", {}, ValueError, "not a COCO dataset"),
        ('[{"image_id": 1, "score": 0.5}]', {}, ValueError, "list of results"),
        (coco_json({"image_id": 1, "segments_info": []}), {}, ValueError, "panoptic"),
        (coco_json({"image_id": 1, "category_id": 0, "caption": "a cat"}), {}, ValueError, "captions"),
        (coco_json(coco_object(bbox_mode=0)), {}, ValueError, "bbox_mode"),
        (coco_json(coco_object(IsCrowd=1)), {}, ValueError, "'IsCrowd'"),
        (coco_json(coco_object()).replace('"annot', '"Annot'), {}, ValueError, "'Annotations'"),
        (coco_json(objects=[coco_object()]), {}, ValueError, "under 'objects'"),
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

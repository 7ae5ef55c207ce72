"""One mask of class ids from the outlines of objects."""

import numpy as np
import pytest
from annotated import coco_json, coco_object, save
from drawn import base64_png, cvat_image, cvat_shape, cvat_xml, labelme_json, labelme_shape

from runflat import sources
from runflat import transforms as T

# A label and the square from (a, a) to (b, b). Each lies on the one before.
SQUARES = [("cat", 0, 48), ("dog", 6, 42), ("cat", 12, 36), ("__ignore__", 18, 30), ("_background_", 21, 27)]
NAMES = ["_background_", "cat", "__ignore__", "dog"]
IDS = {"_background_": 0, "cat": 1, "dog": 2, "__ignore__": 255}


def corners(a, b):
    return [[a, a], [b, a], [b, b], [a, b]]


def painted(squares, ids=IDS):
    mask = np.zeros((48, 64), np.uint8)
    for name, a, b in squares:
        if name in ids:
            mask[a:b, a:b] = ids[name]
    return mask


def labelme(squares):
    shapes = [labelme_shape("polygon", corners(a, b), name, group_id=1) for name, a, b in squares]
    return {"1.json": labelme_json(*shapes, imagePath="1.png")}


def cvat(squares):
    shapes = [
        cvat_shape("polygon", name, points=";".join(f"{x},{y}" for x, y in corners(a, b)), group_id=1)
        for name, a, b in squares
    ]
    return {"annotations.xml": cvat_xml(cvat_image(*shapes, name="1.png"), labels=NAMES)}


def coco(squares, crowd=None, names=NAMES):
    objects = [
        coco_object(
            id=n,
            category_id=10 + names.index(name),
            bbox=[a, a, b - a, b - a],
            segmentation=[np.ravel(corners(a, b)).tolist()],
            iscrowd=int(name == crowd),
        )
        for n, (name, a, b) in enumerate(squares)
    ]
    categories = [{"id": 10 + n, "name": name} for n, name in enumerate(names)]
    images = [{"id": 1, "file_name": "1.png", "width": 64, "height": 48}]
    return {"coco.json": coco_json(*objects, categories=categories, images=images)}


def yolo(squares, names=NAMES):
    rows = [[names.index(name), *np.divide(corners(a, b), (64, 48)).ravel()] for name, a, b in squares]
    return {"1.txt": "\n".join(" ".join(map(str, row)) for row in rows), "classes.txt": "\n".join(names)}


def semantic(root, files, **options):
    return sources.open(save(root, files, ["1.png"]), masks="semantic", **options)


every_format = pytest.mark.parametrize("write", [labelme, cvat, coco, yolo])


@every_format
def test_shapes_are_drawn_in_the_order_of_their_file(tmp_path, write):
    source = semantic(tmp_path, write(SQUARES))
    sample = T.Decode()(source[0])
    assert source.classes == ["background", "cat", "dog"]
    assert set(source.fields) == set(sample)
    assert set(sample) - {"image_id"} == {"image", "mask", "path"}
    assert sample["mask"].dtype == np.uint8
    assert np.array_equal(sample["mask"], painted(SQUARES))


@every_format
def test_classes_choose_the_ids_and_must_start_with_the_background(tmp_path, write):
    source = semantic(tmp_path, write(SQUARES), classes=["background", "owl", "dog"])
    assert source.classes == ["background", "owl", "dog"]
    assert np.array_equal(source[0]["mask"], painted(SQUARES, {"_background_": 0, "dog": 2, "__ignore__": 255}))
    with pytest.raises(ValueError, match=r"Pass classes=\['background', 'cat', 'dog'\]"):
        sources.open(tmp_path, masks="semantic", classes=["cat", "dog"])


def test_crowds_are_ignored_and_categories_follow_the_classes(tmp_path):
    source = semantic(tmp_path, coco(SQUARES[:3], crowd="dog", names=["cat", "dog"]))
    assert np.array_equal(source[0]["mask"], painted(SQUARES[:3], IDS | {"dog": 255}))
    assert source.category_ids == [None, 10, 11]


def test_yolos_numbers_are_named_by_the_classes_after_the_background(tmp_path):
    files = {"1.txt": yolo(SQUARES[:3], ["cat", "dog"])["1.txt"]}
    source = semantic(tmp_path, files, classes=["background", "cat", "dog"])
    assert np.array_equal(source[0]["mask"], painted(SQUARES[:3]))


def test_splits_with_other_categories_get_the_same_ids(tmp_path):
    for split, names in {"train": ["cat"], "val": ["dog", "cat"]}.items():
        save(tmp_path / split, coco(SQUARES[: len(names)], names=names), ["1.png"])
    val = sources.open(tmp_path, "val", masks="semantic")
    assert val.classes == ["background", "cat", "dog"]
    assert np.array_equal(val[0]["mask"], painted(SQUARES[:2]))


def test_painted_shapes_are_drawn_but_not_their_boxes_points_or_flags(tmp_path):
    shapes = [
        labelme_shape("mask", [[6, 6], [11, 11]], mask=base64_png(np.ones((6, 6), np.uint8)), group_id=1),
        labelme_shape("rectangle", [[0, 0], [20, 20]], group_id=1),
        labelme_shape("point", [[30, 30]], "nose", group_id=1),
    ]
    source = semantic(tmp_path, {"1.json": labelme_json(*shapes, imagePath="1.png", flags={"night": True})})
    assert (source.classes, source.fields) == (["background", "cat"], ("image", "mask", "path"))
    assert np.array_equal(source[0]["mask"], painted([("cat", 6, 12)]))


def test_the_mask_is_padded_like_any_other(tmp_path, make_loader):
    steps = [T.Decode(), T.RandomCrop(64, pad_if_needed=True, mask_fill=255)]
    (batch,) = make_loader(semantic(tmp_path, labelme([])), batch_size=1, transform=steps, num_workers=0)
    assert np.bincount(batch["mask"].ravel())[[0, 255]].tolist() == [48 * 64, 16 * 64]


def test_what_a_mask_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match="256 classes with the background"):
        semantic(tmp_path, coco(SQUARES[:1], names=["cat", *map(str, range(254))]))
    with pytest.raises(ValueError, match='True, False or "semantic"'):
        sources.open(tmp_path, masks="instance")

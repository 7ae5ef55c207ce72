import re

import numpy as np
import pytest
from annotated import column, contents, failures, save
from drawn import cvat_image, cvat_shape, cvat_xml

from runflat.sources import CVAT, cvat

FACE = [cvat_shape("points", name, points=f"{x},{x + 1}") for name, x in (("left_eye", 3), ("right_eye", 9))]


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        return CVAT(save(tmp_path, {"annotations.xml": text}, ["images/a.png", "images/b.png"]), **options)

    return load


def test_each_kind_of_shape_gives_its_box_and_mask(load, tmp_path):
    front = {"xtl1": 10, "ytl1": 10, "xbl1": 10, "ybl1": 20, "xtr1": 20, "ytr1": 10, "xbr1": 20, "ybr1": 20}
    shapes = [
        cvat_shape(inside='<attribute name="colour">red</attribute>'),
        cvat_shape(label="dog", xtl=10, ytl=20, xbr=50, ybr=30, rotation="90.00"),
        cvat_shape("polygon", points="20.00,10.00;40.00,10.00;20.00,30.00"),
        cvat_shape("ellipse", cx=30, cy=24, rx=20, ry=5, rotation=90),
        cvat_shape("cuboid", **front, **{name.replace("1", "2"): x + 5 for name, x in front.items()}),
    ]
    source = load(cvat_xml(cvat_image(*shapes), cvat_image(name="b.png")), masks=True)
    boxes = [[1, 2, 11, 22], [25, 5, 35, 45], [20, 10, 40, 30], [25, 4, 35, 44], [10, 10, 25, 25]]
    assert (source.classes, column(source, "boxes")) == (["dog", "cat"], [boxes, []])
    assert column(source, "labels")[0] == [1, 0, 1, 1, 1]
    assert source[0]["masks"].sum((1, 2)).tolist() == pytest.approx([200, 400, 200, 314, 200], rel=0.06)
    assert ["'colour'" in source.unread[0], "cuboids" in source.unread[1]] == [True, True]
    assert str(tmp_path / "annotations.xml") in source.files()


def test_a_box_turns_clockwise(load):
    mask = load(cvat_xml(cvat_image(cvat_shape(xtl=10, ytl=22, xbr=50, ybr=26, rotation=45))), masks=True)[0]["masks"][
        0
    ]
    assert (mask[34, 40], mask[14, 40]) == (1, 0)


def test_a_painted_mask_comes_back_pixel_for_pixel(load):
    rng = np.random.default_rng(0)
    masks = np.zeros((30, 48, 64), np.uint8)
    masks[:, 5:9, 7:13] = rng.random((30, 4, 6)) < rng.random((30, 1, 1))
    masks[:, 6, 9] = 1
    shapes = []
    for mask in masks:
        runs = np.diff([0, *np.flatnonzero(np.diff(mask[5:9, 7:13].ravel(), prepend=0)), 24])
        shapes.append(cvat_shape("mask", rle=", ".join(map(str, runs)), left=7, top=5, width=6, height=4))
    sample = load(cvat_xml(cvat_image(*shapes)), masks=True)[0]
    assert np.array_equal(sample["masks"], masks)
    assert sample["boxes"].tolist() == [[x.min(), y.min(), x.max() + 1, y.max() + 1] for y, x in map(np.nonzero, masks)]


def test_a_group_is_one_object_and_zero_is_no_group(load):
    shapes = [cvat_shape(group_id=group, xbr=11 + n) for n, group in enumerate((0, 0, 2, 2))]
    assert column(load(cvat_xml(cvat_image(*shapes))), "boxes") == [[[1, 2, x, 22] for x in (11, 12, 14)]]


def test_a_skeleton_gives_keypoints_in_the_order_of_the_project(load):
    hidden = cvat_shape("points", "nose", points="60,40", outside=1)
    skeleton = cvat_shape("skeleton", inside=FACE[1].replace(">", ' occluded="1">', 1) + FACE[0] + hidden, group_id=1)
    images = cvat_image(skeleton), cvat_image(skeleton, cvat_shape(group_id=1), name="b.png")
    text = cvat_xml(*images, points=["nose", "left_eye", "right_eye"])
    source = load(text)
    assert (source.classes, source.keypoint_pairs) == (["dog", "cat"], [(1, 2)])
    assert column(source, "keypoints") == [[[[0, 0, 0], [3, 4, 2], [9, 10, 1]]]] * 2
    assert column(source, "boxes") == [[[3, 4, 9, 10]], [[1, 2, 11, 22]]]
    with pytest.raises(ValueError, match=r"no mask.*skip=\['skeleton'\]"):
        load(text, masks=True)


def test_points_in_an_objects_group_are_its_keypoints(load):
    points = cvat_shape("points", points=";".join(f"{x},5" for x in range(11)), group_id=3)
    assert load(cvat_xml(cvat_image(cvat_shape(group_id=3), points)))[0]["keypoints"][0, :, 0].tolist() == [*range(11)]


def test_lines_and_lone_points_are_refused_until_they_are_skipped(load):
    text = cvat_xml(cvat_image(cvat_shape(), cvat_shape("polyline", points="1,1;5,5"), *FACE))
    with pytest.raises(ValueError, match=r"skip=\['points', 'polyline'\]"):
        load(text)
    source = load(text, skip=["points", "polyline"])
    assert (column(source, "labels"), len(source.unread), "keypoints" in source.fields) == ([[1]], 2, False)


def test_tags_are_the_images_labels(load):
    cat, dog = cvat_shape("tag"), cvat_shape("tag", "dog")
    source = load(cvat_xml(cvat_image(cat), cvat_image(dog, name="b.png")))
    assert (column(source, "label"), source.fields) == ([1, 0], ("image", "label", "path"))
    text = cvat_xml(cvat_image(cat, dog), cvat_image(name="b.png"))
    with pytest.raises(ValueError, match="multi_label=True"):
        load(text)
    assert column(load(text, multi_label=True), "label") == [[1, 1], [0, 0]]


def test_a_projects_subsets_are_its_splits(tmp_path):
    images = [cvat_image(cvat_shape(), more=f'subset="{subset}"') for subset in ("Train", "Validation")]
    save(tmp_path, {"annotations.xml": cvat_xml(*images)}, ["images/Train/a.png", "images/Validation/a.png"])
    assert cvat.splits(str(tmp_path)) == ["Train", "Validation"]
    with pytest.raises(ValueError, match="split="):
        CVAT(tmp_path)
    assert column(CVAT(tmp_path / "annotations.xml", split="val"), "path") == ["images/Validation/a.png"]


def test_a_file_for_each_split_is_not_merged(tmp_path):
    files = {
        f"{split}.xml": cvat_xml(cvat_image(name=f"{split}.png", more='subset="default"')) for split in ("train", "val")
    }
    save(tmp_path, files, ["images/train.png", "images/val.png"])
    assert (cvat.splits(str(tmp_path)), column(CVAT(tmp_path, split="val"), "path")) == (
        ["train", "val"],
        ["images/val.png"],
    )


def test_frames_without_a_suffix_are_found_under_another_root(tmp_path):
    save(tmp_path, {"a.XML": cvat_xml(cvat_image(name="frame_0", more='subset="default"'))}, ["video/frame_0.PNG"])
    assert (cvat.splits(str(tmp_path)), column(CVAT(tmp_path, tmp_path / "video"), "path")) == ([], ["frame_0.PNG"])
    with pytest.raises(FileNotFoundError, match="root="):
        CVAT(tmp_path)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (cvat_shape(xtl="x"), "not a number"),
        (cvat_shape(label=""), "no label"),
        (cvat_shape(xtl=500, xbr=900), "far outside"),
        (cvat_shape("ellipse", cx=1), "no cy"),
        (cvat_shape("polygon", points="1,2;3"), "pairs"),
        (cvat_shape("mask", rle="1, 2", left=0, top=0, width=2, height=2), "do not add up"),
    ],
    ids=range(6),
)
def test_a_bad_shape_costs_its_image(load, shape, cause):
    found = failures(load(cvat_xml(cvat_image(cvat_shape()), cvat_image(shape, name="b.png"))))
    assert (list(found), "image 'b.png'" in found[1], cause in found[1]) == ([1], True, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (cvat_xml('<track id="0" label="cat"/>'), "CVAT for video.*CVAT for images"),
        (cvat_xml(), "no <image>"),
        (cvat_xml(cvat_image())[:-9], "cannot be read as XML"),
        ("<annotation/>", "starts with <annotation>"),
    ],
    ids=range(4),
)
def test_another_kind_of_file_is_refused(load, text, words):
    with pytest.raises(ValueError, match=words):
        load(text)


def test_the_case_of_tags_and_attributes_does_not_matter(load):
    text = cvat_xml(cvat_image(cvat_shape(rotation=10))).partition("\n")[2]
    upper = re.sub(r"</?\w+|\w+=", lambda match: match[0].upper(), text)
    assert contents(load(upper)) == contents(load(text))

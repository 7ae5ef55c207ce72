"""Datasets of masks as their makers and labelling tools arrange them."""

import os

import numpy as np
import pytest
from annotated import PNG, column, failures, save
from mask_files import BLACK, GREEN, RED, ids_of, mask, palette_mask

from runflat.sources import VOCSegmentation, mask_layouts

IDS, COLOURS = mask(0, 1, 2), mask(BLACK, RED, GREEN)
NAMES = ["ground", "owl", "fox"]
LABELMAP = "# label:color_rgb:parts:actions\nground:0,0,0::\nowl:128,0,0::\nfox:0,128,0::\n"
LABEL_COLORS = "0 0 0\tground\n128 0 0\t\towl\n0 128 0\tfox\n"
CLASS_DICT = "name,r,g,b\nground,0,0,0\nowl,128,0,0\nfox,0,128,0\n"
CLASSES = "Pixel Value, Class\n0, ground\n1, owl\n2, fox\n"
CITY = {f"gtFine/*/c/c_*_gtFine_{kind}.png": COLOURS for kind in ("color", "instanceIds", "labelTrainIds")} | {
    "gtFine/*/c/c_*_gtFine_labelIds.png": IDS,
    "gtFine/*/c/c_*_gtFine_polygons.json": "{}",
}
VOC = {"JPEGImages/*.jpg": PNG, "ImageSets/Segmentation/*.txt": "*\n"}
LAYOUTS = {
    "Cityscapes": CITY | {"leftImg8bit/*/c/c_*_leftImg8bit.png": PNG},
    "CVAT's Cityscapes": CITY | {"imgsFine/leftImg8bit/*/c/c_*_leftImg8bit.png": PNG, "label_colors.txt": LABEL_COLORS},
    "CamVid": {"*/a.png": PNG, "*_labels/a_L.png": COLOURS, "class_dict.csv": CLASS_DICT},
    "SegNet's CamVid": {"*/a.png": PNG, "*annot/a.png": IDS},
    "CVAT's CamVid": {
        "*/a.jpg": PNG,
        "*annot/a.png": COLOURS,
        "label_colors.txt": LABEL_COLORS,
        "*.txt": "/*/a.jpg *annot/a.png\n",
    },
    "Roboflow": {"*/a_jpg.rf.0f.jpg": PNG, "*/a_jpg.rf.0f_mask.png": IDS, "*/_classes.csv": CLASSES},
    "splits below": {"images/*/a.jpg": PNG, "annotations/*/a.png": IDS},
    "splits above": {"*/Images/a.JPG": PNG, "*/Masks/a.PNG": IDS, "classes.txt": "ground\nowl\nfox"},
    "splits in front": {"*_images/a.jpg": PNG, "*_masks/a_mask.png": IDS},
    "splits in lists": {"images/*.jpg": PNG, "masks/*.png": IDS, "*.txt": "images/*.jpg masks/*.png"},
    "MMSegmentation": {"img_dir/*/a.jpg": PNG, "ann_dir/*/a.png": IDS},
    "VOC": VOC | {"SegmentationClass/*.png": palette_mask([RED, GREEN, BLACK], 0, 1, 2)},
    "CVAT's VOC": VOC | {"SegmentationClass/*.png": COLOURS, "SegmentationObject/*.png": IDS, "labelmap.txt": LABELMAP},
}


def for_splits(files, *splits):
    return {
        name.replace("*", split): data.replace("*", split) if isinstance(data, str) else data
        for name, data in files.items()
        for split in splits
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_split_of_a_layout_is_read_whole(tmp_path, layout):
    files = for_splits(LAYOUTS[layout], "train", "valid")
    root = str(save(tmp_path, files))
    assert mask_layouts.splits(root) == ["train", "valid"]
    parts = [mask_layouts.read(root, split) for split in ("train", "val")]
    has_names = any("ground" in data for data in files.values() if isinstance(data, str))
    for part, split in zip(parts, ("train", "valid"), strict=True):
        assert (ids_of(part), part.classes, part.problems) == ([[0, 1, 2]], NAMES if has_names else [], [])
        assert split in os.path.relpath(part[0]["mask"], root)
    assert {os.path.relpath(file, root) for part in parts for file in part.files()} == set(files)
    with pytest.raises(ValueError, match="split="):
        mask_layouts.read(root, "")


@pytest.mark.parametrize(
    "files",
    [
        {"images/x/a.jpg": PNG, "masks/x/a.png": IDS, "labels/x/a.png": COLOURS},
        {"a.jpg": PNG, "a_mask.png": IDS},
        {"patient/a.tif": PNG, "patient/a_mask.tif": IDS},
        {"701_StillsRaw_full/a.png": PNG, "LabeledApproved_full/a_L.png": COLOURS, "label_colors.txt": LABEL_COLORS},
        {"JPEGImages/a.jpg": PNG, "JPEGImages/b.jpg": PNG, "SegmentationClass/a.png": IDS},
    ],
)
def test_a_layout_may_have_no_splits(tmp_path, files):
    root = str(save(tmp_path, files))
    assert (mask_layouts.splits(root), ids_of(mask_layouts.read(root, ""))) == ([""], [[0, 1, 2]])


@pytest.mark.parametrize(
    "names",
    [
        ["cat/a.png", "dog/a.png"],
        ["face/a.png", "face_mask/a.png", "mask/a.png"],
        ["train/mask/a.png", "train/no_mask/a.png", "val/mask/a.png"],
        ["people/face.jpg", "people/face_mask.jpg"],
        ["eyes/a_L.png", "eyes/a_R.png"],
        ["images/train/a.png", "labels/train/a.txt"],
        ["JPEGImages/a.png", "Annotations/a.xml"],
    ],
)
def test_other_datasets_have_no_masks(tmp_path, names):
    assert mask_layouts.splits(str(save(tmp_path, {}, names))) == []


def test_a_split_without_masks_is_none(tmp_path):
    save(tmp_path, {"masks/val2017/a.png": IDS}, ["images/val2017/a.png", "images/test2017/a.png"])
    assert mask_layouts.splits(str(tmp_path)) == ["val2017"]


def test_label_studios_brush_masks_are_named_as_unsupported(tmp_path):
    root = str(save(tmp_path, {"task-1-annotation-1-by-1-tag-owl-0.png": IDS}))
    with pytest.raises(ValueError, match=r"Label Studio.*not supported.*COCO"):
        mask_layouts.read(root, *mask_layouts.splits(root))


def test_files_that_samples_do_not_carry_are_named(tmp_path):
    save(tmp_path, for_splits(LAYOUTS["CVAT's VOC"], "default"))
    assert VOCSegmentation(tmp_path).unread == ["SegmentationObject: 1 masks of single objects"]


@pytest.mark.parametrize("labelmap", [{}, {"labelmap.txt": LABELMAP}])
def test_the_border_of_vocs_objects_is_ignored(tmp_path, labelmap):
    colours = np.zeros((256, 3), np.uint8)
    colours[[1, 2, 255]] = RED, GREEN, (224, 224, 192)
    save(tmp_path, {"SegmentationClass/a.png": palette_mask(colours, 0, 255, 2)} | labelmap, ["JPEGImages/a.jpg"])
    assert ids_of(VOCSegmentation(tmp_path)) == [[0, 255, 2]]


@pytest.mark.parametrize("text", ["a 1\nx/b\n", "Name\r\na 1.jpg\r\n\r\nx\\b.jpg", '"a 1",\nJPEGImages/x/b.jpg;m\na 1'])
def test_a_list_chooses_the_images(tmp_path, text):
    files = {f"segmentationclass/{name}.png": IDS for name in ("a 1", "c", "x/b")}
    save(
        tmp_path, files | {"imagesets/segmentation/Val.TXT": text}, [f"jpegimages/{n}.jpg" for n in ("a 1", "c", "x/b")]
    )
    assert column(VOCSegmentation(tmp_path, "val"), "image") == ["a 1.jpg", "x/b.jpg"]


def test_a_listed_image_that_is_missing_costs_one_sample(tmp_path):
    save(tmp_path, {"SegmentationClass/a.png": IDS, "mine.txt": "a\nb\n"}, ["JPEGImages/a.jpg"])
    [message] = failures(VOCSegmentation(tmp_path, tmp_path / "mine.txt")).values()
    assert "mine.txt:2: no image" in message


def test_an_export_without_images_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="Save images"):
        VOCSegmentation(save(tmp_path, {"SegmentationClass/a.png": IDS}))


def test_vocs_lists_may_overlap_and_leave_images_out(tmp_path):
    lists = {"train": "a\nunlabelled", "val": "b", "trainval": "a\nb"}
    files = {f"ImageSets/Segmentation/{name}.txt": text for name, text in lists.items()}
    files |= {f"SegmentationClass/{name}.png": IDS for name in "abc"}
    root = str(save(tmp_path, files, [f"JPEGImages/{name}.jpg" for name in (*"abc", "unlabelled")]))
    assert mask_layouts.splits(root) == ["train", "val"]
    assert [len(mask_layouts.read(root, split)) for split in ("train", "trainval", "all")] == [1, 2, 3]
    assert "c.png, are in no list" in VOCSegmentation(root, "val").problems[0]


@pytest.mark.parametrize(("classes", "ground"), [(None, 0), (["owl", "fox", "ground"], 2)])
def test_an_image_that_cvat_lists_without_a_mask_is_background(tmp_path, classes, ground):
    files = {f"ImageSets/Segmentation/{name}.txt": text for name, text in {"train": "a\nempty", "test": "new"}.items()}
    files |= {"SegmentationClass/a.png": COLOURS, "labelmap.txt": LABELMAP}
    save(tmp_path, files, [f"JPEGImages/{name}.jpg" for name in ("a", "empty", "new", "unlisted")])
    for split in ("train", "all"):
        source = VOCSegmentation(tmp_path, split, classes)
        assert (column(source, "image"), ids_of(source)[1]) == (["a.jpg", "empty.jpg"], [ground])
        assert all(map(os.path.isfile, [*source.files(), *source.reads(1)]))

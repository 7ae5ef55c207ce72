"""One odd line, record or file changes no label of the others."""

import json

import pytest
from annotated import failures, save

from runflat import sources
from runflat.sources import COCO, VOC, YOLO, LabelMe, ListFile, MaskFolder
from runflat.transforms import AnnotationError

ROW = "1 .5 .5 .2 .2"
NAMES = ["ground", "owl", "fox"]


def classes_of(reader, root, text):
    if reader is YOLO:
        save(root, {"classes.txt": text, "labels/a.txt": ROW}, ["images/a.png"])
        return YOLO(root).classes
    if reader is ListFile:
        save(root, {"classes.txt": text, "boxes.txt": "a.png 1,1,9,9,1"}, ["a.png"])
        return ListFile(root / "boxes.txt").classes
    save(root, {"classes.txt": text}, ["images/a.png", "masks/a.png"])
    return MaskFolder(root / "images", root / "masks").classes


@pytest.mark.parametrize("reader", [YOLO, ListFile, MaskFolder])
@pytest.mark.parametrize(
    "text",
    [
        "class_name\nground\nowl\nfox",
        "Seen in the wood:\nground\nowl\nfox",
        "ground\n\nowl\n\nfox",
        "ground, owl, fox",
        "['ground', 'owl', 'fox']",
        "2: fox\n0: ground\n1: owl",
        "0: ground\n\n1: owl\n2: fox",
    ],
)
def test_names_keep_their_numbers_however_they_are_listed(tmp_path, reader, text):
    assert classes_of(reader, tmp_path, text) == NAMES


@pytest.mark.parametrize("reader", [YOLO, ListFile, MaskFolder])
@pytest.mark.parametrize("first", ["Wildlife survey\n", "price labels", "Animals"])
def test_a_line_that_may_be_a_title_is_refused_until_lines_are_numbered(tmp_path, reader, first):
    with pytest.raises(ValueError, match="may be a title"):
        classes_of(reader, tmp_path, f"{first}\nowl\nfox")
    assert classes_of(reader, tmp_path, f"0: {first}\n1: owl\n2: fox") == [first.strip(), "owl", "fox"]


@pytest.mark.parametrize("text", ["category\nowl\nfox", "labels\nowl"])
def test_a_word_that_heads_a_column_is_not_taken_for_a_class(tmp_path, text):
    with pytest.raises(ValueError, match="may be a title"):
        classes_of(YOLO, tmp_path, text)


@pytest.mark.parametrize("names", [["Background", "owl", "fox"], ["Owls", "Foxes", "hares"]])
def test_capitals_that_mark_no_title_are_kept(tmp_path, names):
    assert classes_of(YOLO, tmp_path, "\n".join(names)) == names


@pytest.mark.parametrize("row", [f"{ROW}0 .7 .6 .1 .3", f"{ROW} 1 .7 .6 .1 .3 0 .4 .8 .2 .1"])
def test_boxes_that_share_a_line_are_not_taken_for_a_polygon(tmp_path, row):
    files = {"a.txt": row, "b.txt": f"{ROW}\n0 .5 .5 .1 .1", "c.txt": "0 .2 .2 .4 .2 .4 .4 .2 .4"}
    save(tmp_path, files, ["a.png", "b.png", "c.png"])
    assert {index: "several boxes" in text for index, text in failures(YOLO(tmp_path)).items()} == {0: True}
    assert len(YOLO(tmp_path, rows="polygon")[0]["boxes"]) == 1


def test_a_table_of_one_class_folder_does_not_hide_the_classes(tmp_path):
    save(tmp_path, {"checked.csv": "image\nowl/1.png\nowl/2.png"}, ["owl/1.png", "owl/2.png", "fox/1.png"])
    with pytest.raises(ValueError, match="format='folder'"):
        sources.open(tmp_path)
    assert [len(sources.open(tmp_path, format=name)) for name in ("folder", "csv")] == [3, 2]


def test_one_pose_among_boxes_costs_its_image(tmp_path):
    files = {"a.txt": f"{ROW} .5 .5 2 .45 .55 2", "b.txt": ROW, "c.txt": ROW}
    save(tmp_path, files, ["a.png", "b.png", "c.png"])
    source = YOLO(tmp_path)
    with pytest.raises(AnnotationError, match='rows="box"'):
        source[0]
    assert source[1]["boxes"].tolist() == YOLO(tmp_path, rows="box")[0]["boxes"].tolist()


def test_a_category_may_be_named_with_the_number_0(tmp_path):
    content = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": n + 1, "name": n} for n in (0, 1)]}
    save(tmp_path, {"c.json": json.dumps(content)}, ["a.png"])
    assert COCO(tmp_path, tmp_path / "c.json").classes == ["0", "1"]


def test_boxes_under_another_tag_are_not_taken_for_background(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox>"
    save(tmp_path, {"a.xml": f"<annotation><item><name>owl</name>{box}</item></annotation>"}, ["a.png"])
    with pytest.raises(AnnotationError, match="no <object>"):
        VOC(tmp_path)


def labelme(label):
    shape = {"label": label, "shape_type": "rectangle", "points": [[1, 1], [3, 3]]}
    return json.dumps({"imagePath": "1.png", "shapes": [shape]})


@pytest.mark.parametrize("stray", ["a/1.json", "b/1 - Copy.json"])
def test_a_stray_labelme_file_does_not_take_the_image_of_another(tmp_path, stray):
    save(tmp_path, {stray: labelme("fox"), "b/1.json": labelme("owl")}, ["b/1.png"])
    source = LabelMe(tmp_path)
    with pytest.raises(AnnotationError):
        source[0]
    assert source.classes[source[1]["labels"][0]] == "owl"


def test_a_labelme_file_whose_image_was_deleted_does_not_take_a_namesake(tmp_path):
    save(tmp_path, {"a/1.json": labelme("fox")}, ["a/2.png", "b/1.png"])
    with pytest.raises(AnnotationError, match="is missing"):
        LabelMe(tmp_path)


def test_labelme_files_find_their_namesakes_in_parallel_folders(tmp_path):
    files = {f"notes/{day}/1.json": labelme(day) for day in ("mon", "tue", "wed")}
    source = LabelMe(save(tmp_path, files, ["photos/mon/1.png", "photos/tue/1.png"]))
    assert list(failures(source)) == [2]
    assert [source.key(index) for index in (0, 1)] == [f"{tmp_path}/photos/{day}/1.png" for day in ("mon", "tue")]

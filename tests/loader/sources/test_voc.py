import os

import pytest
from annotated import column, failures, save, voc_object, voc_xml

from runflat.sources import VOC
from runflat.sources.voc import splits

CAT, DOG = voc_xml(voc_object("cat")), voc_xml(voc_object("dog"))


def beside(root, text):
    """This file as b.xml, after a good one."""
    return VOC(save(root, {"a.xml": CAT, "b.xml": text}, ["a.png", "b.png"]))


def standard(root, split_text):
    files = {"Annotations/a1.xml": CAT, "Annotations/b 2.xml": DOG, "ImageSets/Main/val.txt": split_text}
    return save(root, files, ["JPEGImages/a1.jpg", "JPEGImages/b 2.jpg", "SegmentationClass/a1.png"])


@pytest.mark.parametrize(("images", "xmls"), [("JPEGImages", "Annotations"), ("images", "annots"), ("x", "x")])
def test_xml_files_find_their_images(tmp_path, images, xmls):
    files = {f"{xmls}/a.xml": DOG, f"{xmls}/b.1.XML": CAT}
    source = VOC(save(tmp_path, files, [f"{images}/{name}" for name in ("a.png", "b.1.JPG", "c.png")]))
    assert column(source, "image") == [f"{images}/a.png", f"{images}/b.1.JPG"]
    assert (source.classes, column(source, "labels")) == (["cat", "dog"], [[1], [0]])
    assert column(source, "boxes")[0] == [[1, 2, 30, 40]]
    assert (source[0]["annotated_size"], source.counts["unannotated"]) == ((48, 64), 1)


@pytest.mark.parametrize("line", ["b 2", "b 2  1", "b 2.jpg", "JPEGImages\\b 2.jpg Annotations\\b 2.xml", "id\nb 2"])
def test_a_split_keeps_the_class_numbers_of_the_whole(tmp_path, line):
    source = VOC(standard(tmp_path, line), "val")
    assert (column(source, "image"), column(source, "labels")) == (["JPEGImages/b 2.jpg"], [[1]])


def test_a_split_may_be_a_folder_with_the_names_of_another(tmp_path):
    files = {"train/annots/1.xml": CAT, "val/annots/1.xml": DOG}
    source = VOC(save(tmp_path, files, ["train/images/1.png", "val/images/1.png"]), "val")
    assert (column(source, "image"), column(source, "labels")) == (["val/images/1.png"], [[1]])


def test_a_line_of_a_split_that_names_no_file_costs_one_sample(tmp_path):
    source = VOC(standard(tmp_path, "c3\na1\n"), "val")
    assert (len(source), source.key(0)) == (2, str(tmp_path / "ImageSets/Main/val.txt:1"))
    assert "no XML file is named 'c3'" in failures(source)[0]


def test_classes_leave_other_objects_out(tmp_path, caplog):
    source = VOC(standard(tmp_path, ""), classes=["bird", "dog"])
    assert column(source, "labels") == [[], [1]]
    assert (source.counts["other_classes"], source.counts["background"]) == (1, 1)
    assert "not in classes" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        voc_xml(voc_object(), head=""),
        voc_xml(voc_object(), head="<size><width>0</width><height>0</height></size>"),
        voc_xml(voc_object(), "<object/>", head="<filename/><size><width/><height>Unspecified</height></size>"),
        voc_xml(voc_object(more="<difficult>Unspecified</difficult><pose>Unspecified</pose>")),
        voc_xml(voc_object(more="<difficult/><truncated></truncated>")),
        voc_xml(voc_object(" cat\n", ("1.0", " 2 ", "3e1", "40,0"))),
        voc_xml(voc_object(more=voc_object("head", (3, 3, 9, 9)).replace("object", "part"))),
        voc_xml(voc_object(), head="<filename>a.png</filename>"),
        "\n<?xml version='1.0'?>" + CAT.replace("<annotation>", "<annotation xmlns='urn:x' verified='yes'>"),
    ],
    ids=["no-size", "zero-size", "empty", "unspecified", "no-flag", "floats", "part", "filename", "namespace"],
)
def test_what_labelling_tools_write_is_loaded(tmp_path, text):
    source = beside(tmp_path, text)
    assert (source.classes, column(source, "image")) == (["cat"], ["a.png", "b.png"])
    assert (column(source, "boxes")[1], column(source, "difficult")[1]) == ([[1, 2, 30, 40]], [False])


def test_a_dropped_box_takes_its_flag_along(tmp_path):
    hard = voc_object(box=(-1, 0, 65, 9), more="<difficult>1</difficult>")
    source = beside(tmp_path, voc_xml(voc_object(box=(5, 5, 5, 5)), hard))
    assert (column(source, "boxes")[1], column(source, "difficult")[1]) == ([[0, 0, 64, 9]], [True])


def test_without_a_size_boxes_are_left_for_decode_to_judge(tmp_path):
    sample = beside(tmp_path, voc_xml(voc_object(box=(-90, -90, -80, -80)), head=""))[1]
    assert (sample["annotated_size"], sample["boxes"].tolist()) == ((0, 0), [[-90, -90, -80, -80]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CAT[:-20], "line 3"),
        ("", "cannot be read as XML"),
        (b"<annotation>" + bytes(range(256)), "not text"),
        ("<html></html>", "<html>"),
        (voc_xml(voc_object(), voc_object(box=(30, 2, 1, 40))), "object 2: the box (30, 2, 1, 40) is reversed"),
        (voc_xml(voc_object(box=(1, 2, "nan", 40))), "finite"),
        (voc_xml(voc_object(box=(1, 2, 300, 400))), "far outside"),
        (voc_xml(voc_object(box=(1, "", 30, 40))), "ymin> is missing or empty"),
        (voc_xml(voc_object("")), "<name> is missing or empty"),
    ],
    ids=range(9),
)
def test_a_broken_file_costs_one_sample(tmp_path, text, cause):
    found = failures(beside(tmp_path, text))
    assert list(found) == [1]
    assert str(tmp_path / "b.xml") in found[1]
    assert cause in found[1]


def test_a_bad_number_renumbers_no_class(tmp_path):
    assert beside(tmp_path, voc_xml(voc_object("ant", (1, 2, "x", 4)))).classes == ["ant", "cat"]


def test_a_missing_or_ambiguous_image_costs_one_sample(tmp_path):
    stale = voc_xml(voc_object(), head="<filename>a.png</filename>")
    found = failures(VOC(save(tmp_path, {"a.xml": CAT, "b.xml": stale, "c.xml": CAT}, ["a.png", "c.png", "c.jpg"])))
    assert ("no image" in found[1], "c.jpg or c.png" in found[2], len(found)) == (True, True, 2)


def test_the_filename_tag_counts_where_no_names_match(tmp_path):
    text = voc_xml(voc_object(), head="<filename>C:\\photos\\a.png</filename>")
    assert column(VOC(save(tmp_path, {"0001.xml": text}, ["a.png"])), "image") == ["a.png"]


def test_a_wrong_root_or_split_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"split 'test'. Its splits: \['val'\]"):
        VOC(standard(tmp_path, "x1"), "test")
    with pytest.raises(ValueError, match="names none of the XML files"):
        VOC(tmp_path, "val")
    with pytest.raises(FileNotFoundError, match="has no XML files"):
        VOC(tmp_path / "JPEGImages")


def test_frames_of_the_same_name_find_the_image_of_their_own_video(tmp_path):
    videos = [f"{split}/video{number}" for split in ("train", "val") for number in range(3)]
    files = {f"xml/{video}/0.xml": voc_xml(voc_object(video)) for video in videos}
    source = VOC(save(tmp_path, files, [f"frames/{video}/0.png" for video in videos]), "all")
    assert column(source, "image") == [f"frames/{source.classes[label]}/0.png" for [label] in column(source, "labels")]


def listed(root, lists):
    files = {f"Annotations/{name}.xml": CAT for name in ("a1", "b2", "c3")}
    return save(root, files | lists, [f"JPEGImages/{name}.png" for name in ("a1", "b2", "c3", "d4")])


@pytest.mark.parametrize("folder", ["ImageSets/Main/", "imagesets/main/", "ImageSets/", ""])
def test_several_lists_are_never_merged_unasked(tmp_path, folder):
    lists = {"train.txt": "a1", "Validation.TXT": "b2", "trainval.txt": "a1\nb2", "test.txt": ""}
    lists |= {"cat_train.txt": "a1  1", "cat_val.txt": "b2 -1"} if folder else {}
    lists = {folder + name: text for name, text in lists.items()}
    assert splits(str(listed(tmp_path, lists))) == ["train", "Validation"]
    with pytest.raises(ValueError, match=r'Choose one with split=.*"all"'):
        VOC(tmp_path)
    source = VOC(tmp_path, "val")
    assert column(source, "image") == ["JPEGImages/b2.png"]
    files = {os.path.relpath(path, tmp_path) for path in source.files()}
    assert files == {*lists, "Annotations/b2.xml", "JPEGImages/b2.png"}
    assert ["c3.xml, are in none of the splits" in problem for problem in source.problems] == [True]
    assert source.unread == ["1 images with no XML file, such as JPEGImages/d4.png"]
    assert (len(VOC(tmp_path, "all")), len(VOC(tmp_path, "trainval"))) == (3, 2)


@pytest.mark.parametrize(
    ("folders", "found"),
    [(["test", "train", "valid"], ["train", "valid", "test"]), (["bus", "train"], []), (["x/Train"], ["Train"])],
)
def test_folders_are_splits_unless_they_are_classes(tmp_path, folders, found):
    save(tmp_path, {f"{folder}/a.xml": CAT for folder in folders}, [f"{folder}/a.png" for folder in folders])
    assert splits(str(tmp_path)) == found
    assert [len(VOC(tmp_path, split)) for split in found] == [1] * len(found)
    if found[1:]:
        with pytest.raises(ValueError, match="Choose one"):
            VOC(tmp_path)
    else:
        assert len(VOC(tmp_path)) == len(folders)


def test_the_lists_of_several_years_name_their_own_files(tmp_path):
    for year, text in (("VOC2007", "a1"), ("VOC2012", "b 2")):
        standard(tmp_path / year, text)
    assert column(VOC(tmp_path, "val"), "image") == ["VOC2007/JPEGImages/a1.jpg", "VOC2012/JPEGImages/b 2.jpg"]


ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROTATED = "<robndbox><cx>30</cx><cy>15</cy><w>20</w><h>10</h><angle>1.570796</angle></robndbox>"
POLYGON = "<polygon><x1>25</x1><y1>5</y1><x2>35</x2><y2>9</y2><x3>30</x3><y3>25</y3></polygon>"


@pytest.mark.parametrize(
    "text",
    [
        voc_object(box=(20, 10, 40, 20), more=ROTATION),
        voc_object(box=(25, 5, 35, 25), more=POLYGON),
        *(f"<object><name>cat</name>{shape}</object>" for shape in (ROTATED, POLYGON, ROTATED.upper())),
    ],
    ids=["cvat", "roboflow", "rolabelimg", "polygon", "capitals"],
)
def test_other_shapes_give_the_box_around_them(tmp_path, text):
    assert column(beside(tmp_path, voc_xml(text)), "boxes")[1] == [[25, 5, 35, 25]]


def test_what_samples_do_not_carry_is_listed(tmp_path):
    save(tmp_path, {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nowl:1,2,3::\ncat:4,5,6::"})
    names, tags = beside(tmp_path, voc_xml(voc_object(more=POLYGON + "<occluded>1</occluded>"))).unread
    assert ("['owl', 'cat']" in names, tags) == (True, "XML files: <occluded>, <polygon>")


def test_an_image_that_cvat_lists_without_an_xml_file_is_background(tmp_path):
    listed(tmp_path, {"ImageSets/Main/default.txt": "a1\nd4\nb2\nc3"})
    assert list(failures(VOC(tmp_path, "default"))) == [0]
    source = VOC(save(tmp_path, {"labelmap.txt": "cat:1,2,3::"}), "default")
    assert (column(source, "labels"), source.unread, len(VOC(tmp_path))) == ([[0], [], [0], [0]], [], 4)

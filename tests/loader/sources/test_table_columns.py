"""Tables as Kaggle, Roboflow, Hugging Face and Label Studio write them: read whole, or refused."""

import csv
import io
import json

import pytest
from annotated import column, contents, failures, save

from runflat.sources import CSV, JSONLines, ListFile
from runflat.sources.manifests import splits

NAMES = ["a.png", "b.png", "c.png"]
BOXES = [[[2, 4, 8, 12], [1, 1, 3, 3]], []]


def table(root, text, name="m.csv", images=NAMES, **options):
    return CSV(save(root, {name: text}, images) / name, **options)


def as_csv(records, write=json.dumps, **options):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]), **options)
    writer.writeheader()
    writer.writerows({k: write(v) if isinstance(v, (list, dict)) else v for k, v in row.items()} for row in records)
    return text.getvalue()


FORMS = {
    "jsonl": (JSONLines, lambda records: "\n".join(map(json.dumps, records))),
    "json": (JSONLines, lambda records: json.dumps(records, indent=1)),
    "csv": (CSV, as_csv),
    "pandas": (CSV, lambda records: as_csv(records, repr, delimiter="\t")),
}


@pytest.fixture(params=FORMS)
def records(request, tmp_path):
    source, write = FORMS[request.param]
    return lambda *rows, **options: source(save(tmp_path, {"m": write(rows)}, NAMES) / "m", **options)


@pytest.mark.parametrize(
    "text",
    [
        "image_name,label_name,x1,y1,x2,y2\na.png,owl,2,4,8,12",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\nowl,2,4,6,8,a.png,64,48",
        "file,Category Name,xmin,ymin,width,height\na.png,owl,2,4,6,8",
        "file,tag,x_center,y_center,w,h\na.png,owl,5,8,6,8",
        'file,class,boxes\na.png,owl,"2,4,8,12"',
        "Export of 2024\n\na.png;2;4;8;12;owl",
    ],
)
def test_label_and_box_columns_with_other_names_are_read(tmp_path, text):
    source = table(tmp_path, text)
    assert (source.classes, column(source, "boxes"), source.unread) == (["owl"], [[[2, 4, 8, 12]]], [])


@pytest.mark.parametrize(
    ("text", "argument", "settled"),
    [
        ("image,breed\na.png,pug", "'breed'.*label=", {"label": False}),
        ("image,has_cactus\na.png,1", "'has_cactus'.*label=", {"label": "has_cactus"}),
        ("image,age,flu,cold\na.png,40,0,1", "label=", {"label": ["flu", "cold"]}),
        ("image,species,x1,y1,x2,y2\na.png,owl,1,2,3,4", "'species'.*label=", {"label": False}),
        ("image,label,face_xmin,face_ymin\na.png,0,1,2", "boxes=", {"boxes": False}),
        ("image,label,region\na.png,0,1 2 3 4", "'region'.*boxes=", {"boxes": "region", "box_format": "xyxy"}),
        ("image,label,a,b\na.png,0,train,val", "split_column=", {"split_column": "b"}),
        ("image,label\na.png,2\nc.png,10\n" + "b.png,x\n" * 3, "classes=", {"classes": ["2", "10", "x"]}),
    ],
)
def test_a_table_whose_targets_would_be_lost_is_refused_with_the_argument(tmp_path, text, argument, settled):
    with pytest.raises(ValueError, match=argument):
        table(tmp_path, text)
    assert not failures(table(tmp_path, text, **settled))


def test_other_columns_are_listed_as_unread(tmp_path):
    source = table(tmp_path, ",image,label,label_name,Age,empty\n0,a.png,3,owl,40,")
    assert (source[0]["label"], source.unread) == (3, ["m.csv: the column 'label_name'", "m.csv: the column 'Age'"])
    assert str(tmp_path / "m.csv") in source.files()


def test_a_column_for_each_class_gives_multi_hot_labels_in_every_split(tmp_path):
    single = "filename, owl, C++, C#\na.png, 1, 0, 0\nb.png, 0, 0, 1\n"
    source = table(tmp_path, single)
    assert (source.classes, column(source, "label")) == (["owl", "C++", "C#"], [[1, 0, 0], [0, 0, 1]])
    assert column(table(tmp_path, single + "c.png, 1, 1, 0"), "label")[1:] == [[0, 0, 1], [1, 1, 0]]
    assert column(table(tmp_path, single, classes=["C#", "owl"]), "label") == [[0, 1], [1, 0]]
    assert column(table(tmp_path, single, label=["C#", "C++"]), "label") == [[0, 0], [1, 0]]
    source = table(tmp_path, single + "c.png, 1, 1, 0", multi_label=False)
    assert (source[1]["label"], list(failures(source))) == (2, [2])
    assert list(failures(table(tmp_path, single * 2 + "c.png, 1, x, 0"))) == [4]


@pytest.mark.parametrize("names", [["mask", "box"], ["label", "split"], ["image", "is_valid"], ["width", "id"]])
def test_roboflows_classes_may_have_the_names_of_other_columns(tmp_path, names):
    source = table(tmp_path, f"filename, {', '.join(names)}\na.png, 0, 1\nb.png, 1, 0", "_classes.csv")
    assert (source.classes, source.fields, column(source, "label")[0]) == (names, ("image", "label", "path"), [0, 1])


def test_columns_named_by_numbers_keep_those_numbers(tmp_path):
    names = sorted(map(str, range(12)))
    source = table(tmp_path, f"filename,{','.join(names)}\na.png,{','.join(str(int(n == '10')) for n in names)}")
    assert (source[0]["label"].argmax(), source.classes[10]) == (10, "10")


@pytest.mark.parametrize(
    ("objects", "none"),
    [
        ({"bbox": [[2, 4, 6, 8], [1, 1, 2, 2]], "categories": ["owl", "fox"], "id": [5, 6]}, {"bbox": []}),
        ([{"BBox": [2, 4, 6, 8], "category": "owl", "id": 5}, {"BBox": [1, 1, 2, 2], "category": "fox", "id": 6}], []),
        ({"x1": [2, 1], "y1": [4, 1], "x2": [8, 3], "y2": [12, 3], "name": ["owl", "fox"], "id": [5, 6]}, {}),
    ],
)
def test_nested_objects_are_read(records, objects, none):
    rows = {"file_name": "a.png", "id": 1, "objects": objects}, {"file_name": "b.png", "id": 2, "objects": none}
    source = records(*rows, box_fields={"id": int})
    assert (source.classes, column(source, "boxes")) == (["fox", "owl"], BOXES)
    assert (column(source, "labels"), column(source, "id")) == ([[1, 0], []], [[5, 6], []])


def test_a_split_without_objects_has_the_same_fields(records):
    assert column(records({"file_name": "a.png", "objects": []}), "boxes") == [[]]


@pytest.mark.parametrize("bad", [7, [7], {"bbxo": [[1, 1, 2, 2]]}, {"bbox": [[1, 1, 2, 2]], "category": []}])
def test_bad_objects_cost_one_sample(records, bad):
    good = {"file_name": "a.png", "objects": {"bbox": [[2, 4, 6, 8]], "category": [1]}}
    assert list(failures(records(good, {"file_name": "b.png", "objects": bad}))) == [1]


def test_nested_boxes_of_other_tools_need_their_format(records):
    row = {"image": "a.png", "annotations": [{"bbox": [2, 4, 8, 12], "category_id": 1}]}
    with pytest.raises(ValueError, match="box_format="):
        records(row)
    assert column(records(row, box_format="xyxy"), "boxes") == [[[2, 4, 8, 12]]]


def test_a_nested_label_is_found_or_may_be_named(records):
    row = {"image": "a.png", "about": {"class": "owl", "place": "barn"}}
    assert (records(row).classes, records(row).unread) == (["owl"], ["m: the column 'about.place'"])
    assert records(row, label="about.place").classes == ["barn"]


def test_one_of_two_columns_of_objects_must_be_named(records):
    row = {"image": "a.png", "heads": {"boxes": [[1, 1, 3, 3]]}, "bodies": {"boxes": [[2, 4, 8, 12]]}}
    with pytest.raises(ValueError, match="boxes="):
        records(row)
    assert column(records(row, boxes="heads.boxes", label=False), "boxes") == [[[1, 1, 3, 3]]]


def test_rows_set_aside_for_validation_are_found_in_the_training_folder(tmp_path):
    source = table(tmp_path, "id,label,is_valid\na,0,0\nb,1,1", images=["train/b.png", "test/b.png"], split="val")
    assert column(source, "image") == ["train/b.png"]


def test_captions_are_passed_on(records):
    source = records({"file_name": "a.png", "text": "An owl, at dusk"})
    assert (source.fields, source[0]["text"], source.classes) == (("image", "text", "path"), "An owl, at dusk", [])
    source = records({"file_name": "a.png", "label": 1, "caption": "An owl"})
    assert (source[0]["label"], source[0]["caption"]) == (1, "An owl")


@pytest.mark.parametrize("folder", ["", "train/", "train_images/", "images/", "images/train/", "train/train/"])
def test_ids_find_their_images_in_the_one_folder_that_fits(tmp_path, folder):
    images = [f"{folder}1.2.PNG", f"{folder}007.png", "test/007.png", "train_masks/007.png"]
    source = table(tmp_path, "id,label\n1.2,0\n007,1", "train.csv", images)
    assert column(source, "image") == images[:2]


def test_an_id_or_a_folder_that_is_not_the_only_fit_is_not_guessed(tmp_path):
    source = table(tmp_path, "image_id,label\na,0\nb,1", images=["x/a.png", "x/b.png", "x/b.jpg"])
    assert "any of ['.jpg', '.png']" in failures(source)[1]
    with pytest.raises(ValueError, match=r"\['x', 'y'\].*root="):
        table(tmp_path, "image_id,label\na,0", images=["y/a.png"])
    with pytest.raises(FileNotFoundError, match="root="):
        CSV(tmp_path / "m.csv", tmp_path)


@pytest.mark.parametrize(("owl", "fox"), [("owl", "fox"), ("mask", "box"), ("1", "0")])
def test_retinanets_rows_need_no_header(tmp_path, owl, fox):
    source = table(tmp_path, f"b.png,,,,,\na.png,2,4,8,12,{owl}\na.png,1,1,3,3,{fox}\n")
    assert (source.classes, column(source, "boxes"), column(source, "labels")) == (
        [fox, owl],
        BOXES[::-1],
        [[], [1, 0]],
    )


@pytest.mark.parametrize("row", ["a.png,0,1,0,0,1", "a.png,1,2,4,8,12", "a.png,owl,2,4,8,12", "a.png,label"])
def test_other_rows_without_a_header_are_refused(tmp_path, row):
    with pytest.raises(ValueError, match="no header"):
        table(tmp_path, row)


def test_a_list_of_boxes_for_keras_is_read_with_its_names(tmp_path):
    text = "a.png 2,4,8,12,1 1,1,3,3,0\nb.png\n"
    path = save(tmp_path, {"_annotations.txt": text, "_classes.txt": "owl\nfox\n"}, NAMES) / "_annotations.txt"
    source = ListFile(path)
    assert (source.classes, column(source, "boxes"), column(source, "labels")) == (["owl", "fox"], BOXES, [[1, 0], []])
    assert str(tmp_path / "_classes.txt") in source.files()
    assert column(ListFile(path, classes=["fox"]), "boxes")[0] == BOXES[0][:1]
    path.write_text(text + "c.png 1,1,3,3,2\nc.png 1,1,3")
    assert list(failures(ListFile(path))) == [2, 3]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("split", ["train", "validation", "Train"]),
        ("data set", ["train", "valid", "Training."]),
        ("is_valid", [False, True, 0]),
        ("use for", ["train", "val", "train"]),
    ],
)
def test_a_column_of_splits_must_be_chosen_from(records, name, cells):
    rows = [
        {"image": i, "label": x, name: cell} for i, x, cell in zip(NAMES, ["ant", "owl", "fox"], cells, strict=True)
    ]
    with pytest.raises(ValueError, match="Choose one with split="):
        records(*rows)
    train, val = records(*rows, split="train"), records(*rows, split="val")
    assert (column(train, "label"), column(val, "label")) == ([0, 1], [2])
    assert train.classes == val.classes == ["ant", "fox", "owl"]
    assert len(records(*rows, split_column=False)) == len(records(*rows, fields={name: str})) == 3


def test_splits_agree_on_the_classes_of_boxes_and_of_sets(records):
    rows = [{"image": "a.png", "labels": [x], "split": split} for x, split in [("ant", "train"), ("owl", "test")]]
    assert column(records(*rows, split="test"), "label") == [[0, 1]]
    assert column(records(*(row | {"boxes": [[1, 2, 3, 4]]} for row in rows), split="test"), "labels") == [[1]]


def test_the_splits_of_a_table_can_be_listed(tmp_path):
    source = table(tmp_path, "image,label,set\na.png,0,train\nb.png,0,\nc.png,1,valid", split="val")
    assert (splits(tmp_path / "m.csv"), list(failures(source))) == (["train", "valid"], [0])
    text = "image,label,dataset\na.png,train,coco\nb.png,bus,voc"
    assert (len(table(tmp_path, text)), splits(tmp_path / "m.csv")) == (2, [])
    with pytest.raises(ValueError, match="no column of splits"):
        table(tmp_path, text, split="val")


def task(image, **results):
    return {"annotation_id": 1, "annotator": 1, "id": 4, "image": image, "lead_time": 2.5, **results}


def test_label_studios_choices_are_read(records):
    rows = [task("/data/upload/1/a.png", choice="sea lion"), task("/data/local-files/?d=b.png", choice="owl")]
    assert contents(records(*rows)) == (["owl", "sea lion"], {"image": NAMES[:2], "label": [1, 0], "path": NAMES[:2]})
    assert column(records(*rows, multi_label=True), "label") == [[0, 1], [1, 0]]
    rows.append(task("/data/upload/1/c.png", choice={"choices": ["owl", "sea lion"]}))
    with pytest.raises(ValueError, match="multi_label="):
        records(*rows)
    assert column(records(*rows, multi_label=True), "label") == [[0, 1], [1, 0], [1, 1]]


def test_label_studios_regions_are_refused_with_what_to_export(records):
    box = {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": ["owl"], "original_width": 64}
    with pytest.raises(ValueError, match=r"Label Studio.*COCO"):
        records(task("/data/upload/1/a.png", label=[box]))


def test_one_row_with_nested_boxes_does_not_hide_the_boxes_of_the_others(records):
    row = {"image": "a.png", "label": "owl", "boxes": [[2, 4, 8, 12]], "note": ""}
    source = records(row, row | {"image": "b.png", "note": {"boxes": [[1, 1, 3, 3]]}})
    assert column(source, "boxes") == [[[2, 4, 8, 12]]] * 2


@pytest.mark.parametrize("word", ["trian", "tain", "vla", "tset"])
def test_a_misspelt_split_is_a_bad_row_unless_the_column_is_named(tmp_path, word):
    rows = ["a.png,train", "b.png,val", "c.png,test", "c.png,testA", "c.png,eval", f"c.png,{word}"]
    source = table(tmp_path, "\n".join(["image,split", *rows]), split="train")
    assert "looks misspelt" in failures(source)[1]
    assert splits(tmp_path / "m.csv") == ["train", "val", "test", "testA", "eval"]
    assert len(CSV(tmp_path / "m.csv", split=word, split_column="split")) == 1

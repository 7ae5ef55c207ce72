import json

import pytest
from annotated import column, failures, save

from runflat.sources import CSV, JSONLines

NAMES = ["a.png", "b.png", "c.png"]
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"


def table(root, text, **options):
    return CSV(save(root, {"m.csv": text}, NAMES) / "m.csv", **options)


def lines(root, *records, **options):
    text = "\n".join(record if isinstance(record, str) else json.dumps(record) for record in records)
    return JSONLines(save(root, {"m.jsonl": text}, NAMES) / "m.jsonl", **options)


def test_columns_are_found_by_their_usual_names(tmp_path):
    source = table(tmp_path, ',Class,File Name,note,mask_path\n0,dog,a.png,"two\nlines",c.png\n1,cat,b.png,,c.png')
    assert source.fields == ("image", "label", "mask", "path")
    assert [column(source, name) for name in source.fields[:3]] == [NAMES[:2], [1, 0], ["c.png"] * 2]


def test_columns_and_further_fields_may_be_named(tmp_path):
    text = "photo;breed;label;weight;site;seen\na.png;pug;x;1,5;007;0\nb.png;pug;y;heavy;008;1"
    source = table(tmp_path, text, image="photo", label="breed", fields={"weight": float, "site": str, "seen": bool})
    assert [source[0][name] for name in ("label", "weight", "site", "seen")] == [0, 1.5, "007", False]
    assert "m.csv:3: in the column 'weight', 'heavy' is not a number" in failures(source)[1]
    assert "label" not in table(tmp_path, text, image="photo", label=False)[0]


def test_rows_of_boxes_are_grouped_by_image(tmp_path):
    rows = "a.png,64,48,dog,1,2,3,4\nb.png,,,,,,,\nc.png,64,48,cat,5,5,5,9\na.png,64,48,cat,10,10,66,20"
    source = table(tmp_path, HEADER + rows)
    assert column(source, "boxes") == [[[1, 2, 3, 4], [10, 10, 64, 20]], [], []]
    assert column(source, "labels") == [[1, 0], [], []]
    assert column(source, "annotated_size") == [[48, 64], [0, 0], [48, 64]]
    assert (source.counts["dropped_boxes"], source.counts["background"]) == (1, 2)
    assert column(table(tmp_path, HEADER + rows, classes=["cat"]), "labels") == [[0], [], []]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("image,x,y,width,height\na.png,2,4,6,8", {"box_format": "xywh"}),
        ('image,bbox\na.png,"[2, 4, 6, 8]"', {"box_format": "xywh"}),
        ("image,a,b,c,d\na.png,5,8,6,8", {"box_format": "cxcywh", "boxes": list("abcd")}),
    ],
)
def test_other_box_formats_must_be_named(tmp_path, text, options):
    source = table(tmp_path, text, **options)
    assert (source[0]["boxes"].tolist(), source[0]["annotated_size"]) == ([[2, 4, 8, 12]], (0, 0))
    with pytest.raises(ValueError, match="Pass box_format="):
        table(tmp_path, text, **options | {"box_format": None})


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.png,64,48,cat,1,2,3", "7 cells, but the header has 8"),
        ("b.png,64,48,cat,1,5,2,3,4", "9 cells"),
        ('b.png,64,48,"cat,1,2,3,4', "quote"),
        ("b.png,64,48,cat,1,2,x,4", "'x' is not a number"),
        ('b.png,64,48,cat,1,2,"1,234",4', "thousands or decimals"),
        ("b.png,64,48,cat,1,2,nan,4", "finite"),
        ("b.png,64,48,cat,9,2,3,4", "reversed"),
        ("b.png,64,48,,1,2,3,4", "0 labels"),
        (",64,48,cat,1,2,3,4", "not the path of an image"),
    ],
)
def test_a_bad_row_costs_one_sample(tmp_path, row, cause):
    source = table(tmp_path, f'{HEADER}a.png,64,48,cat,1,2,3,4\n{row}\nc.png,64,48,"cat",1,2,3,4')
    found = failures(source)
    assert (list(found), len(source), source.classes) == ([1], 3, ["cat"])
    assert "m.csv:3: " in found[1]
    assert cause in found[1]


def test_a_bad_number_renumbers_no_class(tmp_path):
    assert table(tmp_path, HEADER + "a.png,64,48,cat,1,2,#REF!,4\nb.png,64,48,dog,1,2,3,4")[1]["labels"].tolist() == [1]


def test_rows_of_one_image_must_agree_on_it(tmp_path):
    rows = "a.png,64,48,cat,1,2,3,4\nb.png,64,48,cat,1,2,3,4\nb.png,32,24,cat,1,2,3,4"
    assert "on an earlier row" in failures(table(tmp_path, HEADER + rows))[1]


def test_a_line_of_json_may_hold_all_boxes_of_an_image(tmp_path):
    source = lines(
        tmp_path,
        {"image": "a.png", "boxes": [[1, 1, 1, 1], [1, 2, 3, 4]], "labels": [0, 2], "score": [1, 0.5], "tags": ["x"]},
        {"image": "b.png", "boxes": [], "labels": [], "tags": []},
        fields={"tags": list},
        box_fields={"score": float},
    )
    assert [column(source, name) for name in ("labels", "score", "tags")] == [[[2], []], [[0.5], []], [["x"], []]]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"image": "b.png", "lab', "not a JSON object"),
        ("[1]", "not a JSON object"),
        ({"label": 1}, "not the path of an image"),
        ({"image": "b.png", "label": None}, "label is missing"),
        ({"image": "b.png", "label": [1, 2]}, "not a number"),
    ],
)
def test_a_bad_line_of_json_costs_one_sample(tmp_path, record, cause):
    source = lines(tmp_path, {"image": "a.png", "label": 0}, record, {"image": "c.png", "label": 3})
    found = failures(source)
    assert (list(found), source[2]["label"]) == ([1], 3)
    assert "m.jsonl:2: " in found[1]
    assert cause in found[1]


def test_a_line_without_its_boxes_is_not_taken_for_background(tmp_path):
    source = lines(
        tmp_path, {"image": "a.png", "boxes": [[1, 2, 3, 4]]}, {"image": "b.png", "boxs": [[1, 2, 3, 4]]}, label=False
    )
    assert "no 'boxes'" in failures(source)[1]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("a.png,0\nb.png,1", {}, "no header.*ListFile"),
        ("image,label\n", {}, "no samples"),
        ("image,path,label\na.png,b.png,0", {}, "Choose with image="),
        ("image,label,label\na.png,0,1", {}, "several columns 'label'"),
        ("image,label\na.png,0", {"label": "breed"}, "no column 'breed'"),
        ("image,label\na.png,0", {"fields": ["label"]}, "must map columns"),
        ("image,xmin,ymin,xmax\na.png,1,2,3", {}, "Name all four"),
        ("image,xmin,ymin,xmax,ymax\na.png,.1,.2,.3,.4", {}, "between 0 and 1"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, options, words):
    with pytest.raises(ValueError, match=words):
        table(tmp_path, text, **options)

"""The same dataset, as other editors, systems and spreadsheets save it."""

import pytest
from annotated import coco_json, coco_object, contents, failures, save, voc_object, voc_xml

from runflat.sources import COCO, CSV, VOC, YOLO, JSONLines, ListFile

IMAGES = ["images/a 1.png", "images/café.png"]
LABELS = [["file", "label"], [IMAGES[0], "sea lion"], [IMAGES[1], "crème"]]
BOXES = [
    ["file", "label", "xmin", "ymin", "xmax", "ymax"],
    [IMAGES[0], "crème", "1", "2", "30.5", "40"],
    [IMAGES[1], "sea lion", "3", "4", "5", "6"],
]


def joined(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


DATASETS = {
    "list": (lambda root: ListFile(root / "m"), {"m": joined(LABELS[1:], " ")}),
    "csv": (lambda root: CSV(root / "m"), {"m": joined(BOXES, ",")}),
    "jsonl": (lambda root: JSONLines(root / "m"), {"m": '{"image": "images/café.png", "label": "crème"}\n' * 2}),
    "voc": (lambda root: VOC(root, "val"), {"café.xml": voc_xml(voc_object("crème")), "val.txt": "café\n"}),
    "yolo": (YOLO, {"d.yaml": "val: images\nnames:\n- crème\n", "labels/café.txt": "0 .5 .5 .2 .2\n0 .1 .1 .1 .1\n"}),
    "coco": (
        lambda root: COCO(root, root / "m"),
        {"m": coco_json(coco_object(), images=[{"id": 1, "file_name": IMAGES[1]}])},
    ),
}
WAYS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank-lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "no-last-newline": str.rstrip,
}
TABLES = {
    "tabs": lambda rows: joined(rows, "\t"),
    "semicolons": lambda rows: joined(rows, ";").replace("30.5", "30,5"),
    "padding": lambda rows: joined(rows, " , "),
    "bars": lambda rows: joined(rows, "|"),
    "quotes": lambda rows: joined([[f'"{cell}"' for cell in row] for row in rows], ","),
    "backslashes": lambda rows: joined(rows, ",").replace("/", "\\"),
    "title": lambda rows: "File and label export 2024\n\n" + joined(rows, ","),
    "empty-cells": lambda rows: joined([[*row, "", ""] for row in [*rows, [""]]], ";"),
    "comment": lambda rows: joined([*rows[:2], ["# checked"], *rows[2:]], ","),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", DATASETS)
def test_encodings_and_line_ends_change_nothing(tmp_path, name, way):
    load, files = DATASETS[name]
    clean = contents(load(save(tmp_path, files, IMAGES)))
    assert contents(load(save(tmp_path, {file: WAYS[way](text) for file, text in files.items()}))) == clean


@pytest.mark.parametrize("way", TABLES)
@pytest.mark.parametrize(
    ("load", "rows"), [(ListFile, LABELS), (CSV, LABELS), (CSV, BOXES)], ids=["list", "csv", "boxes"]
)
def test_separators_and_titles_change_nothing(tmp_path, load, rows, way):
    clean = contents(load(save(tmp_path, {"m": joined(rows, ",")}, IMAGES) / "m"))
    assert (clean[0], clean[1]["image"]) == (["crème", "sea lion"], IMAGES)
    assert contents(load(save(tmp_path, {"m": TABLES[way](rows)}) / "m")) == clean


@pytest.mark.parametrize("name", ["кошка", "超撼久费", "Müller", "🐈"])
def test_a_short_file_in_utf_8_is_not_taken_for_another_encoding(tmp_path, name):
    assert ListFile(save(tmp_path, {"m": f"{name}.png {name}"}, [f"{name}.png"]) / "m").classes == [name]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("小狗", "gbk"), ("ネコ", "shift_jis"), ("кот", "cp1251"), ("kočka", "cp1250"), ("crème", "cp1252")],
)
def test_an_older_encoding_is_refused_at_its_line_and_not_guessed(tmp_path, name, encoding):
    save(tmp_path, {"m": f"a.png 0\na.png {name}\n".encode(encoding)}, ["a.png"])
    with pytest.raises(ValueError, match=r"/m:2 is not text in UTF-8.*Save it as UTF-8"):
        ListFile(tmp_path / "m")


def test_an_older_encoding_costs_an_xml_file_only_where_it_is_in_a_name(tmp_path):
    files = {"a.xml": voc_xml(voc_object(), head="<folder>小狗</folder>"), "b.xml": voc_xml(voc_object("小狗"))}
    source = VOC(save(tmp_path, {name: text.encode("gbk") for name, text in files.items()}, ["a.png", "b.png"]))
    assert source.classes == ["cat"]
    [(index, message)] = failures(source).items()
    assert index == 1
    assert "UTF-8" in message

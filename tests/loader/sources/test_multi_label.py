"""Several labels in a cell, and class names that only look like that."""

import json
import tarfile

import numpy as np
import pytest
from annotated import column, failures, save

from runflat import DataLoader
from runflat.sources import CSV, JSONLines, ListFile, TarShards

SETS = [["sun"], ["rain", "sun"], ["rain"], ["fog", "rain"]]
HOT = [[0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 1, 0]]
WRITERS = {
    CSV: lambda rows: "image,labels\n" + "".join(f'{name},"' + cell.replace('"', '""') + '"\n' for name, cell in rows),
    JSONLines: lambda rows: "\n".join(json.dumps({"image": name, "labels": cell}) for name, cell in rows),
    ListFile: lambda rows: "".join(f"{name} {cell}\n" for name, cell in rows),
}


def load(root, cells, source=CSV, images=None, **options):
    images = [f"{name}.png" for name in images or range(len(cells))]
    return source(save(root, {"m": WRITERS[source](zip(images, cells, strict=True))}, images) / "m", **options)


@pytest.mark.parametrize("source", WRITERS)
def test_the_rows_of_one_image_are_merged_or_refused(tmp_path, source):
    cells, images = ["sun", "rain", "fog", "sun"], "abab"
    with pytest.raises(ValueError, match=r"'a\.png' different labels.*multi_label=True"):
        load(tmp_path, cells, source, images)
    found = load(tmp_path, cells, source, images, multi_label=True)
    assert (column(found, "path"), column(found, "label")) == (["a.png", "b.png"], [[1, 0, 1], [0, 1, 1]])
    assert column(load(tmp_path, cells, source, images, multi_label=False), "label") == [2, 1, 0, 2]
    assert column(load(tmp_path, ["sun", "fog", "sun"], source, "aba"), "label") == [1, 0, 1]


def test_a_bad_row_costs_the_image_that_it_is_merged_into(tmp_path):
    assert list(failures(load(tmp_path, [0, 1, 2, None, 1], JSONLines, "aabbc", multi_label=True))) == [1]


@pytest.mark.parametrize("source", WRITERS)
@pytest.mark.parametrize("separator", [" ", "|", ";", ",", ", "])
def test_joined_labels_are_refused_until_they_are_said_to_be_several(tmp_path, source, separator):
    cells = list(map(separator.join, SETS))
    with pytest.raises(ValueError, match="multi_label=True"):
        load(tmp_path, cells, source)
    for multi_label in (True, separator):
        found = load(tmp_path, [*cells, ""], source, multi_label=multi_label)
        assert (found.classes, column(found, "label")) == (["fog", "rain", "sun"], [*HOT, [0, 0, 0]])
    assert len(load(tmp_path, cells, source, multi_label=False).classes) == 4


@pytest.mark.parametrize("write", [json.dumps, repr, lambda names: repr(tuple(names)), lambda x: str(np.array(x))])
def test_lists_are_always_multi_hot(tmp_path, write):
    assert column(load(tmp_path, list(map(write, SETS))), "label") == HOT
    assert column(load(tmp_path, [write([10]), write([2])]), "label")[0] == [0] * 10 + [1]


@pytest.mark.parametrize(
    "cells",
    [
        ["haze forest", "farm clear forest water", "clear forest"],
        ["sun, rain", "rain, fog"],
        ["16 0", "7 1 2", "5", "3", "4"],
        ["0", "1", "1,0"],
        ["sun", "sun", '["rain", "fog"]'],
    ],
)
def test_labels_that_never_come_alone_are_still_seen_to_be_several(tmp_path, cells):
    with pytest.raises(ValueError, match="multi_label=True"):
        load(tmp_path, cells)


@pytest.mark.parametrize("source", WRITERS)
@pytest.mark.parametrize(
    "names",
    [
        ["tench, Tinca tinca", "maillot", "maillot, tank suit", "tiger", "tiger cat", "tabby, tabby cat"],
        ["dog", "hot dog", "helmet", "no helmet"],
        ["Boeing 747", "Audi A4 Sedan 2012", "Ford F-150, 2007", "(none)"],
        ["ace of clubs", "ace of hearts", "two of clubs", "two of hearts"],
    ],
)
def test_a_name_with_spaces_or_commas_is_one_class(tmp_path, source, names):
    found = load(tmp_path, names, source)
    assert [found.classes[label] for label in column(found, "label")] == names


def test_a_name_in_classes_is_never_split(tmp_path):
    classes = ["sea lion", "sea", "lion"]
    assert column(load(tmp_path, classes, classes=classes), "label") == [0, 1, 2]
    assert column(load(tmp_path, classes[:2], classes=classes, multi_label=True), "label") == [[1, 0, 0], [0, 1, 0]]


def test_a_0_or_1_for_each_class_is_not_taken_for_class_numbers(tmp_path):
    source = load(tmp_path, ["0 0 1", "1 1 0", "1 0"], ListFile, multi_label=True, classes=["a", "b", "c"])
    assert ([source[n]["label"].tolist() for n in (0, 1)], list(failures(source))) == ([[0, 0, 1], [1, 1, 0]], [2])
    assert column(load(tmp_path, [[0, 1], [1, 0]], JSONLines), "label") == [[0, 1], [1, 0]]
    assert column(load(tmp_path, [[0, 1], [0, 1], [0]], JSONLines), "label") == [[1, 1], [1, 1], [1, 0]]


@pytest.mark.parametrize("bad", [None, [[1]], ["x"], [0.5], {"a": 1}])
def test_a_bad_list_costs_one_sample(tmp_path, bad):
    source = load(tmp_path, [[0, 2], bad, [2], [1]], JSONLines)
    assert (list(failures(source)), len(source.classes)) == ([1], 3)


def test_a_batch_has_a_row_of_floats_for_each_image(tmp_path):
    with DataLoader(load(tmp_path, SETS, JSONLines), 4, num_workers=0) as loader:
        labels = np.asarray(next(iter(loader))["label"])
    assert (labels.dtype, labels.tolist()) == (np.float32, HOT)


def test_a_shards_labels_may_be_several(tmp_path):
    save(tmp_path, {"a.cls": "0 2", "b.cls": "1 2"}, ["a.png", "b.png"])
    with tarfile.open(tmp_path / "s.tar", "w") as shard:
        for name in ("a.cls", "a.png", "b.cls", "b.png"):
            shard.add(tmp_path / name, name)
    with pytest.raises(ValueError, match="multi_label=True"):
        TarShards(tmp_path / "s.tar", index_dir=tmp_path)
    assert column(TarShards(tmp_path / "s.tar", multi_label=True, index_dir=tmp_path), "label") == [
        [1, 0, 1],
        [0, 1, 1],
    ]


def test_the_splits_in_a_list_are_not_taken_for_classes(tmp_path):
    with pytest.raises(ValueError, match="CSV with split="):
        load(tmp_path, ["cat train", "dog val"], ListFile)

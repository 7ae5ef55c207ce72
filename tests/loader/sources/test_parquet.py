"""Reading Parquet files: columns, classes, splits and damage."""

import os
import pickle
import sys

import numpy as np
import pytest
from epochs import all_but, blamed, indices, run_epoch
from parquet_files import (
    CLASSES,
    IMAGE,
    class_label,
    embedded,
    pa,
    picture,
    pq,
    write,
    write_numbered,
    write_split,
)
from pictures import encoded

from runflat import samplers, sources
from runflat import transforms as T
from runflat.sources import Parquet, parquet_file
from runflat.transforms import AnnotationError, DecodeError

TWO = [embedded(picture(0)), embedded(picture(1))]


def opened(folder, columns, features=None, **options):
    return Parquet(write(folder / "a.parquet", columns, features), **options)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_rows_become_samples(tmp_path, compression):
    source = Parquet(write_split(tmp_path, 2, 25, compression=compression) / "train-*.parquet")
    assert (source.classes, source.fields) == (list(CLASSES), ("image", "label", "path"))
    assert [(each["image"], each["label"]) for each in source] == [(picture(n), n % 3) for n in range(50)]
    assert source[-1]["path"] == source.key(49) == f"{tmp_path}/train-00001-of-00002.parquet:24"
    assert source.unread == ["train-00000-of-00002.parquet: the column 'index'"]
    assert source.labels.tolist() == [n % 3 for n in range(50)]
    assert len(samplers.Balanced(source)) == 50
    copy = pickle.loads(pickle.dumps(source))
    del source
    assert copy[7]["image"] == picture(7)


@pytest.mark.parametrize(
    ("labels", "classes", "numbers"),
    [(["owl", "bee"], ["bee", "owl"], [1, 0]), ([2, 0], ["0", "1", "2"], [2, 0]), ([True, False], ["0", "1"], [1, 0])],
)
def test_files_with_no_metadata_go_by_the_usual_names(tmp_path, labels, classes, numbers):
    source = opened(tmp_path, {"jpg": [picture(0), picture(1)], "hash": [b"a", b"b"], "Class": labels})
    assert (source.classes, [each["label"] for each in source], source[1]["image"]) == (classes, numbers, picture(1))


def test_a_test_set_has_no_label(tmp_path):
    columns = {"image": TWO, "label": [-1, -1]}
    source = Parquet(write(tmp_path / "a.parquet", columns, {"label": class_label()}))
    assert (list(source[0]), source.labels, source.classes) == (["image", "path"], None, list(CLASSES))


@pytest.mark.parametrize(
    "feature", [[class_label()], {"feature": class_label(), "_type": "Sequence"}], ids=["list", "sequence"]
)
def test_a_list_of_labels_is_multi_hot(tmp_path, feature):
    source = opened(tmp_path, {"image": TWO, "animals": [[0, 2], []]}, {"animals": feature})
    assert [each["label"].tolist() for each in source] == source.labels.tolist() == [[1, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "objects",
    [
        [{"bbox": [[1, 1, 2, 3]], "category": [2]}, {"bbox": [], "category": []}],
        [[{"bbox": [1, 1, 2, 3], "category": 2}], []],
    ],
)
def test_boxes_and_masks(tmp_path, objects):
    columns = {"image": TWO, "seg": [embedded(encoded(np.eye(4, dtype=np.uint8)))] * 2, "objects": objects}
    features = {"objects": {"feature": {"category": class_label()}, "_type": "Sequence"}}
    with pytest.raises(ValueError, match="box_format="):
        opened(tmp_path, columns, features, image="image")
    source = opened(tmp_path, columns, features, box_format="xywh", fields={"mask": "seg"})
    first, second = (T.Decode()(sample) for sample in source)
    assert (first["boxes"].tolist(), first["labels"].tolist(), second["boxes"].shape) == ([[1, 1, 3, 4]], [2], (0, 4))
    assert (first["mask"].tolist(), source.classes) == (np.eye(4).tolist(), list(CLASSES))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"left": TWO, "right": TWO}, {}, r"\['left', 'right'\]. Choose one with image="),
        ({"image": TWO, "label": [0, 1], "category": [0, 1]}, {}, "Choose one with label="),
        ({"image": TWO, "label": [0.5, 1]}, {}, "holds no classes, but double"),
        ({"url": ["a", "b"]}, {}, "no column of images"),
        ({"image": TWO}, {"fields": ["text"]}, r"no column 'text'. Its columns: image \(image\)"),
        ({"image": TWO, "path": ["a", "b"]}, {"fields": ["path"]}, "have 'path' already"),
        ({"image": TWO}, {"box_format": "xywh"}, "has none"),
    ],
)
def test_unclear_columns_are_refused(tmp_path, columns, options, message):
    with pytest.raises(ValueError, match=message):
        opened(tmp_path, columns, **options)


def test_files_must_agree(tmp_path):
    write_numbered(tmp_path / "a.parquet", range(2), names=["owl", "fox"])
    write_numbered(tmp_path / "b.parquet", range(2), names=["bee", "owl"])
    with pytest.raises(ValueError, match=r"differ in their class names.*classes="):
        Parquet(tmp_path)
    assert [each["label"] for each in Parquet(tmp_path, CLASSES)] == [0, 1, 2, 0]
    write(tmp_path / "c.parquet", {"image": TWO})
    with pytest.raises(ValueError, match=r"'label' is integer in .*a.parquet, but missing in .*c.parquet"):
        Parquet(tmp_path)
    assert len(Parquet(tmp_path, label=False)) == 6


@pytest.mark.parametrize("name", ["data/{}-00000-of-00001-a1b2.parquet", "default/{}/0000.parquet", "{}.parquet"])
def test_splits_are_never_mixed_in_silence(tmp_path, name):
    files = [write_numbered(tmp_path / name.format(split), range(n)) for split, n in (("train", 3), ("validation", 2))]
    for everything in (tmp_path, tmp_path / "**/*.parquet"):
        with pytest.raises(ValueError, match="Choose one with split="):
            Parquet(everything)
        assert len(Parquet(everything, split="val")) == 2
    assert len(Parquet(files)) == 5


def test_open_recognises_them_and_gives_all_splits_the_same_classes(tmp_path):
    write(tmp_path / "data/train-00000-of-00001.parquet", {"image": TWO, "label": ["owl", "bee"]})
    write(tmp_path / "data/test-00000-of-00001.parquet", {"image": TWO, "label": ["owl", "owl"]})
    for path, split in ((tmp_path, "test"), (tmp_path / "data/*.parquet", "test")):
        source = sources.open(path, split)
        assert (type(source), source.classes, source.labels.tolist()) == (Parquet, ["bee", "owl"], [1, 1])
    assert len(sources.open(tmp_path / "data/test-00000-of-00001.parquet")) == 2


def test_configurations_are_not_joined(tmp_path):
    for size in ("160px", "320px"):
        write_split(tmp_path / size, 1, 2)
    with pytest.raises(ValueError, match="several sets of files"):
        Parquet(tmp_path)


def test_a_named_image_is_read_only_within_the_root(tmp_path):
    names = ["images/a.png", "../a.png", str(tmp_path / "a.png"), "http://127.0.0.1:1/a.png?sig=secret"]
    columns = {"image": [{"bytes": None, "path": name} for name in names]}
    source = opened(tmp_path / "data", columns, {"image": IMAGE})
    assert source[0]["image"] == str(tmp_path / "data/images/a.png")
    for index in (1, 2, 3):
        with pytest.raises(AnnotationError, match="urls=True") as error:
            source[index]
        assert "secret" not in str(error.value)
    assert Parquet(tmp_path / "data", root=tmp_path)[2]["image"] == names[2]
    assert Parquet(tmp_path / "data", urls=True)[3]["image"] == "http://127.0.0.1:1/a.png"


def test_a_bad_value_costs_one_sample(tmp_path, make_loader):
    text = pa.array([b"a"] * 5 + [b"\xff"] + [b"a"] * 2).view(pa.string())
    images = [TWO[0], None, {"bytes": None, "path": None}, *TWO, *TWO, TWO[0]]
    columns = {"image": images, "label": [0, 0, 0, -1, 3, 0, None, 1], "text": text, "index": range(8)}
    source = opened(tmp_path, columns, {"label": class_label()}, fields=["index", "text"])
    loader = make_loader(source, batch_size=4, max_failures=1.0)
    assert indices(run_epoch(loader)) == [0, 7]
    assert blamed(loader) == [(n, "decode" if n == 5 else "annotation") for n in range(1, 7)]


def test_damage_costs_its_own_group_or_file(tmp_path, make_loader):
    first, _, last = sorted(write_split(tmp_path, 3, 30, write_page_checksum=True).iterdir())
    data = bytearray(first.read_bytes())
    data[pq.read_metadata(first).row_group(1).column(0).dictionary_page_offset + 200] ^= 1
    first.write_bytes(data)
    last.write_bytes(last.read_bytes()[:-20])
    source = Parquet(tmp_path, fields=["index"])
    loader = make_loader(source, batch_size=8, transform=T.Decode(), max_failures=1.0)
    assert indices(run_epoch(loader)) == all_but(60, *range(10, 20))
    assert blamed(loader) == [(n, "decode") for n in (*range(10, 20), 60)]
    assert "cut short" in source.problems[0]
    assert source.labels[8:12].tolist() == [2, 0, 1, 2]


def test_a_replaced_file_gives_no_wrong_rows(tmp_path, make_loader):
    last = max(write_split(tmp_path, 2, 20).iterdir())
    loader = make_loader(Parquet(tmp_path, fields=["index"]), batch_size=8, max_failures=1.0)
    os.utime(write_numbered(last, range(100, 120)), (1, 1))
    assert indices(run_epoch(loader)) == list(range(20))
    assert blamed(loader) == [(n, "read") for n in range(20, 40)]
    assert "changed since" in next(iter(loader.quarantine)).message


def test_limits(tmp_path, monkeypatch):
    repeated = write(tmp_path / "a.parquet", {"image": [bytes(1000)] * 100}, rows=100)
    monkeypatch.setattr(parquet_file, "MAX_GROUP_BYTES", 10_000)
    with pytest.raises(DecodeError, match="Write smaller groups"):  # only decoding shows its size
        Parquet(repeated)[0]
    monkeypatch.setattr(parquet_file, "MAX_GROUP_BYTES", 500)
    with pytest.raises(ValueError, match="Write smaller groups"):
        Parquet(repeated)
    with open(tmp_path / "b.parquet", "wb") as file:
        file.seek(80 << 20)
        file.write((70 << 20).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(ValueError, match="footer of more than 64 MiB"):
        Parquet(file.name)


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"gives no \.parquet files"):
        Parquet(tmp_path)
    (tmp_path / "a.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        Parquet(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match=r"runflat\[parquet\]"):
        Parquet(tmp_path)


def test_a_state_is_refused_if_files_changed_places(tmp_path, make_loader):
    files = [tmp_path / f"{number}.parquet" for number in range(5)]
    for file in files:
        pq.write_table(pa.table({"image": [b"bytes"]}), file)
    state = make_loader(sources.Parquet(files)).state_dict()
    with pytest.raises(ValueError, match="another order"):
        make_loader(sources.Parquet([files[number] for number in (0, 3, 2, 1, 4)])).load_state_dict(state)

import copy
import gzip
import io
import os
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from pictures import encoded, photo

from runflat import transforms as T
from runflat.sources import Concat, Subset, TarShards
from runflat.transforms import AnnotationError

STRIDE = 2048  # of the samples that `numbered` makes: two headers, and a block of data after each
# Of a shard whose listing this is not, so that only the index can have given the key and the label.
VERSION_1 = (
    b'runflat-tar-index 1 1fb2db3d\n{"stamp":[10240,1000,2000],"keys":["kept","offset 2048"],"labels":["7",""],'
    b'"members":{"jpg":[0,512,7,453951449],"cls":[0,1536,1,0]},"lost":[[1,"is damaged"]]}'
)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "runflat" / "tar-indexes"


@pytest.fixture
def shard(tmp_path):
    return write(tmp_path / "a.tar", numbered(range(4)))


def write(path, members, format=tarfile.PAX_FORMAT):
    """A member with no data is a folder."""
    with tarfile.open(path, "w", format=format) as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = (0, tarfile.DIRTYPE) if data is None else (len(data), tarfile.REGTYPE)
            tar.addfile(member, io.BytesIO(data or b""))
    return path


def numbered(numbers):
    return {name: data for n in numbers for name, data in ((f"{n}.jpg", b"image %d" % n), (f"{n}.cls", b"%d" % n))}


def labels(source):
    return [sample["label"] for sample in source]


def test_samples_have_bytes_label_and_path(shard):
    source = pickle.loads(pickle.dumps(TarShards(shard)))
    held = psutil.Process().num_fds()
    assert list(source) == [{"image": b"image %d" % n, "label": n, "path": f"{shard}:{n}"} for n in range(4)]
    assert psutil.Process().num_fds() <= held
    assert (source.classes, source.key(-1)) == (["0", "1", "2", "3"], f"{shard}:3")
    assert source.sample_facts == {"container": "dict", "stage": "encoded", "label": "hard"}
    assert TarShards(shard, label=False).fields == ("image", "path")


def test_members_that_samples_do_not_carry_are_listed(tmp_path):
    shard = write(tmp_path / "a.tar", {"a.jpg": b"a", "a.png": b"m", "a.json": b"{}", "b.png": b"b", "b.json": b"{}"})
    assert [line.split(" members")[0] for line in TarShards(shard).unread] == ["shards: 2 .json", "shards: 1 .png"]
    assert len(TarShards(shard, fields=["json"]).unread) == 1


def test_a_long_label_is_never_cut_short(tmp_path):
    members = {"a.jpg": b"a", "a.cls": b"0 " * 999 + b"1", "b.jpg": b"b", "b.cls": b"0 " * 40_000}
    source = TarShards(write(tmp_path / "a.tar", members), multi_label=True)
    assert np.flatnonzero(source[0]["label"]).tolist() == [999]
    with pytest.raises(AnnotationError):
        source[1]


def test_shards_that_are_shuffled_in_full_can_be_joined(shard):
    parts = [TarShards(shard), TarShards(shard)]
    parts[0].shuffle_block = None
    assert labels(Concat(parts)) == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    "pattern", ["", "*.tar", "s-{08..10}.tar", "s-{08,09,1*}.tar", "s-{08,{09,10}}.tar", ["s-0?.tar", "s-10.tar"]]
)
def test_ways_to_name_shards(tmp_path, pattern):
    for n in (10, 9, 8):
        write(tmp_path / f"s-{n:02}.tar", numbered([n]))
    shards = tmp_path / pattern if isinstance(pattern, str) else [tmp_path / name for name in pattern]
    assert labels(TarShards(shards)) == [8, 9, 10]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_as_webdataset_groups_them(tmp_path, format):
    long = "v1.0/" + "é" * 120
    members = {"v1.0": None, "v1.0/._a.JPG": b"x", "v1.0/a.JPG": b"a", "v1.0/._a.cls": b"x", "v1.0/a.CLS": b"dog\n"}
    members |= {"__meta__/b.jpg": b"x", "README": b"x", "notes.txt": b"x", f"{long}.cls": b"cat", f"{long}.png": b"b"}
    source = TarShards(shard := write(tmp_path / "a.tar", members, format))
    assert [tuple(sample.values()) for sample in source] == [(b"a", 1, f"{shard}:v1.0/a"), (b"b", 0, f"{shard}:{long}")]
    assert ["'notes'" in problem for problem in source.problems] == [True]
    assert labels(TarShards(shard, classes=["dog", "ant", "cat"])) == [0, 2]


def test_further_members_come_on_request(tmp_path):
    members = {"a.json": b'{"n": 1}', "a.jpg": b"a", "a.txt": "é".encode(), "b.jpg": b"b", "b.txt": b""}
    shard = write(tmp_path / "a.tar", members | {"c.jpg": b"c", "c.json": b"{", "c.txt": b""})
    source = TarShards(shard, fields=["json", "txt"])
    assert source[0] == {"image": b"a", "json": {"n": 1}, "txt": "é", "path": f"{shard}:a"}
    for index, cause in ((1, "b: it has no .json"), (2, "c: its .json cannot be parsed")):
        with pytest.raises(AnnotationError, match=cause):
            source[index]


def test_images_and_masks_reach_the_batch(tmp_path, make_loader, num_workers):
    image, mask = photo(), np.eye(48, 64, dtype=np.uint8)
    shard = write(tmp_path / "a.tar", {"a.seg.png": encoded(mask), "a.rgb.png": encoded(image)})
    source = TarShards(shard, image="rgb.png", fields={"mask": "seg.png"})
    [batch] = make_loader(source, transform=T.Decode(), num_workers=num_workers)
    assert (batch["image"] == image).all()
    assert (batch["mask"] == mask).all()


def test_a_bad_image_is_named_by_shard_and_key(tmp_path, make_loader):
    shard = write(tmp_path / "a.tar", {"a.png": encoded(photo()), "b.png": b"not an image"})
    loader = make_loader(TarShards(shard), transform=T.Decode())
    assert len(list(loader)) == 1
    [failure] = loader.quarantine
    assert (failure.kind, failure.key) == ("decode", f"{shard}:b")
    assert failure.key in failure.message


@pytest.mark.parametrize("filled", [True, False], ids=["whole records", "two empty blocks"])
def test_tars_that_were_joined_lose_nothing(tmp_path, filled):
    parts = range(4), range(4, 9), range(9, 10)
    data = [
        write(tmp_path / "a.tar", numbered(part)).read_bytes()[: None if filled else len(part) * STRIDE + 1024]
        for part in parts
    ]
    (tmp_path / "a.tar").write_bytes(b"".join(data))
    source = TarShards(tmp_path / "a.tar")
    assert (labels(source), source.problems) == (list(range(10)), [])


def overwritten(data, start, new):
    return data[:start] + new + data[start + len(new) :]


@pytest.mark.parametrize(
    ("damage", "arrive", "offset"),
    [
        (lambda data: data[: 2 * STRIDE + 515], [0, 1], 2 * STRIDE),
        (lambda data: data[: 2 * STRIDE + 100], [0, 1], 2 * STRIDE),
        (lambda data: data[: 2 * STRIDE], [0, 1], 2 * STRIDE),
        (lambda data: data[: 2 * STRIDE + 1024], [0, 1], 2 * STRIDE + 1024),
        (lambda data: data[: 2 * STRIDE] + bytes(20 * STRIDE), [0, 1], 2 * STRIDE),
        (lambda data: overwritten(data, STRIDE, b"?" * 600), [0, 2, 3], STRIDE),
        (lambda data: overwritten(data, STRIDE, bytes(STRIDE)), [0, 2, 3], STRIDE),
        (lambda data: overwritten(data, 0, b"?"), [1, 2, 3], 0),
        (lambda data: b"", [], 0),
        (lambda data: b"<html>" * 200, [], 0),
        (None, [], 0),
    ],
    ids=["data", "header", "between", "label", "zero-tail", "noise", "hole", "start", "empty", "no-tar", "missing"],
)
def test_what_is_readable_arrives_and_the_rest_is_reported(shard, make_loader, damage, arrive, offset):
    shard.write_bytes(damage(shard.read_bytes())) if damage else shard.unlink()
    other = write(shard.with_name("b.tar"), numbered([9]))
    for _ in ("scanned", "from the index"):
        loader = make_loader(TarShards([shard, other]))
        assert [label for batch in loader for label in batch["label"]] == [*arrive, 9]
        assert {failure.kind for failure in loader.quarantine} == {"read"}
        words = f"offset {offset}" if shard.exists() else "does not exist"
    assert all(str(shard) in f.message and words in f.message for f in loader.quarantine)


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_shard_that_changed_gives_no_wrong_bytes_and_is_scanned_again(shard, keeps_time):
    os.utime(shard, ns=(0, 0))
    source, before = TarShards(shard), shard.stat()
    while shard.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        write(shard, numbered([3, 2, 1, 0]))
        if keeps_time:
            os.utime(shard, ns=(0, 0))
    with pytest.raises(OSError, match="has changed"):
        source[0]
    assert labels(TarShards(shard)) == [3, 2, 1, 0]


def test_the_index_is_written_once_and_not_among_the_data(shard, cache):
    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(labels, ranks.map(TarShards, [shard] * 8))) == [[0, 1, 2, 3]] * 8
    [index] = cache.iterdir()
    written = index.stat().st_ino
    TarShards(shard)
    assert index.stat().st_ino == written
    assert list(shard.parent.iterdir()) == [shard]


@pytest.mark.parametrize(("old", "new"), [(b'"3"]', b'"4"]'), (b"index 1", b"index 2"), (b"}", b""), (b"\n", b"")])
def test_a_damaged_or_foreign_index_is_replaced(shard, cache, old, new):
    TarShards(shard)
    [index] = cache.iterdir()
    sound = index.read_bytes()
    index.write_bytes(sound.replace(old, new))
    assert labels(TarShards(shard)) == [0, 1, 2, 3]
    assert index.read_bytes() == sound


def test_a_version_1_index_loads(shard, cache, monkeypatch):
    monkeypatch.setattr(os, "fstat", lambda _: SimpleNamespace(st_size=10240, st_mtime_ns=1000, st_ctime_ns=2000))
    TarShards(shard)
    [index] = cache.iterdir()
    index.write_bytes(VERSION_1)
    source = TarShards(shard)
    assert source[0] == {"image": b"image 0", "label": 7, "path": f"{shard}:kept"}
    with pytest.raises(OSError, match="is damaged"):
        source[1]


def test_an_index_folder_that_cannot_be_written_is_no_failure(shard, caplog):
    assert labels(TarShards(shard, index_dir=shard / "below a file")) == [0, 1, 2, 3]
    assert "index_dir=" in caplog.text


def test_refusals_name_the_way_out(shard, tmp_path):
    (packed := tmp_path / "packed.tar").write_bytes(gzip.compress(shard.read_bytes()))
    for shards, options, way_out in [
        (packed, {}, "Decompress"),
        ("pipe:cat a.tar", {}, "URL itself"),
        (tmp_path / "x-{0..3}.tar", {}, "Check the path"),
        (tmp_path / "x*.tar", {}, "Check the path"),
        (shard, {"image": "png"}, "image="),
        (shard, {"fields": ["txt"]}, "Correct fields="),
        (shard, {"fields": {"label": "cls"}}, "another name"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=way_out):
            TarShards(shards, **options)


def order_of(loader):
    return [label for batch in loader for label in batch["label"].tolist()]


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    return TarShards(write(folder / "a.tar", numbered(range(515))), index_dir=folder)


@pytest.mark.parametrize(("batch_size", "run"), [(128, 8), (32, 4), (8, 1)])
def test_a_shuffled_batch_is_runs_of_neighbours_from_at_least_8_places(many, make_loader, batch_size, run):
    loader = make_loader(many, batch_size, shuffle=True)
    first, second = order_of(loader), order_of(loader)
    assert sorted(first) == sorted(second) == list(range(515)) != first != second
    runs = np.reshape(first[:512], (-1, run))
    assert (np.diff(runs) % 515 == 1).all()
    assert (np.diff(runs[:, 0]) == run).mean() < 0.1


def test_parts_and_joins_of_shards_shuffle_alike(many, make_loader):
    joined = Concat([Subset(many, range(100)), Subset(many, range(100, 515))])
    assert order_of(make_loader(joined, 64, shuffle=True)) == order_of(make_loader(many, 64, shuffle=True))
    assert not hasattr(Concat([many, [many[0]]]), "shuffle_block")


def test_a_state_from_a_shuffle_in_blocks_resumes_in_that_order(many, make_loader):
    released = copy.copy(many)
    released.shuffle_block = 256
    loader, resumed = (make_loader(source, 64, shuffle=True) for source in (released, many))
    next(batches := iter(loader))
    assert loader.state_dict()["order"] == "shuffled in blocks of 256"
    resumed.load_state_dict(loader.state_dict())
    assert (order_of(resumed), order_of(resumed)) == (order_of(batches), order_of(loader))
    assert resumed.state_dict() == loader.state_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_members_may_be_in_any_encoding_that_text_files_may(tmp_path, encoding):
    texts = {"a.cls": "crème", "a.txt": "brûlée", "a.json": '["café"]'}
    members = {"a.jpg": b"image"} | {name: text.encode(encoding) for name, text in texts.items()}
    source = TarShards(write(tmp_path / "a.tar", members), fields=["txt", "json"])
    assert (source.classes, source[0]["txt"], source[0]["json"]) == (["crème"], "brûlée", ["café"])


def test_a_null_in_one_samples_json_is_delivered(make_loader, tmp_path):
    members = {"a.jpg": b"a", "a.json": b'{"width": 3}', "b.jpg": b"b", "b.json": b'{"width": null}'}
    (batch,) = make_loader(TarShards(write(tmp_path / "a.tar", members), fields=["json"]), 2)
    assert batch["json"] == {"width": [3, None]}


def test_shards_of_several_splits_are_mixed_only_on_request(tmp_path):
    for number, name in enumerate(("train0.tar", "train1.tar", "val-0.tar")):
        write(tmp_path / name, numbered([number]))
    for given in (tmp_path, tmp_path / "*.tar"):
        with pytest.raises(ValueError, match=r"splits \['train', 'val'\].*split="):
            TarShards(given)
    assert len(TarShards(tmp_path / "train*.tar")) == 2
    assert len(TarShards([tmp_path / "train*.tar", tmp_path / "val*.tar"])) == 3


def test_a_range_that_is_too_long_is_named(tmp_path):
    write(tmp_path / "0.tar", numbered([0]))
    source = TarShards(tmp_path / "{0..1}.tar")
    with pytest.raises(OSError, match=r"1\.tar does not exist\. Check its name, or the range"):
        source[1]


def test_a_state_is_refused_if_shards_with_the_same_keys_changed_places(tmp_path, make_loader):
    shards = [tmp_path / f"{number}.tar" for number in range(5)]
    for shard in shards:
        write(shard, numbered([0]))
    state = make_loader(TarShards(shards)).state_dict()
    with pytest.raises(ValueError, match="another order"):
        make_loader(TarShards([shards[number] for number in (0, 3, 2, 1, 4)])).load_state_dict(state)

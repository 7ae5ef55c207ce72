"""Damage to tar shards, and to what runflat itself writes: their index, records, state and the cache."""

import io
import json
import logging
import os
import tarfile

import numpy as np
import pytest
from faulty import Numbered, fail
from hypothesis import given
from hypothesis import strategies as st
from mutations import edited_bytes, edited_data, edited_text, fuzz
from pictures import encoded, images_of, noise

from runflat import DataLoader, read_quarantine
from runflat import transforms as T
from runflat.failures.failure import by_cause
from runflat.sources import TarShards

KEYS = ["0", "1", "long" * 30, "3"]
MEMBERS = {
    f"{key}.{end}": data for n, key in enumerate(KEYS) for end, data in (("jpg", b"%d" % n * 600), ("cls", b"%d" % n))
}
# Where a header has the size, the type and the flag for more sparse blocks, and what may stand there.
HEADER_FIELDS = [
    *((124, size) for size in (b"0" * 11, b"7" * 11, b"-0000001000", b"\x80" + b"\xff" * 11, b"\xff" * 10 + b"\xfe\0")),
    *((156, bytes([kind])) for kind in b"0125LKSxg?"),
    (482, b"\1"),
]
RECORD = {
    **{"version": 1, "index": 4, "key": "a.jpg", "epoch": 2, "seed": 9, "step": {"position": 1, "repr": "f"}},
    "chain_length": 2,
    "inputs": {"image": {"type": "ndarray", "dtype": "uint8", "shape": [4, 6], "range": [0, 9], "finite": True}},
    **{"kind": "error", "error_type": "E", "message": "m", "traceback": "t", "hint": "h", "count": 1},
    "boxes": [[1, 2, 3, 4, "cat"]],
}
STATE = {
    **{"version": 1, "seed": 5, "global_batch_size": 2, "drop_last": False, "order": "shuffled", "dataset_length": 12},
    **{
        "dataset_keys": None,
        "epoch": 1,
        "sampler_epoch": 1,
        "step": 2,
        "ahead": [4],
        "rank": [0, 1],
        "last_batch": [],
    },
    "counts": {"delivered": 6, "quarantined": 0, "filtered": 0, "stand_ins": 0, "dropped_boxes": 0},
    "barred": [
        {
            "key": None,
            "epoch": 0,
            "seed": 1,
            "chain_length": 0,
            "kind": "crash",
            "message": "m",
            "index": 3,
            "step": [0, "d"],
        }
    ],
}


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL, "runflat")


def tar_of(format):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as tar:
        for name, data in MEMBERS.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


TARS = [tar_of(tarfile.GNU_FORMAT), tar_of(tarfile.PAX_FORMAT)]


def headers_in(tar):
    return [at for at in range(0, len(tar), 512) if tar.startswith(b"ustar", at + 257)]


@st.composite
def with_edited_headers(draw):
    """With checksums that fit, as a faulty writer would leave them."""
    tar = bytearray(draw(st.sampled_from(TARS)))
    at = draw(st.sampled_from(headers_in(tar)))
    for offset, value in draw(st.lists(st.sampled_from(HEADER_FIELDS), min_size=1, max_size=3)):
        tar[at + offset : at + offset + len(value)] = value
    tar[at + 148 : at + 156] = b" " * 8
    tar[at + 148 : at + 155] = b"%06o\0" % sum(tar[at : at + 512])
    return bytes(tar[: draw(st.sampled_from([None, None, at + 512]))])


def read_shard(folder, data):
    """The samples, and what was said about the rest. A sound shard after it must arrive whole."""
    (shard := folder / "a.tar").write_bytes(data)
    (folder / "b.tar").write_bytes(TARS[0])
    source = TarShards([shard, folder / "b.tar"], label=False, index_dir=folder / "index")
    samples, complaints = [], source.problems
    for index in range(len(source)):
        try:
            samples.append(source[index])
        except OSError as error:
            complaints.append(str(error))
    assert all(str(shard) in complaint for complaint in complaints)
    assert [sample["image"] for sample in samples[-4:]] == [MEMBERS[f"{key}.jpg"] for key in KEYS]
    # A header that was copied over another makes a key come twice, and the first is the real one.
    return {sample["path"].removeprefix(f"{shard}:"): sample["image"] for sample in samples[-5::-1]}, complaints


@fuzz(100)
@given(data=st.data())
def test_a_damaged_shard_loses_no_sample_without_a_word(tmp_path, data):
    tar = data.draw(st.sampled_from(TARS))
    at = data.draw(st.sampled_from(headers_in(tar)))
    damaged = data.draw(
        edited_bytes(tar, at, at + 512, keep_length=True) | st.integers(0, len(tar)).map(lambda n: tar[:n])
    )
    samples, complaints = read_shard(tmp_path, damaged)
    assert len(samples) == len(KEYS) or complaints
    for key in set(KEYS) & samples.keys():
        start = tar.index(image := MEMBERS[f"{key}.jpg"])
        assert samples[key] == damaged[start : start + len(image)]


@fuzz(100)
@given(tar=with_edited_headers())
def test_a_shard_with_false_headers_costs_no_other_shard(tmp_path, tar):
    read_shard(tmp_path, tar)


@fuzz(40)
@given(data=st.data())
def test_a_damaged_index_changes_nothing(tmp_path, data):
    if not (shard := tmp_path / "a.tar").exists():
        shard.write_bytes(TARS[1])
    expected = list(TarShards(shard, index_dir=tmp_path / "index"))
    [index] = (tmp_path / "index").iterdir()
    index.write_bytes(data.draw(edited_bytes(index.read_bytes(), end=300)))
    assert list(TarShards(shard, index_dir=tmp_path / "index")) == expected


@fuzz(250)
@given(line=edited_data(RECORD).map(json.dumps) | edited_text(json.dumps(RECORD)))
def test_whatever_records_are_read_can_be_printed_and_grouped(tmp_path, line):
    (path := tmp_path / "failures-a.jsonl").write_bytes(f"{line}\n{json.dumps(RECORD | {'index': 77})}\n".encode())
    try:
        failures = read_quarantine(tmp_path)
    except ValueError as error:
        failures = str(error)
    if isinstance(failures, str):
        assert failures.startswith(f"{path} has records of version")
        return
    assert failures[-1].index == 77
    assert sum(map(len, by_cause(failures))) == len(failures)
    for failure in failures:
        text = "\n".join([str(failure), failure.in_full(), failure.brief, failure.cause_in_words])
        assert text.replace("\n", "").isprintable()


def resumed(state):
    # Without a budget, which an edited count of failures would rightly use up.
    with DataLoader(Numbered(12, {7: fail}), 2, shuffle=True, num_workers=0, max_failures=2**63) as loader:
        try:
            loader.load_state_dict(state)
        except ValueError as error:
            return str(error)
        rest, following = ([index for batch in loader for index in batch["index"].tolist()] for _ in range(2))
        assert len(set(rest)) == len(rest)
        assert len(set(following)) == len(following) >= 10
        assert all(failure.in_full() for failure in loader.quarantine)
        loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    return None


@fuzz(150)
@given(state=edited_data(STATE))
def test_a_state_resumes_or_is_refused_when_it_is_loaded(state):
    refusal = resumed(state)
    assert refusal is None or "state" in refusal


def test_the_state_is_sound_before_it_is_edited():
    assert resumed(STATE) is None


@fuzz(40)
@given(data=st.data())
def test_a_damaged_cache_gives_the_same_pixels(tmp_path, data):
    images = [noise(30, 40, 3, seed=seed) for seed in range(3)]
    dataset = [{"image": encoded(image)} for image in images]

    def epoch():
        with DataLoader(dataset, transform=T.Decode(), cache=tmp_path, num_workers=0, seed=0) as loader:
            assert np.array_equal(images_of(loader), images)

    for path in tmp_path.iterdir():
        path.unlink()
    epoch()
    [path] = tmp_path.glob("pixels-*")
    with path.open("r+b", buffering=0) as file:
        # The table is sparse, so only its pages with data are worth damaging.
        pixels_at = path.stat().st_size - 3 * 3648
        start = data.draw(st.sampled_from([pixels_at, pixels_at + 3648, *slots_in(file, pixels_at)]))
        old = os.pread(file.fileno(), 3648 if start >= pixels_at else 64, start)
        new = data.draw(edited_bytes(old))
        os.pwrite(file.fileno(), new, start)
        if len(new) < len(old):
            file.truncate(start + len(new))
    epoch()
    epoch()


def slots_in(file, end):
    at = 0
    while (at := os.lseek(file.fileno(), at, os.SEEK_DATA)) < end:
        page = os.pread(file.fileno(), 4096, at)
        yield from (at + slot for slot in range(0, len(page), 64) if at + slot < end and any(page[slot : slot + 64]))
        if (at := at + 4096) >= end:
            return

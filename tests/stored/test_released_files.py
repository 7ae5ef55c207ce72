"""What users stored with a release opens, whole, in every later one."""

import dataclasses
import json
import shutil
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import pytest
from stored_runs import CRASHES, IMAGES, LOADERS, RAISES, cached, native, plain, shard_contents

from runflat import DataLoader, read_quarantine
from runflat import transforms as T
from runflat.sources import TarShards


@pytest.fixture(params=["0.1.0"])
def release(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


@pytest.mark.parametrize("name", LOADERS)
def test_state_resumes_with_the_same_samples_and_draws(release, expected, name):
    if name.startswith("drop-in"):
        pytest.importorskip("torch")
    state = json.loads((release / "states.json").read_text())[name]
    with LOADERS[name]() as loader:
        loader.load_state_dict(state)
        assert [each.kind for each in loader.quarantine] == [bar["kind"] for bar in state["barred"]]
        assert loader.epoch == 1
        assert plain(loader) == expected["rest"][name]
        stats = loader.stats()
        assert stats.planned == stats.delivered + stats.quarantined + stats.dropped


def test_stored_states_have_barred_samples(release):
    states = json.loads((release / "states.json").read_text())
    assert all(states[name]["barred"] for name in ("shuffled", "stream", "drop-in"))


@pytest.mark.parametrize("folder", ["quarantine", "checked"])
def test_quarantine_records_keep_every_field(release, folder):
    lines = [line for path in (release / folder).glob("*.jsonl") for line in path.read_text().splitlines()]
    latest = {record["index"]: record for record in map(json.loads, lines)}
    failures = read_quarantine(release / folder)
    assert [failure.index for failure in failures] == list(latest)
    for failure in failures:
        read = dataclasses.asdict(failure) | {"step": failure.step._asdict(), "version": 1}
        assert read.items() >= latest[failure.index].items()


def test_quarantine_record_can_be_replayed(release):
    failures = {failure.index: failure for failure in read_quarantine(release / "quarantine")}
    assert {index: failure.kind for index, failure in failures.items()} == {CRASHES: "crash", RAISES: "error"}
    with native() as loader, pytest.raises(ValueError, match="a bad sample"):
        loader.replay(failures[RAISES])


def test_report_names_the_target_that_check_stored(release, tmp_path):
    page = tmp_path / "report.html"
    subprocess.run([sys.executable, "-m", "runflat", "report", release / "checked", "-o", page], check=True)
    assert "runflat replay /data/images " in page.read_text()


def test_cache_folder_serves_every_image(release, expected, tmp_path):
    with tarfile.open(release / "cache.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with cached(tmp_path / "cache", release / "images/cat") as loader:
        for _ in range(2):
            assert [batch["image"].tobytes().hex() for batch in loader] == expected["pixels"]
            assert loader.stats().cache_hits == len(IMAGES)


def test_cache_folder_never_serves_pixels_made_under_an_old_rule(release, tmp_path):
    """The release filled this one with Decode(), from the bytes of the five files beside it."""
    with tarfile.open(release / "cache-old-rules.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    data = [{"image": path.read_bytes()} for path in (tmp_path / "images").iterdir()]
    with DataLoader(data, transform=T.Decode(), cache=tmp_path / "cache", num_workers=0) as loader:
        for hits in (0, 5):
            assert [batch["image"][0].tolist() for batch in loader] == [
                T.Decode()(each)["image"].tolist() for each in data
            ]
            assert loader.stats().cache_hits == hits


def test_tar_index_is_used_in_place_of_a_scan(release, expected, tmp_path):
    shard = shutil.copy(release / "shard.tar", tmp_path)
    TarShards(shard, index_dir=tmp_path / "indexes")
    (path,) = (tmp_path / "indexes").iterdir()
    # An index names the times of its shard, which no copy can keep. So the stored one gets those of this copy.
    first_line, body = (release / "shard.index").read_bytes().split(b"\n", 1)
    status = Path(shard).stat()
    body = json.dumps(json.loads(body) | {"stamp": [status.st_size, status.st_mtime_ns, status.st_ctime_ns]}).encode()
    path.write_bytes(stored := first_line[:-8] + b"%08x\n" % zlib.crc32(body) + body)

    assert shard_contents(TarShards(shard, index_dir=tmp_path / "indexes")) == expected["shard"]
    assert path.read_bytes() == stored  # a scan would have written it again, without the spaces

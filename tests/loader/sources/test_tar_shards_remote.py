"""Tar shards behind a real server."""

import io
import pickle
import random
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pictures import jpeg, photo
from storage_servers import SECRET

from runflat import Cache
from runflat import transforms as T
from runflat.sources import TarShards, Url, tar_remote

SHARDS, EACH = 4, 128


def write(path, numbers, image=lambda n: random.Random(n).randbytes(20_000 + n)):
    with tarfile.open(path, "w") as tar:
        for n in numbers:
            for suffix, data in (("jpg", image(n)), ("cls", b"%d" % n)):
                member = tarfile.TarInfo(f"{n}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return path


@pytest.fixture(autouse=True)
def indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "runflat" / "tar-indexes"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for n in range(SHARDS):
        write(folder / f"s-{n}.tar", range(n * EACH, (n + 1) * EACH))
    return folder


@pytest.fixture(scope="module")
def url(s3, folder):
    return s3.upload(folder, below="train")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def of_shards(proxy):
    """The sizes of the replies."""
    return [size for method, _, size, path in proxy.requests() if method == "GET" and path.endswith(".tar")]


def contents(batches):
    return [pair for batch in batches for pair in zip(batch["image"], batch["label"].tolist(), strict=True)]


@pytest.mark.parametrize("pattern", ["", "/", "/s-*.tar", "/s-?.tar", "/s-{0..3}.tar", "/s-{0,1,[23]}.tar"])
def test_ways_to_name_remote_shards(s3, url, folder, pattern):
    source = pickle.loads(pickle.dumps(TarShards(url + pattern, storage_options=s3.options)))
    assert len(source) == SHARDS * EACH
    assert source[-1] == TarShards(folder)[-1] | {"path": f"{url}/s-3.tar:511"}


def test_shards_on_the_web_keep_their_index_under_a_new_signature(make_proxy, folder, indexes):
    proxy = make_proxy(folder, rules='if ($arg_sig = "") { return 403; } if ($request_method = HEAD) { return 403; }')
    for signature, fetched in ((SECRET, size_of(folder)), ("another", 0)):
        source = TarShards(f"{proxy.endpoint}/s-{{0..3}}.tar?sig={signature}")
        assert sum(size for _, _, size, _ in proxy.requests()) == SHARDS + fetched
        assert source.key(0) == f"{proxy.endpoint}/s-0.tar:0"
    assert source[300]["image"] == TarShards(folder)[300]["image"]
    assert not any(SECRET.encode() in path.read_bytes() for path in indexes.iterdir())


def test_a_scan_fetches_each_byte_once_wherever_pieces_end(make_proxy, url, folder, monkeypatch):
    monkeypatch.setattr(tar_remote, "PIECE", 21 * 1024 + 100)
    proxy = make_proxy()
    source = TarShards(f"{url}/s-0.tar", storage_options=proxy.options)
    assert sum(of_shards(proxy)) == (folder / "s-0.tar").stat().st_size
    assert [each | {"path": ""} for each in source] == [each | {"path": ""} for each in TarShards(folder / "s-0.tar")]


def test_a_run_moves_from_local_to_remote_shards_and_to_other_ranks(s3, url, folder, make_loader, num_workers):
    local, remote = TarShards(folder), TarShards(url, storage_options=s3.options)
    expected = contents(make_loader(local, 64, shuffle=True))
    before = make_loader(local, 16, shuffle=True, shard=(0, 4))
    next(batches := iter(before)), next(batches)
    ranks = [make_loader(remote, 32, shuffle=True, shard=(rank, 2), num_workers=num_workers) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(before.state_dict())
    assert contents(batch for step in zip(*ranks, strict=True) for batch in step) == expected[128:]


def test_8_ranks_read_the_shards_about_once_with_a_request_for_each_run(make_proxy, url, folder, make_loader):
    proxy = make_proxy()
    source = TarShards(url, storage_options=proxy.options)
    proxy.requests()
    found = [pair for rank in range(8) for pair in contents(make_loader(source, 16, shuffle=True, shard=(rank, 8)))]
    assert sorted(label for _, label in found) == list(range(len(source)))
    sizes = of_shards(proxy)
    assert sum(sizes) <= 1.3 * size_of(folder)
    assert len(sizes) <= len(source) / 8 + 8 + SHARDS  # a rank's first read is alone, and a run may span two shards


@pytest.mark.parametrize("is_remote", [False, True], ids=["folder", "bucket"])
def test_ranks_that_start_together_scan_each_shard_once(make_proxy, url, folder, tmp_path, is_remote):
    proxy = make_proxy(latency=0.02)
    options = {"storage_options": proxy.options, "index_dir": f"{url}-indexes" if is_remote else tmp_path / "shared"}
    with ThreadPoolExecutor(8) as ranks:
        assert set(ranks.map(lambda _: len(TarShards(url, **options)), range(8))) == {SHARDS * EACH}
    assert sum(of_shards(proxy)) == size_of(folder)
    other_machine = make_proxy()
    assert len(TarShards(url, **options | {"storage_options": other_machine.options})) == SHARDS * EACH
    assert not of_shards(other_machine)


def test_the_claim_of_a_killed_process_runs_out(s3, url, indexes):
    TarShards(url, storage_options=s3.options)
    for index in list(indexes.iterdir()):
        index.rename(index.with_suffix(".claim")).write_text(str(int(time.time()) - 60))
    assert len(TarShards(url, storage_options=s3.options)) == SHARDS * EACH
    assert {path.suffix for path in indexes.iterdir()} == {".index"}


def test_an_index_url_that_cannot_be_written_is_no_failure(make_proxy, url, caplog):
    proxy = make_proxy(rules="if ($request_method = PUT) { return 403; }")
    assert len(TarShards(url, storage_options=proxy.options, index_dir=f"{url}-denied")) == SHARDS * EACH
    assert "index_dir=" in caplog.text


@pytest.mark.parametrize("request_", ["HEAD", "GET"])
def test_a_storage_error_while_indexing_is_raised_and_not_kept(s3, make_proxy, url, request_):
    proxy = make_proxy(rules=f'if ($request ~ "^{request_} .*s-2.tar") {{ return 403; }}')
    with pytest.raises(PermissionError, match=r"s-2\.tar"):
        TarShards(url, storage_options=proxy.options)
    assert len(TarShards(url, storage_options=s3.options)) == SHARDS * EACH


def test_a_missing_shard_is_reported_and_none_at_all_is_refused(s3, url):
    source = TarShards(url + "/s-{3..4}.tar", storage_options=s3.options)
    assert (len(source), ["s-4.tar" in problem for problem in source.problems]) == (EACH + 1, [True])
    for pattern in ("/x-{3..4}.tar", "/x*.tar", "/empty"):
        with pytest.raises(FileNotFoundError, match="Check the URL"):
            TarShards(url + pattern, storage_options=s3.options)


def test_a_replaced_shard_fails_to_read_and_a_later_run_has_the_new_one(s3, tmp_path, make_loader):
    """It has the same size and the same headers."""
    url, cache = s3.upload(write(tmp_path / "a.tar", range(4), lambda n: b"old")), Cache(tmp_path, pixels=False)
    source = TarShards(url, storage_options=s3.options)
    assert contents(make_loader(source, cache=cache))[0] == (b"old", 0)
    s3.upload(write(tmp_path / "a.tar", range(4), lambda n: b"new"), url.split("/")[2])
    with pytest.raises(OSError, match="has changed"):
        source[0]
    later = make_loader(TarShards(url, storage_options=s3.options), cache=cache)
    assert contents(later) == [(b"new", n) for n in range(4)]


@pytest.mark.parametrize("in_memory", [False, True], ids=["folder", "memory"])
def test_cached_shards_need_no_network(s3, make_proxy, tmp_path, make_loader, in_memory, num_workers):
    shard, proxy = write(tmp_path / "a.tar", range(64), lambda n: jpeg(photo(seed=n))), make_proxy()
    source = TarShards(s3.upload(shard), storage_options=proxy.options)
    options = {"transform": T.Decode(), "shuffle": True, "outage_timeout": 1}
    cached = options | {"cache": "memory" if in_memory else tmp_path / "cache", "num_workers": num_workers}
    loader, local = make_loader(source, 16, **cached), make_loader(TarShards(shard), 16, **options)

    def pixels(batches):
        return [batch["image"].tobytes() for batch in batches]

    assert pixels(loader) == (first := pixels(local))
    proxy.stop()
    assert pixels(loader) == pixels(local)
    assert in_memory or pixels(make_loader(source, 16, **cached)) == first


def test_local_and_remote_shards_can_be_in_one_list(s3, make_proxy, url, folder):
    web = Url(f"{make_proxy(folder).endpoint}/s-1.tar", {})
    source = TarShards([folder / "s-0.tar", web, f"{url}/s-[23].tar"], storage_options=s3.options)
    assert [each["image"] for each in source] == [each["image"] for each in TarShards(folder)]

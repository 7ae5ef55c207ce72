"""Remote files in the cache, behind a real server."""

import os

import pytest
from epochs import as_bytes
from pictures import encoded, jpeg, photo
from storage_servers import SECRET

from runflat import Cache
from runflat import transforms as T
from runflat.sources import Url
from runflat.transforms.store import table_bytes

COUNT = 24


class Remote(list):
    def reads(self, index):
        return [value for value in self[index].values() if isinstance(value, Url)]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for n in range(COUNT):
        (folder / f"{n}.jpg").write_bytes(jpeg(photo(seed=n)))
        (folder / f"{n}.png").write_bytes(encoded(photo(seed=n)[..., 0] // 64))
    return folder


def samples(root, file=str):
    return Remote({"image": file(f"{root}/{n}.jpg"), "mask": file(f"{root}/{n}.png")} for n in range(COUNT))


@pytest.fixture
def loader_of(make_loader):
    return lambda data, **options: make_loader(data, 4, transform=T.Decode(), shuffle=True, outage_timeout=1, **options)


@pytest.mark.parametrize(
    ("cache", "hits"),
    [
        (lambda path: "memory", [COUNT]),
        (lambda path: path, [COUNT]),
        (lambda path: Cache(path, pixels=False), [0]),
    ],
    ids=["memory", "folder", "no pixels"],
)
def test_later_epochs_need_no_network(s3, make_proxy, folder, tmp_path, loader_of, cache, hits, num_workers):
    proxy, local = make_proxy(), loader_of(samples(folder))
    remote = samples(s3.upload(folder), lambda url: Url(url, proxy.options))
    loader = loader_of(remote, cache=cache(tmp_path / "cache"), num_workers=num_workers)
    assert as_bytes(loader) == as_bytes(local)
    proxy.stop()
    assert len(proxy.requests()) == 2 * COUNT
    assert as_bytes(loader) == as_bytes(local)
    assert loader.stats().cache_hits in hits


def test_a_budget_holds_for_pixels_and_files_together(s3, folder, tmp_path, loader_of):
    remote = samples(s3.upload(folder), lambda url: Url(url, s3.options))
    loader, local = loader_of(remote, cache=Cache(tmp_path / "cache", budget=100_000)), loader_of(samples(folder))
    assert as_bytes([*loader, *loader]) == as_bytes([*local, *local])
    used = [
        (tmp_path / "cache" / f"{kind}-v1.bin").stat().st_size - table_bytes(1 << 22) for kind in ("pixels", "files")
    ]
    assert min(used) > 0
    assert 90_000 < sum(used) <= 100_000


def test_a_file_whose_pixels_alone_are_kept_is_not_read_ahead(s3, make_proxy, folder, loader_of):
    proxy, root = make_proxy(), s3.upload(folder)
    data = Remote({"image": Url(f"{root}/{n}.jpg", proxy.options)} for n in range(COUNT))
    loader = loader_of(data, cache=Cache(budget=64 * (COUNT - 4), max_side=4))
    list(loader), proxy.requests(), list(loader)
    assert len(proxy.requests()) == COUNT - loader.stats().cache_hits == 4


@pytest.mark.parametrize("pixels", [True, False])
def test_a_later_run_checks_each_file_once_and_fetches_what_was_replaced(
    s3, make_proxy, folder, tmp_path, loader_of, pixels
):
    proxy, cache, root = make_proxy(), Cache(tmp_path / "cache", pixels=pixels), s3.upload(folder)
    remote = samples(root, lambda url: Url(url, proxy.options))
    list(loader_of(remote, cache=cache))
    (folder / "5.jpg").write_bytes(new := jpeg(photo(seed=99)))
    s3.put(root.removeprefix("s3://"), {"5.jpg": new})
    proxy.requests()
    loader, local = loader_of(remote, cache=cache), loader_of(samples(folder))
    assert [as_bytes(loader), as_bytes(loader)] == [as_bytes(local), as_bytes(local)]
    assert sorted(method for method, *_ in proxy.requests()) == ["GET", *["HEAD"] * 2 * COUNT]


def test_a_new_signature_finds_what_is_kept_and_none_is_stored(make_proxy, folder, tmp_path, loader_of):
    proxy, runs = make_proxy(folder), []
    for signature in (SECRET, "another"):
        remote = samples(proxy.endpoint, lambda url, query=f"?X-Amz-Signature={signature}": Url(url + query))
        runs.append((as_bytes(loader_of(remote, cache=tmp_path / "cache")), proxy.requests()))
    assert runs[0][0] == runs[1][0]
    assert {size for _, _, size, _ in runs[1][1]} == {1}
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "cache").iterdir())


def test_files_that_only_their_query_or_content_tells_apart_are_not_confused(make_proxy, tmp_path, loader_of):
    """The server gives neither an ETag nor a time, and the files have one size."""
    rules = f'location = /get {{ alias {tmp_path}/$arg_id.bmp; etag off; add_header Last-Modified ""; }}'
    proxy = make_proxy(tmp_path, rules=rules)
    for first in (0, 2):
        for n in range(2):
            (tmp_path / f"{n}.bmp").write_bytes(encoded(photo(seed=first + n), "BMP"))
        remote = loader_of([{"image": Url(f"{proxy.endpoint}/get?id={n}")} for n in range(2)], cache=tmp_path / "cache")
        local = loader_of([{"image": str(tmp_path / f"{n}.bmp")} for n in range(2)])
        assert [as_bytes(remote), as_bytes(remote)] == [as_bytes(local), as_bytes(local)]


def test_a_kept_file_that_is_damaged_is_fetched_again(s3, folder, tmp_path, loader_of):
    remote, cache = samples(s3.upload(folder), lambda url: Url(url, s3.options)), Cache(tmp_path, pixels=False)
    expected = as_bytes(loader_of(remote, cache=cache))
    with open(tmp_path / "files-v1.bin", "r+b") as file:
        file.seek(-5000, os.SEEK_END)
        file.write(bytes(5000))
    assert as_bytes(loader_of(remote, cache=cache)) == expected


def test_a_cache_without_pixels_has_none_to_scale():
    with pytest.raises(ValueError, match="Leave one out"):
        Cache(pixels=False, max_side=64)

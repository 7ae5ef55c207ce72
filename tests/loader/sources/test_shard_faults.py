"""Tar shards and Parquet files on a storage that fails in the middle of a run."""

import io
import tarfile

import pytest
from epochs import run_epoch
from faulty import wait_until
from parquet_files import embedded, write

from runflat.sources import Parquet, TarShards
from runflat.storage import client
from runflat.storage.reads import read_file

FILES, EACH = 3, 32
QUICK_RETRIES = {"retry_config": {"max_retries": 1}}


def image(number):
    return b"%d " % number * 500


def write_tar(path, numbers):
    with tarfile.open(path, "w") as tar:
        for number in numbers:
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(image(number))
            tar.addfile(member, io.BytesIO(image(number)))


def write_parquet(path, numbers):
    write(path, {"image": [embedded(image(number)) for number in numbers]}, rows=8)


class Shards:
    def __init__(self, folder, suffix):
        self.folder, self.suffix = folder / "shards", suffix
        self.folder.mkdir()
        for file in range(FILES):
            self.write(file, range(file * EACH, (file + 1) * EACH))

    def path(self, file):
        return self.folder / f"{file}.{self.suffix}"

    def write(self, file, numbers):
        (write_tar if self.suffix == "tar" else write_parquet)(self.path(file), numbers)
        return self.path(file)

    def open(self, root, options=None):
        if self.suffix == "tar":
            return TarShards(root, index_dir=self.folder.parent / "indexes", storage_options=options)
        return Parquet(root, storage_options=options)


@pytest.fixture(params=["tar", "parquet"])
def shards(request, tmp_path):
    return Shards(tmp_path, request.param)


@pytest.fixture
def load(make_loader):
    """In order, so that the first batch gives three controls from the first file."""
    return lambda source, **more: make_loader(source, 4, **{"outage_timeout": 20, "max_failures": EACH} | more)


def images(batches):
    return [data for batch in batches for data in batch["image"]]


def assert_costs_only_the_first_file(loader, spoil):
    batches = iter(loader)
    found = images([next(batches)])
    spoil()
    found += images(batches)
    lost = {failure.index for failure in loader.quarantine}
    assert lost
    assert lost <= set(range(EACH))
    assert found == [image(number) for number in range(FILES * EACH) if number not in lost]
    assert not loader.stats().outage_seconds


@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_a_local_file_that_has_all_the_controls_is_no_outage(shards, load, change):
    spoil = shards.path(0).unlink if change == "deleted" else lambda: shards.write(0, [1000])
    assert_costs_only_the_first_file(load(shards.open(shards.folder)), spoil)


def test_a_folder_that_is_gone_is_an_outage(shards, load, tmp_path, on_outage):
    batches = iter(loader := load(shards.open(shards.folder)))
    first = next(batches)
    shards.folder.rename(tmp_path / "away")
    on_outage(lambda: (tmp_path / "away").rename(shards.folder))
    assert images([first, *batches]) == list(map(image, range(FILES * EACH)))
    assert loader.stats().outage_seconds


@pytest.mark.parametrize("change", ["deleted", "denied", "replaced", "shortened"])
def test_an_object_that_has_all_the_controls_is_no_outage(shards, load, s3, make_proxy, change):
    url, proxy = s3.upload(shards.folder), make_proxy()
    loader, bucket = load(shards.open(url, proxy.options)), url.removeprefix("s3://")

    def spoil():
        if change == "deleted":
            s3.delete(bucket, shards.path(0).name)
        elif change == "denied":
            proxy.change("location ~ /0[.] { return 403; }")
        elif change == "replaced":
            s3.upload(shards.write(0, range(1000, 1000 + EACH)), bucket)
        else:
            s3.put(bucket, {shards.path(0).name: b"too short for any range"})
        client.stop()  # with what it has read ahead

    assert_costs_only_the_first_file(loader, spoil)


def test_a_file_whose_replies_are_cut_short_costs_only_its_samples(shards, load, s3, make_proxy):
    proxy = make_proxy()
    loader = load(shards.open(s3.upload(shards.folder), proxy.options | {"retry_config": {"max_retries": 0}}))
    short = "keepalive_timeout 0; chunked_transfer_encoding off; add_header Content-Length 9999; echo some;"
    proxy.change(f"location ~ /1[.] {{ {short} }}")
    assert images(run_epoch(loader)) == [image(number) for number in range(FILES * EACH) if number // EACH != 1]


def test_throttling_of_some_requests_costs_nothing(shards, load, s3, make_proxy):
    proxy = make_proxy(rules='if ($request_id ~ "^[0-3]") { return 503; }')
    loader = load(shards.open(s3.upload(shards.folder), proxy.options), num_workers=2)
    assert images(loader) == list(map(image, range(FILES * EACH)))


@pytest.mark.parametrize("rules", ["return 503;", "return 403;", None], ids=["throttled", "denied", "down"])
def test_trouble_with_every_request_is_waited_out(shards, load, s3, make_proxy, on_outage, rules):
    proxy = make_proxy()
    batches = iter(loader := load(shards.open(s3.upload(shards.folder), proxy.options | QUICK_RETRIES)))
    first = next(batches)
    proxy.change(rules) if rules else proxy.stop()
    client.stop()  # with what it has read ahead
    on_outage(lambda: proxy.change(""))
    assert images([first, *batches]) == list(map(image, range(FILES * EACH)))
    assert loader.stats().outage_seconds


def test_a_shard_beyond_the_first_page_of_a_listing_is_found(s3, tmp_path):
    write_tar(tmp_path / "one.tar", [0])
    s3.put(
        "many-shards",
        {f"{number}.txt": b"?" for number in range(1000)} | {"z.tar": (tmp_path / "one.tar").read_bytes()},
    )
    assert len(TarShards("s3://many-shards/*.tar", index_dir=tmp_path, storage_options=s3.options)) == 1


def test_images_that_rows_name_are_read_ahead(s3, make_proxy, load, tmp_path):
    write(tmp_path / "rows.parquet", {"image": [f"{number}.jpg" for number in range(EACH)]}, rows=EACH)
    s3.put("named", {f"{number}.jpg": image(number) for number in range(EACH)})
    proxy, paths = make_proxy(), set()
    source = Parquet(s3.upload(tmp_path / "rows.parquet", "named"), storage_options=proxy.options)
    batches = iter(load(source, transform=lambda sample: {"image": read_file(sample["image"])}))
    first = [next(batches), next(batches)]
    wait_until(lambda: paths.update(path for *_, path in proxy.requests() if "jpg" in path) or len(paths) == EACH)
    proxy.stop()
    assert images([*first, *batches]) == list(map(image, range(EACH)))

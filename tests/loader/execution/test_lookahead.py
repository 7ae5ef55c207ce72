"""Reading from a real S3 server, through a proxy that is slow or faulty."""

import gc
import json
import signal
import subprocess
import tempfile

import psutil
import pytest
import storage_servers
from epochs import as_bytes, blamed, run_epoch
from faulty import wait_until
from pictures import encoded, photo
from trainers import is_gone, trainer

from runflat import DataLoader, SampleError, TooManyFailures, read_quarantine
from runflat import transforms as T
from runflat.sources import Url
from runflat.storage.objects import list_all
from runflat.storage.reads import read_file

COUNT = 96
STEPS = [T.Decode(), T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
FILES = {f"{number}.jpg": encoded(photo(seed=number), "JPEG") for number in range(COUNT)}
QUICK_RETRIES = {"retry_config": {"max_retries": 1}}


class Files:
    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return {"image": self.files[index], "index": index}

    def reads(self, index):
        return [self.files[index]]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    for name, data in FILES.items():
        (tmp_path / "files" / name).write_bytes(data)
    return tmp_path / "files"


@pytest.fixture
def bucket(s3, folder):
    return s3.upload(folder)


@pytest.fixture
def load(make_loader):
    def make(root, options=None, **settings):
        files = [Url(f"{root}/{name}", options) if options is not None else str(root / name) for name in FILES]
        return make_loader(Files(files), 4, **{"transform": STEPS, "shuffle": True} | settings)

    return make


def images_by_index(batches):
    return {
        int(i): image.tobytes() for batch in batches for i, image in zip(batch["index"], batch["image"], strict=True)
    }


def assert_costs_only(loader, local, lost):
    expected = images_by_index(local)
    assert images_by_index(run_epoch(loader)) == {index: expected[index] for index in expected if index != lost[0]}
    assert blamed(loader) == [lost]


@pytest.mark.parametrize("shard", [None, (1, 3)])
def test_the_bytes_are_those_of_local_files_also_after_a_resume(load, folder, bucket, s3, num_workers, shard):
    loader, resumed = (load(bucket, s3.options, num_workers=num_workers, shard=shard) for _ in range(2))
    batches = iter(loader)
    first = [next(batches) for _ in range(3)]
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    local = load(folder, shard=shard)
    assert as_bytes([*first, *resumed, *resumed]) == as_bytes([*local, *local])


def test_a_fork_reads_after_its_parent_has(load, folder, bucket, s3, start_method):
    expected = as_bytes(load(bucket, s3.options))
    assert as_bytes(load(bucket, s3.options, num_workers=2, start_method=start_method)) == expected


def test_later_batches_are_read_before_they_are_asked_for_and_each_file_once(load, bucket, make_proxy):
    proxy, paths = make_proxy(), []
    batches = iter(load(bucket, proxy.options))
    next(batches), next(batches)
    wait_until(lambda: paths.extend(each[3] for each in proxy.requests()) or len(paths) == COUNT)
    proxy.stop()
    assert len(list(batches)) == COUNT // 4 - 2
    assert len(set(paths)) == COUNT


def test_what_is_read_ahead_is_bounded_in_bytes(make_loader, make_proxy, tmp_path):
    (tmp_path / "large").write_bytes(FILES["0.jpg"] + bytes(32 << 20))
    proxy = make_proxy(tmp_path)
    files = Files([Url(f"{proxy.endpoint}/large?{number}") for number in range(64)])
    loader = make_loader(files, 2, transform=STEPS)
    batches = iter(loader)
    next(batches), next(batches)
    loader.close()
    proxy.stop()
    assert 4 <= len(proxy.requests()) <= 4 + 128 // 32


def test_partners_are_read_ahead_too(load, folder, bucket, make_proxy):
    proxy, steps = make_proxy(), [T.Decode(), T.Mosaic(32)]
    assert as_bytes(load(bucket, proxy.options, transform=steps)) == as_bytes(load(folder, transform=steps))
    assert len(proxy.requests()) <= 4 * COUNT


def test_files_in_the_page_cache_start_no_process(load, folder):
    def starts_one():
        before = psutil.Process().children()
        with load(folder) as loader:
            list(loader)
            return psutil.Process().children() != before

    assert not all(starts_one() for _ in range(5))  # on a busy machine, a few reads in a row may be slow by chance


def test_a_missing_object_costs_one_sample(load, folder, bucket, s3, num_workers):
    s3.delete(bucket.removeprefix("s3://"), "7.jpg")
    assert_costs_only(loader := load(bucket, s3.options, num_workers=num_workers), load(folder), (7, "read"))
    assert loader.quarantine[0].error_type == "FileNotFoundError"
    assert f"{bucket}/7.jpg" in loader.quarantine[0].message


def test_an_object_that_is_denied_costs_one_sample(load, folder, bucket, make_proxy):
    proxy = make_proxy(rules="location ~ /7.jpg$ { return 403; }")
    assert_costs_only(loader := load(bucket, proxy.options, num_workers=2), load(folder), (7, "read"))
    assert loader.quarantine[0].error_type == "PermissionError"


def test_a_read_that_is_stuck_costs_one_sample(load, folder, bucket, make_proxy):
    proxy = make_proxy(rules="location ~ /7.jpg$ { echo_sleep 1000; echo; }")
    assert_costs_only(load(bucket, proxy.options, num_workers=2, sample_timeout=2), load(folder), (7, "timeout"))


def test_a_reply_that_is_always_cut_short_costs_one_sample(load, folder, bucket, make_proxy):
    short = "keepalive_timeout 0; chunked_transfer_encoding off; add_header Content-Length 9999; echo some;"
    proxy = make_proxy(rules=f"location ~ /7.jpg$ {{ {short} }}")
    assert_costs_only(load(bucket, proxy.options | QUICK_RETRIES), load(folder), (7, "read"))


@pytest.mark.parametrize("status", [429, 503])
def test_throttling_costs_nothing(load, folder, bucket, make_proxy, status):
    proxy = make_proxy(rules=f'if ($request_id ~ "^[0-3]") {{ return {status}; }}')  # one in four
    assert as_bytes(loader := load(bucket, proxy.options, num_workers=2)) == as_bytes(load(folder))
    assert not loader.quarantine
    assert status in [each[1] for each in proxy.requests()]


def test_an_object_that_is_replaced_is_read_anew(load, folder, bucket, s3):
    loader, local = load(bucket, s3.options), load(folder)
    list(loader), list(local)
    s3.put(bucket.removeprefix("s3://"), {"7.jpg": FILES["8.jpg"]})
    (folder / "7.jpg").write_bytes(FILES["8.jpg"])
    assert as_bytes(loader) == as_bytes(local)


def test_a_server_that_is_stopped_and_started_again_costs_nothing(make_loader, folder, s3, on_outage):
    with tempfile.TemporaryDirectory() as place, storage_servers.S3(place, inline_bytes=1 << 20) as server:
        root = server.upload(folder)
        files = Files([Url(f"{root}/{name}", server.options | QUICK_RETRIES) for name in FILES] * 8)
        on_outage(server.start)
        batches = iter(loader := make_loader(files, 16, transform=STEPS, num_workers=2))
        first = next(batches)
        server.stop()
        local = make_loader(Files([str(folder / name) for name in FILES] * 8), 16, transform=STEPS)
        assert as_bytes([first, *batches]) == as_bytes(local)
    assert not loader.quarantine
    assert loader.stats().outage_seconds > 0


def test_an_outage_is_waited_out_with_no_workers_too(load, folder, bucket, make_proxy, on_outage):
    proxy = make_proxy()
    on_outage(proxy.start)
    loader, local = load(bucket, proxy.options | QUICK_RETRIES), load(folder)
    list(loader), list(local)
    proxy.stop()
    assert as_bytes(loader) == as_bytes(local)
    assert not loader.quarantine


def test_a_reading_process_that_is_killed_costs_nothing(load, folder, bucket, s3):
    before = set(psutil.Process().children())
    batches = iter(loader := load(bucket, s3.options))
    first = [next(batches), next(batches)]
    (reader,) = set(psutil.Process().children()) - before
    reader.kill()
    assert as_bytes([*first, *batches]) == as_bytes(load(folder))
    assert not loader.quarantine


def test_a_loader_that_is_dropped_ends_its_reading_process(bucket, s3):
    loader = DataLoader(Files([Url(f"{bucket}/0.jpg", s3.options)]), transform=STEPS, num_workers=0)
    loader.close()
    before = set(psutil.Process().children())
    list(loader)
    (reader,) = set(psutil.Process().children()) - before
    del loader
    gc.collect()
    assert not reader.is_running()


def test_a_loader_that_is_dropped_leaves_a_listing_alone(bucket, s3):
    entries = list_all(Url(bucket, s3.options))
    first = next(entries)
    DataLoader(range(4), num_workers=0)
    gc.collect()
    assert sorted(entry.path for entry in [first, *entries]) == sorted(FILES)


def test_ctrl_c_does_not_end_a_reading_process_that_is_starting(load, bucket, s3, monkeypatch):
    started, start = [], subprocess.Popen

    def start_and_interrupt(*arguments, **options):
        started.append(process := start(*arguments, **options))
        process.send_signal(signal.SIGINT)  # as a terminal does to the whole group
        return process

    (loader := load(bucket, s3.options)).close()
    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    next(iter(loader))
    assert [process.poll() for process in started] == [None]


def test_wrong_keys_stop_the_run_and_are_shown_nowhere(load, bucket, s3, tmp_path, caplog):
    secrets = {"secret_access_key": "SECRET-one", "session_token": "SECRET-two"}
    loader = load(bucket, s3.options | secrets, num_workers=2, quarantine_dir=tmp_path / "failed")
    with pytest.raises(TooManyFailures, match="denied") as raised:
        list(loader)
    records = "".join(file.read_text() for file in (tmp_path / "failed").iterdir())
    assert "SECRET" not in f"{raised.value} {records} {caplog.text} {loader.state_dict()} {list(loader.quarantine)}"


def test_a_signed_query_is_sent_and_shown_nowhere(make_loader, folder, make_proxy, tmp_path, caplog):
    proxy = make_proxy(folder, rules='if ($args != "sig=SECRET%2F") { return 403; }')
    root = proxy.endpoint.replace("://", "://user:SECRET@")
    files = [Url(f"{root}/{name}?sig=SECRET%2F") for name in [*FILES, "missing.jpg"]]
    files.append(f"{root}/0.jpg?sig=SECRET%2F")
    loader = make_loader(Files(files), 4, transform=STEPS, quarantine_dir=tmp_path / "failed")
    run_epoch(loader)
    missing, plain = read_quarantine(tmp_path / "failed")
    assert (missing.key, missing.kind) == (f"{proxy.endpoint}/missing.jpg", "read")
    assert "never fetched" in plain.message
    assert len(proxy.requests()) >= COUNT
    assert "SECRET" not in f"{missing!r} {plain!r} {caplog.text} {loader.state_dict()} {files[0]!r}"


def test_a_secret_in_an_error_of_the_users_is_not_recorded(make_loader):
    def fetch(sample):
        raise ConnectionError("Max retries exceeded with url: /a.jpg?X-Amz-Date=1&X-Amz-Signature=" + "SEC" + "RET")

    with pytest.raises(SampleError, match=r"/a\.jpg") as raised:
        list(make_loader([1], transform=fetch, on_error="raise"))
    assert "SECRET" not in repr(raised.value.failure)


def test_a_profile_gives_the_keys(load, folder, bucket, s3, tmp_path, monkeypatch):
    keys = f"aws_access_key_id={storage_servers.KEY}\naws_secret_access_key={storage_servers.SECRET}"
    (tmp_path / "credentials").write_text(f"[lab]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    assert as_bytes(load(bucket, {"endpoint": s3.endpoint, "profile": "lab"})) == as_bytes(load(folder))


def test_an_option_of_another_library_is_named(bucket, s3):
    with pytest.raises(ValueError, match=r"anon.*obstore's names"):
        T.Decode()({"image": Url(f"{bucket}/0.jpg", s3.options | {"anon": True})})


@pytest.mark.slow
def test_options_that_the_reading_process_cannot_load_are_named():
    pytest.importorskip("obstore")

    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(ValueError, match="storage_options cannot be loaded"):
        T.Decode()({"image": Url("http://127.0.0.1:1/0.jpg", {"client_options": Unloadable()})})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_reading_process_outlives_a_trainer_that_is_stopped(make_proxy, folder, num_workers, number):
    code = """
        import sys
        from runflat.sources import Url
        from runflat.transforms import Decode
        files = [{"image": Url(f"{sys.argv[1]}/{name}")} for name in ("0.jpg", "stuck")]
        for _ in DataLoader(files, transform=Decode(), num_workers=int(sys.argv[2])):
            print()
    """
    proxy = make_proxy(folder, rules="location /stuck { echo_sleep 1000; echo; }")
    with trainer(code, proxy.endpoint, num_workers) as process:
        process.stdout.readline()
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        process.communicate()
    assert started
    wait_until(lambda: all(map(is_gone, started)))


def test_a_forked_torch_loader_and_the_drop_in_read_urls(bucket, s3):
    torch = pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader

    urls = [Url(f"{bucket}/{name}", s3.options) for name in FILES]
    assert read_file(urls[0]) == FILES["0.jpg"]
    for kind in torch.utils.data.DataLoader, DataLoader:
        assert list(kind(urls, None, num_workers=2, collate_fn=read_file)) == list(FILES.values())

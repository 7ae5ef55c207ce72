"""What an annotation file may have fetched, and where secrets must not go."""

import json
import logging
import pickle
import re

import pytest
from annotated import PNG, coco_json, failures, save
from pictures import images_of
from running import CUT, JPEG, refusal, runflat
from storage_servers import KEY, SECRET

from runflat import sources
from runflat import transforms as T
from runflat.transforms.image_files import bytes_of

SIGNED = "?sig=s3cret"
NEEDS_IT = 'if ($arg_sig != "s3cret") { return 403; }'


def table(*images):
    return ("image,label\n" + "".join(f"{image},cat\n" for image in images)).encode()


def test_a_local_table_has_no_url_fetched_and_shows_no_query(tmp_path):
    url = "http://user:s3cret@127.0.0.1:1/a.png" + SIGNED
    save(tmp_path, {"some.csv": table("1.png", url), "all.csv": table(url)}, ["1.png"])
    source = sources.CSV(tmp_path / "some.csv")
    assert "urls=True" in failures(source)[1]
    with pytest.raises(FileNotFoundError, match="urls=True") as raised:
        sources.CSV(tmp_path / "all.csv")
    assert "s3cret" not in str([failures(source), source.key(1), list(source.files()), source.reads(1), raised.value])


def test_a_remote_table_names_nothing_outside_its_root(s3, make_proxy, tmp_path):
    save(tmp_path, {}, ["local.png"])
    proxy = make_proxy()
    inside = ["1.png", "s3://safe/data/2.png", "../data/3.png"]
    outside = ["../private/1.png", "s3://safe/data/../private/2.png", "s3://safe/data2/1.png", "s3://public/1.png"]
    outside += [f"{proxy.endpoint}/public/1.png", tmp_path / "local.png", f"file://{tmp_path}/local.png"]
    files = [f"{folder}/{n}.png" for folder in ("data", "data2", "private") for n in (1, 2, 3)]
    s3.put("safe", dict.fromkeys(files, PNG) | {"data/t.csv": table(*inside, *outside)})
    source = sources.open("s3://safe/data/t.csv", storage_options=proxy.options)
    assert sorted(failures(source)) == list(range(3, 10))
    assert [bytes_of(source[index]["image"])[0] for index in range(3)] == [PNG] * 3
    assert not any(map(source.reads, range(3, 10)))
    assert not [path for *_, path in proxy.requests() if not path.startswith(("/safe/data/", "/safe?"))]


@pytest.mark.parametrize("entry", ["../private/list.txt", "s3://yaml/private/list.txt", "{tmp_path}/list.txt"])
def test_a_remote_yaml_names_nothing_outside_its_root(entry, s3, make_proxy, tmp_path):
    files = {"list.txt": b"1.png", "1.png": PNG, "1.txt": b"0 .5 .5 .2 .2"}
    save(tmp_path, files)
    yaml = f"train: {entry.format(tmp_path=tmp_path)}\nnames: [cat]".encode()
    s3.put("yaml", {f"private/{name}": data for name, data in files.items()} | {"data/d.yaml": yaml})
    proxy = make_proxy()
    with pytest.raises(FileNotFoundError, match="is not read"):
        sources.YOLO("s3://yaml/data/d.yaml", storage_options=proxy.options)
    assert not [path for *_, path in proxy.requests() if re.match(r"/yaml/private|.*prefix=private", path)]


def test_with_urls_other_buckets_get_no_keys(s3, make_proxy, make_loader):
    s3.put("public", {"1.png": PNG})
    s3.put("closed", {"1.png": PNG})
    s3.put("own", {"1.png": PNG, "data/t.csv": table("../1.png", "s3://public/1.png", "s3://closed/1.png")})
    source = sources.CSV("s3://own/data/t.csv", storage_options=s3.options, urls=True)
    loader = make_loader(source, transform=T.Decode())
    assert len(images_of(loader)) == 2
    assert [(each.index, "denied" in each.message) for each in loader.quarantine] == [(2, True)]


def test_with_urls_other_hosts_get_no_query_or_header_of_the_root(make_proxy, make_loader, tmp_path):
    other = make_proxy(tmp_path, rules="if ($http_authorization) { return 418; }")
    own = make_proxy(tmp_path, rules=NEEDS_IT)
    disguised = f"{other.endpoint}#@{own.endpoint.removeprefix('http://')}/3.png"
    save(tmp_path, {"t.csv": table("1.png", f"{other.endpoint}/2.png", disguised)}, ["1.png", "2.png", "3.png"])
    options = {"client_options": {"default_headers": {"Authorization": "s3cret"}}}
    source = sources.CSV(f"{own.endpoint}/t.csv{SIGNED}", storage_options=options, urls=True)
    assert len(images_of(make_loader(source, transform=T.Decode()))) == 3
    assert {(status, path) for _, status, _, path in other.requests()} == {(200, "/2.png")}


def test_urls_in_local_annotations_keep_their_own_queries(make_proxy, tmp_path):
    rules = f"location = /get {{ try_files /$arg_id.png =404; root {tmp_path}; }}"
    web = make_proxy(tmp_path, rules=rules).endpoint
    urls = [f"{web}/get?id=1", f"{web}/get?id=2", f"{web}/a%20b.png"]
    images = [{"id": n, "coco_url": url} for n, url in enumerate(urls)]
    save(
        tmp_path,
        {"1.png": b"1", "2.png": b"2", "a b.png": b"3", "t.csv": table(*urls), "c.json": coco_json(images=images)},
    )
    for source in (
        sources.CSV(tmp_path / "t.csv", urls=True),
        sources.COCO(tmp_path, tmp_path / "c.json", urls=True),
        sources.Arrays(urls, urls=True),
    ):
        assert [bytes_of(sample["image"])[0] for sample in source] == [b"1", b"2", b"3"]


@pytest.mark.parametrize("kind", ["keys", "query of the root", "queries in a table"])
def test_no_secret_is_written_or_shown(kind, s3, make_proxy, make_loader, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "runflat")
    data, out = tmp_path / "data", tmp_path / "out"
    web, names = make_proxy(data, rules=NEEDS_IT).endpoint, ["1.jpg", "2.jpg", "cut.jpg", "missing.jpg"]
    listed = [f"{web}/{name}{SIGNED}" for name in names] if kind == "queries in a table" else names
    save(data, {"1.jpg": JPEG, "2.jpg": JPEG, "cut.jpg": CUT, "t.csv": table(*listed)})
    target, options, flags = {
        "keys": lambda: (
            f"{s3.upload(data)}/t.csv",
            {"storage_options": s3.options},
            [f"--storage-option={name}={value}" for name, value in s3.options.items()],
        ),
        "query of the root": lambda: (f"{web}/t.csv{SIGNED}", {}, []),
        "queries in a table": lambda: (data / "t.csv", {"urls": True}, ["--urls"]),
    }[kind]()

    source = sources.open(target, **options)
    loader = make_loader(source, transform=T.Decode(), quarantine_dir=out / "run", max_failures=1.0)
    assert len(images_of(loader)) == 2
    seen = [source, loader, list(source), source.reads(0), list(source.files()), list(loader.quarantine), loader.stats]
    seen += [pickle.dumps(loader.state_dict()), caplog.text]

    failed = out / "failed"
    checked = runflat("check", target, *flags, "--quarantine", failed, "--json")
    assert (checked.json["passed"], checked.json["failed"]) == (2, 2)
    seen += [checked, runflat("check", target, *flags), runflat("report", failed, "-o", out / "plain.html")]
    assert "data:image/jpeg" not in (out / "plain.html").read_text(), "records alone have nothing fetched"
    for code, command in (
        (0, ["report", failed, "--target", target]),
        (1, ["replay", target, failed]),
        (0, ["preview", target, "-o", out / "sheet.png"]),
        (0, ["bench", target, "--json", "--seconds=0.1", "--workers=0"]),
    ):
        seen.append(ended := runflat(*command, *flags))
        assert ended.code == code, ended
    assert ("data:image/jpeg" in (failed / "report.html").read_text()) == (kind != "queries in a table")
    assert json.loads((failed / "target.json").read_text())["arguments"][0] == str(target).removesuffix(SIGNED)
    text = repr(seen + [file.read_bytes() for file in out.rglob("*") if file.is_file()])
    assert not [secret for secret in ("s3cret", SECRET, KEY) if secret in text]


@pytest.mark.slow
def test_the_command_takes_storage_options_in_one_way_only(tmp_path):
    assert "--storage-option" in refusal("check", tmp_path, "--option", "storage_options={'token': 's3cret'}")
    assert "s3cret" not in refusal("check", tmp_path, "--storage-option", "s3cret")

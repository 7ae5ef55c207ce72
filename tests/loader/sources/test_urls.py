"""Sources in a bucket and on the web give what they give from a disk."""

import pickle
import subprocess
import sys

import pytest
from annotated import PNG, save
from exports import EXPORTS
from pictures import images_of, write_files
from remote import SOURCES, UNLISTED, all_layouts, everything, zipped

from runflat import sources
from runflat import transforms as T
from runflat.sources import Url


@pytest.fixture(scope="module")
def both(s3, tmp_path_factory):
    root = all_layouts(tmp_path_factory.mktemp("urls") / "data")
    url = s3.upload(root, "layouts", "data")
    s3.upload(zipped(root, root.parent / "data.zip"), "layouts")
    return root, url


def below(url, query=""):
    return lambda path: f"{url}/{path}{query}"


def outcome(root, split, **options):
    try:
        return everything(sources.open(root, split, **options), root)
    except (ValueError, OSError) as error:
        return str(error).replace(str(root), "")


@pytest.mark.parametrize("key", EXPORTS, ids=": ".join)
def test_an_export_in_a_bucket_or_a_zip_file_is_read_as_from_a_disk(key, s3, tmp_path):
    export = EXPORTS[key]
    root = write_files(tmp_path / "animals", export.files())
    url = s3.upload(root, "exports", f"{tmp_path.name}/animals")
    archive = zipped(root, tmp_path / "animals.zip")
    options = {"masks": True} if export.task == "instances" else {}
    for split in export.truth():
        expected = outcome(root, split, **options)
        assert outcome(url, split, storage_options=s3.options, **options) == expected
        assert outcome(archive, split, **options) == expected


@pytest.mark.parametrize("ending", ["", ".zip"])
@pytest.mark.parametrize("name", SOURCES)
def test_each_source_takes_urls(name, ending, both, s3):
    root, url = both
    source = pickle.loads(pickle.dumps(SOURCES[name](below(url + ending), storage_options=s3.options)))
    assert everything(source, url + ending) == everything(SOURCES[name](root.joinpath), root)


@pytest.mark.parametrize("name", SOURCES)
def test_http_serves_what_needs_no_listing_and_zip_files(name, both, make_proxy):
    root, _ = both
    web = make_proxy(root.parent, rules='if ($arg_sig != "s3cret") { return 403; }').endpoint
    expected = everything(SOURCES[name](root.joinpath), root)
    assert everything(SOURCES[name](below(f"{web}/data.zip", "?sig=s3cret")), f"{web}/data.zip") == expected
    if name in UNLISTED:
        assert everything(SOURCES[name](below(f"{web}/data", "?sig=s3cret")), f"{web}/data") == expected
    else:
        with pytest.raises(OSError, match="HTTP cannot list"):
            SOURCES[name](below(f"{web}/data", "?sig=s3cret"))


@pytest.mark.parametrize("name", ["Paired", "YOLO with labels beside it", "VOCSegmentation"])
def test_an_epoch_fetches_each_file_once(name, both, make_proxy, make_loader):
    (root, url), proxy = both, make_proxy()
    source, local = SOURCES[name](below(url), storage_options=proxy.options), SOURCES[name](root.joinpath)
    steps = [T.Fields(depth="image"), T.Decode()] if name == "Paired" else T.Decode()
    proxy.requests()
    expected = [image.tolist() for image in images_of(make_loader(local, transform=steps))]
    assert [image.tolist() for image in images_of(make_loader(source, transform=steps))] == expected
    files = [file for index in range(len(source)) for file in source.reads(index)]
    assert all(isinstance(file, Url) for file in files)
    assert sorted(path for *_, path in proxy.requests()) == sorted(f"/layouts/{file.path}" for file in files)
    assert [image.tolist() for image in images_of(make_loader(source, transform=steps, num_workers=2))] == expected


def test_a_split_is_listed_once_in_pages_and_its_siblings_are_not(s3, make_proxy):
    names = [f"{split}/c{n % 40}/{n}.png" for split, count in (("train", 2100), ("val", 1100)) for n in range(count)]
    s3.put("paged", dict.fromkeys(names, b"?"))
    proxy = make_proxy()
    train = sources.ImageFolder("s3://paged/train", storage_options=proxy.options)
    assert [train.key(index) for index in range(len(train))] == sorted(f"s3://paged/{name}" for name in names[:2100])
    assert [method for method, *_ in proxy.requests()] == ["GET"] * 3
    assert len(sources.open("s3://paged", "val", storage_options=proxy.options)) == 1100
    assert len(proxy.requests()) < 80, "which is the number of folders"


def test_label_files_are_read_once(s3, make_proxy, tmp_path):
    labels = {f"labels/{n}.txt": "0 .5 .5 .2 .2" for n in range(40)}
    save(tmp_path, labels, [f"images/{n}.png" for n in range(40)])
    proxy = make_proxy()
    assert len(sources.open(s3.upload(tmp_path), storage_options=proxy.options)) == 40
    read = [path for *_, path in proxy.requests() if path.endswith(".txt")]
    assert len(read) == len(set(read)) == 40


def test_a_marker_keeps_an_empty_class_and_an_empty_file_is_none(s3, make_proxy):
    s3.put("public", {"marked/cat/1.png": PNG, "marked/zebra/2.png": PNG, "marked/_SUCCESS": b""})
    s3.mark_folders("public", ["marked/", "marked/cat/", "marked/st. bernard/"])
    options = {"endpoint": s3.endpoint, "region": "us-east-1", "skip_signature": True}
    for source in (
        each("s3://public/marked/", storage_options=options) for each in (sources.ImageFolder, sources.open)
    ):
        assert (source.classes, source.labels.tolist()) == (["cat", "st. bernard", "zebra"], [0, 2])


def test_buckets_of_one_name_on_two_servers_do_not_mix(s3, make_proxy, make_loader):
    s3.put("twin", {"cat/1.png": PNG})
    s3.put("public", {"elsewhere.png": PNG[:100]})
    other = make_proxy(
        rules="location = /twin/cat/1.png { proxy_pass http://s3/public/elsewhere.png; "
        'proxy_set_header Authorization ""; }'
    )
    twins = sources.Concat([sources.ImageFolder("s3://twin", storage_options=each.options) for each in (s3, other)])
    loader = make_loader(sources.Concat([twins] * 3), 6, transform=T.Decode())
    list(loader)
    assert sorted(failure.index for failure in loader.quarantine) == [1, 3, 5]


def test_mistakes_have_clear_errors(both, s3):
    for read in (sources.open, sources.ImageFolder):
        with pytest.raises(FileNotFoundError, match=r"s3://layouts/dat is not a folder.*nothing is stored there"):
            read("s3://layouts/dat", storage_options=s3.options)
        with pytest.raises(FileNotFoundError, match="no-bucket"):
            read("s3://no-bucket/data", storage_options=s3.options)
        with pytest.raises(PermissionError, match="Access is denied"):
            read(both[1], storage_options=s3.options | {"secret_access_key": "wrong"})
        with pytest.raises(ValueError, match=r"anon.*storage_options"):
            read(both[1], storage_options=s3.options | {"anon": True})


def test_a_table_needs_no_right_to_list_and_says_if_its_images_are_denied(both, make_proxy):
    root, url = both
    no_listing = "if ($arg_prefix) { return 403; }"
    source = sources.open(f"{url}/list.txt", storage_options=make_proxy(rules=no_listing).options)
    assert everything(source, url) == everything(sources.open(root / "list.txt"), root)
    with pytest.raises(FileNotFoundError, match="Access is denied"):
        sources.CSV(
            f"{url}/table.csv", storage_options=make_proxy(rules=no_listing + "location ~ png { return 403; }").options
        )


def test_trouble_with_the_storage_while_labels_are_read_stops_the_opening(both, make_proxy):
    options = make_proxy(rules="location ~ 2.xml { return 500; }").options | {"retry_config": {"max_retries": 0}}
    with pytest.raises(OSError, match=r"2\.xml"):
        sources.VOC(f"{both[1]}/voc", storage_options=options)


@pytest.mark.slow
def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "obstore.py").write_text("raise ImportError('No module named obstore')")
    code = "from runflat import sources; sources.open('http://127.0.0.1:1/table.csv')"
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "runflat[remote]" in ended.stderr

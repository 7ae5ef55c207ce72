"""A zip file is read like the folder that it holds."""

import pickle
import struct
import zipfile

import pytest
from annotated import PNG, save
from remote import MASK, SOURCES, all_layouts, everything, zipped
from running import runflat

from runflat import sources
from runflat import transforms as T


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    root = all_layouts(tmp_path_factory.mktemp("zip") / "data")
    return root, zipped(root, root.parent / "data.zip")


def pets(path, method=zipfile.ZIP_STORED, second=PNG):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("cat/1.png", PNG)
        archive.writestr("dog/2.png", second, method)
    return path


def only_failure(source, make_loader):
    loader = make_loader(source, transform=T.Decode())
    assert len(list(loader)) == 1
    (failure,) = loader.quarantine
    assert (failure.kind, failure.key) == ("read", source.key(1))
    return failure.message


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_gives_the_samples_of_the_unpacked_files(name, both):
    folder, archive = both
    source = pickle.loads(pickle.dumps(SOURCES[name](archive.joinpath)))
    assert everything(source, archive) == everything(SOURCES[name](folder.joinpath), folder)


def test_names_are_read_as_macos_and_windows_write_them(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.ZIP", "w") as archive:
        for name in ("top\\cat\\1.png", "top/XX/2.png", "top/empty/", "__MACOSX/top/XX/._2.png", "../3.png"):
            archive.writestr(name, PNG)
    path.write_bytes(path.read_bytes().replace(b"/XX/", "/é/".encode()))
    source = sources.open(path)
    assert source.classes == ["cat", "empty", "é"]
    assert [(sample["image"], sample["label"]) for sample in source] == [(PNG, 0), (PNG, 2)]


def test_a_mask_that_fails_is_named(tmp_path, make_loader):
    save(tmp_path / "d", {"masks/1.png": MASK, "masks/2.png": MASK[:60]}, ["images/1.png", "images/2.png"])
    loader = make_loader(sources.open(zipped(tmp_path / "d", tmp_path / "d.zip")), transform=T.Decode())
    assert len(list(loader)) == 1
    assert "d.zip/masks/2.png" in loader.quarantine[0].message


def test_a_changed_member_is_a_read_failure(tmp_path, make_loader):
    source = sources.ImageFolder(pets(tmp_path / "a.zip"))
    pets(tmp_path / "a.zip", second=PNG[:-1] + b"?")
    assert "has changed" in only_failure(source, make_loader)


@pytest.mark.parametrize(
    ("method", "offset", "value", "words"),
    [
        (zipfile.ZIP_STORED, 8, struct.pack("<H", 1), "encrypted"),
        (zipfile.ZIP_BZIP2, 0, b"", "bzip2"),
        (zipfile.ZIP_DEFLATED, 24, struct.pack("<I", 100), "damaged"),  # it inflates to more than it says
        (zipfile.ZIP_DEFLATED, 24, struct.pack("<I", 3 << 30), "more than 2 GiB"),
    ],
)
def test_a_member_that_cannot_be_unpacked_fails_by_name(method, offset, value, words, tmp_path, make_loader):
    data = bytearray((path := pets(tmp_path / "a.zip", method)).read_bytes())
    start = data.rindex(b"PK\1\2") + offset  # its record in the directory
    data[start : start + len(value)] = value
    path.write_bytes(data)
    message = only_failure(sources.ImageFolder(path), make_loader)
    assert words in message
    assert "a.zip/dog/2.png" in message


def test_open_says_why_it_cannot_read_the_annotations(both, tmp_path):
    with pytest.raises(OSError, match="bzip2"):
        sources.open(zipped(both[0] / "voc", tmp_path / "a.zip", zipfile.ZIP_BZIP2))


def test_a_wrong_path_or_a_cut_file_is_refused(tmp_path):
    path = pets(tmp_path / "a.zip")
    with pytest.raises(FileNotFoundError, match=r"a\.zip/train is not a folder"):
        sources.ImageFolder(path / "train")
    for size in (0, 10, 1000):
        (tmp_path / "cut.zip").write_bytes(path.read_bytes()[:size])
        with pytest.raises(ValueError, match="cannot be read as a zip file"):
            sources.open(tmp_path / "cut.zip")


@pytest.mark.slow
def test_the_commands_read_a_zip_file(tmp_path):
    path, failed = pets(tmp_path / "a.zip", second=PNG[:-200]), tmp_path / "failed"
    assert runflat("check", path, "--quarantine", failed, "--json").json["failed"] == 1
    assert "1 still failing" in runflat("replay", path, failed).out
    assert runflat("report", failed).code == 0
    assert "data:image/jpeg" in (failed / "report.html").read_text()

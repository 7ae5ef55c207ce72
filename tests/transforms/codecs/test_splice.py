"""A crop that is spliced out of a JPEG has the bytes that it has in the whole decode."""

import itertools
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from pictures import SUBSAMPLINGS, encoded, exif, images_of, jpeg, noise, photo, with_segment, write_files
from PIL import Image

from runflat import Cache, DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder
from runflat.transforms import kernels
from runflat.transforms.codecs import jpeg as decoder
from runflat.transforms.render import unloaded

NOISE = noise(203, 173, 3)  # in which any pixel that is not real shows
FILES = {"420": jpeg(NOISE), "restarts": jpeg(NOISE, restarts=3)}


@pytest.fixture
def splices(monkeypatch):
    """The reduction of each decode that got less than its file. Files of any size take part."""

    def decode(data, *arguments, real=simplejpeg.decode_jpeg, **options):
        image = real(data, *arguments, **options)
        if isinstance(data, np.ndarray):
            reductions.append(round(simplejpeg.decode_jpeg_header(data)[1] / image.shape[1]))
        return image

    reductions = []
    monkeypatch.setattr(simplejpeg, "decode_jpeg", decode)
    monkeypatch.setattr(decoder, "_MIN_SPLICED_BYTES", 0)
    monkeypatch.setattr(unloaded, "_MIN_REDUCED", 0)  # so that a small file reaches every reduction
    return reductions


@pytest.fixture
def walks(monkeypatch):
    calls, seek = [], kernels.load("seek")
    monkeypatch.setattr(seek, "walk", lambda *given, real=seek.walk: calls.append(0) or real(*given))
    return calls


def cropping_chains(draw):
    return [
        [T.RandomCrop((draw.randint(1, 60), draw.randint(1, 60)))],
        [T.RandomVerticalFlip(), T.RandomCrop(30, padding=20)],
        *([T.RandomResizedCrop(size, (0.02, 0.8), interpolation=draw.choice(FILTERS))] for size in (40, 16, 8, 3)),
        [T.RandomResizedCrop(12, interpolation="nearest")],
        *([T.Resize(size, draw.choice(FILTERS)), T.RandomCrop((2, 5))] for size in (80, 33, 17, 6)),
    ]


FILTERS = ("bilinear", "bicubic", "lanczos")


def assert_same_as_whole(files, steps, seed, monkeypatch, mode="RGB"):
    def load():
        samples = [{"image": data} for data in files]
        return images_of(DataLoader(samples, transform=[T.Decode(mode), *steps], seed=seed, num_workers=0))

    spliced = load()
    with monkeypatch.context() as patch:
        patch.setattr(decoder, "_MAX_SPLICED_SHARE", 0)
        assert all(itertools.starmap(np.array_equal, zip(spliced, load(), strict=True))), steps


@pytest.mark.parametrize("restarts", [0, 1, 5, 11, 40])
@pytest.mark.parametrize("sampling", [*SUBSAMPLINGS, "grey"])
def test_a_splice_equals_the_whole_decode_in_every_orientation_and_scale(sampling, restarts, splices, monkeypatch):
    draw, files = random.Random(f"{sampling} {restarts}"), []
    for orientation in range(1, 9):
        picture = draw.choice([noise, photo])(draw.randint(100, 210), draw.randint(100, 210), 3, seed=orientation)
        data = (
            jpeg(picture[..., 0], restarts=restarts)
            if sampling == "grey"
            else jpeg(picture, sampling, restarts=restarts)
        )
        files.append(with_segment(data, 0xE1, exif(orientation)))
    for seed, steps in enumerate(cropping_chains(draw)):
        assert_same_as_whole(files, steps, seed, monkeypatch, draw.choice(["RGB", "RGB", "L"]))
    assert set(splices) >= {1, 2, 4} | ({8} if sampling in ("444", "420", "grey") else set())


@pytest.mark.parametrize("options", [{"quality": 100}, {"quality": 5}, {"keep_rgb": True}, {"qtables": [[300] * 64]}])
def test_files_with_tables_of_their_own_are_spliced(options, splices, monkeypatch):
    """Those of a smooth picture lack the codes for the large DC differences that a splice makes."""
    slope = np.add.outer(np.arange(127), np.arange(128)).astype(np.uint8)
    files = [encoded(picture, "JPEG", optimize=True, **options) for picture in (np.dstack([slope] * 3), NOISE)] * 8
    assert_same_as_whole(files, [T.RandomCrop(40)], 0, monkeypatch)
    assert len(splices) == len(files)


@pytest.mark.slow
def test_real_photos_equal_their_whole_decodes(real_data, splices, monkeypatch):
    paths = [path for path in sorted(real_data.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    files = [path.read_bytes() for path in paths if "kangaroo" not in path.parts and "bccd" not in path.parts]
    assert_same_as_whole(files, [T.RandomResizedCrop(64)], 0, monkeypatch)
    assert len(splices) > 500


@pytest.mark.parametrize("fill", [1, 40])
def test_fill_bytes_before_the_end_marker_do_not_stop_a_splice(fill, splices, monkeypatch):
    files = [data[:-2] + b"\xff" * fill + data[-2:] for data in FILES.values()] * 4
    assert_same_as_whole(files, [T.RandomCrop(150)], 0, monkeypatch)
    assert len(splices) == len(files)


def epoch_zero(loader):
    loader.set_epoch(0)
    return images_of(loader)


def test_other_files_and_whole_images_are_not_walked(splices, walks):
    others = [jpeg(NOISE, progressive=True), encoded(Image.fromarray(NOISE).convert("CMYK"), "JPEG")]
    for files, step in (
        (others, T.CenterCrop(9)),
        (FILES.values(), T.Resize(9)),
        (FILES.values(), T.CenterCrop((200, 170))),
    ):
        list(DataLoader([{"image": data} for data in files], transform=[T.Decode(), step], num_workers=0))
    assert not walks
    assert not splices


def test_a_file_is_walked_once_even_if_it_must_be_mended(splices, walks):
    files = [FILES["420"], FILES["420"][:-2] + bytes(99) + b"\xff\xd9"]
    loader = DataLoader([{"image": data} for data in files], transform=[T.Decode(), T.CenterCrop(9)], num_workers=0)
    first, second = epoch_zero(loader)
    assert np.array_equal(first, second)
    assert np.array_equal(epoch_zero(loader), [first, second])
    assert (len(walks), len(splices)) == (2, 2)


@pytest.mark.slow
def test_a_cache_folder_keeps_the_indexes_that_workers_made(tmp_path, walks):
    dataset = [{"image": FILES["420"] + b"copy" * number} for number in range(8)]
    options = {"transform": [T.Decode(), T.RandomCrop(16)], "cache": Cache(tmp_path, budget=1), "seed": 0}
    with DataLoader(dataset, 2, num_workers=2, **options) as loader:
        made = epoch_zero(loader)
    assert np.array_equal(epoch_zero(DataLoader(dataset, 2, num_workers=0, **options)), made)
    assert not walks
    os.truncate(index := tmp_path / "seek-v1.bin", index.stat().st_size - 99)
    assert np.array_equal(epoch_zero(DataLoader(dataset, 2, num_workers=0, **options)), made)
    assert len(walks) == 1


@pytest.mark.slow
def test_numba_is_imported_only_where_a_kernel_runs(tmp_path):
    write_files(tmp_path, {"a.jpg": jpeg(NOISE, progressive=True)})
    code = f"""if True:
        import sys
        from runflat import DataLoader, sources, transforms as T
        list(DataLoader(range(9), 3, transform=abs, num_workers=1))
        list(DataLoader(sources.ImageFolder({str(tmp_path)!r}), transform=[T.Decode(), T.CenterCrop(9)], num_workers=0))
        assert "numba" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


DAMAGE = {
    "cut": lambda data: data[:-3000],
    "zeroed": lambda data: data[:-3000] + bytes(2000) + data[-1000:],
    "last bytes overwritten": lambda data: data[:-5] + b"\xff\xd9\0\0\0",
    "sectors swapped": lambda data: data[:1024] + data[5120:9216] + data[1024:5120] + data[9216:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_file_damaged_between_epochs_is_caught_in_every_later_one(tmp_path, damage):
    data = FILES["restarts"]
    data = data[:2] + b"\xff" * ((7 - len(data)) % 8) + data[2:]  # so that it ends in part of a machine word
    write_files(tmp_path, {"a.jpg": data, "b.jpg": data})
    loader = DataLoader(ImageFolder(tmp_path), transform=[T.Decode(), T.CenterCrop(9)], num_workers=0)
    assert len(images_of(loader)) == 2
    write_files(tmp_path, {"b.jpg": DAMAGE[damage](data)})
    assert [len(images_of(loader)) for _ in range(2)] == [1, 1]
    assert [(failure.kind, failure.index, failure.count) for failure in loader.quarantine] == [("decode", 1, 2)]

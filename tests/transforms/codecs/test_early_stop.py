"""A JPEG that has decoded cleanly once is decoded only as far down as its crop reaches."""

import numpy as np
import pytest
import simplejpeg
from pictures import SUBSAMPLINGS, encoded, exif, images_of, jpeg, noise, with_segment, write_files
from PIL import Image

from runflat import DataLoader
from runflat import transforms as T
from runflat.sources import ImageFolder
from runflat.transforms.render import unloaded

NOISE = noise(203, 173, 3)  # in which any row that is not real shows
FILES = {
    **{name: jpeg(NOISE, name) for name in SUBSAMPLINGS},
    # Stored as NOISE is, and shown in each other way.
    **{f"turned {way}": with_segment(jpeg(NOISE), 0xE1, exif(way)) for way in range(2, 9)},
    "grey": jpeg(NOISE[:, :, 0]),
    "restarts": jpeg(NOISE, restarts=3),
    "cmyk": encoded(Image.fromarray(NOISE).convert("CMYK"), "JPEG"),
}


def chains(sideways):
    """Each leaves out some of the last rows as they are stored, which for a sideways file are columns."""

    def crop(rows, columns):
        return T.RandomCrop((columns, rows) if sideways else (rows, columns))

    return [
        [crop(5, 40)],
        [T.RandomVerticalFlip(), T.RandomCrop(30, padding=20)],
        *([T.RandomResizedCrop(size, (0.02, 0.6))] for size in (40, 16, 8, 3)),
        [T.RandomResizedCrop(12, interpolation="nearest")],
        *([T.Resize(size, "lanczos"), crop(1, 8)] for size in (80, 40, 20, 10)),
        [crop(130, 173), T.Resize(2)],
    ]


@pytest.fixture
def early_stops(monkeypatch):
    """The reduction of each decode that stopped early."""

    def decode(data, *arguments, real=simplejpeg.decode_jpeg, **options):
        image = real(data, *arguments, **options)
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        if height < len(NOISE) and width == NOISE.shape[1]:
            reductions.append(round(width / image.shape[1]))
        return image

    reductions = []
    monkeypatch.setattr(simplejpeg, "decode_jpeg", decode)
    return reductions


def epoch_zero(loader):
    loader.set_epoch(0)
    return images_of(loader)


def distinct_copies(data, count):
    return [{"image": data + b"copy" * number} for number in range(count)]


@pytest.mark.parametrize("kind", FILES)
def test_stopping_early_gives_the_same_bytes(kind, early_stops, monkeypatch):
    monkeypatch.setattr(unloaded, "_MIN_REDUCED", 0)  # so that a small file reaches every reduction
    for seed, steps in enumerate(chains(sideways=kind[-2:] in (" 5", " 6", " 7", " 8"))):
        dataset, before = distinct_copies(FILES[kind], 12), len(early_stops)
        loader = DataLoader(dataset, 12, transform=[T.Decode(), *steps], seed=seed, num_workers=0)
        first = epoch_zero(loader)
        assert len(early_stops) == before
        assert np.array_equal(epoch_zero(loader), first), steps
        assert len(early_stops) > before
    assert set(early_stops) == {1, 2, 4, 8}


def test_progressive_and_mended_files_are_always_decoded_whole(early_stops):
    files = [jpeg(NOISE, progressive=True), FILES["420"][:-2] + bytes(99) + b"\xff\xd9"]
    loader = DataLoader([{"image": data} for data in files], transform=[T.Decode(), T.CenterCrop(9)], num_workers=0)
    assert np.array_equal(epoch_zero(loader), epoch_zero(loader))
    assert not early_stops


def test_workers_give_the_same_bytes_before_and_after_files_are_known_clean():
    dataset = [sample for data in FILES.values() for sample in distinct_copies(data, 3)]
    with DataLoader(dataset, 4, transform=[T.Decode(), T.RandomResizedCrop(16)], num_workers=2) as loader:
        assert np.array_equal(epoch_zero(loader), epoch_zero(loader))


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

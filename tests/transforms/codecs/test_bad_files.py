"""Files that must be refused, each with a record that says why."""

import builtins
import errno
import json
import os

import imagecodecs
import numpy as np
import pytest
from pictures import encoded, exif, images_of, jpeg, load_folder, opencv_encoded, photo, tiff_encoded, write_files
from PIL import Image, ImageFile
from rare_jpegs import jpeg_410

from runflat import transforms as T

PHOTO = photo(240, 320)
JPEG, PROGRESSIVE, PNG = jpeg(PHOTO), jpeg(PHOTO, progressive=True), encoded(PHOTO)
TWELVE_BITS = imagecodecs.jpeg8_encode(PHOTO.astype(np.uint16) * 16, bitspersample=12)
RARE = {
    "4:1:0": jpeg_410(PHOTO),
    "12-bit": TWELVE_BITS,
    "lossless": imagecodecs.jpeg8_encode(PHOTO, lossless=True),
    "lossless grey": imagecodecs.jpeg8_encode(PHOTO[..., 0].copy(), lossless=True),
    "lossless 16-bit": imagecodecs.jpeg8_encode(PHOTO[..., 0] * np.uint16(257), lossless=True, bitspersample=16),
}
CHAINS = {
    "whole": [T.Decode()],
    "reduced": [T.Decode(), T.Resize(8)],
    "cropped": [T.Decode(), T.CenterCrop(8), T.Normalize(0.5, 0.5), T.ToCHW()],
    "before a function": [T.Decode(), T.CenterCrop(8), lambda sample: sample],
    "nested": [T.OnField("image", T.Compose([T.Decode(), T.CenterCrop(8)]))],
}


def half(data):
    return data[: len(data) // 2]


def spliced(data, middle, length=2000):
    at = len(data) * 3 // 4
    return data[:at] + middle + data[at + length :]


BAD = {
    "empty": (b"", "is empty"),
    "html": (b"\n<!DOCTYPE html><html><body>404</body></html>", "HTML"),
    "lfs pointer": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "text": (b"access denied", "access denied"),
    "only zeros": (bytes(5000), "not an image"),
    "jpeg cut in its header": (JPEG[:100], "cut short"),
    "jpeg cut in its scan": (half(JPEG), "cut short"),
    "jpeg cut near its end": (JPEG[:-20], "cut short"),
    "jpeg cut, with an end marker": (half(JPEG) + b"\xff\xd9", "damaged"),
    "jpeg with a zeroed end": (half(JPEG).ljust(len(JPEG), b"\0"), "cut short"),
    "jpeg zeroed up to its end marker": (half(JPEG).ljust(len(JPEG), b"\0") + b"\xff\xd9", "damaged"),
    "jpeg with a hole": (spliced(JPEG, b""), "damaged"),
    "jpeg with a zeroed run": (spliced(JPEG, bytes(2000)), "damaged"),
    "jpeg with a hole and padding": (spliced(JPEG, b"")[:-2] + bytes(64) + b"\xff\xd9", "damaged"),
    "jpeg with a hole and long padding": (spliced(JPEG, b"")[:-2] + bytes(9000) + b"\xff\xd9", "damaged"),
    "progressive cut in a scan": (half(PROGRESSIVE), "cut short"),
    "progressive cut between scans": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")], "cut short"),
    "progressive with a hole": (spliced(PROGRESSIVE, b""), "damaged"),
    **{f"{kind} jpeg cut": (half(data), "cut short") for kind, data in RARE.items()},
    **{f"{kind} jpeg with a hole": (spliced(data, b""), "damaged") for kind, data in RARE.items()},
    **{f"{kind} jpeg with a zeroed run": (spliced(data, bytes(2000)), "damaged") for kind, data in RARE.items()},
    "png cut": (half(PNG), "cut short"),
    "png with too few rows": (PNG[:33] + encoded(PHOTO[:100])[33:], "cut short"),
    "png with a zeroed run": (spliced(PNG, bytes(2000)), "damaged"),
    "gif cut": (half(encoded(PHOTO, "GIF")), "cut short"),
    "bmp cut": (half(encoded(PHOTO, "BMP")), "cut short"),
    "webp cut": (half(encoded(PHOTO, "WEBP")), "cut short"),
    "tiff cut in its pixels": (half(encoded(PHOTO, "TIFF")), "cut short"),
    "tiff cut before its tags": (half(encoded(PHOTO, "TIFF", compression="tiff_lzw")), "cut short"),
}


def failure_beside_a_good_file(root, steps=None):
    images, [failure] = load_folder(write_files(root, {"good.jpg": JPEG}), steps)
    assert list(images) == ["good.jpg"]
    assert failure.key == str(root / "bad.jpg")
    assert failure.key in failure.message
    return failure


@pytest.mark.parametrize("case", BAD)
def test_a_file_that_is_no_whole_image_is_blamed_on_decode_whatever_follows(tmp_path, case):
    data, words = BAD[case]
    for steps in CHAINS.values():
        failure = failure_beside_a_good_file(write_files(tmp_path, {"bad.jpg": data}), steps)
        assert (failure.kind, failure.step.position) == ("decode", 1)
        assert words in failure.message.removeprefix(failure.key)


@pytest.mark.parametrize("kind", RARE)
def test_a_rare_jpeg_loads_again_and_again_with_or_without_padding_and_not_once_it_is_damaged(make_loader, kind):
    data = RARE[kind]
    dataset = [{"image": each} for each in (data, data[:-2] + bytes(64) + data[-2:], spliced(data, b""))]
    loader = make_loader(dataset, transform=[T.Decode(), T.Resize(20), T.CenterCrop(8)])
    first, *others = images_of(loader) + images_of(loader)
    assert np.array_equal(others, [first] * 3)
    assert [(failure.index, failure.count) for failure in loader.quarantine] == [(2, 2)]


def test_workers_refuse_the_same_files_and_deliver_their_batch_mates(tmp_path):
    write_files(tmp_path, {"good.jpg": JPEG} | {f"{case}.jpg": data for case, (data, _) in BAD.items()})
    (tmp_path / "link.jpg").symlink_to("nowhere")
    images, failures = load_folder(tmp_path, CHAINS["cropped"], batch_size=8, num_workers=2, max_failures=100)
    assert list(images) == ["good.jpg"]
    kinds = {os.path.basename(failure.key): failure.kind for failure in failures}
    assert kinds == {"link.jpg": "read"} | {f"{case}.jpg": "decode" for case in BAD}


def test_a_file_deleted_after_the_listing_is_a_read_failure(tmp_path):
    def delete(sample):
        (tmp_path / "bad.jpg").unlink(missing_ok=True)
        return sample

    failure = failure_beside_a_good_file(write_files(tmp_path, {"bad.jpg": JPEG}), [delete, T.Decode()])
    assert failure.kind == "read"
    assert "No such file" in failure.message


@pytest.mark.parametrize(("target", "reason"), [("nowhere", errno.ENOENT), ("bad.jpg", errno.ELOOP)])
def test_a_broken_link_is_a_read_failure(tmp_path, target, reason):
    (tmp_path / "bad.jpg").symlink_to(target)
    failure = failure_beside_a_good_file(tmp_path)
    assert failure.kind == "read"
    assert os.strerror(reason) in failure.message


def test_an_unreadable_file_is_a_read_failure(tmp_path, monkeypatch):
    def open_as_a_user(path, *arguments, real=open, **options):
        if str(path).endswith("bad.jpg"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return real(path, *arguments, **options)

    write_files(tmp_path, {"bad.jpg": JPEG})
    (tmp_path / "bad.jpg").chmod(0)
    if os.access(tmp_path / "bad.jpg", os.R_OK):  # root reads anything
        monkeypatch.setattr(builtins, "open", open_as_a_user)
    failure = failure_beside_a_good_file(tmp_path)
    assert failure.kind == "read"
    assert "Permission denied" in failure.message


@pytest.mark.parametrize("data", [JPEG, PNG, TWELVE_BITS, tiff_encoded(PHOTO / np.float32(255))], ids=len)
def test_too_many_pixels_are_refused_with_the_setting_that_allows_them(tmp_path, data):
    write_files(tmp_path, {"large.jpg": data, "small.png": encoded(photo())})
    _, [failure] = load_folder(tmp_path, T.Decode(max_pixels=76_799))
    assert failure.kind == "decode"
    assert "320 x 240" in failure.message
    assert "Decode(max_pixels=76_800)" in failure.message
    assert not load_folder(tmp_path, T.Decode(max_pixels=76_800))[1]


def test_the_pixel_limit_is_judged_from_the_header():
    at = JPEG.index(b"\xff\xc0") + 5
    with pytest.raises(T.DecodeError, match="60000 x 60000 pixels, above the limit of 200,000,000"):
        T.Decode()(JPEG[:at] + (60000).to_bytes(2, "big") * 2 + JPEG[at + 4 :])


def test_pillows_global_switches_neither_apply_nor_change(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(T.Decode()(PNG), PHOTO)
    with pytest.raises(T.DecodeError):
        T.Decode()(BAD["bmp cut"][0])
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 10)


def test_a_file_that_the_dataset_opened_with_pillow_is_refused_too(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    write_files(tmp_path, {"cut.jpg": half(JPEG)})
    with Image.open(tmp_path / "cut.jpg") as image:
        with pytest.raises(T.DecodeError, match="above the limit"):
            T.Decode(max_pixels=100)(image)
        with pytest.raises(T.DecodeError, match=r"cut\.jpg is cut short"):
            T.Decode()(image)


@pytest.mark.parametrize("num_workers", [0, 1])
def test_any_name_loads_and_survives_in_logs_and_records(tmp_path, caplog, num_workers):
    stems = ["猫", "قط", "Ünï 🐈", " two  spaces ", os.fsdecode(b"caf\xe9"), "100%s\nline"]
    files = {f"{stem}/{stem}.JPG": JPEG for stem in stems} | {f"{stem}/{stem}.PnG": b"" for stem in stems}
    root = write_files(tmp_path / "images", files)
    images, failures = load_folder(root, quarantine_dir=tmp_path / "records", num_workers=num_workers)
    assert set(images) == {name for name in files if files[name]}
    bad = {str(root / name) for name in files if not files[name]}
    assert {failure.key for failure in failures} == bad
    lines = [line for file in (tmp_path / "records").iterdir() for line in file.read_bytes().splitlines()]
    assert {json.loads(line.decode()).get("key") for line in lines} - {None} == bad
    assert "two  spaces" in caplog.text
    assert "猫".encode() in "".join([caplog.text, *map(str, failures)]).encode()


SMALL = photo(24, 32)
SEEDS = {
    "jpeg": jpeg(SMALL, orientation=6),
    "progressive": jpeg(SMALL, progressive=True),
    "restarts": jpeg(SMALL, "444", restarts=2),
    "cmyk": encoded(Image.fromarray(SMALL).convert("CMYK"), "JPEG"),
    "12-bit": imagecodecs.jpeg8_encode(SMALL.astype(np.uint16) * 16, bitspersample=12),
    "deep png": opencv_encoded(SMALL * np.uint16(257), ".png"),
    "float tiff": opencv_encoded(SMALL / np.float32(255), ".tiff"),
    "lzw tiff": encoded(SMALL, "TIFF", compression="tiff_lzw"),
    **{name: encoded(SMALL, name, exif=exif(6)) for name in ("PNG", "WEBP", "TIFF", "AVIF")},
    **{name: encoded(SMALL, name) for name in ("GIF", "BMP", "PPM", "JPEG2000")},
}


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(min(len(data), rng.choice([40, 250, len(data)])) + 1)  # headers have the most to go wrong
        length = rng.choice([1, 1, 1, 2, 4, 30, len(data)])
        data[at : at + length] = [rng.bytes(length), bytes(length), b"\xff" * length, b""][rng.integers(4)]
    return bytes(data)


@pytest.mark.parametrize("kind", SEEDS)
def test_a_mutated_file_gives_an_image_or_a_decode_error(kind):
    rng = np.random.default_rng(0)
    for _ in range(150):
        decode = T.Decode(["RGB", "L"][rng.integers(2)], keep_depth=rng.random() < 0.5, max_pixels=100_000)
        size = [(3, 3), (20, 20)][rng.integers(2)]
        try:
            image = T.Compose([decode, T.Resize(size)])(mutated(SEEDS[kind], rng))
        except T.DecodeError:
            continue
        assert image.shape == (*size, len(decode.mode))
        assert image.dtype == np.uint8 or decode.keep_depth

"""Files that must load, with the right pixels."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from pictures import (
    SUBSAMPLINGS,
    as_stored,
    by_pillow,
    difference,
    encoded,
    exif,
    jpeg,
    load_folder,
    noise,
    opencv_encoded,
    photo,
    with_chunk,
    with_segment,
    write_files,
)
from PIL import Image

from runflat import transforms as T

PHOTO, GREY = photo(45, 61), photo(45, 61, 1)[:, :, 0]
DEEP = PHOTO * np.uint16(257)
JPEG, PROGRESSIVE, PNG = jpeg(PHOTO), jpeg(PHOTO, progressive=True), encoded(PHOTO)
PALETTE = Image.fromarray(PHOTO).quantize()
XMP = b"http://ns.adobe.com/xap/1.0/\0"


@pytest.fixture
def load(tmp_path):
    def load(data, **options):
        images, _ = load_folder(write_files(tmp_path, {"a.jpg": data}), T.Decode(**options), on_error="raise")
        return images["a.jpg"]

    return load


def rgb(grey):
    return np.dstack([grey] * 3)


def animated(format, **options):
    return encoded(PALETTE.convert("RGB"), format, save_all=True, append_images=[Image.fromarray(~PHOTO)], **options)


FLAWS = {
    "bytes after the end": lambda data: data + b"trailer \xff\xda\xff",
    "another image after the end": lambda data: data + jpeg(~PHOTO),
    "zeros after the end": lambda data: data + bytes(500),
    "one zero before the end": lambda data: data[:-2] + bytes(1) + data[-2:],
    "zeros before the end": lambda data: data[:-2] + bytes(500) + data[-2:],
    "fill bytes before the end": lambda data: data[:-2] + b"\xff" * 50 + data[-2:],
    "zeros before and bytes after the end": lambda data: data[:-2] + bytes(50) + data[-2:] + b"more\xff\xd9",
    "bytes between header parts": lambda data: data.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1),
    "an unknown JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7"),
    "empty EXIF": lambda data: with_segment(data, 0xE1, b"Exif\0\0"),
    "garbled EXIF": lambda data: with_segment(data, 0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f" + b"\xff" * 30),
    "EXIF cut short": lambda data: with_segment(data, 0xE1, exif(6)[:20]),
    "a thumbnail": lambda data: with_segment(data, 0xE1, exif(1) + jpeg(photo(8, 8))),
    "broken XMP": lambda data: with_segment(data, 0xE1, XMP + b"<x:xmpmeta \xff\xfe<<"),
    "a broken colour profile": lambda data: with_segment(data, 0xE2, b"ICC_PROFILE\0\5\2junk"),
    "orientation 0": lambda data: with_segment(data, 0xE1, exif(0)),
    "orientation 9": lambda data: with_segment(data, 0xE1, exif(9)),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_harmless_flaw_leaves_a_jpeg_as_it_was(load, flaw):
    for data in (JPEG, PROGRESSIVE, jpeg(PHOTO, restarts=1)):
        assert np.array_equal(load(FLAWS[flaw](data)), by_pillow(data))


def test_padding_is_stripped_from_data_that_itself_ends_in_a_zero():
    files = (jpeg(noise(8, 8, seed=seed)) for seed in range(5000))
    data = next(data for data in files if data[-3] == 0)
    assert np.array_equal(T.Decode()(FLAWS["zeros before the end"](data)), by_pillow(data))


def test_a_jpeg_that_lacks_only_its_end_marker_loads(load):
    assert np.array_equal(load(JPEG[:-2]), by_pillow(JPEG))


OTHER_FLAWS = {
    "png, bytes after the end": PNG + b"trailer",
    "png, broken EXIF": with_chunk(PNG, b"eXIf", b"MM\0*junk"),
    "png, orientation 9": encoded(PHOTO, exif=exif(9)),
    "png, broken XMP": with_chunk(PNG, b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0junk"),
    "png, megabytes of XMP": with_chunk(PNG, b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 3_000_000)),
    "png, broken colour profile": with_chunk(PNG, b"iCCP", b"name\0\1"),
    "deep png, broken gamma": with_chunk(opencv_encoded(PHOTO * np.uint16(257), ".png"), b"gAMA", b""),
    "webp, bytes after the end": encoded(PHOTO, "WEBP", lossless=True) + b"trailer",
    "webp, broken EXIF and XMP": encoded(PHOTO, "WEBP", lossless=True, exif=b"junk", xmp=b"<<\xff"),
    "tiff, orientation 9": encoded(PHOTO, "TIFF", exif=exif(9)),
}


@pytest.mark.parametrize("flaw", OTHER_FLAWS)
def test_a_harmless_flaw_leaves_other_formats_as_they_were(load, flaw):
    assert np.array_equal(load(OTHER_FLAWS[flaw]), PHOTO)


# The file, its picture, and how much its format loses.
KINDS = {
    "grey jpeg": (jpeg(GREY), rgb(GREY), 2),
    "cmyk jpeg": (encoded(Image.fromarray(PHOTO).convert("CMYK"), "JPEG", quality=98), PHOTO, 2),
    "rgb jpeg": (encoded(PHOTO, "JPEG", quality=98, keep_rgb=True), PHOTO, 2),
    "progressive jpeg": (PROGRESSIVE, PHOTO, 3),
    "lossless jpeg": (imagecodecs.jpeg8_encode(PHOTO, lossless=True), PHOTO, 0),
    **{f"{name} jpeg": (jpeg(PHOTO, name), PHOTO, 3) for name in SUBSAMPLINGS},
    "png": (PNG, PHOTO, 0),
    "grey png": (encoded(GREY), rgb(GREY), 0),
    "one-bit png": (encoded(GREY > 128), rgb(GREY > 128) * 255, 0),
    "cmyk tiff": (encoded(Image.fromarray(PHOTO).convert("CMYK"), "TIFF"), PHOTO, 0),
    "palette png": (encoded(PALETTE), PALETTE.convert("RGB"), 0),
    "animated png": (animated("PNG"), PALETTE.convert("RGB"), 0),
    "animated gif": (animated("GIF"), PALETTE.convert("RGB"), 0),
    "animated webp": (animated("WEBP", lossless=True), PALETTE.convert("RGB"), 0),
    "webp": (encoded(PHOTO, "WEBP", quality=98), PHOTO, 3),
    "avif": (encoded(PHOTO, "AVIF", quality=98), PHOTO, 3),
    **{name: (encoded(PHOTO, name), PHOTO, 0) for name in ("BMP", "PPM", "JPEG2000")},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_loads_with_the_right_colours_though_named_jpg(load, kind):
    data, picture, loss = KINDS[kind]
    image = load(data)
    assert image.dtype == np.uint8
    assert difference(image, picture) <= loss
    assert np.array_equal(load(data, keep_depth=True), image)
    grey = np.asarray(Image.fromarray(image).convert("L"))
    assert difference(load(data, mode="L"), grey[:, :, None]) < 0.5


def test_a_lossless_jpeg_can_be_made_much_smaller():
    image, steps = photo(600, 800), T.Compose([T.Decode(), T.Resize(40)])
    assert np.array_equal(steps(imagecodecs.jpeg8_encode(image, lossless=True)), steps(encoded(image)))


@pytest.mark.parametrize("level", [0, 2048, 4095])
def test_a_blank_12_bit_jpeg_is_not_taken_for_damaged(level):
    data = imagecodecs.jpeg8_encode(np.full((200, 257, 3), level, np.uint16), bitspersample=12)
    assert difference(T.Decode()(data), np.full((200, 257, 3), level / 4095 * 255)) < 1


DEEP_FILES = {
    "grey png": (encoded(DEEP[:, :, 0]), rgb(DEEP[:, :, 0])),
    "grey tiff": (encoded(DEEP[:, :, 0], "TIFF"), rgb(DEEP[:, :, 0])),
    "big-endian tiff": (encoded(DEEP[:, :, 0].astype(">u2"), "TIFF"), rgb(DEEP[:, :, 0])),
    "pgm": (opencv_encoded(DEEP[:, :, 0], ".pgm"), rgb(DEEP[:, :, 0])),
    "colour png": (opencv_encoded(DEEP, ".png"), DEEP),
    "colour tiff": (opencv_encoded(DEEP, ".tiff"), DEEP),
    "grey float tiff": (encoded(GREY / np.float32(255), "TIFF"), rgb(GREY / np.float32(255))),
    "colour float tiff": (opencv_encoded(PHOTO / np.float32(255), ".tiff", 259, 1), PHOTO / np.float32(255)),
}


@pytest.mark.parametrize("kind", DEEP_FILES)
def test_deep_files_are_scaled_or_kept_on_request(load, kind):
    data, picture = DEEP_FILES[kind]
    assert np.array_equal(load(data), (picture / 257 if picture.dtype == np.uint16 else picture * 255).round())
    np.testing.assert_array_equal(load(data, keep_depth=True), picture, strict=True)


def test_a_12_bit_jpeg_is_stretched_to_the_full_range(load):
    data = imagecodecs.jpeg8_encode(DEEP >> 4, 98, bitspersample=12, subsampling="444")
    assert difference(load(data), PHOTO) < 1
    assert difference(load(data, keep_depth=True), DEEP) < 257


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_followed(load, orientation):
    stored, tags = as_stored(PHOTO, orientation), exif(orientation)
    assert difference(load(jpeg(PHOTO, orientation=orientation)), PHOTO) < 3
    assert difference(load(with_segment(jpeg(PHOTO, orientation=orientation), 0xE1, XMP)), PHOTO) < 3
    assert difference(load(jpeg(GREY, orientation=orientation), mode="L")[:, :, 0], GREY) < 3
    assert difference(load(encoded(stored, "AVIF", quality=98, exif=tags)), PHOTO) < 3
    for format in ("PNG", "WEBP", "TIFF"):
        data = encoded(stored, format, lossless=True, exif=tags)
        assert np.array_equal(load(data), PHOTO)
        assert np.array_equal(load(data, keep_depth=True), PHOTO)
        assert np.array_equal(T.Decode()(Image.open(io.BytesIO(data))), PHOTO)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_files_are_upright_too(load, orientation):
    png = with_chunk(opencv_encoded(as_stored(DEEP, orientation), ".png"), b"eXIf", exif(orientation)[6:])
    assert np.array_equal(load(png, keep_depth=True), DEEP)
    for picture in (DEEP, PHOTO / np.float32(255)):
        # The writer has no orientation tag, so its planar configuration, which has a default, becomes one.
        tiff = opencv_encoded(as_stored(picture, orientation), ".tiff", 259, 1)
        entry = b"\3\0\1\0\0\0"
        tiff = tiff.replace(b"\x1c\1" + entry + b"\1", b"\x12\1" + entry + bytes([orientation]))
        assert np.array_equal(load(tiff), PHOTO)
        assert np.array_equal(load(tiff, keep_depth=True), picture)


def test_decode_takes_a_path_or_bytes_of_any_type(tmp_path):
    path = write_files(tmp_path, {"a": PNG}) / "a"
    for given in (path, str(path), PNG, bytearray(PNG), memoryview(PNG), np.frombuffer(PNG, np.uint8)):
        assert np.array_equal(T.Decode()(given), PHOTO)


def test_a_run_length_coded_bmp_with_an_odd_run():
    palette = b"".join(bytes([16 * number, 0, 255 - number, 0]) for number in range(16))
    rows = bytes([0, 3, 0x12, 0x30, 2, 0x45, 0, 0, 0, 1])  # three pixels as they are, a run of two, and the end
    header = struct.pack("<IiiHHIIiiII", 40, 5, 1, 1, 4, 2, len(rows), 0, 0, 16, 0)
    file = b"BM" + struct.pack("<I4xI", 118 + len(rows), 118) + header + palette + rows
    assert T.Decode()(file).tolist() == [[[255 - number, 0, 16 * number] for number in range(1, 6)]]

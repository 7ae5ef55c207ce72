"""HEIC, JPEG XL, files that cannot be read, and the rarer places for an orientation."""

import io
import sys

import imagecodecs
import numpy as np
import pytest
from pictures import as_stored, difference, encoded, exif, jpeg, photo, with_segment
from PIL import Image, PngImagePlugin

from runflat import transforms as T
from runflat.interop.paddle.image import load_image_bytes
from runflat.transforms.image_files import upright_size

PHOTO = photo(24, 40)


def xmp(orientation):
    return b'<x:xmpmeta><rdf:Description tiff:Orientation="%d"/></x:xmpmeta>' % orientation


def jpeg_with_xmp(data, orientation):
    return with_segment(data, 0xE1, b"http://ns.adobe.com/xap/1.0/\0" + xmp(orientation))


def png_with_text(image, keyword, text, **options):
    info = PngImagePlugin.PngInfo()
    (info.add_itxt if keyword.startswith("XML") else info.add_text)(keyword, text, **options)
    return encoded(image, pnginfo=info)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_followed_wherever_it_is_kept(tmp_path, orientation):
    stored, profile = as_stored(PHOTO, orientation), f"\nexif\n{len(exif(1)):8}\n{exif(orientation).hex()}\n"
    deep = stored[..., 0] * np.uint16(257)
    files = [
        png_with_text(stored, "Raw profile type exif", profile, zip=True),
        png_with_text(deep, "Raw profile type APP1", profile),
        png_with_text(stored, "XML:com.adobe.xmp", xmp(orientation).decode(), zip=orientation % 2),
        encoded(stored, "WEBP", lossless=True, xmp=xmp(orientation)),
        jpeg_with_xmp(jpeg(stored, "444"), orientation),
        encoded(stored, "TIFF", tiffinfo={700: xmp(orientation)}),
        encoded(deep, "TIFF", tiffinfo={700: xmp(orientation)}),
        encoded(deep / np.float32(65535), "TIFF", exif=exif(orientation), compression="tiff_lzw"),
    ]
    for number, data in enumerate(files):
        (path := tmp_path / str(number)).write_bytes(data)
        assert difference(T.Decode()(path)[..., 0], PHOTO[..., 0]) < 2, number
        assert difference(T.Decode()(Image.open(io.BytesIO(data)))[..., 0], PHOTO[..., 0]) < 2, number
        assert upright_size(str(path)) == (24, 40), number


def test_exif_counts_before_xmp_and_paddles_helper_ignores_xmp_as_opencv_does():
    assert T.Decode()(jpeg_with_xmp(with_segment(jpeg(PHOTO), 0xE1, exif(1)), 6)).shape == PHOTO.shape
    assert load_image_bytes(jpeg_with_xmp(jpeg(PHOTO), 6)).shape == PHOTO.shape


@pytest.mark.parametrize("size", [(8, 16), (24, 40), (33, 33), (9, 600)])
@pytest.mark.parametrize("container", [False, True])
def test_jpeg_xl(size, container):
    data = imagecodecs.jpegxl_encode(photo(*size), lossless=True, effort=1, usecontainer=container)
    assert np.array_equal(T.Decode()(data), photo(*size))


def test_a_turned_jpeg_xl_is_upright():
    assert difference(T.Decode()(imagecodecs.jpegxl_encode_jpeg(jpeg(PHOTO, "444", orientation=6))), PHOTO) < 3


@pytest.mark.parametrize("format", ["TGA", "DIB", "PCX"])
def test_older_formats(format):
    assert np.array_equal(T.Decode()(encoded(PHOTO, format)), PHOTO)


def heic(values, mode, orientation=1):
    file, size = io.BytesIO(), values.shape[1::-1]
    options = {"quality": -1, "chroma": 444, "exif": exif(orientation)}
    pytest.importorskip("pillow_heif").encode(mode, size, values.tobytes(), file, **options)
    return file.getvalue()


@pytest.mark.slow
def test_heic_is_upright_on_white_and_as_deep_as_it_says(tmp_path):
    (path := tmp_path / "a").write_bytes(heic(as_stored(PHOTO, 6), "RGB", 6))
    assert difference(T.Decode()(path), PHOTO) < 1
    assert upright_size(str(path)) == (24, 40)
    with pytest.raises(T.DecodeError, match="above the limit"):
        T.Decode(max_pixels=100)(path)
    assert T.Decode()(heic(np.dstack([PHOTO, 0 * PHOTO[..., 0]]), "RGBA")).min() == 255
    deep = heic(PHOTO * np.uint16(257), "RGB;16")
    assert difference(T.Decode()(deep), PHOTO) < 1
    assert difference(T.Decode(keep_depth=True)(deep), PHOTO * np.uint16(257)) < 128
    assert "HEIF" not in Image.OPEN


def test_heic_without_the_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(T.DecodeError, match=r'pip install "runflat\[heic\]"'):
        T.Decode()(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(40))


TIFF = encoded(PHOTO, "TIFF")
UNREAD = {
    "dng": (encoded(PHOTO, "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "camera raw"),
    "nef and arw": (encoded(PHOTO, "TIFF", tiffinfo={254: 1, 330: 8}), "camera raw"),
    "cr2": (b"II*\0\x10\0\0\0CR\2\0" + bytes(4) + TIFF[8:], "camera raw"),
    "cr3": (b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", "camera raw"),
    "orf": (b"IIRO" + TIFF[4:], "camera raw"),
    "rw2": (b"IIU\0" + TIFF[4:], "camera raw"),
    "raf": (b"FUJIFILMCCD-RAW 0201" + jpeg(PHOTO), "camera raw"),
    "dicom": (bytes(128) + b"DICM" + bytes(40), "pydicom"),
    "exr": (b"v/1\1\2\0\0\0", "OpenEXR"),
    "psd": (b"8BPS\0\1" + bytes(40), "Export"),
    "ico": (encoded(PHOTO, "ICO"), "icon"),
    "svg": (b'<?xml version="1.0"?>\n<svg xmlns:x="http://www.w3.org/1999/xhtml"/>', "Render"),
}


@pytest.mark.parametrize("kind", UNREAD)
def test_a_format_that_is_not_read_is_named_with_what_to_do(kind):
    data, words = UNREAD[kind]
    with pytest.raises(T.DecodeError, match=words):
        T.Decode()(data)

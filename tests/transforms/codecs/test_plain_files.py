"""The commonest files have decoders of their own, which must agree with the usual libraries."""

import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
from pictures import by_pillow, encoded, noise, photo, tiff_encoded
from PIL import Image

from runflat import transforms as T
from runflat.transforms import kernels

CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
HEIGHT, WIDTH = 90, 101


@pytest.fixture(params=["with Numba", "without"])
def either_way(request, monkeypatch):
    kernels.load("png_rows")
    if request.param == "without":
        monkeypatch.delitem(sys.modules, "numba")
        monkeypatch.delattr(kernels, "load")


def png(rows, colour_type=0, bits=8, palette=b""):
    header = b"IHDR" + struct.pack(">IIBB3x", WIDTH, HEIGHT, bits, colour_type)
    packed = zlib.compress(rows.tobytes(), 1)
    chunks = header, *[b"PLTE" + palette] * bool(palette), b"IDAT" + packed[:9], b"IDAT" + packed[9:], b"IEND"
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def random_rows(pixel_bytes=1, filters=5, levels=256):
    rng = np.random.default_rng(pixel_bytes)
    rows = rng.integers(levels, size=(HEIGHT, 1 + WIDTH * pixel_bytes), dtype=np.uint8)
    rows[:, 0] = rng.integers(filters, size=HEIGHT)
    return rows


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("colour_type", [0, 2, 4, 6])
def test_every_png_filter_gives_libpngs_pixels(colour_type, bits, either_way):
    for filters, levels in ((5, 256), (5, 2), (1, 256)):
        data = png(random_rows(CHANNELS[colour_type] * bits // 8, filters, levels), colour_type, bits)
        image = T.Decode("all", keep_depth=True)(data)
        np.testing.assert_array_equal(image, np.atleast_3d(imagecodecs.png_decode(data)), strict=True)


@pytest.mark.parametrize("filters", [1, 5])
def test_a_palette_gives_an_image_its_colours_and_a_mask_its_indices(filters, either_way):
    rows = random_rows(filters=filters)
    data = png(rows, 3, palette=noise(200, 3).tobytes())  # so that some indices have no colour
    sample = T.Decode()({"image": data, "mask": data})
    np.testing.assert_array_equal(sample["image"], by_pillow(data))
    np.testing.assert_array_equal(sample["mask"], imagecodecs.png_decode(png(rows)))


@pytest.mark.parametrize("rows", [random_rows()[1:], random_rows(filters=1).ravel()[:-1], random_rows(filters=6)])
def test_a_png_with_too_few_bytes_or_an_unknown_filter_is_an_error(rows, either_way):
    for sample in (png(rows), {"image": png(random_rows()), "mask": png(rows)}):
        with pytest.raises(T.DecodeError):
            T.Decode()(sample)


def test_a_gif_with_a_short_palette_has_pillows_colours():
    data = encoded(Image.fromarray(photo()).quantize(5), "GIF")
    np.testing.assert_array_equal(T.Decode()(data), by_pillow(data))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("predictor", [False, True])
@pytest.mark.parametrize("compression", ["lzw", "deflate"])
def test_a_tiff_in_strips_gives_its_pixels(compression, predictor, order):
    for picture in (photo(), photo()[..., 0].copy()):
        data = tiff_encoded(picture, compression=compression, predictor=predictor, byteorder=order, rowsperstrip=7)
        np.testing.assert_array_equal(T.Decode("all")(data), np.atleast_3d(picture))


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_tiff_whose_last_strip_has_spare_rows_gives_its_pixels(dtype, planes):
    height_tag = struct.pack("<HHI", 257, 4, 1)
    for picture in (np.full((24, 240, 3), 99, dtype), photo(24, 240).astype(dtype)):
        stored = picture if planes == "contig" else picture.transpose(2, 0, 1).copy()
        data = tiff_encoded(
            stored, photometric="rgb", planarconfig=planes, compression="deflate", rowsperstrip=6
        ).replace(height_tag + b"\x18", height_tag + b"\x14")
        np.testing.assert_array_equal(T.Decode(keep_depth=True)(data), picture[:20])


@pytest.mark.parametrize(("format", "options"), [("WEBP", {}), ("WEBP", {"lossless": True}), ("TIFF", {}), ("PNG", {})])
def test_the_limit_on_pixels_is_exact(format, options):
    data = encoded(photo(300, 20), format, **options)
    np.testing.assert_array_equal(T.Decode(max_pixels=6000)(data), by_pillow(data))
    with pytest.raises(T.DecodeError, match="above the limit"):
        T.Decode(max_pixels=5999)(data)

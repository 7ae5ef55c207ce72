"""Edited headers and chunks: the right pixels, or a DecodeError that names the file."""

import functools
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mutations import edited_bytes, fuzz
from pictures import SUBSAMPLINGS, encoded, exif, jpeg, noise, opencv_encoded, photo, tiff_encoded
from PIL import Image
from rare_jpegs import jpeg_410

from runflat import transforms as T
from runflat.transforms.codecs import plain_files
from runflat.transforms.codecs import png as png_reader

SMALL = noise(5, 7, 3)
PALETTE = Image.fromarray(SMALL).quantize(20)
PNGS = [encoded(each) for each in (SMALL, SMALL[..., 0], noise(5, 7, 2), noise(5, 7, 4), PALETTE)]
PNGS += [imagecodecs.png_encode(noise(5, 7, channels) * np.uint16(257)) for channels in (2, 3)]
CHUNKS = [
    *(
        (b"tRNS", b"\0\1"),
        (b"tRNS", bytes(6)),
        (b"gAMA", b"\0\1\0\0"),
        (b"gAMA", b""),
        (b"sBIT", b"\4\4\4"),
        (b"sRGB", b""),
    ),
    *(
        (b"iCCP", b"a\0\0junk"),
        (b"iCCP", b"a\0\1"),
        (b"pHYs", b"\0"),
        (b"cHRM", b"\0"),
        (b"zTXt", b"a\0\1"),
        (b"tEXt", b"a\0b"),
    ),
    *(
        (b"eXIf", exif(6)[6:]),
        (b"tEXt", b"exif\0" + exif(6)),
        (b"PLTE", bytes(range(9))),
        (b"IDAT", b""),
        (b"IEND", b""),
    ),
    (b"acTL", struct.pack(">II", 1, 0)),
]
BMP = encoded(SMALL, "BMP")
BMP_FIELDS = {2: "<i", 10: "<i", 14: "<i", 18: "<i", 22: "<i", 26: "<h", 28: "<h", 30: "<i", 34: "<i", 46: "<i"}
WEBPS = [encoded(SMALL, "WEBP"), *(encoded(each, "WEBP", lossless=True) for each in (SMALL, noise(5, 7, 4)))]
WEBPS += [encoded(each, "WEBP", icc_profile=b"a profile") for each in (SMALL, noise(5, 7, 4))]
TIFFS = [
    encoded(picture, "TIFF", compression=compression, strip_size=42)
    for picture in (SMALL, SMALL[..., 0])
    for compression in ("raw", "tiff_lzw", "tiff_adobe_deflate", "packbits")
]
PHOTO = photo(72, 80)
JPEGS = [
    *(jpeg(PHOTO, name) for name in SUBSAMPLINGS),
    *(jpeg(PHOTO, orientation=6), jpeg(PHOTO, progressive=True), jpeg(PHOTO, restarts=2), jpeg_410(PHOTO)),
    encoded(Image.fromarray(PHOTO).convert("CMYK"), "JPEG"),
    *(imagecodecs.jpeg8_encode(each, lossless=True) for each in (PHOTO, PHOTO[..., 0].copy())),
    imagecodecs.jpeg8_encode(PHOTO.astype(np.uint16) * 16, bitspersample=12),
]


def decoded(data, *steps, mode="RGB"):
    """The pixels, or None for a refusal."""
    try:
        return T.Compose([T.Decode(mode, max_pixels=100_000), *steps])({"image": data, "path": "the name"})["image"]
    except T.DecodeError as error:
        message = str(error)
    assert message.startswith("the name is ")
    return None


def by_pillow_alone(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain_files, "read", lambda data, max_pixels: None)
        return decoded(data)


def chunks_of(png):
    at = 8
    while at < len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        yield kind, png[at + 8 : at + 8 + length]
        at += 12 + length


@st.composite
def edited_pngs(draw):
    """With checksums that fit, so that the damage gets as far as the decoders."""
    png = draw(st.sampled_from(PNGS))
    chunks = list(chunks_of(png))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.sampled_from(range(len(chunks))))
        kind, content = chunks[at]
        way = draw(st.sampled_from(["add", "edit", "edit", "rows", "split", "remove"]))
        if way == "add":
            chunks.insert(at + 1, draw(st.sampled_from(CHUNKS + chunks)))
        elif way == "edit":
            chunks[at] = kind, draw(edited_bytes(content))
        elif way == "rows":
            rows = draw(edited_bytes(zlib.decompress(dict(chunks_of(png))[b"IDAT"])))
            chunks = [(kind, zlib.compress(rows) if kind == b"IDAT" else content) for kind, content in chunks]
        elif way == "split":
            chunks[at : at + 1] = (kind, content[:9]), (kind, content[9:])
        elif chunks[1:]:
            del chunks[at]
    parts = (struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data)) for kind, data in chunks)
    return png[:8] + b"".join(parts)


@st.composite
def edited_bmps(draw):
    bmp = bytearray(BMP + bytes(draw(st.sampled_from([0, 200]))))
    for at in draw(st.lists(st.sampled_from(list(BMP_FIELDS)), min_size=1, max_size=3)):
        value = draw(st.sampled_from([0, 1, 2, 3, 5, 8, -1, -5, 12, 24, 32, 40, 41, 53, 54, 58, 108, 124, 30000]))
        struct.pack_into(BMP_FIELDS[at], bmp, at, value)
    return bytes(bmp[: len(bmp) - draw(st.sampled_from([0, 0, 1, 3, 4]))])


@fuzz(500)
@given(data=edited_pngs() | edited_bmps() | st.sampled_from([*PNGS, BMP, *WEBPS]).flatmap(edited_bytes))
def test_the_fast_decoders_give_and_refuse_what_pillow_does(data):
    expected = by_pillow_alone(data)
    assert np.array_equal(decoded(data), expected)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(png_reader, "_MIN_INFLATED", 0)  # the route of a larger file
        assert np.array_equal(decoded(data), expected)


@fuzz(100)
@given(data=st.data(), tiff=st.sampled_from(TIFFS))
def test_the_fast_tiff_decoder_gives_pillows_pixels_or_the_right_ones(data, tiff):
    """Pillow can be misled by a flawed tag that does not concern the pixels."""
    edited = data.draw(edited_bytes(tiff))
    image = decoded(edited)
    assert np.array_equal(image, by_pillow_alone(edited)) or np.array_equal(image, decoded(tiff))


def test_the_fast_decoders_take_the_files_before_they_are_edited():
    assert all(plain_files.read(data, 100) is not None for data in (*PNGS, BMP, *WEBPS, *TIFFS))


@fuzz(100)
@given(data=st.data(), png=st.sampled_from(PNGS))
def test_a_damaged_png_never_gives_other_pixels(data, png):
    image = decoded(data.draw(edited_bytes(png)))
    assert image is None or np.array_equal(image, decoded(png))


@st.composite
def edited_jpegs(draw):
    data = draw(st.sampled_from(JPEGS))
    starts = [at for at in range(data.index(b"\xff\xda") + 1) if data[at] == 0xFF and 0xC0 <= data[at + 1] < 0xFF]
    at = draw(st.sampled_from(starts))
    if draw(st.booleans()):
        return draw(edited_bytes(data, at, at + 20))
    offset = draw(st.integers(1, 14))
    values = range(0xC0, 0xE2) if offset == 1 else [0, 1, 2, 3, 4, 7, 12, 16, 0x11, 0x22, 0x31, 0x42]
    return data[: at + offset] + bytes([draw(st.sampled_from(values))]) + data[at + offset + 1 :]


@fuzz(300)
@given(data=edited_jpegs() | st.sampled_from(JPEGS), mode=st.sampled_from(["RGB", "L"]))
def test_a_jpeg_is_taken_or_refused_whatever_size_is_asked_for(data, mode):
    whole, small = decoded(data, mode=mode), decoded(data, T.Resize((8, 8)), mode=mode)
    assert (whole is None) == (small is None)
    if whole is not None:
        assert (whole.dtype, whole.shape[2], small.shape) == (np.uint8, len(mode), (8, 8, len(mode)))


DEEP = noise(9, 11, 5) * np.uint16(16)
RGB, FLOATS = DEEP[..., :3].copy(), SMALL / np.float32(255)
OTHERS = {
    "bands": tiff_encoded(DEEP, photometric="minisblack", planarconfig="contig", compression="lzw"),
    "planes": tiff_encoded(DEEP.astype("i2"), photometric="minisblack", planarconfig="separate", tile=(16, 16)),
    "pages": encoded(SMALL[..., 0], "TIFF", save_all=True, append_images=[Image.fromarray(SMALL[..., 1])]),
    "jpeg 2000": imagecodecs.jpeg2k_encode(RGB, bitspersample=12, codecformat="jp2"),
    "avif": imagecodecs.avif_encode(RGB, bitspersample=12, speed=10),
    "jpeg xl": imagecodecs.jpegxl_encode(RGB, bitspersample=12, lossless=True, usecontainer=True),
    "ppm": b"P6 11 9 4095\n" + RGB.astype(">u2").tobytes(),
    "text pgm": b"P2 2 2 4095\n1 2 # three\n3 4095\n",
    "pam": b"P7\nWIDTH 7\nHEIGHT 5\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n" + noise(5, 7, 4).tobytes(),
    "pfm": opencv_encoded(FLOATS, ".pfm"),
    "hdr": opencv_encoded(FLOATS, ".hdr"),
    **{name: encoded(SMALL, name) for name in ("TGA", "DIB", "PCX")},
}


def taken_or_refused(data, mode):
    try:
        image = T.Decode(mode, max_pixels=100_000, value_range=(0, 4095))({"image": data, "path": "the name"})["image"]
    except T.DecodeError as error:
        return str(error).startswith("the name ")
    return image.dtype == np.uint8 and image.ndim == 3 and image.size and mode in ("all", "RGB"[: image.shape[2]])


@pytest.mark.slow
@fuzz(300)
@given(data=st.sampled_from(list(OTHERS.values())).flatmap(edited_bytes), mode=st.sampled_from(["RGB", "all"]))
def test_the_rarer_formats_give_an_image_or_a_decode_error(data, mode):
    assert taken_or_refused(data, mode)


@pytest.mark.parametrize("kind", OTHERS)
def test_the_rarer_formats_are_held_to_the_pixel_limit(kind):
    assert T.Decode("all", keep_depth=True)(OTHERS[kind]).size
    with pytest.raises(T.DecodeError, match="above the limit of 3"):
        T.Decode("all", max_pixels=3)(OTHERS[kind])


@functools.cache
def heic():
    file = io.BytesIO()
    pytest.importorskip("pillow_heif").encode("RGB", (80, 72), PHOTO.tobytes(), file)
    return file.getvalue()


@pytest.mark.slow
@fuzz(100)
@given(data=st.data())
def test_an_edited_heic_gives_an_image_or_a_decode_error(data):
    assert taken_or_refused(data.draw(edited_bytes(heic())), "RGB")

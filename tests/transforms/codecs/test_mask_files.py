"""A mask's ids come out as its file holds them, or not at all."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from annotated import PNG
from mask_files import decoded_ids, mask, saved, stripes
from pictures import tiff_encoded
from PIL import Image

IDS = stripes(0, 1, 3)
GREY, DEEP = Image.fromarray(IDS), IDS.astype(np.uint16)


def packed(bits):
    return np.packbits(np.unpackbits(IDS[..., None], axis=2)[..., -bits:].reshape(48, -1), axis=1)


def png(bits):
    header = b"IHDR" + struct.pack(">IIBBBBB", 64, 48, bits, 0, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in packed(bits))), b"IEND"
    return PNG[:8] + b"".join(struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)


def tiff(bits, compression):
    data = zlib.compress(packed(bits).tobytes()) if compression == 8 else packed(bits).tobytes()
    tags = {256: 64, 257: 48, 258: bits, 259: compression, 262: 1, 273: 8, 277: 1, 278: 48, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


STRETCHED = {
    "PNG of 2 bits": png(2),
    "PNG of 4 bits": png(4),
    "TIFF of 2 bits": tiff(2, 1),
    "compressed TIFF of 4 bits": tiff(4, 8),
    "PGM up to 3": b"P5 64 48 3\n" + IDS.tobytes(),
    "PGM up to 1000": b"P5 64 48 1000\n" + IDS.astype(">u2").tobytes(),
    "PGM as text": b"P2 64 48 7\n" + " ".join(map(str, IDS.ravel())).encode() + b"\n",
    "PPM up to 3": b"P6 64 48 3\n" + IDS.repeat(3).tobytes(),
    "GIF": saved(GREY, "GIF"),
}
OTHERS = {
    "JPEG 2000 of 4 bits": imagecodecs.jpeg2k_encode(IDS, bitspersample=4, reversible=True),
    "JPEG 2000 of 12 bits": imagecodecs.jpeg2k_encode(DEEP, bitspersample=12, reversible=True),
    "deep RGB PNG": imagecodecs.png_encode(np.dstack([DEEP] * 3)),
    "deep RGB TIFF": tiff_encoded(np.dstack([DEEP] * 3)),
    "deep PNG with alpha": imagecodecs.png_encode(np.dstack([DEEP, np.full_like(DEEP, 65535)])),
    "opaque": saved(GREY.convert("LA")),
    "clear background": mask((0, 0, 0, 0), (1, 1, 1, 255), (3, 3, 3, 255)),
    "BMP": saved(GREY, "BMP"),
    "lossless WebP": saved(GREY, "WEBP", lossless=True),
}
REFUSED = {
    "in alpha": (mask((0, 0, 0, 0), (0, 0, 0, 3)), "alpha"),
    "all one id in alpha": (mask((0, 3)), "alpha"),
    "in alpha over white": (mask((255, 255, 255, 0)), "alpha"),
    "in deep alpha": (imagecodecs.png_encode(np.dstack([0 * DEEP, DEEP])), "alpha"),
    "in red": (mask((0, 0, 0), (3, 0, 0)), "values="),
    "in blue": (mask((0, 0, 0), (0, 0, 3)), "values="),
    "CMYK": (saved(GREY.convert("CMYK"), "TIFF"), "grey PNG"),
    "deep PPM": (b"P6 64 48 1000\n" + IDS.repeat(3).astype(">u2").tobytes(), "grey PNG"),
    "JPEG in TIFF": (saved(GREY, "TIFF", compression="jpeg"), "JPEG"),
    "lossy WebP": (saved(GREY, "WEBP"), "lossy"),
}


@pytest.mark.parametrize("kind", STRETCHED | OTHERS)
def test_ids_are_not_scaled(kind):
    assert decoded_ids({"image": PNG, "mask": (STRETCHED | OTHERS)[kind]}) == [0, 1, 3]


@pytest.mark.parametrize("kind", STRETCHED)
def test_ids_of_an_opened_file_are_not_scaled(kind):
    assert decoded_ids({"image": PNG, "mask": Image.open(io.BytesIO(STRETCHED[kind]))}) == [0, 1, 3]


@pytest.mark.parametrize("kind", REFUSED)
def test_ids_that_cannot_be_told_are_a_bad_annotation(kind):
    data, words = REFUSED[kind]
    assert words in decoded_ids({"image": PNG, "mask": data})

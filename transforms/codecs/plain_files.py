"""The commonest kinds of PNG and BMP, through decoders that are faster than Pillow's.

Whatever is unusual or damaged is left to `formats`, which can say what is wrong with it.
"""

import re
import struct
import zlib

import cv2
import numpy as np

from runflat.transforms.codecs.pixels import Array

_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PLAIN_ORDER = re.compile(rb"IHDR(PLTE)?(IDAT)+IEND")
# Colour hints change no pixel here, and libpng would warn of the many that are slightly wrong.
_IGNORED_CHUNKS = (b"tRNS", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"sBIT", b"bKGD", b"pHYs", b"tIME")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]  # Adam7
_BMP_HEADERS = (40, 52, 56, 108, 124)
_RLE4 = 4, 2  # bits and compression
_BMP = struct.Struct("<2s8xIIiiHHI")  # its name, offset, header size, width, height, planes, bits and compression


def read(data: bytes, max_pixels: int) -> Array | None:
    """Grey or RGB uint8 pixels, or None if the file is not a plain one."""
    try:
        return _png(data, max_pixels) if data.startswith(_PNG) else _bmp(data, max_pixels)
    except (struct.error, RuntimeError, TypeError, ValueError):
        return None


def without_hints(data: bytes) -> bytes:
    """A PNG without the chunks that change no pixel, so that a flaw in them does no effect."""
    chunks = _chunks(data) if data.startswith(_PNG) else None
    return data if chunks is None else _joined(chunks)


def lacks_rows(png: bytes) -> bool:
    """Whether its pixel data, though sound, ends before the size in its header is reached."""
    width, height, bits, colour_type, interlaced = struct.unpack_from(">IIBB2xB", png, len(_PNG))
    needed = 0
    for left, top, across, down in _PASSES if interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(left, width, across)):
            needed += len(range(top, height, down)) * (1 + (columns * bits * _CHANNELS[colour_type] + 7) // 8)
    pixel_data = [chunk[8:-4] for chunk in _chunks(png) or () if bytes(chunk[4:8]) == b"IDAT"]
    return bool(pixel_data) and len(zlib.decompressobj().decompress(b"".join(pixel_data), needed)) < needed


def _chunks(data: bytes) -> list[memoryview] | None:
    """Those that matter to the pixels. None if any chunk is damaged."""
    view, start, kind = memoryview(data), 8, b""
    kept = []
    while kind != b"IEND":
        length, kind = int.from_bytes(view[start : start + 4], "big"), data[start + 4 : start + 8]
        end = start + 8 + length
        if zlib.crc32(view[start + 4 : end]).to_bytes(4, "big") != data[end : end + 4] or not kind.isalpha():
            return None
        if kind not in _IGNORED_CHUNKS + _TEXT_CHUNKS or data.startswith(b"exif\0", start + 8):  # it may be turned
            kept.append(view[start : end + 4])
        start = end + 4
    return kept


def _joined(chunks: list[memoryview]) -> bytes:
    return b"".join([_PNG[:8], *chunks])


def _png(data: bytes, max_pixels: int) -> Array | None:
    import imagecodecs

    width, height, bits, interlaced = struct.unpack_from(">IIB3xB", data, len(_PNG))
    if bits != 8 or interlaced or width * height > max_pixels:
        return None
    if (chunks := _chunks(data)) is None or not _PLAIN_ORDER.fullmatch(b"".join(chunk[4:8] for chunk in chunks)):
        return None
    image: Array = imagecodecs.png_decode(_joined(chunks))
    if image.ndim == 2 or image.shape[2] == 3:
        return image
    return image[:, :, 0].copy() if image.shape[2] == 2 else cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)


def _bmp(data: bytes, max_pixels: int) -> Array | None:
    name, offset, header, width, height, _, bits, compression = _BMP.unpack_from(data)
    if name != b"BM" or header not in _BMP_HEADERS or offset < 14 + header:
        return None
    if width <= 0 or not 0 < width * abs(height) <= max_pixels:
        return None
    if (bits, compression) == _RLE4:  # before version 13, Pillow garbles these without a word
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        return None if image is None else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    if bits != 24 or compression:
        return None
    rows = np.ndarray((abs(height), width, 3), np.uint8, data, offset, (-(-3 * width // 4) * 4, 3, 1))
    image = cv2.cvtColor(rows, cv2.COLOR_BGR2RGB)
    return cv2.flip(image, 0, image) if height > 0 else image  # the usual file starts with the bottom row

"""The commonest kinds of PNG, BMP, WebP and TIFF, through decoders that are faster than Pillow's.

Whatever is unusual or damaged is left to `formats`, which can say what is wrong with it.
"""

import re
import struct

import cv2
import numpy as np

from runflat.transforms.codecs import plain_tiff, png
from runflat.transforms.codecs.pixels import Array, coloured

_BMP_HEADERS = (40, 52, 56, 108, 124)
_RLE4 = 4, 2  # bits and compression
_BMP = struct.Struct("<10xIIiiHHI")  # its offset, header size, width, height, planes, bits and compression
_WEBP_ORDER = re.compile(rb"RIFFWEBP((VP8X(ICCP)?)?VP8[ L]|VP8X(ICCP)?ALPHVP8 )")
_MAX_WEBP_NAMES = 24  # bytes
_ICC, _ALPHA = 0x20, 0x10  # flags of a WebP


def read(data: bytes, max_pixels: int) -> Array | None:
    """The pixels, with alpha if there is any. None if the file is not a plain one."""
    reader = _READERS.get(data[:2])
    try:
        return reader(data, max_pixels) if reader else None
    except (struct.error, RuntimeError, IndexError, TypeError, ValueError):
        return None


def _png(data: bytes, max_pixels: int) -> Array | None:
    values, palette = png.read_plain(data, max_pixels) or (None, None)
    return values if values is None or palette is None else coloured(values, palette)


def _webp(data: bytes, max_pixels: int) -> Array | None:
    """A file with no chunk for an orientation or for more frames."""
    import imagecodecs

    names, at, start = data[:4] + data[8:12], 12, b""
    while at < len(data) and len(names) < _MAX_WEBP_NAMES:
        name, size, start = struct.unpack_from("<4sI10s", data, at)
        names, at = names + name, at + 8 + size + size % 2
    if not _WEBP_ORDER.fullmatch(names) or not at == len(data) == 8 + int.from_bytes(data[4:8], "little"):
        return None
    if names.startswith(b"RIFFWEBPVP8X") and data[20] != _ICC * (b"ICCP" in names) + _ALPHA * (b"ALPH" in names):
        return None
    if names.endswith(b"VP8L"):
        sides = int.from_bytes(start[1:5], "little")
        width, height = (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", start, 6))
    return imagecodecs.webp_decode(data) if width * height <= max_pixels else None


def _bmp(data: bytes, max_pixels: int) -> Array | None:
    offset, header, width, height, _, bits, compression = _BMP.unpack_from(data)
    if header not in _BMP_HEADERS or offset < 14 + header:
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


_READERS = {b"\x89P": _png, b"BM": _bmp, b"RI": _webp, b"II": plain_tiff.read, b"MM": plain_tiff.read}

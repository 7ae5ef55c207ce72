"""The commonest kinds of PNG, BMP, WebP and TIFF, through decoders that are faster than Pillow's.

Whatever is unusual or damaged is left to `formats`, which can say what is wrong with it.
"""

import struct

import cv2
import numpy as np

from runflat.transforms.codecs import plain_tiff, png
from runflat.transforms.codecs.pixels import Array, coloured

_BMP_HEADERS = (40, 52, 56, 108, 124)
_RLE4 = 4, 2  # bits and compression
_BMP = struct.Struct("<10xIIiiHHI")  # its offset, header size, width, height, planes, bits and compression
_WEBP = struct.Struct("<4xI8sI10s")  # its size, its name with that of the first chunk, and that chunk's size and start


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
    """A file of one chunk, which leaves no room for an orientation or more frames."""
    import imagecodecs

    size, name, chunk_size, start = _WEBP.unpack_from(data)
    if not data.startswith(b"RIFF") or not len(data) == 8 + size == 20 + chunk_size + chunk_size % 2:
        return None
    if name == b"WEBPVP8 ":
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", start, 6))
    elif name == b"WEBPVP8L":
        sides = int.from_bytes(start[1:5], "little")
        width, height = (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
    else:
        return None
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

"""The commonest kinds of PNG and BMP, through decoders that are faster than Pillow's.

Whatever is unusual or damaged is left to `formats`, which can say what is wrong with it.
"""

import struct
import zlib
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
# Colour hints change no pixel here, and libpng would warn of the many that are slightly wrong.
_IGNORED_CHUNKS = (b"tRNS", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"sBIT", b"bKGD", b"pHYs", b"tIME")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_CHUNK = struct.Struct(">I4s")
_BMP = struct.Struct("<2s8xIIiiHHI")  # its name, offset, header size, width, height, planes, bits and compression


def read(data: bytes, max_pixels: int) -> NDArray[Any] | None:
    """Grey or RGB uint8 pixels, or None if the file is not a plain one."""
    try:
        return _png(data, max_pixels) if data.startswith(_PNG) else _bmp(data, max_pixels)
    except (struct.error, RuntimeError, TypeError, ValueError):
        return None


def _png(data: bytes, max_pixels: int) -> NDArray[Any] | None:
    import imagecodecs

    width, height, bits, interlaced = struct.unpack_from(">IIB3xB", data, len(_PNG))
    if bits != 8 or interlaced or width * height > max_pixels:
        return None
    view, start, kind = memoryview(data), 8, b""
    kept = [view[:start]]
    while kind != b"IEND":
        length, kind = _CHUNK.unpack_from(data, start)
        end = start + 8 + length
        if zlib.crc32(view[start + 4 : end]) != struct.unpack_from(">I", data, end)[0]:
            return None
        if kind in _PIXEL_CHUNKS:
            kept.append(view[start : end + 4])
        elif kind not in _IGNORED_CHUNKS + _TEXT_CHUNKS or data.startswith(b"exif", start + 8):  # it may be turned
            return None
        start = end + 4
    image: NDArray[Any] = imagecodecs.png_decode(b"".join(kept))
    if image.ndim == 2 or image.shape[2] == 3:
        return image
    return image[:, :, 0].copy() if image.shape[2] == 2 else cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)


def _bmp(data: bytes, max_pixels: int) -> NDArray[Any] | None:
    name, offset, header, width, height, _, bits, compression = _BMP.unpack_from(data)
    if (
        name != b"BM"
        or header < 40
        or bits != 24
        or compression
        or width <= 0
        or not 0 < width * abs(height) <= max_pixels
    ):
        return None
    rows = np.ndarray((abs(height), width, 3), np.uint8, data, offset, (-(-3 * width // 4) * 4, 3, 1))
    image = cv2.cvtColor(rows, cv2.COLOR_BGR2RGB)
    return cv2.flip(image, 0, image) if height > 0 else image  # the usual file starts with the bottom row

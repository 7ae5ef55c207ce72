"""PNG files, chunk by chunk. A plain one has whole bytes, no interlacing, no transparent value and no orientation."""

import contextlib
import re
import struct
import sys
import zlib

import cv2
import numpy as np

from runflat.transforms import kernels
from runflat.transforms.codecs import orientation
from runflat.transforms.codecs.pixels import Array, palette_of

_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PLAIN_ORDER = re.compile(rb"IHDR(PLTE)?(IDAT)+IEND")
# Colour hints change no pixel here, and libpng would warn of the many that are slightly wrong.
_IGNORED_CHUNKS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"sBIT", b"bKGD", b"pHYs", b"tIME")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTATION_KEYWORDS = [f"{each}\0".encode() for each in ("exif", orientation.XMP_KEYWORD, *orientation.RAW_PROFILES)]
_MAX_TEXT_BYTES = 1 << 20
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]  # Adam7
_PALETTE = 3  # a colour type
_MIN_INFLATED = 8192  # bytes of rows. With fewer, libpng's own zlib is done before libdeflate has gained anything


def read_plain(data: bytes, max_pixels: int) -> tuple[Array, Array | None] | None:
    """The stored values, and their palette if they are indices. None unless the file is plain and sound."""
    if not data.startswith(_PNG) or not (chunks := _plain_chunks(data)):
        return None
    width, height, bits, colour_type, methods = struct.unpack_from(">IIBB3s", data, len(_PNG))
    if bits not in (8, 16) or colour_type not in _CHANNELS or any(methods) or not 0 < width * height <= max_pixels:
        return None
    colours, palette = bytes(chunks.pop(1)[8:-4]) if _kind(chunks[1]) == b"PLTE" else b"", None
    if colour_type == _PALETTE:
        if bits != 8 or len(colours) not in range(3, 769, 3):
            return None
        chunks[0], palette = _chunk(b"IHDR", struct.pack(">IIB4x", width, height, bits)), palette_of(colours)  # as grey
    try:
        return _values(chunks, height, width, _CHANNELS[colour_type], bits // 8), palette
    except (RuntimeError, ValueError, struct.error):
        return None


def _values(chunks: list[memoryview], height: int, width: int, channels: int, depth: int) -> Array:
    """H x W, or H x W x C, with `depth` bytes each. Much of libpng's time goes to zlib, so libdeflate inflates."""
    import imagecodecs

    size = height * (1 + width * channels * depth)
    if size >= _MIN_INFLATED:
        inflated = imagecodecs.deflate_decode(b"".join(chunk[8:-4] for chunk in chunks[1:-1]), out=size)
        rows = np.frombuffer(inflated, np.uint8, size).reshape(height, -1)
        if (unfiltered := _unfiltered(rows, channels * depth)) is not None:
            values = unfiltered.view(">u2").astype(np.uint16) if depth == 2 else unfiltered
            return values.reshape(height, width, channels) if channels > 1 else values
        chunks = [chunks[0], _chunk(b"IDAT", imagecodecs.deflate_encode(inflated, level=0)), chunks[-1]]
    image: Array = imagecodecs.png_decode(_joined(chunks))
    return image


def _unfiltered(rows: Array, pixel_bytes: int) -> Array | None:
    """None leaves them to libpng. The kernel is faster, but not by enough to import Numba for it alone."""
    if not rows[:, 0].any():  # as is usual with a palette
        return rows[:, 1:].copy()
    if "numba" not in sys.modules:
        return None
    out = np.empty((len(rows) + 1, rows.shape[1] - 1), np.uint8)
    out[0] = 0
    return out[1:] if kernels.load("png_rows").unfilter(rows, pixel_bytes, out) else None


def without_hints(data: bytes) -> bytes:
    """A PNG without the chunks that change no pixel, so that a flaw in them has no effect."""
    chunks = _chunks(data) if data.startswith(_PNG) else None
    return data if chunks is None else _joined(chunks)


def may_be_turned(data: bytes) -> bool:
    """Whether it is a PNG with a chunk that may give an orientation. Such a chunk can come after the pixels."""
    chunks = _chunks(data) if data.startswith(_PNG) else None
    return any(_kind(chunk) in (b"eXIf", *_TEXT_CHUNKS) for chunk in chunks or ())


def is_plain_and_opaque(data: bytes) -> bool:
    """Whether it is a PNG of 8 bits with no transparency and no orientation."""
    return data.startswith(_PNG) and data[24:26] in (b"\x08\0", b"\x08\2", b"\x08\3") and bool(_plain_chunks(data))


def read_whole(data: bytes) -> Array:
    """Any sound PNG without a palette, at its own depth, and with a transparent value as alpha."""
    chunks = _chunks(data) or []
    # libpng warns of interlaced files under imagecodecs. OpenCV gives grey with alpha as four channels.
    bare = _joined([chunk for chunk in chunks if _kind(chunk) in (b"IHDR", b"IDAT", b"IEND")]) if chunks else data
    image = cv2.imdecode(np.frombuffer(bare, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("OpenCV cannot read it")
    bits, colour_type = data[24:26]
    order = {0: [0], 2: [2, 1, 0], 4: [0, 3], 6: [2, 1, 0, 3]}[colour_type]
    values = np.ascontiguousarray(np.atleast_3d(image)[:, :, order])
    white = 65535 if bits == 16 else 255
    for chunk in chunks:
        if _kind(chunk) == b"tRNS":
            clear = np.frombuffer(chunk[8:-4], ">u2").astype(int) * (white // (2**bits - 1))
            return np.dstack([values, (values != clear).any(axis=2) * values.dtype.type(white)])
    return values


def lacks_rows(data: bytes) -> bool:
    """Whether its pixel data, though sound, ends before the size in its header is reached."""
    width, height, bits, colour_type, interlaced = struct.unpack_from(">IIBB2xB", data, len(_PNG))
    needed = 0
    for left, top, across, down in _PASSES if interlaced else [(0, 0, 1, 1)]:
        if columns := len(range(left, width, across)):
            needed += len(range(top, height, down)) * (1 + (columns * bits * _CHANNELS[colour_type] + 7) // 8)
    pixel_data = [chunk[8:-4] for chunk in _chunks(data) or () if _kind(chunk) == b"IDAT"]
    return bool(pixel_data) and len(zlib.decompressobj().decompress(b"".join(pixel_data), needed)) < needed


def _chunks(data: bytes) -> list[memoryview] | None:
    """Those that matter to the pixels. None if any chunk is damaged."""
    view, start, kind = memoryview(data), 8, b""
    kept: list[memoryview] = []
    texts = []
    while kind != b"IEND":
        length, kind = int.from_bytes(view[start : start + 4], "big"), data[start + 4 : start + 8]
        end = start + 8 + length
        if zlib.crc32(view[start + 4 : end]).to_bytes(4, "big") != data[end : end + 4] or not kind.isalpha():
            return None
        chunk, start = view[start : end + 4], end + 4
        if kind in _TEXT_CHUNKS:
            if any(chunk[8 : 8 + len(keyword)] == keyword for keyword in _ORIENTATION_KEYWORDS):
                texts.append(chunk)
        elif kind not in _IGNORED_CHUNKS and (kind != b"tRNS" or _is_sound_transparency(length, data[25], kept)):
            kept.append(chunk)
    return kept[:1] + texts + kept[1:] if any(map(_turns, texts)) else kept


def _is_sound_transparency(length: int, colour_type: int, earlier: list[memoryview]) -> bool:
    fits = 0 < length <= 256 if colour_type == 3 else colour_type in (0, 2) and length == 2 * _CHANNELS[colour_type]
    return fits and not any(_kind(chunk) in (b"IDAT", b"tRNS") for chunk in earlier)


def _turns(chunk: memoryview) -> bool:
    """Whether a text chunk gives an orientation other than upright."""
    keyword, _, text = bytes(chunk[8:-4]).partition(b"\0")
    is_packed = _kind(chunk) == b"zTXt"
    if is_packed:
        text = text[1:]
    elif _kind(chunk) == b"iTXt":  # a flag, a method, a language and a translated keyword come first
        is_packed, text = text.startswith(b"\1"), text[2:].split(b"\0", 2)[-1]
    with contextlib.suppress(zlib.error):
        text = zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if is_packed else text
        return orientation.in_info({keyword.decode(): text if keyword == b"exif" else text.decode("latin-1")}) != 1
    return False


def _kind(chunk: memoryview) -> bytes:
    return bytes(chunk[4:8])


def _joined(chunks: list[memoryview]) -> bytes:
    return b"".join([_PNG[:8], *chunks])


def _plain_chunks(data: bytes) -> list[memoryview] | None:
    chunks = _chunks(data)
    return chunks if chunks and _PLAIN_ORDER.fullmatch(b"".join(chunk[4:8] for chunk in chunks)) else None


def _chunk(kind: bytes, content: bytes) -> memoryview:
    from imagecodecs import deflate_crc32

    checksum = deflate_crc32(content, zlib.crc32(kind))
    return memoryview(b"".join([struct.pack(">I", len(content)), kind, content, struct.pack(">I", checksum)]))

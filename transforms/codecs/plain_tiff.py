"""TIFF files of one upright page of 8-bit grey or RGB, in strips. Pillow takes longer over the tags than the pixels."""

import struct

import numpy as np

from runflat.transforms.codecs import orientation
from runflat.transforms.codecs.pixels import Array

_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1}  # of a value of each usual type
_NUMBERS = {3: "H", 4: "I"}
_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _COLOURS, _OFFSETS, _SAMPLES = 256, 257, 258, 259, 262, 273, 277
_ROWS, _COUNTS, _PREDICTOR, _XMP = 278, 279, 317, 700
_NEEDED = {_WIDTH, _HEIGHT, _BITS, _COLOURS, _OFFSETS, _COUNTS}
_READ = {*_NEEDED, _COMPRESSION, _SAMPLES, _ROWS, _PREDICTOR}
# The kind of page, bit order, orientation, planes and number format, each with the one value that it may have.
_USUAL = {254: 0, 266: 1, orientation.TAG: 1, 284: 1, 339: 1}
# Names, dates, resolution, colour hints and places on a map.
_NOTES = {269, 270, 271, 272, 282, 283, 285, 296, 297, 305, 306, 315, 318, 319, 33432, 33723, 34377, 34665, 34675}
_NOTES |= {33550, 33922, 34264, 34735, 34736, 34737, 42112}
_GREY, _RGB = ((1,), (1,), (8,)), ((2,), (3,), (8, 8, 8))  # colours, samples and bits
_RAW, _LZW, _PACK_BITS, _DEFLATE = (1,), (5,), (32773,), ((8,), (32946,))
_KNOWN = (_RAW, _LZW, _PACK_BITS, *_DEFLATE)
_DIFFERENCES = (2,)  # a predictor: each pixel is stored less the one to its left

Tags = dict[int, tuple[int, ...]]


def read(data: bytes, max_pixels: int) -> Array | None:
    """None for any other file."""
    import imagecodecs

    if not (tags := _tags(data)) or not tags.keys() >= _NEEDED:
        return None
    (width,), (height,), form = tags[_WIDTH], tags[_HEIGHT], (tags[_COLOURS], tags.get(_SAMPLES, (1,)), tags[_BITS])
    (rows,), compression = tags.get(_ROWS, (height,)), tags.get(_COMPRESSION, _RAW)
    if form not in (_GREY, _RGB) or not 0 < width * height <= max_pixels or compression not in _KNOWN:
        return None
    shape, tops, predictor = (height, width, len(tags[_BITS])), range(0, height, rows), tags.get(_PREDICTOR, (1,))
    if len(tops) != len(tags[_OFFSETS]) or predictor not in ((1,), _DIFFERENCES):
        return None
    sizes = [min(rows, height - top) * width * shape[2] for top in tops]
    strips = list(zip(sizes, tags[_OFFSETS], tags[_COUNTS], strict=True))
    for size, offset, count in strips:  # libtiff would guess at those that do not fit
        if not 0 < offset < offset + count <= len(data) or (compression == _RAW and count != size):
            return None
    if compression not in _DEFLATE:
        image: Array = imagecodecs.tiff_decode(data)
        return image.reshape(shape)
    # Under imagecodecs, libtiff leaves the end of a strip unwritten if it inflates to more than fits.
    parts = [imagecodecs.deflate_decode(data[offset : offset + count], out=size) for size, offset, count in strips]
    if list(map(len, parts)) != sizes:
        return None
    image = np.frombuffer(bytearray().join(parts), np.uint8).reshape(shape)
    return np.cumsum(image, 1, np.uint8) if predictor == _DIFFERENCES else image


def _tags(data: bytes) -> Tags | None:
    """Those that say where the pixels are. None if there is another page, or any tag that could change the picture."""
    if not (order := _ORDERS.get(data[:4])):
        return None
    (start,) = struct.unpack_from(order + "I", data, 4)
    end = start + 2 + 12 * struct.unpack_from(order + "H", data, start)[0]
    if data[end : end + 4] != bytes(4):
        return None
    tags, previous, at = {}, 0, start - 2
    for tag, kind, count, offset in struct.iter_unpack(order + "HHII", data[start + 2 : end]):
        at, size = at + 12, count * _SIZES.get(kind, 8)
        offset = offset if size > 4 else at
        if tag <= previous or offset + size > len(data):
            return None
        previous = tag
        if tag in _NOTES or (tag == _XMP and size == count and orientation.in_xmp(data[offset : offset + size]) <= 1):
            continue
        if kind not in _NUMBERS:
            return None
        values = struct.unpack_from(f"{order}{count}{_NUMBERS[kind]}", data, offset)
        if tag in _READ:
            tags[tag] = values
        elif set(values) != {_USUAL.get(tag)}:
            return None
    return tags

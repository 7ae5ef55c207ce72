"""TIFF files. Pillow reads ordinary pictures, and libtiff those with many bands or deep values."""

import io
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

from runflat.transforms.codecs import formats, orientation
from runflat.transforms.codecs.pixels import ORIENTATIONS
from runflat.transforms.codecs.raster import Raster
from runflat.transforms.errors import DecodeError

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_PAGES = 4096
_KIND, _WIDTH, _HEIGHT, _BITS, _COLOURS, _DESCRIPTION, _SAMPLES, _DEPTH = 254, 256, 257, 258, 262, 270, 277, 32997
_PLANAR, _TILE_WIDTH, _TILE_HEIGHT, _CHILDREN, _EXTRA, _FORMAT, _XMP, _DNG = 284, 322, 323, 330, 338, 339, 700, 50706
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2
_SENSOR_COLOURS = (32803, 34892)
_MULTIPLIED_ALPHA, _ALPHA = 1, 2
_REDUCED = 1
_COMPRESSION, _JPEG, _WEBP = 259, (6, 7), 50001
_OFFSETS, _STRIP_ROWS, _COUNTS, _DEFLATE = 273, 278, 279, (8, 32946)
_MAX_SPARE_BYTES = 1 << 26
_SAVE_AGAIN = "Save it again, for example with gdal_translate -co COMPRESS=DEFLATE"
# How tifffile and ImageJ say that the pages are parts of one image.
_SHAPE = re.compile(r'\{"shape": \[(\d+), (\d+), (\d+)\]')
_CHANNELS = re.compile(r'ImageJ=.*\nchannels=|.*<OME.*\bSizeC="(?!1")', re.DOTALL)


class Tiff:
    """A TIFF of which only the tags have been read. With `all_pages`, its pages of one band are bands of one image."""

    def __init__(self, data: bytes, name: str, all_pages: bool, follows_xmp: bool = True) -> None:
        self._data, self._name = data, name
        pages = _pages(data, name)
        self._tags = tags = next(pages)
        if _DNG in tags or data[8:11] == b"CR\2" or tags.get(_COLOURS) in _SENSOR_COLOURS:
            raise DecodeError(f"{name} {formats.CAMERA_RAW}.")
        if (tags.get(_KIND, 0) & _REDUCED or _WIDTH not in tags) and (_CHILDREN in tags or tags.next):
            raise DecodeError(f"{name} is a camera raw file, or a TIFF that starts with a thumbnail. {formats.EXPORT}.")
        if _HEIGHT not in tags or _WIDTH not in tags:  # they often come last in the file
            raise DecodeError(f"{name} is cut short or damaged: its TIFF tags give no image size.")
        self._samples, self._bits = tags.get(_SAMPLES, 1), max(_each(tags, _BITS, 1))
        self._colours = tags.get(_COLOURS, _GREY)

        description = str(tags.get(_DESCRIPTION, ""))
        shape = [int(side) for side in found.groups()] if (found := _SHAPE.match(description)) else []
        self._pages = {0: tags}
        if self._samples == 1 and self._colours == _GREY and (all_pages or shape or _CHANNELS.match(description)):
            self._pages |= {number: page for number, page in enumerate(pages, 1) if _form(page) == _form(tags)}
        # Unless told otherwise, tifffile writes an H x W x C array as a page for each row.
        self._pages_are_rows = len(self._pages) > 1 and bool(shape) and shape[2] < min(shape[:2])
        self.size: tuple[int, int] = tags[_HEIGHT], tags[_WIDTH]
        self._bands = self._samples * len(self._pages)
        if self._pages_are_rows:
            self.size, self._bands = (len(self._pages), tags[_HEIGHT]), tags[_WIDTH]
        turned = tags.get(orientation.TAG, follows_xmp and orientation.in_xmp(b"".join(_each(tags, _XMP, b""))))
        self.orientation: int = turned if turned in ORIENTATIONS else 1

        extra = _each(tags, _EXTRA, None)
        # OpenCV writes RGBA without saying what the fourth sample is.
        self._implied = implied = extra == (None,) and (self._colours, self._samples) == (_RGB, 4)
        self._alpha = _ALPHA if implied else extra[-1] if extra[-1] in (_MULTIPLIED_ALPHA, _ALPHA) else None

    def read(self, max_pixels: int) -> Raster:
        data, name, tags = self._data, self._name, self._tags
        formats.check_size(name, *self.size, max_pixels, self._bands * tags.get(_DEPTH, 1))
        tile = tags.get(_TILE_HEIGHT, 0), tags.get(_TILE_WIDTH, 0)
        formats.check_size(name, *tile, max_pixels, self._samples)
        is_coded = self._colours not in (_WHITE_IS_ZERO, _GREY, _RGB)  # such as a palette, CMYK or YCbCr
        if (is_coded or self._is_ordinary()) and (image := formats.open_image(data)) is not None:
            formats.load(image, data, name, max_pixels)
            raster = formats.from_pillow(image)
        elif is_coded:
            raster = Raster.of(np.ascontiguousarray(formats.read_deep(data)))  # OpenCV turns it itself
        else:
            raster = self._read_bands()
        # Alpha is nearly all clear or opaque. Anything else in an unmarked fourth sample is a band, such as infrared.
        if self._implied and raster.has_alpha and np.isin(raster.values[..., -1], (0, raster.white or 1)).mean() < 0.5:
            raster = raster._replace(has_alpha=False)
        if self._bits > 8 and raster.white == 255:  # the dtype goes by the file's depth
            return raster._replace(values=raster.values * np.uint16(257), white=65535)
        return raster

    def _is_ordinary(self) -> bool:
        bands = (3 if self._colours == _RGB else 1) + bool(self._alpha)
        if self._tags.get(_COMPRESSION) == _WEBP or (self._alpha and self._tags.get(_PLANAR) == 2):
            return False  # Pillow cannot read all of these
        return bool(self._bands == bands and self._bits <= 8 and _each(self._tags, _FORMAT, 1)[0] == 1)

    def _read_bands(self) -> Raster:
        import imagecodecs

        tags, name = self._tags, self._name
        if tags.get(_COMPRESSION) in _JPEG:  # it would give 8-bit RGBA
            raise DecodeError(
                f"{name} has {self._bands} bands of {self._bits} bits, compressed as JPEG. {_SAVE_AGAIN}."
            )
        data, pages = self._data, list(self._pages)
        for page in self._pages.values():
            data = _without_spare_rows(data, page)
        try:
            values = imagecodecs.tiff_decode(data, index=pages if pages[1:] else 0)
        except (imagecodecs.TiffError, ValueError) as error:
            if not re.search("not (implemented|configured|supported)|0: Invalid (tile|strip) byte count", str(error)):
                raise
            problem = f"is a TIFF that is damaged or sparse, or has a rare compression or depth ({error})"
            raise DecodeError(f"{name} {problem}. {_SAVE_AGAIN}.") from error
        if values.ndim == 3 and not self._pages_are_rows and (pages[1:] or tags.get(_PLANAR) == 2):
            values = np.ascontiguousarray(values.transpose(1, 2, 0))
        values = values.astype(np.uint8) if values.dtype == bool else values
        raster = Raster.of(values, 2**self._bits - 1, self.orientation, has_alpha=bool(self._alpha))
        if raster.values.shape != (*self.size, self._bands):
            raise ValueError(f"its pixels have the shape {values.shape}, which its tags do not give")
        if self._colours == _WHITE_IS_ZERO and raster.white:
            raster.values[:, :, 0] = raster.white - raster.values[:, :, 0]
        return raster.unmultiplied() if self._alpha == _MULTIPLIED_ALPHA else raster


def _pages(data: bytes, name: str) -> Iterator[Tags]:
    is_big = data[:4] in STARTS[2:]
    # Pillow looks for BigTIFF's mark in the third byte, whatever the byte order.
    header = b"II+\0" + data[4:16] if is_big else data[:8]
    file, seen = io.BytesIO(data), set[int]()
    offset = Tags(header, prefix=data[:2]).next
    while offset not in seen and (offset or not seen):
        if len(seen) == MAX_PAGES:
            raise DecodeError(f"{name} has more than {MAX_PAGES:,} pages. Save its bands as the samples of one page.")
        if offset >= len(data):
            raise DecodeError(f"{name} is cut short or damaged: its TIFF tags lie beyond its end.")
        seen.add(offset)
        tags = Tags(header, prefix=data[:2])
        tags.next = 0
        file.seek(offset)
        tags.load(file)
        yield tags
        offset = tags.next


def _without_spare_rows(data: bytes, tags: Tags) -> bytes:
    """Some programs pad the last strip with rows. If it is deflated, libtiff then leaves some pixels unwritten."""
    import imagecodecs

    height, rows = tags[_HEIGHT], tags.get(_STRIP_ROWS, tags[_HEIGHT])
    if tags.get(_COMPRESSION) not in _DEFLATE or _OFFSETS not in tags or not height % rows:
        return data
    samples = 1 if tags.get(_PLANAR) == 2 else tags.get(_SAMPLES, 1)
    size, per_plane = height % rows * -(-tags[_WIDTH] * samples * max(_each(tags, _BITS, 1)) // 8), -(-height // rows)
    strips = list(zip(_each(tags, _OFFSETS, 0), _each(tags, _COUNTS, 0), strict=False))
    for offset, count in strips[per_plane - 1 :: per_plane][: tags.get(_SAMPLES, 1)]:
        stored, inflater = data[offset : offset + count], zlib.decompressobj()
        if len(strip := inflater.decompress(stored, size + _MAX_SPARE_BYTES)) > size:
            packed = imagecodecs.deflate_encode(strip[:size], level=12)
            if not inflater.eof or len(packed) > len(stored):
                raise ValueError("its last strip has more rows than the image")
            data = data[:offset] + packed + data[offset + len(packed) :]
    return data


def _form(tags: Tags) -> list[object]:
    return [tags.get(tag) for tag in (_WIDTH, _HEIGHT, _BITS, _SAMPLES, _FORMAT, _COLOURS, _TILE_WIDTH, _TILE_HEIGHT)]


def _each(tags: Tags, tag: int, default: object) -> tuple[Any, ...]:
    value = tags.get(tag, default)
    return value or (default,) if isinstance(value, tuple) else (value,)

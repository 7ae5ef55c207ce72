"""Files of measurements, such as depth, whose values are kept as they are stored."""

import io
import math

import numpy as np

from runflat.transforms.codecs import formats, jpeg, pixels, readers
from runflat.transforms.codecs.jpeg_header import START
from runflat.transforms.codecs.pixels import Array

NPY = np.lib.format.MAGIC_PREFIX


def read_map(data: bytes, name: str, max_pixels: int) -> Array:
    """Upright. One band gives H x W, and several H x W x C. A .npy file keeps its own shape."""
    if data.startswith(NPY):
        return read_npy(data, name)
    if not data.startswith(START):
        raster = readers.read(data, name, max_pixels, all_pages=True)
        values = pixels.upright(raster.values, raster.orientation)
    else:
        header = jpeg.Jpeg(data, name, 0, None)
        formats.check_size(name, *header.shape[:2], max_pixels)
        if header.precision == 8:
            values = header.decode(1, (0, 0, header.shape[1], header.shape[0]))[0]
        else:
            values = pixels.upright(header.decode_deep().values, header.orientation)
    return values[:, :, 0] if values.shape[2] == 1 else values


def read_npy(data: bytes, name: str) -> Array:
    """Not through np.load, which would allocate what the header claims before it reads anything."""
    with formats.decoding(name):
        file = io.BytesIO(data)
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        values = np.frombuffer(data, dtype, math.prod(shape), file.tell())
        return values.reshape(shape, order="F" if by_columns else "C").astype(dtype.newbyteorder("="), order="C")

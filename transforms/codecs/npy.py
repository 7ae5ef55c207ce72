"""NumPy's .npy files."""

import io
import math

import numpy as np

from runflat.transforms.codecs import formats
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.codecs.raster import Raster
from runflat.transforms.errors import DecodeError

START = np.lib.format.MAGIC_PREFIX
_FEW_BANDS = 16


def read(data: bytes, name: str) -> Array:
    """Not through np.load, which would allocate what the header claims before it reads anything."""
    with formats.decoding(name):
        file = io.BytesIO(data)
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        values = np.frombuffer(data, dtype, math.prod(shape), file.tell())
        return values.reshape(shape, order="F" if by_columns else "C").astype(dtype.newbyteorder("="), order="C")


def read_image(data: bytes, name: str, max_pixels: int) -> Raster | None:
    """None for another format. Nothing in such a file marks a channel as alpha, so all are bands."""
    if not data.startswith(START):
        return None
    values = read(data, name)
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buif":
        raise DecodeError(f"{name} is {values.dtype} {values.shape}, but an image must be H x W or H x W x C numbers.")
    height, width, bands = np.atleast_3d(values).shape
    if height <= _FEW_BANDS < min(width, bands):
        raise DecodeError(f"{name} is {values.shape}, which looks like C x H x W. Save array.transpose(1, 2, 0).")
    formats.check_size(name, height, width, max_pixels, bands)
    is_bool = values.dtype == bool
    return Raster.of(values.astype(np.uint8) if is_bool else values, 1 if is_bool else None, has_alpha=False)

"""Mask files, as class ids."""

import numpy as np
from PIL import Image

from runflat.transforms.codecs import formats, plain_files
from runflat.transforms.codecs.pixels import Array, upright
from runflat.transforms.errors import AnnotationError, DecodeError


def read_mask(data: bytes, name: str, max_pixels: int) -> Array:
    """Class ids as H x W: a palette's indices, and not its colours. They are uint8, or int32 from a deeper file."""
    data = plain_files.without_hints(data)
    with formats.decoding(name):
        if (image := formats.open_image(data)) is None:
            raise DecodeError(f"{name} {formats.describe_non_image(data)}.")
        formats.load(image, data, name, max_pixels)
        deep = formats.read_deep(data) if formats.is_deep_colour(image, data) else None
    return opened_mask(image, f"The mask {name}", max_pixels, deep)


def opened_mask(image: Image.Image, name: str, max_pixels: int, deep: Array | None = None) -> Array:
    """As `read_mask`. `deep` has the values of a colour file of which Pillow would keep only the high bytes."""
    formats.check_size(name, image.height, image.width, max_pixels)
    with formats.decoding(name):
        ids, orientation = np.asarray(image) if deep is None else deep, formats.orientation_of(image)
    if image.format in ("JPEG", "MPO"):
        raise AnnotationError(f"{name} is a JPEG, whose compression changes class ids. Save it as PNG.")
    if image.mode in ("RGB", "RGBA") and (ids[..., 1:3] != ids[..., :1]).any():
        raise AnnotationError(f"{name} holds colours, not class ids. Save it as a grey or palette PNG.")
    ids = np.atleast_3d(ids)[..., :1]
    dtype = np.float32 if ids.dtype.kind == "f" else np.uint8 if ids.itemsize == 1 else np.int32
    ids = ids != 0 if image.mode == "1" else ids  # Pillow's True is 255 underneath
    return upright(ids.astype(dtype), orientation)[..., 0]

"""The forms in which a sample holds an image file, and what the file's header tells without decoding it."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from runflat.storage.reads import read_file
from runflat.transforms.codecs import jpeg, readers
from runflat.transforms.codecs.jpeg_header import START
from runflat.transforms.render.clip import Clip
from runflat.transforms.render.pending import Pending

ENCODED = (str, bytes, os.PathLike)


def is_file(value: object) -> bool:
    return isinstance(value, (*ENCODED, dict))


def are_files(value: object) -> bool:
    """As the frames of a clip are."""
    return isinstance(value, (list, tuple)) and bool(value) and (is_file(value[0]) or isinstance(value[0], Image.Image))


def of_hugging_face(file: Mapping[str, Any], path: object) -> tuple[Any, object]:
    """`datasets.Image(decode=False)` gives the bytes, the path, or both. With bytes, the path is only a name."""
    if file.get("bytes") is None and not file.get("path"):
        raise TypeError(f'Decode needs a path, bytes, or a dict with "bytes" or "path", but it has {list(file)}.')
    return file["path"] if file.get("bytes") is None else file["bytes"], file.get("path") or path


def bytes_of(image: object, path: object = None) -> tuple[bytes, str]:
    """The file's content, and what to call it. Bytes go by their sample's `path`, if it has one."""
    if isinstance(image, dict):
        image, path = of_hugging_face(image, path)
    if isinstance(image, (str, os.PathLike)):
        return read_file(image), os.fsdecode(image)
    if isinstance(image, (bytes, bytearray, memoryview)) or (
        isinstance(image, np.ndarray) and image.ndim == 1 and image.dtype == np.uint8
    ):
        return bytes(image), path if isinstance(path, str) else "The image"
    if isinstance(image, (np.ndarray, Pending, Clip)):
        raise TypeError("Decode needs a path or bytes, but the image is decoded already. Remove Decode.")
    raise TypeError(f"Decode needs a path or bytes, not {type(image).__name__}.")


def upright_size(file: object) -> tuple[int, int]:
    """The height and width that `Decode` will give, from the file's header."""
    data, name = bytes_of(file)
    if data.startswith(START):
        return jpeg.Jpeg(data, name, 3, None).shape[:2]
    return readers.upright_size(data, name)


def is_ordinary(data: bytes, name: str) -> bool:
    """Whether it is a common file of 8 bits, with no transparency and with no orientation but a JPEG's EXIF tag."""
    if not data.startswith(START):
        return readers.is_ordinary(data, name)
    header, by_exif = jpeg.Jpeg(data, name, 3, None), jpeg.Jpeg(data, name, 3, None, follows_xmp=False)
    return header.precision == 8 and header.orientation == by_exif.orientation

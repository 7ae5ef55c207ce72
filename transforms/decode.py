import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from runflat.transforms import formats, jpeg, pixels
from runflat.transforms.arguments import one_of, positive_number
from runflat.transforms.base import Transform
from runflat.transforms.context import Context
from runflat.transforms.fields import Fields
from runflat.transforms.pending import Pending


class Decode(Transform):
    """Turn a path or bytes into an upright H x W x 3 RGB uint8 image. The content decides the format, not the name.

    `mode="L"` gives one grey channel. `keep_depth` leaves deeper files as uint16 or float32.
    Raises OSError for a file that cannot be read, and DecodeError for one that is not a whole image.
    """

    def __init__(self, mode: str = "RGB", keep_depth: bool = False, max_pixels: int = formats.MAX_PIXELS) -> None:
        self.mode = one_of("mode", mode, ("RGB", "L"))
        self.keep_depth = keep_depth
        self.max_pixels = positive_number("max_pixels", max_pixels)
        self.needs = {"stage": "encoded"}
        self.gives = {"stage": "decoded", "layout": "HWC", "range": "plain"} | (
            {} if keep_depth else {"depth": "uint8"}
        )

    def take(self, image: Any, context: Context) -> Pending:
        if isinstance(image, Image.Image):  # opened by the dataset, as Hugging Face's are
            return self._upright(*formats.read_opened(image, self.max_pixels))
        data, name = _bytes_of(image)
        if not data.startswith(jpeg.START):
            return self._upright(*formats.read(data, name, self.keep_depth, self.max_pixels))
        file = jpeg.Jpeg(data, name, len(self.mode), context.clean_files)
        formats.check_size(name, *file.shape[:2], self.max_pixels)
        if file.precision > 8:
            return self._upright(file.decode_deep(), file.orientation)
        return Pending(file)

    def _upright(self, stored: NDArray[Any], orientation: int) -> Pending:
        return Pending(pixels.upright(formats.convert(stored, len(self.mode), self.keep_depth), orientation))

    def apply(self, fields: Fields, context: Context) -> None:
        """`take` has done it all."""


def upright_size(path: str) -> tuple[int, int]:
    """The height and width that `Decode` will give, from the file's header."""
    data, name = _bytes_of(path)
    if data.startswith(jpeg.START):
        return jpeg.Jpeg(data, name, 3, None).shape[:2]
    return formats.upright_size(data, name)


def _bytes_of(image: Any) -> tuple[bytes, str]:
    """The file's content, and what to call it."""
    if isinstance(image, (str, os.PathLike)):
        with open(image, "rb", buffering=0) as file:
            return file.readall(), os.fsdecode(image)
    if isinstance(image, (bytes, bytearray, memoryview)) or (
        isinstance(image, np.ndarray) and image.ndim == 1 and image.dtype == np.uint8
    ):
        return bytes(image), "The image"
    if isinstance(image, (np.ndarray, Pending)):
        raise TypeError("Decode needs a path or bytes, but the image is decoded already. Remove Decode.")
    raise TypeError(f"Decode needs a path or bytes, not {type(image).__name__}.")

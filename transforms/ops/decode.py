import os
from collections.abc import Sequence
from typing import get_args

import numpy as np
from PIL import Image

import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, one_of, positive_number
from runflat.transforms.base import PLAIN_IMAGE, Transform
from runflat.transforms.cache import Decoded, Earlier
from runflat.transforms.codecs import formats, jpeg, masks, pixels, readers
from runflat.transforms.codecs.raster import Conversion, Mode, Raster, UnknownRange
from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError, DecodeError
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

_JPEG_CHANNELS = {"RGB": 3, "L": 1, "all": 0}
_ENCODED = (str, bytes, os.PathLike)


class Decode(Transform):
    """Decode a path or bytes into an H x W x C uint8 image, upright according to its EXIF orientation.

    The content decides the format, not the name. A `mask` that is a path or bytes is read too, as class ids.
    It raises OSError for a file that cannot be read, and DecodeError for one that is not a whole image.

    Args:
        mode: "RGB" gives three channels, and "L" gives one grey channel. "all" gives every band that the file has,
            with alpha as one of them.
        keep_depth: Whether files of more than 8 bits keep their precision. Those of up to 16 unsigned bits give
            uint16, with 65535 as white. Signed, 32-bit and float files give their own values as float32.
        max_pixels: An image with more pixels than this is refused. Beyond four bands, each four count as a pixel.
        value_range: The stored values that become black and white, such as (0, 4095). Those beyond are clipped.
            It applies to all files but those of 8 unsigned bits or fewer. With `keep_depth`, they give float32 from
            0 to 1. By default, white is the most that a file's depth holds, floats must lie within 0 to 1, and signed
            or 32-bit integers raise an error.
        background: What shows through transparent pixels: a value from 0 to 255, or one each for red, green and blue.
            None drops alpha, and shows the colours that are stored under it.
    """

    _follows_xmp = True

    def __init__(
        self,
        mode: Mode = "RGB",
        keep_depth: bool = False,
        max_pixels: int = formats.MAX_PIXELS,
        value_range: Sequence[float] | None = None,
        background: Fill | None = 255,
    ) -> None:
        self.mode: Mode = one_of("mode", mode, get_args(Mode))
        self.keep_depth = keep_depth
        self.max_pixels = positive_number("max_pixels", max_pixels)
        self.value_range, self.background = value_range, background
        self._conversion = Conversion(self.mode, bool(keep_depth), _bounds(value_range), _colour(background))
        self._rules = repr((self._convert.__qualname__, *self._conversion[2:]))  # for a cache's keys
        self.needs = {"stage": "encoded"}
        self.gives = PLAIN_IMAGE if keep_depth else {**PLAIN_IMAGE, "depth": "uint8"}

    def take(self, fields: Fields, context: Context) -> None:
        annotated = fields.pop("annotated_size", None)
        if isinstance(fields.get("mask"), _ENCODED):
            meaning = getattr(fields["mask"], "meaning", None)  # what its source says about the values
            fields["mask"] = masks.read_mask(*bytes_of(fields["mask"]), self.max_pixels, meaning)
        elif isinstance(fields.get("mask"), Image.Image):
            fields["mask"] = masks.opened_mask(fields["mask"], "The mask", self.max_pixels)
        size = tuple(annotated) if annotated is not None and all(annotated) else None
        if size is None and getattr(fields.get("mask"), "ndim", 0) == 2:
            size = tuple(fields["mask"].shape)
        elif size is None and getattr(fields.get("masks"), "ndim", 0) == 3 and len(fields["masks"]):
            size = tuple(fields["masks"].shape[1:])
        file = self.image_of(fields)
        if context.cache and not isinstance(file, (Image.Image, Pending)):
            file = file if isinstance(file, _ENCODED) else bytes_of(file)[0]
            settings = self.mode, bool(self.keep_depth), float(self.max_pixels), size and tuple(map(int, size))
            image, is_dark = context.cache.image(
                file,
                (*settings, self._rules),
                lambda: self._decode(file, fields.get("path"), size, context),
                Earlier(settings, lambda: _is_ordinary(*bytes_of(file))),
            )
        else:
            image, is_dark = self._decode(file, fields.get("path"), size, context)
        if is_dark is not None:
            context.is_dark = is_dark
        fields["image"] = image
        if annotated is not None and all(annotated) and size != (image.height, image.width):
            raise AnnotationError(
                f"The annotation is for an image of {annotated[1]} x {annotated[0]}, but the image is "
                f"{image.width} x {image.height}. If it was resized, resize the annotation too."
            )
        if annotated is not None:
            objects.check(fields, context)
        elif size:  # boxes may still have to be converted
            objects.check_masks(fields)

    def apply(self, fields: Fields, context: Context) -> None:
        """`take` has done it all."""

    def _decode(self, image: object, path: object, labelled_size: tuple[int, ...] | None, context: Context) -> Decoded:
        if isinstance(image, Image.Image):  # opened by the dataset, as Hugging Face's are
            raster, name = formats.read_opened(image, self.max_pixels, self._follows_xmp), formats.name_of(image)
        else:
            data, name = bytes_of(image, path)
            if data.startswith(jpeg.START):
                header = jpeg.Jpeg(data, name, _JPEG_CHANNELS[self.mode], context.clean_files, self._follows_xmp)
                formats.check_size(name, *header.shape[:2], self.max_pixels)
                if header.precision == 8:
                    header.orient(_labelled_orientation(header.orientation, header.stored_size, labelled_size))
                    return Pending(header), None
                raster = header.decode_deep()
            else:
                raster = readers.read(data, name, self.max_pixels, self.mode == "all", self._follows_xmp)
        values, is_dark = self._convert(raster, name)
        orientation = _labelled_orientation(raster.orientation, values.shape[:2], labelled_size)
        return Pending(pixels.upright(values, orientation)), is_dark

    def _convert(self, raster: Raster, name: str) -> tuple[pixels.Array, bool | None]:
        return self._conversion(raster, name), self._conversion.is_dark(raster)


class DecodeLikeOpenCV(Decode):
    """For interfaces whose reference decodes with OpenCV, which drops alpha and ignores XMP. They have no settings."""

    _follows_xmp = False

    def __init__(self, mode: Mode = "RGB") -> None:
        Decode.__init__(self, mode, background=None)

    def _convert(self, raster: Raster, name: str) -> tuple[pixels.Array, bool | None]:
        try:
            return self._conversion(raster, name), None
        except UnknownRange:
            raise DecodeError(f"{name} is {raster.values.dtype}, with no known white. Save it with 8 bits.") from None


class DecodeAny(Decode):
    """For checking files: any valid image gives one channel of uint8, which shows no more than its size.

    A loader still stops if deep images are all dark, unless `value_range` is given.
    """

    def __init__(self, value_range: Sequence[float] | None = None, max_pixels: int = formats.MAX_PIXELS) -> None:
        super().__init__("L", max_pixels=max_pixels, value_range=value_range)

    def _convert(self, raster: Raster, name: str) -> tuple[pixels.Array, bool | None]:
        is_dark = self._conversion.is_dark(raster) if raster.white else None
        return np.zeros((*raster.values.shape[:2], 1), np.uint8), is_dark


def _bounds(value_range: Sequence[float] | None) -> tuple[float, float] | None:
    if value_range is None:
        return None
    bounds = np.asarray(value_range)
    if bounds.shape != (2,) or bounds.dtype.kind not in "uif" or not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise ValueError(f"value_range must be (low, high) with low < high, not {value_range!r}.")
    return float(bounds[0]), float(bounds[1])


def _colour(background: Fill | None) -> tuple[float, ...] | None:
    if background is None:
        return None
    colour = np.atleast_1d(background)
    if colour.shape not in ((1,), (3,)) or colour.dtype.kind not in "uif" or not all((colour >= 0) & (colour <= 255)):
        raise ValueError(f"background must be a value from 0 to 255, three of them, or None, not {background!r}.")
    return tuple(map(float, colour))


def _is_ordinary(data: bytes, name: str) -> bool:
    """Whether it is a common file of 8 bits, with no transparency and with no orientation but a JPEG's EXIF tag."""
    if not data.startswith(jpeg.START):
        return readers.is_ordinary(data, name)
    header, by_exif = jpeg.Jpeg(data, name, 3, None), jpeg.Jpeg(data, name, 3, None, follows_xmp=False)
    return header.precision == 8 and header.orientation == by_exif.orientation


def _labelled_orientation(orientation: int, stored_size: tuple[int, ...], labelled_size: tuple[int, ...] | None) -> int:
    """Many labelling tools ignore EXIF. Where the sizes show that this one did, so must we."""
    ignored = labelled_size == stored_size != stored_size[::-1] and pixels.ORIENTATIONS[orientation][0]
    return 1 if ignored else orientation


def upright_size(path: str) -> tuple[int, int]:
    """The height and width that `Decode` will give, from the file's header."""
    data, name = bytes_of(path)
    if data.startswith(jpeg.START):
        return jpeg.Jpeg(data, name, 3, None).shape[:2]
    return readers.upright_size(data, name)


def bytes_of(image: object, path: object = None) -> tuple[bytes, str]:
    """The file's content, and what to call it. Bytes go by their sample's `path`, if it has one."""
    if isinstance(image, (str, os.PathLike)):
        with open(image, "rb", buffering=0) as file:
            return file.readall(), os.fsdecode(image)
    if isinstance(image, (bytes, bytearray, memoryview)) or (
        isinstance(image, np.ndarray) and image.ndim == 1 and image.dtype == np.uint8
    ):
        return bytes(image), path if isinstance(path, str) else "The image"
    if isinstance(image, (np.ndarray, Pending)):
        raise TypeError("Decode needs a path or bytes, but the image is decoded already. Remove Decode.")
    raise TypeError(f"Decode needs a path or bytes, not {type(image).__name__}.")

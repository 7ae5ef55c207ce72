import os
from typing import Literal, get_args

import numpy as np
from PIL import Image

import runflat.transforms.objects as objects
from runflat.transforms.arguments import one_of, positive_number
from runflat.transforms.base import PLAIN_IMAGE, Transform
from runflat.transforms.codecs import formats, jpeg, masks, pixels
from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError
from runflat.transforms.fields import Fields
from runflat.transforms.render.pending import Pending

Mode = Literal["RGB", "L"]
_ENCODED = (str, bytes, os.PathLike)


class Decode(Transform):
    """Decode a path or bytes into an H x W x C uint8 image, upright according to its EXIF orientation.

    The content decides the format, not the name. A `mask` that is a path or bytes is read too, as class ids.
    It raises OSError for a file that cannot be read, and DecodeError for one that is not a whole image.

    Args:
        mode: "RGB" gives three channels, and "L" gives one grey channel.
        keep_depth: Whether files of more than 8 bits give uint16 or float32, instead of being scaled to uint8.
        max_pixels: An image with more pixels than this is refused.
    """

    def __init__(self, mode: Mode = "RGB", keep_depth: bool = False, max_pixels: int = formats.MAX_PIXELS) -> None:
        self.mode: Mode = one_of("mode", mode, get_args(Mode))
        self.keep_depth = keep_depth
        self.max_pixels = positive_number("max_pixels", max_pixels)
        self.needs = {"stage": "encoded"}
        self.gives = PLAIN_IMAGE if keep_depth else {**PLAIN_IMAGE, "depth": "uint8"}

    def take(self, fields: Fields, context: Context) -> None:
        annotated = fields.pop("annotated_size", None)
        if isinstance(fields.get("mask"), _ENCODED):
            meaning = getattr(fields["mask"], "meaning", None)  # what its source says about the values
            fields["mask"] = masks.read_mask(*_bytes_of(fields["mask"]), self.max_pixels, meaning)
        elif isinstance(fields.get("mask"), Image.Image):
            fields["mask"] = masks.opened_mask(fields["mask"], "The mask", self.max_pixels)
        size = tuple(annotated) if annotated is not None and all(annotated) else None
        if size is None and getattr(fields.get("mask"), "ndim", 0) == 2:
            size = tuple(fields["mask"].shape)
        elif size is None and getattr(fields.get("masks"), "ndim", 0) == 3 and len(fields["masks"]):
            size = tuple(fields["masks"].shape[1:])
        file = self.image_of(fields)
        if context.cache and not isinstance(file, (Image.Image, Pending)):
            file = file if isinstance(file, _ENCODED) else _bytes_of(file)[0]
            settings = self.mode, bool(self.keep_depth), float(self.max_pixels), size and tuple(map(int, size))
            image = context.cache.image(file, settings, lambda: self._decode(file, fields.get("path"), size, context))
        else:
            image = self._decode(file, fields.get("path"), size, context)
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

    def _decode(self, image: object, path: object, labelled_size: tuple[int, ...] | None, context: Context) -> Pending:
        if isinstance(image, Image.Image):  # opened by the dataset, as Hugging Face's are
            stored, orientation = formats.read_opened(image, self.max_pixels)
        elif not (file := _bytes_of(image, path))[0].startswith(jpeg.START):
            stored, orientation = formats.read(*file, self.keep_depth, self.max_pixels)
        else:
            header = jpeg.Jpeg(*file, len(self.mode), context.clean_files)
            formats.check_size(file[1], *header.shape[:2], self.max_pixels)
            if header.precision == 8:
                header.orient(_labelled_orientation(header.orientation, header.stored_size, labelled_size))
                return Pending(header)
            stored, orientation = header.decode_deep(), header.orientation
        orientation = _labelled_orientation(orientation, stored.shape[:2], labelled_size)
        return Pending(pixels.upright(formats.convert(stored, len(self.mode), self.keep_depth), orientation))


def _labelled_orientation(orientation: int, stored_size: tuple[int, ...], labelled_size: tuple[int, ...] | None) -> int:
    """Many labelling tools ignore EXIF. Where the sizes show that this one did, so must we."""
    ignored = labelled_size == stored_size != stored_size[::-1] and pixels.ORIENTATIONS[orientation][0]
    return 1 if ignored else orientation


def upright_size(path: str) -> tuple[int, int]:
    """The height and width that `Decode` will give, from the file's header."""
    data, name = _bytes_of(path)
    if data.startswith(jpeg.START):
        return jpeg.Jpeg(data, name, 3, None).shape[:2]
    return formats.upright_size(data, name)


def _bytes_of(image: object, path: object = None) -> tuple[bytes, str]:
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

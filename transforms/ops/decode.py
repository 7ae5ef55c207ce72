from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from PIL import Image

import runflat.transforms.images as images
import runflat.transforms.objects as objects
from runflat.transforms.arguments import Fill, one_of, positive_number
from runflat.transforms.base import PLAIN_IMAGE, Transform
from runflat.transforms.cache import Decoded, Earlier
from runflat.transforms.check import Review
from runflat.transforms.codecs import formats, jpeg, maps, masks, pixels, readers
from runflat.transforms.codecs.jpeg_header import START
from runflat.transforms.codecs.raster import Conversion, Mode, Raster, UnknownRange
from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError, DecodeError
from runflat.transforms.fields import Fields
from runflat.transforms.image_files import ENCODED, are_files, bytes_of, is_file, is_ordinary, of_hugging_face
from runflat.transforms.render.clip import Clip
from runflat.transforms.render.pending import Pending

_JPEG_CHANNELS = {"RGB": 3, "L": 1, "all": 0}


class Decode(Transform):
    """Decode a path or bytes into an H x W x C uint8 image, upright according to its EXIF orientation.

    The content decides the format, not the name. A `mask` that is a path or bytes is read too, as class ids, and so
    are the fields that `Fields` names. A list of files is a clip. Hugging Face's {"bytes", "path"} counts as a file.
    A .npy file of H x W or H x W x C is an image too, with no alpha.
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
        self.kernels = ("resize_floats",) if keep_depth else ()
        self.needs = {"stage": "encoded"}
        self.gives = PLAIN_IMAGE if keep_depth else {**PLAIN_IMAGE, "depth": "uint8"}

    def take(self, fields: Fields, context: Context) -> None:
        annotated, roles = fields.pop("annotated_size", None), context.roles
        size = tuple(annotated) if annotated is not None and all(annotated) else None
        if not roles.spatial.isdisjoint(fields):
            labelled_size = self._read_labels(fields, context)
            size = size or labelled_size
        self.image_of(fields)
        for name in roles.images:
            if name == "image" or fields.get(name) is not None:
                fields[name] = self._image(fields[name], fields.get("path"), size, context)
                images.remember_layout(context, name, fields[name])
        image = fields["image"]
        if annotated is not None and all(annotated) and size != (image.height, image.width):
            raise AnnotationError(
                f"The annotation is for an image of {annotated[1]} x {annotated[0]}, but the image is "
                f"{image.width} x {image.height}. If it was resized, resize the annotation too."
            )
        if annotated is not None:
            objects.check(fields, context)
        elif size:  # boxes may still have to be converted
            objects.check_masks(fields, context)

    def apply(self, fields: Fields, context: Context) -> None:
        """`take` has done it all."""

    def review(self, review: Review) -> None:
        if review.files and review.holds("container", "dict"):
            line = ", ".join(f'{name}="image"' for name in review.files)
            review.report(self, f'does not know what {review.files} are. Add T.Fields({line}), or say "map" or "mask".')
        super().review(review)

    def _read_labels(self, fields: Fields, context: Context) -> tuple[int, ...] | None:
        """Read the masks and maps that are files. Returns the size of the image that the masks are for."""
        for names, read in ((context.roles.masks, self._mask), (context.roles.maps, self._map)):
            for name in fields.keys() & names:
                value = fields[name]
                fields[name] = np.stack([read(frame) for frame in value]) if are_files(value) else read(value)
        for name in context.roles.masks:
            if getattr(fields.get(name), "ndim", 0) == 2:
                return tuple(fields[name].shape)
        has_masks = getattr(fields.get("masks"), "ndim", 0) == 3 and len(fields["masks"])
        return tuple(fields["masks"].shape[1:]) if has_masks else None

    def _mask(self, value: Any) -> Any:
        if isinstance(value, Image.Image):
            return masks.opened_mask(value, "The mask", self.max_pixels)
        meaning = getattr(value, "meaning", None)  # what its source says about the values
        name = getattr(value, "name", None)
        return masks.read_mask(*bytes_of(value, name), self.max_pixels, meaning) if is_file(value) else value

    def _map(self, value: Any) -> Any:
        return maps.read_map(*bytes_of(value), self.max_pixels) if is_file(value) else value

    def _image(self, file: Any, path: object, size: tuple[int, ...] | None, context: Context) -> Pending | Clip:
        if type(file) is not str:
            if are_files(file):
                return Clip(frame for each in file for frame in self._image(each, path, size, context).frames)
            if isinstance(file, Mapping):
                file, path = of_hugging_face(file, path)
        if context.cache and not isinstance(file, (Image.Image, Pending)):
            file = file if isinstance(file, ENCODED) else bytes_of(file)[0]
            settings = self.mode, bool(self.keep_depth), float(self.max_pixels), size and tuple(map(int, size))
            image, is_dark = context.cache.image(
                file,
                (*settings, self._rules),
                lambda source: self._decode(source, file if isinstance(file, str) else path, size, context),
                Earlier(settings, lambda: is_ordinary(*bytes_of(file))),
            )
        else:
            image, is_dark = self._decode(file, path, size, context)
        if is_dark is not None:
            context.is_dark = is_dark
        return image

    def _decode(self, image: object, path: object, labelled_size: tuple[int, ...] | None, context: Context) -> Decoded:
        if isinstance(image, Image.Image):  # opened by the dataset, as Hugging Face's are
            raster, name = formats.read_opened(image, self.max_pixels, self._follows_xmp), formats.name_of(image)
        else:
            data, name = bytes_of(image, path)
            if data.startswith(START):
                header = jpeg.Jpeg(data, name, _JPEG_CHANNELS[self.mode], context.indexes, self._follows_xmp)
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


def _labelled_orientation(orientation: int, stored_size: tuple[int, ...], labelled_size: tuple[int, ...] | None) -> int:
    """Many labelling tools ignore EXIF. Where the sizes show that this one did, so must we."""
    ignored = labelled_size == stored_size != stored_size[::-1] and pixels.ORIENTATIONS[orientation][0]
    return 1 if ignored else orientation

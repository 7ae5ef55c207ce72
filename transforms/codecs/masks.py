"""Mask files. Unlike an image's, their values must not be scaled or converted on the way."""

import numpy as np
from PIL import Image

from runflat.transforms.codecs import formats, npy, png
from runflat.transforms.codecs.mask_ids import Meaning, Stored, class_ids
from runflat.transforms.codecs.pixels import Array, upright
from runflat.transforms.errors import AnnotationError, DecodeError

_PLAIN_PNG = (b"\x08\0", b"\x08\x02", b"\x08\x03")  # 8 bits of grey, RGB or a palette
_LARGEST = {"L;2": 3, "L;4": 15}  # by Pillow's raw mode
_BITS = 258


def read_mask(data: bytes, name: str, max_pixels: int, meaning: Meaning | None = None) -> Array:
    """Class ids as H x W: a palette's indices, and not its colours. They are uint8, or int32 from a deeper file."""
    return class_ids(read_stored(data, name, max_pixels), f"The mask {name}", meaning or Meaning())


def opened_mask(image: Image.Image, name: str, max_pixels: int) -> Array:
    """As `read_mask`, for an image that Pillow has opened."""
    formats.check_size(name, image.height, image.width, max_pixels)
    largest = _largest_value(image)
    with formats.decoding(name):
        image.load()
    return class_ids(_stored(image, name, largest), name, Meaning())


def read_stored(data: bytes, name: str, max_pixels: int) -> Stored:
    """Upright, according to its EXIF orientation."""
    if data.startswith(npy.START):
        if (ids := npy.read(data, name)).ndim != 2 or ids.dtype.kind not in "buif":
            raise AnnotationError(f"The mask {name} is {ids.dtype} {ids.shape}, but it must be H x W class ids.")
        return Stored(ids.view(np.uint8) if ids.dtype == bool else ids)
    if data[24:26] in _PLAIN_PNG and (plain := png.read_plain(data, max_pixels)):
        return Stored(*plain)
    data = png.without_hints(data)
    with formats.decoding(name):
        if (image := formats.open_image(data)) is None:
            raise DecodeError(f"{name} {formats.describe_non_image(data)}.")
        largest = _largest_value(image)
        formats.load(image, data, name, max_pixels)
        exact = _exact_pixels(image, data)
    if image.format == "WEBP" and b"VP8L" not in data:
        raise AnnotationError(f"The mask {name} is a lossy WebP, whose compression changes class ids. Save it as PNG.")
    return _stored(image, f"The mask {name}", largest, exact)


def _largest_value(image: Image.Image) -> int | None:
    """Of a file whose values Pillow stretches to 8 or 16 bits. It forgets this when it loads them."""
    for codec, _, _, arguments in getattr(image, "tile", ())[:1]:
        arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        if codec.startswith("ppm") and image.mode != "1":
            return int(arguments[-1])
        return _LARGEST.get(str(arguments[0])[:3])
    return None


def _exact_pixels(image: Image.Image, data: bytes) -> Array | None:
    """Where Pillow would shift the values, or keep only their high bytes."""
    import imagecodecs

    pixels: Array | None = None
    if image.format == "JPEG2000" and image.mode != "P":
        pixels = imagecodecs.jpeg2k_decode(data)
    elif image.format == "PNG" and image.mode in ("RGB", "RGBA") and data[24] == 16:
        pixels = imagecodecs.png_decode(data)
    elif image.format == "TIFF" and image.mode in ("RGB", "RGBA") and np.max(image.getexif().get(_BITS, 1)) == 16:
        pixels = imagecodecs.tiff_decode(data)
        pixels = pixels if pixels.shape[:2] == image.size[::-1] else np.moveaxis(pixels, 0, 2)
    return pixels


def _stored(image: Image.Image, name: str, largest: int | None, exact: Array | None = None) -> Stored:
    if image.format in ("JPEG", "MPO") or image.info.get("compression") in ("jpeg", "tiff_jpeg"):
        raise AnnotationError(f"{name} is a JPEG, whose compression changes class ids. Save it as PNG.")
    pixels = np.asarray(image) if exact is None else exact
    top = 255 if pixels.itemsize == 1 else 65535
    is_colour = pixels.ndim == 3
    if (largest or 0) > top or image.mode in ("CMYK", "LAB", "HSV") or (is_colour and pixels.dtype.kind != "u"):
        raise AnnotationError(f"{name} has colours of a kind that holds no class ids. Save it as a grey PNG.")
    palette = None
    if image.mode == "1":
        pixels, largest = (pixels != 0).view(np.uint8), 1  # Pillow's True is 255 underneath
    elif largest:
        pixels = np.rint(pixels * (largest / top)).astype(pixels.dtype)
    if image.mode == "P":
        palette = formats.palette_in(image)
        if image.format == "GIF" and (palette == palette[:, :1]).all():  # writers renumber the greys that occur
            pixels, palette = palette[pixels, 0], None
    elif largest and largest < 255 and not is_colour:
        palette = np.linspace((0, 0, 0), 255, largest + 1).round().astype(np.uint8)
    if is_colour and pixels.shape[2] == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    turned = upright(np.atleast_3d(pixels), formats.orientation_of(image))
    return Stored(np.ascontiguousarray(turned if is_colour else turned[..., 0]), palette, image.mode == "1")

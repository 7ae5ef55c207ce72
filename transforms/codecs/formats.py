"""Reading with Pillow, and the limits and refusals that all readers share."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from runflat.transforms.codecs import orientation, png
from runflat.transforms.codecs.pixels import Array, coloured, palette_of
from runflat.transforms.codecs.raster import Raster
from runflat.transforms.errors import DecodeError

# Not all that Pillow knows: EPS would start another program, and ICO is decoded before its size is known.
# TGA is last, since it has no signature.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000", "DIB", "PCX", "TGA")
MAX_PIXELS = 200_000_000
EXPORT = "Export the full image as TIFF, PNG or JPEG"
CAMERA_RAW = f"is a camera raw file, which Decode does not develop. {EXPORT}, for example with rawpy"
_BITS = 258
_BANDS_PER_PIXEL = 4  # an image with more counts as so many more pixels
_UNREAD = {
    rb"IIR[OS]|MMOR|IIU\0|FUJIFILM|....ftypcrx ": CAMERA_RAW,
    rb".{128}DICM": "is a DICOM file. Read it with pydicom in your dataset, or convert it to 16-bit PNG",
    rb"v/1\x01": "is an OpenEXR file. Read it with OpenEXR in your dataset, or convert it to float TIFF",
    rb"8BPS": f"is a Photoshop file. {EXPORT}",
    rb"\0\0\x01\0[^\0]\0": "is an icon file. Convert the size that you want to PNG",
    rb"(?!.*<html).*<svg": "is an SVG drawing, which has no pixels. Render it to PNG, for example with cairosvg",
}


def read_opened(image: Image.Image, max_pixels: int, follows_xmp: bool = True) -> Raster:
    """An image that Pillow has opened, and may not have loaded yet."""
    name = name_of(image)
    check_size(name, image.height, image.width, max_pixels)
    with decoding(name):
        image.load()
        return from_pillow(image, follows_xmp)


def name_of(image: Image.Image) -> str:
    return os.fsdecode(getattr(image, "filename", "")) or "The image"


def from_pillow(image: Image.Image, follows_xmp: bool = True) -> Raster:
    turned = orientation_of(image, follows_xmp)
    if image.mode.startswith(("I", "F")):
        values: Array = np.asarray(image)
        if image.mode == "I" and image.format == "PPM":  # Pillow has stretched it to 16 bits
            values = values.astype(np.uint16)
        bits = np.max(getattr(image, "tag_v2", {}).get(_BITS, 16))
        raster = Raster.of(values, 2 ** int(bits) - 1, turned)
        if raster.white and "transparency" in image.info:
            alpha = (values != image.info["transparency"]) * np.uint16(raster.white)
            return Raster.of(np.dstack([values, alpha]), raster.white, turned)
        return raster
    if image.mode == "P" and not image.has_transparency_data:  # several times as fast as Pillow's conversion
        return Raster.of(coloured(np.asarray(image), palette_in(image)), orientation=turned)
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    if image.mode == "1" and mode == "LA":
        image = image.convert("RGBA")
    values = np.asarray(image if image.mode == mode else image.convert(mode))
    # Many programs write these formats with a fourth byte that is zero throughout, and viewers ignore it.
    if mode == "RGBA" and image.format in ("BMP", "DIB", "TGA") and not values[:, :, 3].any():
        values = np.ascontiguousarray(values[:, :, :3])
    return Raster.of(values, orientation=turned)


def palette_in(image: Image.Image) -> Array:
    return palette_of(bytes(image.getpalette() or ()))


def deep_jpeg(data: bytes, name: str) -> Array:
    """A JPEG of other than 8 bits, which neither Pillow nor OpenCV reads. Damage is passed over."""
    import imagecodecs

    with decoding(name):
        return np.atleast_3d(imagecodecs.jpeg8_decode(data))


def lenient_jpeg(data: bytes, name: str) -> NDArray[np.uint8]:
    """In grey or RGB. Damage is passed over."""
    with decoding(name):
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        return np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB"))


def check_size(name: str, height: int, width: int, max_pixels: int, bands: int = 1) -> None:
    pixels = height * width * max(bands, _BANDS_PER_PIXEL) // _BANDS_PER_PIXEL
    if pixels > max_pixels:
        in_bands = f" in {bands} bands" if bands > _BANDS_PER_PIXEL else ""
        raise DecodeError(
            f"{name} is {width} x {height} pixels{in_bands}, above the limit of {max_pixels:,}. "
            f"If that is intended, use Decode(max_pixels={pixels:_})."
        )


def orientation_of(image: Image.Image, follows_xmp: bool = True) -> int:
    return 1 if image.format == "TIFF" else orientation.in_info(image.info, follows_xmp)  # Pillow turns a TIFF itself


def open_image(data: bytes) -> Image.Image | None:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        return None


def load(image: Image.Image, data: bytes, name: str, max_pixels: int) -> None:
    check_size(name, image.height, image.width, max_pixels)
    if image.format == "PNG":
        Image.open(io.BytesIO(data), formats=["PNG"]).verify()  # loading skips the checksums
    image.load()
    if image.format == "PNG":  # Pillow leaves rows that are missing black
        last_rows = np.asarray(image.crop((0, max(image.height - 2, 0), image.width, image.height)))
        if not all(map(np.any, last_rows)) and png.lacks_rows(data):
            raise DecodeError(f"{name} is cut short: it has fewer rows than its header says.")


def read_deep(data: bytes) -> Array:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise ValueError("OpenCV cannot read it")
    return image[:, :, ::-1]


def describe_non_image(data: bytes) -> str:
    start = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not data:
        return "is empty"
    if start.startswith(b"<") and re.search(rb"<html|doctype html", start):
        return "is an HTML page, not an image. Download it again"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not an image. Run git lfs pull"
    for signature, description in _UNREAD.items():
        if re.match(signature, data[:1024], re.DOTALL):
            return description
    return f"is not an image in a known format, or its header is damaged. It starts with {data[:16]!r}"


@contextlib.contextmanager
def decoding(name: str) -> Iterator[None]:
    """Sets Pillow's global switches, which programs often change, and turns any failure into a DecodeError."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # photo editors leave megabytes of XMP
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (DecodeError, MemoryError):
        raise
    except Exception as error:
        cut = "truncated" in str(error).lower()
        raise DecodeError(f"{name} is {'cut short' if cut else 'damaged'} ({error}).") from error
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK = before

"""Every image format but ordinary JPEG. Pillow reads nearly all of them."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from runflat.transforms.codecs import plain_files
from runflat.transforms.codecs.pixels import ORIENTATIONS, Array
from runflat.transforms.errors import DecodeError

# Not all that Pillow knows: some of the rest, such as EPS, would start another program.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000")
MAX_PIXELS = 200_000_000
_TIFF = (b"II*\0", b"MM\0*")
_WIDTH, _HEIGHT, _BITS, _ORIENTATION = 256, 257, 258, 274


def read(data: bytes, name: str, keep_depth: bool, max_pixels: int) -> tuple[Array, int]:
    """The first frame as it is stored, in grey or RGB and at its own depth, and its EXIF orientation."""
    if (plain := plain_files.read(data, max_pixels)) is not None:
        return plain, 1
    data = plain_files.without_hints(data)
    with decoding(name):
        if data[8:12] == b"WEBP" and len(data) < 8 + int.from_bytes(data[4:8], "little"):
            raise DecodeError(f"{name} is cut short: it is smaller than its header says.")
        if (image := open_image(data)) is None:
            if not data.startswith(_TIFF):
                raise DecodeError(f"{name} {describe_non_image(data)}.")
            tags = Image.Exif()  # a TIFF that Pillow has no mode for, such as float RGB
            tags.load(data)
            if _HEIGHT not in tags or _WIDTH not in tags:  # they often come last in the file
                raise DecodeError(f"{name} is cut short or damaged: its TIFF tags give no image size.")
            check_size(name, tags[_HEIGHT], tags[_WIDTH], max_pixels)
            return read_deep(data), 1
        load(image, data, name, max_pixels)
        if keep_depth and is_deep_colour(image, data):
            return read_deep(data), orientation_of(image)  # Pillow has only 8 bits for colour
        return from_pillow(image), orientation_of(image)


def upright_size(data: bytes, name: str) -> tuple[int, int]:
    with decoding(name):
        image = open_image(data)
    if image is None or (image.format == "PNG" and b"eXIf" in data):  # the header may not tell all
        stored, orientation = read(data, name, False, MAX_PIXELS)
        height, width = stored.shape[:2]
    else:
        height, width, orientation = image.height, image.width, orientation_of(image)
    return (width, height) if ORIENTATIONS[orientation][0] else (height, width)


def read_opened(image: Image.Image, max_pixels: int) -> tuple[Array, int]:
    """As `read`, for an image that Pillow has opened, and may not have loaded yet."""
    name = os.fsdecode(getattr(image, "filename", "")) or "The image"
    check_size(name, image.height, image.width, max_pixels)
    with decoding(name):
        image.load()
        return from_pillow(image), orientation_of(image)


def from_pillow(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    return np.asarray(image if image.mode in ("RGB", "L") else image.convert("RGB"))


def deep_jpeg(data: bytes, name: str) -> Array:
    """A JPEG of other than 8 bits, which neither Pillow nor OpenCV reads. Damage is passed over."""
    import imagecodecs

    with decoding(name):
        return np.atleast_3d(imagecodecs.jpeg8_decode(data))


def lenient_jpeg(data: bytes, name: str) -> NDArray[np.uint8]:
    """In grey or RGB. Damage is passed over."""
    with decoding(name):
        return from_pillow(Image.open(io.BytesIO(data), formats=["JPEG"]))


def convert(image: Array, channels: int, keep_depth: bool) -> Array:
    """To H x W x `channels` of uint8; or with `keep_depth`, of uint16 or float32 where the file has more."""
    if image.dtype != np.uint8:
        fits_16_bits = image.dtype.kind in "ui" and image.min() >= 0 and image.max() <= 65535
        image = image.astype(np.uint16 if fits_16_bits else np.float32)
        if not keep_depth:
            image = cv2.convertScaleAbs(image, alpha=1 / 257) if fits_16_bits else _float_to_bytes(image)
    image = np.atleast_3d(image)
    if image.shape[2] != channels:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY)
    return np.atleast_3d(image)


def orientation_in(exif: bytes) -> int:
    """1 if the block is broken, or its value is not an orientation."""
    with warnings.catch_warnings(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        tags = Image.Exif()
        tags.load(exif)
        return int(tags[_ORIENTATION]) if tags[_ORIENTATION] in ORIENTATIONS else 1
    return 1


def check_size(name: str, height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise DecodeError(
            f"{name} is {width} x {height} pixels, above the limit of {max_pixels:,}. "
            f"If that is intended, use Decode(max_pixels={height * width:_})."
        )


def orientation_of(image: Image.Image) -> int:
    return orientation_in(image.info["exif"]) if "exif" in image.info else 1  # Pillow turns a TIFF itself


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
        if not all(map(np.any, last_rows)) and plain_files.lacks_rows(data):
            raise DecodeError(f"{name} is cut short: it has fewer rows than its header says.")


def is_deep_colour(image: Image.Image, data: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(_BITS, 1)) == 16)
    return image.format == "PNG" and data[24] == 16


def read_deep(data: bytes) -> Array:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if image is None:
        raise ValueError("OpenCV cannot read it")
    return image[:, :, ::-1]


def _float_to_bytes(image: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Floats run from 0 to 1. Those far outside are measurements, and get their own range in place of clipping."""
    image = np.nan_to_num(image, posinf=1, neginf=0)
    low, high = float(image.min()), float(image.max())
    if (low < -1 or high > 2) and high > low:
        image = (image - low) / np.float32(high - low)
    return np.asarray((image.clip(0, 1) * 255).round(), np.uint8)


def describe_non_image(data: bytes) -> str:
    start = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not data:
        return "is empty"
    if start.startswith(b"<") and b"html" in start:
        return "is an HTML page, not an image. Download it again"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not an image. Run git lfs pull"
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

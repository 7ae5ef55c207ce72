"""Image helpers. As in Paddle, images are H x W x 3 in BGR order, or H x W, and draws come from `numpy.random`."""

import os
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from runflat.transforms.ops.decode import DecodeLikeOpenCV
from runflat.transforms.render.pending import Pending

Image = NDArray[Any]
_DECODE = {True: DecodeLikeOpenCV("RGB"), False: DecodeLikeOpenCV("L")}


def load_image(file: str | os.PathLike[str], is_color: bool = True) -> Image:
    """Read `file` as an H x W x 3 BGR image, or as H x W grey if `is_color` is false.

    Where Paddle's gives None, this raises OSError or DecodeError, with the file's name and the reason.
    """
    return _decoded(os.fsdecode(file), is_color)


def load_image_bytes(bytes: bytes, is_color: bool = True) -> Image:
    """Decode the `bytes` of an image file as H x W x 3 BGR, or as H x W grey if `is_color` is false."""
    return _decoded(bytes, is_color)


def resize_short(im: Image, size: int) -> Image:
    """Resize `im` with cubic interpolation so that its shorter side is `size`, keeping its aspect ratio."""
    height, width = im.shape[:2]
    short = min(height, width)
    return cv2.resize(im, (size * width // short, size * height // short), interpolation=cv2.INTER_CUBIC)


def center_crop(im: Image, size: int, is_color: bool = True) -> Image:
    """Cut a square of side `size` from the centre of `im`. `is_color` has no effect."""
    rows, columns = _spare(im, size)
    return im[rows // 2 : rows // 2 + size, columns // 2 : columns // 2 + size]


def random_crop(im: Image, size: int, is_color: bool = True) -> Image:
    """Cut a square of side `size` from `im`, at a place drawn from `numpy.random`. `is_color` has no effect."""
    top, left = (np.random.randint(spare + 1) for spare in _spare(im, size))
    return im[top : top + size, left : left + size]


def left_right_flip(im: Image, is_color: bool = True) -> Image:
    """Mirror `im` from left to right. `is_color` has no effect."""
    return im[:, ::-1]


def to_chw(im: Image, order: Sequence[int] = (2, 0, 1)) -> Image:
    """Transpose the axes of `im` to `order`, by default from H x W x C to C x H x W."""
    return im.transpose(order)


def simple_transform(
    im: Image, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: ArrayLike | None = None
) -> Image:
    """Resize and crop an image, and return it as float32 C x H x W, or H x W if it has no channel axis.

    Args:
        im: The image, as H x W x C or H x W.
        resize_size: The length that the shorter side is resized to.
        crop_size: The side of the square crop.
        is_train: Whether to crop at random and flip half of the images, instead of cropping the centre.
        is_color: Has no effect.
        mean: What to subtract: a number, one for each channel, or an array of the result's shape.
    """
    im = resize_short(im, resize_size)
    image = Pending.of(random_crop(im, crop_size) if is_train else center_crop(im, crop_size))
    if is_train and np.random.randint(2) == 0:
        image = image.flip(horizontal=True)
    means = np.asarray(0 if mean is None else mean, np.float64)
    by_channel = means.ndim <= 1
    offsets = image.per_channel("mean", (-means).ravel().tolist() if by_channel else 0)
    image = image.rescale(image.per_channel("scale", 1), offsets)
    result = (image if image.flat else image.channels_first()).array()
    return result if by_channel else result - means.astype(np.float32)


def load_and_transform(
    filename: str | os.PathLike[str],
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: ArrayLike | None = None,
) -> Image:
    """Call `load_image(filename, is_color)`, and then `simple_transform` with the other arguments."""
    return simple_transform(load_image(filename, is_color), resize_size, crop_size, is_train, is_color, mean)


def _decoded(source: str | bytes, is_color: bool) -> Image:
    image: Image = _DECODE[bool(is_color)](source)
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR, image) if is_color else image[:, :, 0]


def _spare(im: Image, size: int) -> tuple[int, int]:
    height, width = im.shape[:2]
    if min(height, width) < size:
        raise ValueError(f"Cannot crop {size} x {size} from an image of {height} x {width}. Resize it first.")
    return height - size, width - size

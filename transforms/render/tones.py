"""Changes of colour, as torchvision defines them, on H x W x 3 or H x W x 1 pixels. Each returns a new array."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from runflat.transforms import kernels
from runflat.transforms.codecs.pixels import WHITE, Array

_LEVELS = np.arange(256)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def brightness(image: Array, factor: float) -> Array:
    return _weigh(image, factor, image, 0)


def contrast(image: Array, factor: float) -> Array:
    return contrast_about(image, (factor, mean_grey(image)))


def contrast_about(image: Array, factor_and_grey: tuple[float, float]) -> Array:
    factor, level = factor_and_grey
    return _weigh(image, factor, image, 0, (1 - factor) * level)


def mean_grey(image: Array) -> float:
    red, green, blue, _ = cv2.mean(image)
    return 0.299 * red + 0.587 * green + 0.114 * blue if image.shape[2] == 3 else red


def saturation(image: Array, factor: float) -> Array:
    return _weigh(image, factor, grey(image), 1 - factor)


def sharpness(image: Array, factor: float) -> Array:
    smooth = image.copy()  # whose border stays as it is
    smooth[1:-1, 1:-1] = cv2.filter2D(image, -1, _SMOOTH).reshape(image.shape)[1:-1, 1:-1]
    return _weigh(image, factor, smooth, 1 - factor)


def hue(image: Array, turns: float) -> Array:
    if image.shape[2] == 1:
        return image
    if image.dtype == np.uint8:
        out = np.empty(image.shape, np.uint8)
        kernels.load("hue").shift_hue(image.ravel(), turns % 1 * 6, out.ravel())
        return out
    white = WHITE.get(image.dtype.name, 1)
    hsv = cv2.cvtColor(image / np.float32(white), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 360 * turns) % 360
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB).clip(0, 1) * white, image.dtype)


def grey(image: Array) -> Array:
    """With as many channels as before."""
    return image if image.shape[2] == 1 else cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def reorder(image: Array, order: Sequence[int]) -> Array:
    if image.shape[2] == 1:
        return image
    planes = cv2.split(image)
    return cv2.merge([planes[channel] for channel in order])


def posterize(image: Array, bits: float) -> Array:
    return np.asarray(image & np.uint8(0xFF00 >> int(bits) & 0xFF))


def solarize(image: Array, threshold: float) -> Array:
    if image.dtype != np.uint8:
        return np.where(image >= threshold, WHITE.get(image.dtype.name, 1) - image, image)
    # To flip a byte's bits is to take it from 255, and is much quicker than a table.
    _, mask = cv2.threshold(image, math.ceil(threshold) - 1, 255, cv2.THRESH_BINARY)
    return cv2.bitwise_xor(mask, image, mask).reshape(image.shape)


def solarize_add(image: Array, amount: float) -> Array:
    """Brighten the darker half of the levels."""
    return _look_up(image, [_LEVELS + amount * (_LEVELS < 128)])


def invert(image: Array, _: float = 0) -> Array:
    return ~image


def autocontrast(image: Array, _: float = 0) -> Array:
    ranges = (cv2.minMaxLoc(plane)[:2] for plane in cv2.split(image))
    return _look_up(image, [(_LEVELS - low) * 255 / (high - low) if high > low else _LEVELS for low, high in ranges])


def equalize(image: Array, _: float = 0) -> Array:
    tables = []
    for channel in range(image.shape[2]):
        counts = cv2.calcHist([image], [channel], None, [256], [0, 256]).ravel().astype(np.int64)
        step = (counts.sum() - counts[counts > 0][-1]) // 255
        tables.append((np.cumsum(counts) - counts + step // 2) // step if step else _LEVELS)
    return _look_up(image, tables)


def _weigh(first: Array, share: float, second: Array, other_share: float, offset: float = 0) -> Array:
    is_float = first.dtype.kind == "f"
    # Integers are rounded down, as in torchvision and Pillow. OpenCV clips them itself.
    mixed = cv2.addWeighted(first, share, second, other_share, offset if is_float else offset - 0.499)
    return (mixed.clip(0, 1, mixed) if is_float else mixed).reshape(first.shape)


def _look_up(image: Array, tables: list[Array]) -> Array:
    """One table for all channels, or one for each."""
    return cv2.LUT(image, np.dstack(tables).clip(0, 255).astype(np.uint8)).reshape(image.shape)

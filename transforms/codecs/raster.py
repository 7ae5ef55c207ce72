"""An image as its file holds it, and the rules that make it the array that was asked for."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from runflat.transforms.codecs.pixels import WHITE, Array, row_of
from runflat.transforms.errors import DecodeError

Mode = Literal["RGB", "L", "all"]
_HALF_A_LEVEL = 0.5 / 255
_DARK = 1 / 4  # of white: 14 bits in 16 stay below it


class UnknownRange(DecodeError):
    """Nothing says which of an image's values are black and white."""


class Raster(NamedTuple):
    values: Array  # H x W x C
    white: int | None  # by the file's declared depth; None for signed, 32-bit and float values, which have none
    has_alpha: bool  # whether the last channel is that
    orientation: int = 1

    @classmethod
    def of(
        cls, values: Array, white: int | None = None, orientation: int = 1, has_alpha: bool | None = None
    ) -> "Raster":
        """By default the values fill their dtype, and the last of two or four channels is alpha."""
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        values = values if values.ndim == 3 else np.atleast_3d(values)
        if values.dtype.kind not in "uif":
            raise ValueError(f"its values are {values.dtype}, and not real numbers")
        full = {"B": 255, "H": 65535}.get(values.dtype.char)
        has_alpha = values.shape[2] in (2, 4) if has_alpha is None else has_alpha
        return cls(values, full and min(white or full, full), has_alpha, orientation)

    def unmultiplied(self) -> "Raster":
        """For a file whose colours are stored multiplied by alpha."""
        values, opacity = self.values.copy(), _opacity(self.values[:, :, -1:], self.white)
        colours = values[:, :, :-1] / np.where(opacity > 0, opacity, 1)
        values[:, :, :-1] = np.rint(colours).clip(0, self.white) if self.white else colours
        return self._replace(values=values)


class Conversion(NamedTuple):
    """The arguments of `Decode` that say what becomes of a file's values."""

    mode: Mode = "RGB"
    keep_depth: bool = False
    value_range: tuple[float, float] | None = None
    background: tuple[float, ...] | None = (255,)

    def __call__(self, raster: Raster, name: str) -> Array:
        """H x W x C, and not yet upright."""
        if self.mode == "all":
            return self._scaled(raster.values, raster.white, name)
        if raster.values.shape[2] - raster.has_alpha not in (1, 3):
            raise DecodeError(
                f"{name} has {raster.values.shape[2]} bands, which mode={self.mode!r} cannot hold. "
                'Use Decode(mode="all") to get them all.'
            )
        image = self._scaled(_colours(raster), raster.white, name)
        if raster.has_alpha and self.background is not None and not _is_opaque(raster):
            image = _laid_on(self.background, image, _opacity(raster.values[:, :, -1:], raster.white))
        return with_channels(image, len(self.mode))

    def is_dark(self, raster: Raster) -> bool | None:
        """Whether 16-bit or float values, scaled by default, stay in the lowest quarter of their range.

        None for an image that tells nothing: one of another depth, or a black one.
        """
        if self.keep_depth or self.value_range or raster.white not in (65535, None):
            return None
        colours = _colours(raster)
        peak = _peak_below_white(colours) if raster.white else float(np.fmax.reduce(colours, axis=None))
        return peak < _DARK * (raster.white or 1) if peak > 0 else None

    def _scaled(self, values: Array, white: int | None, name: str) -> Array:
        if values.dtype == np.uint8:
            return values if white in (255, None) else _stretched(values, 0, white, np.uint8)
        if self.value_range:
            return _stretched(values, *self.value_range, np.float32 if self.keep_depth else np.uint8)
        if self.keep_depth and white:
            return values if white == 65535 else _stretched(values, 0, white, np.uint16)
        if self.keep_depth:
            with np.errstate(over="ignore", invalid="ignore"):
                return values.astype(np.float32)
        if white:
            return cv2.convertScaleAbs(values.reshape(len(values), -1), alpha=255 / white).reshape(values.shape)
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
        if values.dtype.kind != "f" or low < -_HALF_A_LEVEL or high > 1 + _HALF_A_LEVEL:
            raise UnknownRange(
                f"{name} is {values.dtype} with values from {low:g} to {high:g}, and does not say which values are "
                "black and white. Give one scale for all images with Decode(value_range=(low, high)), or get the "
                "values as they are with Decode(keep_depth=True)."
            )
        return _stretched(values, 0, 1, np.uint8)


def with_channels(image: Array, channels: int) -> Array:
    """Grey or RGB, from either."""
    image = image if image.ndim == 3 else image[:, :, None]
    if image.shape[2] == channels:
        return image
    if channels == 3:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[:, :, None]


def _colours(raster: Raster) -> Array:
    if not raster.has_alpha:
        return raster.values
    if raster.white and raster.values.shape[2] == 4:
        return cv2.cvtColor(raster.values, cv2.COLOR_RGBA2RGB)  # many times faster than numpy's copy
    return np.ascontiguousarray(raster.values[:, :, :-1])


def _peak_below_white(values: Array) -> int:
    """Of uint16, in which 65535 often marks pixels that have no data. Adding 1 turns that into 0."""
    peak = int(values.max())
    if peak == 65535 and (peak := int((values[::16] + 1).max()) - 1) < _DARK * 65535:  # a few rows usually tell
        peak = int((values + 1).max()) - 1
    return peak


def _is_opaque(raster: Raster) -> bool:
    values = np.ascontiguousarray(raster.values)
    if raster.white and values.shape[2] in (2, 4):  # with a pixel as one number, alpha is its highest part
        least = int(values.view(f"<u{values.shape[2] * values.itemsize}").min())
        return bool(least >> 8 * values.itemsize * (values.shape[2] - 1) >= raster.white)
    return bool(values[:, :, -1].min() >= (raster.white or 1))


def _opacity(alpha: Array, white: int | None) -> Array:
    opacity = alpha.astype(np.float32)
    return np.asarray(opacity / white if white else np.nan_to_num(opacity).clip(0, 1))


def _laid_on(background: tuple[float, ...], image: Array, opacity: Array) -> Array:
    white = WHITE.get(image.dtype.name, 1)
    image = with_channels(image, 3) if len(background) == 3 else image
    colour = np.broadcast_to(background, image.shape[2]) * (white / 255)
    ground = row_of(tuple(colour), image.shape[1], np.dtype(np.float32))
    blend = image - ground
    blend *= with_channels(opacity, image.shape[2])  # numpy is slow to broadcast over so short an axis
    blend += ground
    return np.asarray(blend if image.dtype.kind == "f" else np.rint(blend, out=blend), image.dtype)


def _stretched(values: Array, low: float, high: float, dtype: type[np.generic]) -> Array:
    """With `low` as black and `high` as white. What lies beyond is clipped, and NaN is black."""
    white = WHITE.get(np.dtype(dtype).name, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        levels: Array = values.astype(np.float64 if values.itemsize > 2 or white > 255 else np.float32)
        levels -= low
        levels *= white / (high - low)
    np.fmin(np.fmax(levels, 0, out=levels), white, out=levels)
    return np.asarray(levels if white == 1 else np.rint(levels, out=levels), dtype)

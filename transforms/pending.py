"""The pending image: a recipe of one fixed form, which steps edit in place of pixels."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from runflat.transforms import pixels
from runflat.transforms.jpeg import Jpeg
from runflat.transforms.resample import OPENCV_FILTERS, SUPPORT, resample

Channels = tuple[float, ...]  # one number for each channel
Change = tuple[Callable[[NDArray[Any], Any], NDArray[Any]], Any]  # a function of pixels, and its amount
_NUMBERS = (int, float, np.generic)
_FLOAT32 = np.dtype(np.float32)
_NEAREST = ("nearest", "opencv-nearest")
_AVERAGING = ("bilinear", "opencv-linear", "opencv-area")
_MIN_REDUCED = 48  # pixels on each side
_DEPTHS = {np.dtype(name): name for name in ("uint8", "uint16", "float32")}  # dtype.name is slow


@dataclass(frozen=True)
class Shrunk:
    """Fewer pixels that stand for an image, which keeps its full size as far as steps and labels can tell."""

    pixels: NDArray[Any]
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]


class Pending:
    """Source, then one crop, change of colour, resize and flip, then padding, then a scale and offset, then layout.

    It is immutable: each method returns a new one, and renders first if the change does not fit the form.
    """

    __slots__ = (  # noqa: RUF023, in the order of the form
        "source",  # an HWC array, a JPEG that is not decoded yet, or a shrunk image from a cache
        "window",  # left, top, right and bottom of the source pixels that count
        "changes",  # of colour, pixel by pixel. They wait for the crop, which leaves fewer pixels
        "box",  # the part of the window to resize, in fractions of a pixel; None without a resize
        "interpolation",
        "size",  # rows and columns after the resize
        "flips",  # left to right, and top to bottom
        "corner",  # where the picture lies on the canvas
        "height",  # of the canvas
        "width",
        "fill",  # in the units of the result; None without padding
        "levels",  # scale and offset, or None
        "layout",
        "flat",  # whether the result has no channel axis
    )
    stage = "decoded"

    def __init__(self, source: NDArray[Any] | Jpeg | Shrunk, layout: str = "HWC", flat: bool = False) -> None:
        self.source = source
        self.height, self.width = self.size = source.shape[:2]
        self.window = 0, 0, self.width, self.height
        self.changes: tuple[Change, ...] = ()
        self.box: tuple[float, float, float, float] | None = None
        self.interpolation = "bilinear"
        self.flips = False, False
        self.corner = 0, 0
        self.fill: Channels | None = None
        self.levels: tuple[Channels, Channels] | None = None
        self.layout = layout
        self.flat = flat

    @classmethod
    def of(cls, image: Any) -> "Pending":
        """From an array, a tensor or a Pillow image."""
        if type(image) is not np.ndarray:
            if isinstance(image, (str, bytes, os.PathLike)):
                raise TypeError("The image is still a path or bytes. Put Decode() before this step.")
            if isinstance(image, Image.Image) and image.mode in ("P", "PA", "1", "CMYK", "YCbCr"):
                image = image.convert("RGB")
            if not hasattr(image, "__array__") and not hasattr(image, "__array_interface__"):
                raise TypeError(f"The image must be an array or a Pillow image, not {type(image).__name__}.")
            image = np.asarray(image)
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "buif":
            raise ValueError(f"The image must be numbers in H x W or H x W x C, not {image.dtype} {image.shape}.")
        if image.ndim == 2:
            return cls(image[:, :, None], flat=True)
        if image.shape[0] <= 4 < image.shape[2]:
            return cls(image.transpose(1, 2, 0), "CHW")
        return cls(image)

    @property
    def channels(self) -> int:
        return int(self.source.shape[2])

    @property
    def shape(self) -> tuple[int, ...]:
        if self.layout == "CHW":
            return self.source.shape[2], self.height, self.width
        return (self.height, self.width) if self.flat else (self.height, self.width, self.source.shape[2])

    @property
    def dtype(self) -> np.dtype[Any]:
        return _FLOAT32 if self.levels else self.source.dtype

    @property
    def depth(self) -> str:
        return _DEPTHS.get(self.dtype) or self.dtype.name

    @property
    def range(self) -> str:
        return "normalized" if self.levels else "plain"

    def crop(self, top: int, left: int, height: int, width: int) -> "Pending":
        """The rectangle must lie within the canvas."""
        if self.box and self.interpolation in OPENCV_FILTERS:
            return self.settled().crop(top, left, height, width)
        (rows, columns), (y, x) = self.size, self.corner
        y0, y1 = max(top - y, 0), min(top + height - y, rows)
        x0, x1 = max(left - x, 0), min(left + width - x, columns)
        if y0 >= y1 or x0 >= x1:  # nothing but padding
            return self.rendered().crop(top, left, height, width)
        new = self._copy()
        new.height, new.width = height, width
        new.size = y1 - y0, x1 - x0
        new.corner = max(y - top, 0), max(x - left, 0)
        if new.size == (height, width):
            new.fill = None
        if self.flips[0]:
            x0, x1 = columns - x1, columns - x0
        if self.flips[1]:
            y0, y1 = rows - y1, rows - y0
        if self.box:  # the window stays, since the filter saw past this crop's edge
            start_x, start_y, end_x, end_y = self.box
            across, down = (end_x - start_x) / columns, (end_y - start_y) / rows
            new.box = start_x + x0 * across, start_y + y0 * down, start_x + x1 * across, start_y + y1 * down
        else:
            x, y = self.window[:2]
            new.window = x + x0, y + y0, x + x1, y + y1
        return new

    def resize(self, height: int, width: int, interpolation: str) -> "Pending":
        if (height, width) == (self.height, self.width):
            return self
        # Only averaging commutes with what follows a resize: nearest breaks ties one way, and the others clip.
        reordered = (
            self.flips != (False, False)
            if interpolation in _NEAREST
            else interpolation not in _AVERAGING and self.levels
        )
        new = self.rendered() if self.fill or reordered else self.settled() if self.box else self._copy()
        new.box, new.interpolation = new.window, interpolation
        new.height, new.width = new.size = height, width
        return new

    def flip(self, horizontal: bool) -> "Pending":
        new = self._copy()
        (across, down), (y, x) = self.flips, self.corner
        if horizontal:
            new.flips, new.corner = (not across, down), (y, self.width - x - self.size[1])
        else:
            new.flips, new.corner = (across, not down), (self.height - y - self.size[0], x)
        return new

    def pad(self, left: int, top: int, right: int, bottom: int, fill: float | Sequence[float]) -> "Pending":
        """The fill is in the units that the image has now."""
        if not (left or top or right or bottom):
            return self
        colour = self.colour(fill)
        new = self._copy() if self.fill in (None, colour) else self.rendered()
        new.corner = new.corner[0] + top, new.corner[1] + left
        new.height += top + bottom
        new.width += left + right
        new.fill = colour
        return new

    def rescale(self, scale: Channels, offset: Channels) -> "Pending":
        """Make each value `value * scale + offset`, as float32."""
        new = self.rendered() if self.levels else self._copy()
        new.levels = scale, offset
        if new.fill:
            new.fill = _rescaled(new.fill, new.source.dtype, scale, offset)
        return new

    def recolour(self, change: Change) -> "Pending":
        """The change must depend on nothing but each pixel's own colour."""
        new = self.rendered() if self.fill or self.levels or self.box else self._copy()
        new.changes += (change,)
        return new

    def thinned(self, stride: int) -> NDArray[Any]:
        """Every so many pixels of the image, to take statistics from. It must not be resized, padded or scaled."""
        image = self.decoded()
        left, top, right, bottom = image.window
        return self._changed(image.source[top:bottom:stride, left:right:stride])  # type: ignore[index]

    def channels_first(self) -> "Pending":
        new = self._copy()
        new.layout = "CHW"
        return new

    def channels_reversed(self) -> "Pending":
        """RGB to BGR, or back. That commutes with all the rest, so nothing is rendered."""
        new = self._copy()
        new.changes += ((pixels.reverse_channels, None),)
        new.fill = self.fill and self.fill[::-1]
        new.levels = self.levels and (self.levels[0][::-1], self.levels[1][::-1])
        return new

    def colour(self, fill: float | Sequence[float]) -> Channels:
        return _colour(fill if isinstance(fill, _NUMBERS) else tuple(fill), self.source.shape[2], self.dtype)

    def per_channel(self, name: str, values: float | Sequence[float]) -> Channels:
        return per_channel(name, values, self.channels)

    def decoded(self) -> "Pending":
        """The same image with an array for its source. A JPEG is decoded as small and as short as will do."""
        if type(self.source) is Shrunk:
            return self._on_fewer_pixels(self.source.pixels)
        if not isinstance(self.source, Jpeg):
            return self
        new = self._copy()
        if not self.box:
            new.source, x, y = self.source.decode(1, self.window)
            left, top, right, bottom = self.window
            new.window = left + x, top + y, right + x, bottom + y
            return new
        x0, y0, x1, y1 = self.box
        # While twice the output remains, the result stays within 0.6 levels of a full decode's. Not so for a tiny
        # output, which is mostly edge: there a reduced pixel holds some of what lies outside.
        rows, columns = max(2 * self.size[0], _MIN_REDUCED), max(2 * self.size[1], _MIN_REDUCED)
        spare = min((x1 - x0) / columns, (y1 - y0) / rows)
        antialiased = self.interpolation != "nearest" and self.interpolation not in OPENCV_FILTERS
        reduction = self.source.reduction(spare) if antialiased else 1
        new.source, x, y = self.source.decode(reduction, self._reach())
        new.box = (x0 + x) / reduction, (y0 + y) / reduction, (x1 + x) / reduction, (y1 + y) / reduction
        left, top, right, bottom = self.window
        new.window = (
            max(left + x, 0) // reduction,
            max(top + y, 0) // reduction,
            -(-(right + x) // reduction),
            -(-(bottom + y) // reduction),
        )
        return new

    def settled(self) -> "Pending":
        """The same image with the crop, resize and flip done: it is small now, and can no longer fail."""
        new = self._copy()
        new.source = np.ascontiguousarray(self._picture())
        new.window, new.box, new.flips = (0, 0, self.size[1], self.size[0]), None, (False, False)
        new.changes = ()
        return new

    def rendered(self) -> "Pending":
        """The same image with everything done."""
        return self.replaced(self.hwc())

    def replaced(self, image: NDArray[Any]) -> "Pending":
        """Other pixels, as H x W x C, in this image's layout."""
        return Pending(image, self.layout, self.flat)

    def hwc(self) -> NDArray[Any]:
        """The pixels as H x W x C, to read only: they may be the source's."""
        if not self.fill and not self.levels:
            return self._picture()
        out = np.empty((self.height, self.width, self.channels), self.dtype)
        pixels.write(self._picture(), out, self.corner, self.fill, self.levels)
        return out

    def array(self) -> NDArray[Any]:
        """The result, as an array that belongs to the caller."""
        if self.layout == "CHW":
            out = np.empty(self.shape, self.dtype)
            self.write(out)
            return out
        out = self.hwc().reshape(self.shape)
        shared = isinstance(self.source, np.ndarray) and np.may_share_memory(out, self.source)
        return out.copy() if shared or not (out.flags.writeable and out.flags.c_contiguous) else out

    def write(self, out: NDArray[Any]) -> None:
        """Render into an array of this image's shape and dtype."""
        hwc = out.transpose(1, 2, 0) if self.layout == "CHW" else out[:, :, None] if self.flat else out
        pixels.write(self._picture(), hwc, self.corner, self.fill, self.levels)

    def _picture(self) -> NDArray[Any]:
        image = self if type(self.source) is np.ndarray else self.decoded()
        left, top, right, bottom = image._reach() if image.box else image.window
        picture = image.source[top:bottom, left:right]  # type: ignore[index]
        if self.changes:
            picture = self._changed(picture)
        if box := image.box:
            box = box[0] - left, box[1] - top, box[2] - left, box[3] - top
            picture = resample(picture, box, image.size, image.interpolation)
        return pixels.flip(picture, *image.flips)

    def _on_fewer_pixels(self, fewer: NDArray[Any]) -> "Pending":
        new, (rows, columns), (height, width) = self._copy(), fewer.shape[:2], self.source.shape[:2]
        left, top, right, bottom = self.window
        new.source = fewer
        new.window = (
            left * columns // width,
            top * rows // height,
            -(-right * columns // width),
            -(-bottom * rows // height),
        )
        x0, y0, x1, y1 = self.box or self.window
        new.box = x0 * columns / width, y0 * rows / height, x1 * columns / width, y1 * rows / height
        if self.interpolation in OPENCV_FILTERS:  # which take whole pixels
            new.box = new.window
        return new

    def _changed(self, picture: NDArray[Any]) -> NDArray[Any]:
        for change, amount in self.changes:
            picture = change(picture, amount)
        return picture

    def _reach(self) -> tuple[int, int, int, int]:
        """The part of the window that has any effect on the result."""
        if not self.box or self.box == self.window:
            return self.window
        left, top, right, bottom = self.box
        across = SUPPORT[self.interpolation] * max(1, (right - left) / self.size[1])
        down = SUPPORT[self.interpolation] * max(1, (bottom - top) / self.size[0])
        return (
            max(self.window[0], math.floor(left - across)),
            max(self.window[1], math.floor(top - down)),
            min(self.window[2], math.ceil(right + across)),
            min(self.window[3], math.ceil(bottom + down)),
        )

    def _copy(self) -> "Pending":
        new = object.__new__(Pending)  # spelled out, as copy.copy takes ten times as long
        new.source, new.window, new.box = self.source, self.window, self.box
        new.interpolation, new.size, new.flips = self.interpolation, self.size, self.flips
        new.corner, new.height, new.width = self.corner, self.height, self.width
        new.changes, new.fill, new.levels = self.changes, self.fill, self.levels
        new.layout, new.flat = self.layout, self.flat
        return new


def per_channel(name: str, values: float | Sequence[float], channels: int) -> Channels:
    given: Channels = (values,) if isinstance(values, _NUMBERS) else tuple(values)
    if len(given) not in (1, channels):
        raise ValueError(f"{name} has {len(given)} values, but the image has {channels} channels.")
    return given * (channels // len(given))


@lru_cache(maxsize=64)
def _colour(fill: float | Channels, channels: int, dtype: np.dtype[Any]) -> Channels:
    colour = per_channel("fill", fill, channels)
    with np.errstate(invalid="ignore"):
        if dtype.kind != "f" and not np.array_equal(np.array(colour).astype(dtype), colour):
            raise ValueError(f"fill is {fill}, which a {dtype.name} image cannot hold. Give it in the image's units.")
    return colour


@lru_cache(maxsize=64)
def _rescaled(colour: Channels, dtype: np.dtype[Any], scale: Channels, offset: Channels) -> Channels:
    stored = np.array(colour).astype(dtype).tolist()
    return tuple(value * a + b for value, a, b in zip(stored, scale, offset, strict=True))

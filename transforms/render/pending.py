"""The pending image: a recipe of one fixed form, which steps edit in place of pixels."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from runflat.transforms.codecs import pixels
from runflat.transforms.codecs.jpeg import Jpeg
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.render import canvas, unloaded
from runflat.transforms.render.channels import NUMBERS, Channels, Levels, fill_colour, per_channel
from runflat.transforms.render.resample import OPENCV_FILTERS, AnyFilter, Box, resample
from runflat.transforms.render.unloaded import Downscaled

Change = tuple[Callable[[Array, Any], Array], Any]  # a function of pixels, and its amount
_FLOAT32 = np.dtype(np.float32)
_SEVERAL = (
    "If these are views that your own function returned, move it after this step, or into each view of T.Views. "
    'For the frames of a clip, put T.Layout("THWC") or T.Layout("TCHW") before this step.'
)
_UNFLIPPED = False, False
_NEAREST = ("nearest", "opencv-nearest")
_AVERAGING = ("bilinear", "opencv-linear", "opencv-area")
_DEPTHS = {np.dtype(name): name for name in ("uint8", "uint16", "float32")}  # dtype.name is slow


class Overlay(NamedTuple):
    """Another image of the same dtype and channels, laid over a part of the canvas."""

    image: "Pending"
    top: int
    left: int
    through: float  # the share of what lies beneath that shows through


class Pending:
    """Source, then one crop, change of colour, resize and flip, padding, a scale and offset, overlays, and layout.

    It is immutable: each method returns a new one, and renders first if the change does not fit the form.
    """

    __slots__ = (  # noqa: RUF023, in the order of the form
        "source",  # an HWC array, a JPEG that is not decoded yet, or a downscaled image from a cache
        "window",  # left, top, right and bottom of the source pixels that count
        "changes",  # of colour, pixel by pixel. They wait for the crop, which leaves fewer pixels
        "box",  # the part of the window to resize, in fractions of a pixel; None without a resize
        "interpolation",
        "size",  # rows and columns after the resize
        "flips",  # left to right, and top to bottom
        "corner",  # where the picture lies on the canvas
        "height",  # of the canvas
        "width",
        "fill",  # None without padding
        "fills_late",  # whether the fill is in the units of the result, and not in those of the source
        "levels",  # scale and offset, or None
        "overlays",
        "layout",
        "flat",  # whether the result has no channel axis
        "came_as_chw",  # by the word of Layout, so that steps work on it although its channels are first
    )
    stage = "decoded"

    def __init__(
        self, source: Array | Jpeg | Downscaled, layout: Literal["HWC", "CHW"] = "HWC", flat: bool = False
    ) -> None:
        self.source = source
        self.height, self.width = self.size = source.shape[:2]
        self.window = 0, 0, self.width, self.height
        self.changes: tuple[Change, ...] = ()
        self.box: Box | None = None
        self.interpolation: AnyFilter = "bilinear"
        self.flips = _UNFLIPPED
        self.corner = 0, 0
        self.fill: Channels | None = None
        self.fills_late = False
        self.levels: Levels | None = None
        self.overlays: tuple[Overlay, ...] = ()
        self.layout = layout
        self.flat = flat
        self.came_as_chw = False

    @classmethod
    def of(cls, image: Any, layout: Literal["HWC", "CHW"] | None = None) -> "Pending":
        """From an array, a tensor or a Pillow image. Without `layout`, the channels are an end axis of at most four."""
        if type(image) is not np.ndarray:
            if isinstance(image, (str, bytes, os.PathLike)):
                raise TypeError("The image is still a path or bytes. Put Decode() before this step.")
            if isinstance(image, Image.Image) and image.mode in ("P", "PA", "1", "CMYK", "YCbCr"):
                image = image.convert("RGB")
            if not hasattr(image, "__array__") and not hasattr(image, "__array_interface__"):
                more = f" {_SEVERAL}" if isinstance(image, list) else ""
                raise TypeError(f"The image must be an array or a Pillow image, not {type(image).__name__}.{more}")
            layout = "HWC" if isinstance(image, Image.Image) else layout
            image = np.asarray(image)
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "buif":
            more = f" {_SEVERAL}" if image.ndim == 4 else ""
            raise ValueError(f"The image must be numbers in H x W or H x W x C, not {image.dtype} {image.shape}.{more}")
        if image.ndim == 2:
            return cls(image[:, :, None], flat=True)
        if layout == "HWC" or (not layout and image.shape[2] <= 4):
            return cls(image)
        if not layout and image.shape[0] > 4:
            raise ValueError(
                f"The image's shape, {image.shape}, does not tell which axis has its channels. "
                'Put T.Layout("HWC") or T.Layout("CHW") before this step.'
            )
        new = cls(image.transpose(1, 2, 0), "CHW")
        new.came_as_chw = bool(layout)
        return new

    @property
    def frames(self) -> tuple["Pending"]:
        """With `each`, this lets a step treat an image and a clip alike."""
        return (self,)

    def each(self, change: Callable[["Pending"], "Pending"]) -> "Pending":
        return change(self)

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
        # What is left of the picture. Conditions take a quarter of the time of max and min.
        y0, y1 = top - y if top > y else 0, top + height - y if top + height - y < rows else rows
        x0, x1 = left - x if left > x else 0, left + width - x if left + width - x < columns else columns
        if y0 >= y1 or x0 >= x1:  # nothing but padding
            return self.rendered().crop(top, left, height, width)
        new = self._copy()
        new.height, new.width = height, width
        new.size = y1 - y0, x1 - x0
        new.corner = y + y0 - top, x + x0 - left
        if new.size == (height, width):
            new.fill = None
        if self.overlays:
            new.overlays = tuple(_within(self.overlays, top, left, height, width))
        if self.flips[0]:
            x0, x1 = columns - x1, columns - x0
        if self.flips[1]:
            y0, y1 = rows - y1, rows - y0
        if self.box:  # the window stays, since the filter saw past this crop's edge
            start_x, start_y, end_x, end_y = self.box
            across, down = (end_x - start_x) / columns, (end_y - start_y) / rows
            new.box = unloaded.on_grid(
                start_x + x0 * across, start_y + y0 * down, start_x + x1 * across, start_y + y1 * down
            )
        else:
            x, y = self.window[:2]
            new.window = x + x0, y + y0, x + x1, y + y1
        return new

    def resize(self, height: int, width: int, interpolation: AnyFilter) -> "Pending":
        if (height, width) == (self.height, self.width):
            return self
        # Only averaging commutes with what follows a resize: nearest breaks ties one way, and the others clip.
        reordered = (
            self.flips != _UNFLIPPED if interpolation in _NEAREST else interpolation not in _AVERAGING and self.levels
        )
        is_late = self.fill or self.overlays or reordered
        new = self.rendered() if is_late else self.settled() if self.box else self._copy()
        new.box, new.interpolation = new.window, interpolation
        new.height, new.width = new.size = height, width
        return new

    def flip(self, horizontal: bool) -> "Pending":
        new = self.rendered() if self.overlays else self._copy()
        (across, down), (y, x) = new.flips, new.corner
        if horizontal:
            new.flips, new.corner = (not across, down), (y, new.width - x - new.size[1])
        else:
            new.flips, new.corner = (across, not down), (new.height - y - new.size[0], x)
        return new

    def pad(self, left: int, top: int, right: int, bottom: int, fill: float | Sequence[float]) -> "Pending":
        """The fill is in the units that the image has now."""
        if not (left or top or right or bottom):
            return self
        colour = self.colour(fill)
        fits = not self.fill or (self.fill == colour and self.fills_late == bool(self.levels))
        new = self._copy() if fits and not self.overlays else self.rendered()
        new.corner = new.corner[0] + top, new.corner[1] + left
        new.height += top + bottom
        new.width += left + right
        new.fill, new.fills_late = colour, bool(new.levels)
        return new

    def rescale(self, scale: Channels, offset: Channels) -> "Pending":
        """Make each value `value * scale + offset`, as float32."""
        new = self.rendered() if self.levels or self.overlays else self._copy()
        new.levels = scale, offset
        return new

    def recolour(self, change: Change) -> "Pending":
        """The change must depend on nothing but each pixel's own colour."""
        new = self.rendered() if self.fill or self.levels or self.box or self.overlays else self._copy()
        new.changes += (change,)
        return new

    def overlaid(self, other: "Pending", top: int = 0, left: int = 0, through: float = 0) -> "Pending":
        """With `other` on top, which must lie within the canvas. So mixing writes straight into the batch."""
        new = self._copy()
        new.overlays += (Overlay(other.settled(), top, left, through),)
        return new

    def subsampled(self, stride: int) -> Array:
        """Every so many pixels of the image, to take statistics from. Only a crop, flip and colours may be pending."""
        image = self.decoded()
        left, top, right, bottom = image.window
        return self._changed(image.source[top:bottom:stride, left:right:stride])  # type: ignore[index]

    def channels_first(self) -> "Pending":
        new = self._copy()
        new.layout, new.came_as_chw = "CHW", False
        return new

    def channels_reversed(self) -> "Pending":
        """RGB to BGR, or back. That commutes with all the rest, so nothing is rendered."""
        new = self._copy()
        new.overlays = tuple(each._replace(image=each.image.channels_reversed()) for each in self.overlays)
        new.changes += ((pixels.reverse_channels, None),)
        new.fill = self.fill and self.fill[::-1]
        new.levels = self.levels and (self.levels[0][::-1], self.levels[1][::-1])
        return new

    def colour(self, fill: float | Sequence[float]) -> Channels:
        return fill_colour(fill if isinstance(fill, NUMBERS) else tuple(fill), self.source.shape[2], self.dtype)

    def per_channel(self, name: str, values: float | Sequence[float]) -> Channels:
        return per_channel(name, values, self.channels)

    def decoded(self) -> "Pending":
        """The same image with an array for its source."""
        source = self.source
        if isinstance(source, np.ndarray):
            return self
        new = self._copy()
        if isinstance(source, Downscaled):
            loaded = unloaded.from_downscaled(source, self.window, self.box, self.interpolation)
        else:
            loaded = unloaded.from_jpeg(source, self.window, self.box, self.size, self.interpolation)
        new.source, new.window, new.box = loaded
        return new

    def settled(self) -> "Pending":
        """The same image with the crop, resize and flip done: it is small now, and can no longer fail."""
        new = self._copy()
        new.source = np.ascontiguousarray(self.picture())
        new.window, new.box, new.flips = (0, 0, self.size[1], self.size[0]), None, _UNFLIPPED
        new.changes = ()
        return new

    def rendered(self) -> "Pending":
        """The same image with everything done."""
        return self.replaced(self.hwc())

    def replaced(self, image: Array) -> "Pending":
        """Other pixels, as H x W x C, in this image's layout."""
        new = Pending(image, self.layout, self.flat)
        new.came_as_chw = self.came_as_chw
        return new

    def hwc(self) -> Array:
        """The pixels as H x W x C, to read only: they may be the source's."""
        if not self.fill and not self.levels and not self.overlays:
            return self.picture()
        out = np.empty((self.height, self.width, self.channels), self.dtype)
        self.write_hwc(out)
        return out

    def array(self) -> Array:
        """The result, as an array that belongs to the caller."""
        if self.layout == "CHW":
            out = np.empty(self.shape, self.dtype)
            self.write(out)
            return out
        out = self.hwc()[:, :, 0] if self.flat else self.hwc()
        shared = isinstance(self.source, np.ndarray) and np.may_share_memory(out, self.source)
        return out.copy() if shared or not out.flags.carray else out

    def write(self, out: Array) -> None:
        """Render into an array of this image's shape and dtype."""
        self.write_hwc(out.transpose(1, 2, 0) if self.layout == "CHW" else out[:, :, None] if self.flat else out)

    def write_hwc(self, out: Array) -> None:
        canvas.write(self.picture(), out, self.corner, self._final_fill(), self.levels)
        self.write_overlays(out)

    def write_overlays(self, out: Array) -> None:
        for image, top, left, through in self.overlays:
            beneath = out[top : top + image.height, left : left + image.width]
            above = np.empty_like(beneath) if through else beneath
            image.write_hwc(above)
            if through:
                canvas.blend(beneath, through, above)

    @staticmethod
    def write_all(images: Sequence["Pending"], out: Array) -> None:
        """Render images of one shape and dtype into the rows of an array."""
        first = images[0]
        form = first.levels, first.source.dtype, "CHW"
        alike = canvas.are_tiny(out) and all((each.levels, each.source.dtype, each.layout) == form for each in images)
        fills = {(each.fill, each.fills_late) for each in images if each.fill}
        fill, late = fills.pop() if fills else (None, False)
        if alike and not fills and not late:
            pictures = [(each.picture(), each.corner) for each in images]
            canvas.write_tiny(pictures, out, fill, first.levels)
            for row, image in enumerate(images):
                if image.overlays:
                    image.write_overlays(out[row].transpose(1, 2, 0))
        else:
            for image, row in zip(images, out, strict=True):
                image.write(row)

    def _final_fill(self) -> Channels | None:
        if self.fill and self.levels and not self.fills_late:
            return canvas.rescaled(self.fill, self.source.dtype, self.levels)
        return self.fill

    def picture(self) -> Array:
        """The pixels after the crop, colour changes, resize and flip, but before padding and scaling."""
        image = self if type(self.source) is np.ndarray else self.decoded()
        box, window = image.box, image.window
        left, top, right, bottom = unloaded.reach(window, box, image.size, image.interpolation) if box else window
        picture = image.source[top:bottom, left:right]  # type: ignore[index]
        if self.changes:
            picture = self._changed(picture)
        if box:
            box = box[0] - left, box[1] - top, box[2] - left, box[3] - top
            return resample(picture, box, image.size, image.interpolation, image.flips)
        return picture if image.flips == _UNFLIPPED else pixels.flip(picture, *image.flips)

    def _changed(self, picture: Array) -> Array:
        for change, amount in self.changes:
            picture = change(picture, amount)
        return picture

    def _copy(self) -> "Pending":
        new = object.__new__(Pending)  # spelled out, as copy.copy takes ten times as long
        new.source, new.window, new.box = self.source, self.window, self.box
        new.interpolation, new.size, new.flips = self.interpolation, self.size, self.flips
        new.corner, new.height, new.width = self.corner, self.height, self.width
        new.changes, new.fill, new.levels = self.changes, self.fill, self.levels
        new.fills_late, new.layout, new.flat = self.fills_late, self.layout, self.flat
        new.came_as_chw, new.overlays = self.came_as_chw, self.overlays
        return new


def _within(overlays: Sequence[Overlay], top: int, left: int, height: int, width: int) -> Iterator[Overlay]:
    """What a crop leaves of them."""
    for image, y, x, through in overlays:
        y0, y1 = max(y, top), min(y + image.height, top + height)
        x0, x1 = max(x, left), min(x + image.width, left + width)
        if y0 < y1 and x0 < x1:
            yield Overlay(image.crop(y0 - y, x0 - x, y1 - y0, x1 - x0), y0 - top, x0 - left, through)

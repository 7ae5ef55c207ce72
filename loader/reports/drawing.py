"""One picture with its labels drawn on it."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from runflat.failures.failure import printable

Colour = tuple[int, int, int]
_OPACITY = 0.45
_UNLABELLED = (0, 255)  # in a mask: background, and what is to be ignored


@dataclass
class Scene:
    """Coordinates are in the picture's pixels, and masks have its size."""

    picture: Image.Image
    caption: str = ""
    boxes: Sequence[Sequence[float]] = ()
    names: Sequence[str] = ()  # of the boxes
    mask: NDArray[Any] | None = None
    masks: Sequence[NDArray[Any]] = ()
    keypoints: NDArray[Any] = field(default_factory=lambda: np.zeros((0, 2)))
    legend: Sequence[tuple[str, Colour]] = ()  # the classes in the mask


def draw(scene: Scene, side: int) -> Image.Image:
    """Scaled to fit a square. Labels are drawn afterwards, so that they stay sharp."""
    width, height = scene.picture.size
    scale = side / max(width, height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    picture = scene.picture.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BILINEAR)
    if scene.mask is not None:
        ids = _scaled(scene.mask, size)
        for number, colour in class_colours(ids).items():
            _tint(picture, ids == number, colour)
    for number, mask in enumerate(scene.masks):
        _tint(picture, _scaled(mask, size) != 0, _colour(number))

    pen = ImageDraw.Draw(picture)
    boxes = np.nan_to_num(np.reshape(scene.boxes, (-1, 2, 2)) * scale).clip(0, np.subtract(size, 1))
    names = [*scene.names, *[""] * len(boxes)][: len(boxes)]
    for corners, name in zip(boxes, names, strict=True):
        pen.rectangle([*corners.min(0), *corners.max(0)], outline=_colour_of(name), width=2)
    for corners, name in zip(boxes, names, strict=True):
        if name:
            _tag(pen, corners[:, 0].min(), corners[:, 1].min(), shortened(name, side), _colour_of(name), size[0])
    for x, y in np.nan_to_num(scene.keypoints * scale).clip(-9, side + 9).tolist():
        pen.ellipse([x - 2, y - 2, x + 2, y + 2], "yellow", "black")
    return picture


def class_colours(mask: NDArray[Any]) -> dict[int, Colour]:
    """Those of the ids in a mask that are painted."""
    ids = np.unique(mask.astype(np.int32))[:256].tolist()
    return {number: _colour(number) for number in ids if number > 0 and number not in _UNLABELLED}


@cache
def font(size: int = 11) -> Any:
    return ImageFont.load_default(size)


def shortened(text: str, width: int, size: int = 11) -> str:
    """To fit a width. The font has only Latin letters, so others are escaped."""
    text = printable(text[:200]).encode("latin-1", "backslashreplace").decode("latin-1")
    while text and font(size).getlength(text) > width:
        text = text[:-4] + "..." if len(text) > 4 else ""
    return text


def _tag(pen: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: Colour, limit: int) -> None:
    width = font().getlength(text) + 4
    x, y = max(0, min(x, limit - width)), max(y - 13, 0)
    pen.rectangle([x, y, x + width, y + 13], colour)
    pen.text((x + 2, y), text, "black", font())


def _scaled(mask: NDArray[Any], size: tuple[int, int]) -> NDArray[np.int32]:
    return np.asarray(Image.fromarray(mask.astype(np.int32)).resize(size, Image.Resampling.NEAREST))


def _tint(picture: Image.Image, where: NDArray[np.bool_], colour: Colour) -> None:
    picture.paste(colour, mask=Image.fromarray((where * round(255 * _OPACITY)).astype(np.uint8)))


def _colour_of(name: str) -> Colour:
    return _colour(sum(place * ord(char) for place, char in enumerate(name, 1)))


def _colour(number: int) -> Colour:
    """Steps of the golden angle keep neighbouring numbers far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + number * 0.618034) % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)

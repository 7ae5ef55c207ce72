"""The images and maps of a sample: made pending, checked against each other, and changed together."""

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import PIL.Image

from runflat.transforms.context import Context
from runflat.transforms.errors import AnnotationError, ChainError
from runflat.transforms.fields import Fields
from runflat.transforms.render.clip import LAZY, Clip, Image, PerView
from runflat.transforms.render.pending import Pending

LayoutName = Literal["HWC", "CHW", "THWC", "TCHW"]
_MAX_MULTIPLE = 16  # of the image's size, at which an array with no role is still taken to belong to it
_MAX_FRACTION = 8
_MATRIX = 4  # rows or columns, as a camera's has. So small an array is no fraction of an image


def in_layout(value: Any, layout: LayoutName) -> Image:
    """From an array or tensor, or for a clip also from a list of frames."""
    if layout[0] != "T":
        return Pending.of(value, "CHW" if layout == "CHW" else "HWC")
    if isinstance(value, (str, bytes, os.PathLike)) or getattr(value, "ndim", 4) not in (3, 4):
        raise ValueError(f"A clip must be a list of frames or an array of {layout}, not {_shape_of(value) or value!r}.")
    return Clip(Pending.of(frame, "CHW" if layout == "TCHW" else "HWC") for frame in value)


def remember_layout(context: Context, name: str, image: Image) -> None:
    """For when a user's function has made an array of it, whose shape does not tell."""
    if type(image) is Clip or image.channels > 4:
        context.layouts = context.layouts | {name: (type(image) is Clip, image.layout, image.channels)}


def pending(value: Any, name: str, context: Context) -> Image:
    if name in context.layouts:
        is_clip, layout, channels = context.layouts[name]
        shape = _shape_of(value)
        if len(shape) == 3 + is_clip and shape[-1 if layout == "HWC" else -3] == channels:
            return in_layout(value, "T" * is_clip + layout)  # type: ignore[arg-type]
    return Pending.of(value)


def pending_in(value: Any, context: Context) -> Iterator[Image]:
    """The image, or each of its views. A file has none yet."""
    for each in value if type(value) is PerView else [value]:
        if _shape_of(each):
            yield each if type(each) in LAZY else pending(each, "image", context)


def change(fields: Fields, context: Context, function: Callable[[Pending], Pending]) -> None:
    """Apply it to every frame of every field that has the role of an image."""
    for name in context.roles.images:
        if (image := fields.get(name)) is not None:
            fields[name] = function(image) if type(image) is Pending else image.each(function)


def followers(fields: Fields, context: Context) -> Iterator[tuple[str, int, bool]]:
    """The further images and the maps, with how many times the image's size each has, and whether it is a map.

    Call this before the image changes.
    """
    for name in context.roles.interpolated:
        if fields.get(name) is not None:
            yield name, fields[name].height // fields["image"].height, name in context.roles.maps


def check_followers(fields: Fields, context: Context) -> None:
    """Make the maps pending too, and see that all lie on the image."""
    height, width = fields["image"].height, fields["image"].width
    for name in context.roles.interpolated:
        if (value := fields.get(name)) is None:
            continue
        if type(value) not in LAZY:
            value = fields[name] = _as_map(value, name, height, width)
        if not _multiple((value.height, value.width), height, width):
            raise AnnotationError(
                f"{name} is {value.height} x {value.width}, which is neither the image's size, {height} x {width}, "
                "nor a whole multiple of it. Of two sizes, call the smaller one image. If it is not of the same scene, "
                f'declare {name}="fixed", and give it steps of its own with OnField.'
            )


def refuse_without_role(fields: Fields, context: Context, step: str) -> None:
    """An array of the image's size would be left behind when the image moves."""
    height, width = fields["image"].height, fields["image"].width
    for name in fields.keys() - context.roles.known:
        if not _belongs(fields[name], height, width):
            continue
        role = "fixed" if isinstance(fields[name], dict) else "image"
        line = f'T.Fields({name}="{role}")' if str(name).isidentifier() else f'T.Fields(**{{{name!r}: "{role}"}})'
        if role == "fixed":
            raise ChainError(
                f"{step} would move the image and leave an array of its size in {name!r} as it is. Make that a field "
                f"of the sample, with a role; or if it must not move, add the step {line}."
            )
        raise ChainError(
            f"{step} would move the image and leave {name!r}, which has its size or shape, as it is. Add the step "
            f'{line}, or give it the role "map", "mask" or "fixed".'
        )


def _belongs(value: Any, height: int, width: int) -> bool:
    """Whether it holds an array of the image's size, or of a small multiple or fraction of that."""
    if isinstance(value, dict):
        return any(_belongs(each, height, width) for each in value.values() if not isinstance(each, dict))
    shape = _shape_of(value[0] if isinstance(value, (list, tuple)) and value else value)
    return any(
        0 < _multiple(size, height, width) <= _MAX_MULTIPLE
        or (min(size) > _MATRIX and 0 < _multiple((height, width), *size) <= _MAX_FRACTION)
        for size in itertools.pairwise(shape)
    )


def lead_of(fields: Any, context: Context) -> str:
    """Where no field is called "image", the smallest of the images takes its place."""
    names = [name for name in context.roles.further_images if fields.get(name) is not None]
    return min(names, key=lambda name: sorted((0, 0, *_shape_of(fields[name])))[-2:], default="image")


def _as_map(value: Any, name: str, height: int, width: int) -> Image:
    """Its layout is the one in which it lies on the image."""
    if isinstance(value, (str, bytes, os.PathLike)):
        raise TypeError(f"{name} is still a path or bytes. Put Decode() before this step.")
    array = np.asarray(value)
    frame = array.shape[-3:]
    is_last = len(frame) < 3 or _multiple(frame[:2], height, width) or not _multiple(frame[1:], height, width)
    return in_layout(array, "T" * (array.ndim == 4) + ("HWC" if is_last else "CHW"))  # type: ignore[arg-type]


def _multiple(size: tuple[int, ...], height: int, width: int) -> int:
    """How many times that size it is, or 0."""
    times = size[0] // height
    return times if size == (times * height, times * width) else 0


def _shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, PIL.Image.Image):
        return value.height, value.width
    shape = getattr(value, "shape", ())
    return tuple(shape) if isinstance(shape, (tuple, list)) and all(isinstance(n, int) for n in shape) else ()

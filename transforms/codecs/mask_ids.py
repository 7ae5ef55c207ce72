"""From the pixels of a mask to class ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np

from runflat.storage.urls import Url
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.errors import AnnotationError

IGNORE = 255
Value = int | tuple[int, ...]  # a number, or a colour in RGB or RGBA
_BOTH_WAYS = "Give the source values={0: 0, 1: 1, 255: 1} if 255 is the object, or 255: 255 if it is to be ignored."


class Meaning(NamedTuple):
    """What the pixels stand for, in all masks of a source."""

    classes: int = 0  # how many, or 0 if that is not known
    values: Mapping[Value, int] | None = None  # the id of each; without them, a pixel is its own id
    white: int | None = IGNORE  # the id of 255 then. None: ignore, but only where other ids in the mask show that


class MaskPath(str):
    """The path of a mask, which takes its source's `Meaning` along to `Decode`."""

    meaning = Meaning()


class MaskUrl(Url):
    meaning = Meaning()

    def __reduce__(self) -> tuple[Any, ...]:
        return with_meaning, (self.beside(str(self)), "", self.meaning)


class MaskBytes(bytes):
    meaning = Meaning()
    name = ""  # for errors


def with_meaning(file: str | bytes, name: str, meaning: Meaning) -> MaskPath | MaskUrl | MaskBytes:
    """The same path, Url or content."""
    mask: MaskPath | MaskUrl | MaskBytes
    if isinstance(file, bytes):
        mask = MaskBytes(file)
        mask.name = name
    elif isinstance(file, Url):
        mask = str.__new__(MaskUrl, file)
        mask.access = file.access
    else:
        mask = MaskPath(file)
    mask.meaning = meaning
    return mask


class Stored(NamedTuple):
    """A mask as its file has it."""

    pixels: Array  # H x W, or H x W x RGB or RGBA
    palette: Array | None = None  # N x 3: the colour of each number
    is_one_bit: bool = False  # so that its 1 is another file's 255


def class_ids(mask: Stored, name: str, meaning: Meaning) -> Array:
    """H x W. Raises AnnotationError for a pixel that stands for no class."""
    if meaning.values is None:
        return _checked(_numbers(mask.pixels, name), name, meaning)
    kind = next(iter(meaning.values))
    if isinstance(kind, int):
        numbers = mask.pixels * 255 if mask.is_one_bit and 1 not in meaning.values else mask.pixels
        return _mapped(_numbers(numbers, name), name, meaning.values)
    return _mapped(_colours(mask, name, len(kind)), name, meaning.values)


def distinct(pixels: Array) -> list[Value]:
    """The numbers or colours that occur."""
    return _runs(pixels)[0]


def _runs(pixels: Array) -> tuple[list[Value], Array, Array]:
    """The distinct values, and each run's place among them and length. A mask has far fewer runs than pixels."""
    rows = np.ascontiguousarray(pixels).reshape(-1, *pixels.shape[2:])
    flat = rows
    if pixels.ndim == 3:
        four = pixels if pixels.shape[2] == 4 else cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
        flat = np.ascontiguousarray(four).view(f"u{4 * pixels.itemsize}").ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    _, first, places = np.unique(flat[starts], return_index=True, return_inverse=True)
    found = rows[starts[first]].tolist()
    return list(map(tuple, found)) if pixels.ndim == 3 else found, places, np.diff(starts, append=len(flat))


def _mapped(pixels: Array, name: str, values: Mapping[Value, int]) -> Array:
    found, places, lengths = _runs(pixels)
    if unlisted := [value for value in found if value not in values]:
        raise AnnotationError(
            f"{name} holds {_some(unlisted)}, but its source lists only {_some(list(values))}. "
            "Correct the mask, or give the source values= with an id for each; 255 is for pixels to ignore."
        )
    ids = np.array([values[value] for value in found], np.uint8 if max(values.values()) <= 255 else np.int32)
    return np.repeat(ids[places], lengths).reshape(pixels.shape[:2])


def _numbers(pixels: Array, name: str) -> Array:
    if pixels.ndim == 3:
        pixels = _without_alpha(pixels, name)
        if any((pixels[..., channel] != pixels[..., 0]).any() for channel in (1, 2)):
            raise AnnotationError(
                f"{name} holds colours, not class ids: {_some(distinct(pixels))}. "
                "Give the source values= with the colour of each class, or save it as a grey or palette PNG."
            )
        pixels = pixels[..., 0]
    return pixels.astype(np.float32 if pixels.dtype.kind == "f" else np.uint8 if pixels.dtype == "u1" else np.int32)


def _colours(mask: Stored, name: str, channels: int) -> Array:
    pixels = mask.pixels if mask.palette is None else mask.palette.take(mask.pixels, axis=0)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise AnnotationError(f"{name} holds numbers of the type {pixels.dtype}, but its source lists colours.")
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    if channels == 3:
        return _without_alpha(pixels, name)
    return pixels if pixels.shape[2] == 4 else cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)


def _without_alpha(pixels: Array, name: str) -> Array:
    """Refused where alpha tells more than the colours do."""
    if pixels.shape[2] == 3:
        return pixels
    colours = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    if pixels[..., 3].min() < np.iinfo(pixels.dtype).max and pixels.any():
        found, count = distinct(pixels), len(distinct(colours))
        if count == 1 or count < len(found):
            raise AnnotationError(
                f"{name} is drawn in its alpha channel: {_some(found)}. "
                "Give the source values= with the RGBA colour of each class, or save it as a grey or palette PNG."
            )
    return colours


def _checked(ids: Array, name: str, meaning: Meaning) -> Array:
    count = meaning.classes
    if not count or (ids.dtype == np.uint8 and ids.max() < min(count, IGNORE)):
        return ids
    found = distinct(ids)
    if beyond := [n for n in found if n not in range(count) and (n != IGNORE or count == 1)]:
        raise AnnotationError(
            f"{name} holds {_some(beyond)}, but the ids of its source's classes end at {count - 1}. "
            "Correct the mask, name every class and the background in classes=, or map its values to ids with values=."
        )
    if IGNORE not in found or meaning.white == IGNORE:
        return ids
    has_ids = not set(found) <= {0, IGNORE}
    if meaning.white == 1 and has_ids:
        raise AnnotationError(f"{name} holds both 1 and 255, but in other masks 255 stands for class 1. {_BOTH_WAYS}")
    if meaning.white is None and not has_ids:
        raise AnnotationError(f"{name} holds 255, and other masks do not show what that stands for. {_BOTH_WAYS}")
    return ids if has_ids else (ids != 0).astype(ids.dtype)


def _some(values: list[Value]) -> str:
    return ", ".join(map(str, values[:6])) + (f" and {len(values) - 6} more" if values[6:] else "")

"""A dataset on disk as a command's target: its parts, opened as `sources.open` would."""

import ast
import contextlib
import inspect
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from runflat.sources import layouts, opening
from runflat.sources.base import FileSource
from runflat.sources.combine import Chain, Concat
from runflat.sources.layouts import Part
from runflat.sources.splits import usual_name
from runflat.transforms import Decode

_TARGET_COLUMNS = {"label", "boxes", "mask"}
_HAVE_MASKS = ("coco", "cvat", "labelme", "yolo")


class Request(NamedTuple):
    path: str
    layout: str | None
    split: str | None
    for_source: dict[str, Any]  # arguments of the first layout's source
    for_decode: dict[str, Any]


class Opened(NamedTuple):
    parts: list[Part]
    sources: list[FileSource]  # one for each part
    refused: list[tuple[Part, Exception]]  # further parts, which cannot be opened

    def joined(self) -> Chain:
        with contextlib.suppress(ValueError):  # which also has the classes, if the parts go together
            return Concat(self.sources)
        return Chain(self.sources)


def arguments(texts: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """From NAME=VALUE, those for the source and those for Decode. A value is Python's notation, or else text."""
    values: dict[str, Any] = {}
    for name, _, text in (each.partition("=") for each in texts):
        try:
            values[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            values[name] = text
    for_decode = {name: values.pop(name) for name in inspect.signature(Decode).parameters if name in values}
    return values, for_decode


def in_words(error: Exception) -> str:
    """A source's advice names its own arguments, and not the command's."""
    names = {"split": "--split", "format": "--format", "root": "--images"}
    asked = dict.fromkeys(re.findall(r"(?<![\w=])([a-z_]+)=(?!int\b)", str(error)))
    names |= {"urls": "--urls", "storage_options": "--storage-option NAME=VALUE"}
    options = [f"{name}= is {names.get(name, f'--option {name}=VALUE')}" for name in asked]
    return f"{error} On the command line, {'; '.join(options)}." if options else str(error)


def parts_of(request: Request) -> list[Part]:
    parts = layouts.find_parts(request.path, request.layout, request.for_source.get("split_column"))
    if request.split is None:
        return parts
    chosen, errors = [], []
    for layout in dict.fromkeys(part.layout for part in parts):
        try:
            chosen += opening.in_split([part for part in parts if part.layout == layout], request.split, request.path)
        except (OSError, ValueError) as error:
            errors.append(error)
    if not chosen:
        raise errors[0]
    return chosen


def open_all(request: Request) -> Opened:
    """Every split in every layout, each with its own classes."""
    parts = parts_of(request)
    opened = Opened([], [], [])
    for part in parts:
        try:
            source = _read(part, request.for_source if part.layout == parts[0].layout else {})
            if request.layout is None:
                opening.refuse_lost_classes(request.path, part, source)
            opened.sources.append(source)
            opened.parts.append(part)
        except (OSError, ValueError) as error:
            opened.refused.append((part, error))
    if not opened.sources:
        raise opened.refused[0][1]
    return opened


def open_alike(request: Request, masks: bool) -> Opened:
    """The splits that a training run could use together, with `masks` where the objects have them."""
    parts = opening.preferred(parts_of(request))
    parts = [part for part in parts if part.layout == parts[0].layout]
    options = {"classes": layouts.shared_classes(parts, request.for_source)} | request.for_source
    opened = Opened([], [], [])
    for part in parts:
        try:
            source = _read(part, options)
            if masks and part.layout in _HAVE_MASKS:
                with contextlib.suppress(ValueError):
                    source = _read(part, {"masks": True} | options)
        except FileNotFoundError:
            if not opened.sources:
                raise
            continue  # as for a test split without labels
        if not opened.sources or source.fields == opened.sources[0].fields:
            opened.sources.append(source)
            opened.parts.append(part)
    return opened


def _read(part: Part, options: dict[str, Any]) -> FileSource:
    try:
        return part.read(**options)
    except ValueError:
        if usual_name(part.split) == "test" and options.keys() & _TARGET_COLUMNS:
            with contextlib.suppress(ValueError):  # a competition's table of test images lacks those columns
                source = part.read(**{name: options[name] for name in options.keys() - _TARGET_COLUMNS})
                if source.fields == ("image", "path"):
                    return source
        raise
    except TypeError as error:
        if not options:
            raise
        raise ValueError(f"An option does not fit the format {part.layout!r}: {error}.") from None

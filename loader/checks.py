"""Checks of arguments. Each takes the argument's name and value, and returns the value in its plain form."""

import numbers
import os
from pathlib import Path
from typing import Any

from runflat.storage.urls import is_meant_as_url


def integer(name: str, value: object, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def seconds(name: str, value: object) -> float | None:
    if value is not None and not (isinstance(value, numbers.Real) and float(value) > 0):
        raise ValueError(f"{name} must be a number of seconds above 0, or None for no limit, not {value!r}.")
    return None if value is None else float(value)


def function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}.")
    return value


def iterable(name: str, value: Any) -> Any:
    if value is not None and not (hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
        raise TypeError(f"{name} must be a list or another iterable, not {value!r}.")
    return value


def exclusive(name: str, value: object, **others: object) -> None:
    """Refuse arguments that `name` would leave with nothing to do."""
    given = [other for other, is_given in others.items() if is_given]
    if value is not None and given:
        raise ValueError(f"{name} takes over the job of {' and '.join(given)}. Leave one of them out.")


def local(name: str, value: str | os.PathLike[str]) -> str:
    """A URL would be taken for a folder named s3:, with no error."""
    if is_meant_as_url(value):
        raise ValueError(
            f"{name} must be a local path, not a URL. Name a place on a disk, or on a mounted file system."
        )
    return os.fspath(value)


def folder(name: str, value: str | os.PathLike[str]) -> Path:
    """One that can be written in, or made. Building a loader writes nothing, so it is not made yet."""
    path = Path(local(name, value)).absolute()
    existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        cause = "not writable" if existing.is_dir() else "not a folder"
        raise ValueError(f"Cannot use {value} as {name}: {existing} is {cause}. Name a folder to write in.")
    return path

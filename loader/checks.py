"""Checks of DataLoader's arguments."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from runflat.sampling import sharding


def integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def seconds(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, numbers.Real) and float(value) > 0):
        raise ValueError(f"{name} must be a number of seconds above 0, or None for no limit, not {value!r}.")
    return None if value is None else float(value)


def budget(value: Any) -> float:
    if isinstance(value, numbers.Integral):
        return integer("max_failures", value, 0)
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"max_failures must be a share from 0.0 to 1.0, or an integer count, not {value!r}.")
    return float(value)


def function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be callable, not {value!r}.")
    return value


def iterable(name: str, value: Any) -> Any:
    if value is not None and not (hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
        raise TypeError(f"{name} must be a list or another iterable, not {value!r}.")
    return value


def exclusive(name: str, value: Any, **others: Any) -> None:
    """Refuse arguments that `name` would leave with nothing to do."""
    given: Sequence[str] = [other for other, is_given in others.items() if is_given]
    if value is not None and given:
        raise ValueError(f"{name} takes over the job of {' and '.join(given)}. Leave one of them out.")


def dataset(value: Any) -> Any:
    indexed = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    is_function = callable(value) and not isinstance(value, type)
    if isinstance(value, (str, bytes, type)) or not (indexed or is_function or isinstance(value, Iterable)):
        raise TypeError(
            "dataset must have __len__ and __getitem__, or be an iterable of samples or a function that returns one, "
            f"not {type(value).__name__}. For a folder of images, use runflat.sources.ImageFolder(path)."
        )
    return value


def shard(value: Any) -> sharding.Shard | str | bool | None:
    is_word = value is None or value is False or (isinstance(value, str) and value == "auto")
    return value if is_word else sharding.checked(value)


def order(is_stream: bool, shuffle: bool, shuffle_buffer: int | None, has_sampler: bool) -> None:
    if is_stream and (shuffle or has_sampler):
        raise ValueError("A stream has no indices to shuffle or sample. Use shuffle_buffer=1000, say.")
    if shuffle_buffer and not is_stream:
        raise ValueError("shuffle_buffer is for streams. This dataset has indices, so use shuffle=True.")

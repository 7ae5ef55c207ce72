"""Values from a config, held to the types that their dataclass declares."""

import dataclasses
import os
from collections.abc import Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", NoneType: "null"}


def check_types(instance: Any) -> None:
    for field in dataclasses.fields(instance):
        check_type(field.name, getattr(instance, field.name), field.type)


def check_type(name: str, value: object, hint: object) -> None:
    if not _fits(value, hint):
        raise ValueError(f"{name} must be {_in_words(hint)}, not {value!r}.")


def require(instance: object, name: str, holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {rule}, not {getattr(instance, name)!r}.")


def _fits(value: object, hint: Any) -> bool:
    if isinstance(hint, UnionType):
        return any(_fits(value, each) for each in get_args(hint))
    if get_origin(hint) is Sequence:
        return isinstance(value, (list, tuple)) and all(_fits(each, get_args(hint)[0]) for each in value)
    if hint in (int, float):
        return isinstance(value, Integral if hint is int else Real) and not isinstance(value, bool)
    return hint is Any or isinstance(value, hint)


def _in_words(hint: Any) -> str:
    if isinstance(hint, UnionType):
        return " or ".join(_in_words(each) for each in get_args(hint) if each is not os.PathLike)
    if get_origin(hint) is Sequence:
        return "a list" if get_args(hint)[0] is Any else f"a list, each item {_in_words(get_args(hint)[0])}"
    return _WORDS.get(hint, "a mapping")

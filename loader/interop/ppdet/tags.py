"""From tags to objects. Only what is built in or registered can be built."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from runflat.interop.ppdet.base import Operator
from runflat.interop.ppdet.batches import Gt2YoloTarget, PadBatch, RandomShape
from runflat.interop.ppdet.colours import ColorDistort, RandomDistort
from runflat.interop.ppdet.config import ConfigError, Section, Tagged, suggestion
from runflat.interop.ppdet.datasets import COCODataSet, ImageFolder, VOCDataSet
from runflat.interop.ppdet.images import DecodeImage, NormalizeImage, Permute, RandomInterpImage, ResizeImage
from runflat.interop.ppdet.labels import BboxXYXY2XYWH, MixupImage, NormalizeBox, PadBox
from runflat.interop.ppdet.moves import ExpandImage, RandomCrop, RandomExpand, RandomFlipImage

Factory = TypeVar("Factory", bound=Callable[..., object])
_BUILT_IN: list[Callable[..., object]] = [
    *(COCODataSet, VOCDataSet, ImageFolder),
    *(DecodeImage, NormalizeImage, Permute, ResizeImage, RandomInterpImage),
    *(RandomDistort, ColorDistort),
    *(RandomFlipImage, RandomExpand, ExpandImage, RandomCrop),
    *(MixupImage, NormalizeBox, PadBox, BboxXYXY2XYWH),
    *(PadBatch, RandomShape, Gt2YoloTarget),
]
TAGS = {factory.__name__: factory for factory in _BUILT_IN}


def register(maker: Factory, name: str | None = None) -> Factory:
    """Let configs of either version name your dataset or operator. It is a decorator, and can replace a built-in one.

    Args:
        maker: The class or function, which is called with the tag's arguments.
        name: The name of the tag. The default is `maker.__name__`.
    """
    TAGS[name or maker.__name__] = maker
    return maker


def registered() -> dict[str, Callable[..., object]]:
    return {name: factory for name, factory in TAGS.items() if factory not in _BUILT_IN or factory.__name__ != name}


def look_up(tag: Tagged, known: Mapping[str, Callable[..., object]]) -> Callable[..., object]:
    if tag.name not in known:
        raise ConfigError(
            f"{tag.place}: {tag!r} is not a built-in operator or dataset.{suggestion(tag.name, known)} "
            "Write it, and register it with runflat.interop.ppdet.register."
        )
    return known[tag.name]


def build(value: object, known: Mapping[str, Callable[..., object]] | None = None) -> Any:
    """The value with an object for each tag in it, at any depth. By default the names are those of 0.x."""
    if isinstance(value, list):
        return [build(each, known) for each in value]
    if isinstance(value, Section):
        return {key: build(each, known) for key, each in value.items()}
    if not isinstance(value, Tagged):
        return value
    tag, given, factory = value, value.value, look_up(value, known or TAGS)
    if isinstance(given, str) and given:
        raise ConfigError(f"{tag.place}: {tag!r} takes a mapping of arguments, not {given!r}. Write name: value.")
    arguments = build(given or [], known)
    _check_names(tag, factory)
    try:
        return factory(**arguments) if isinstance(arguments, dict) else factory(*arguments)
    except (TypeError, ValueError, OverflowError, OSError) as error:
        # A message about an argument starts with its name.
        place = getattr(given, "places", {}).get(str(error).partition(" ")[0], tag.place)
        raise ConfigError(f"{place}: {tag!r}: {error}") from error


def build_operator(
    entry: object, place: str, otherwise: str, known: Mapping[str, Callable[..., object]] | None = None
) -> Any:
    """`otherwise` is the message for an entry that gives something else."""
    if not callable(operator := build(entry, known)):
        raise ConfigError(f"{place}: {otherwise}")
    if isinstance(operator, Operator):
        operator.place = place
    return operator


def _check_names(tag: Tagged, factory: Callable[..., object]) -> None:
    parameters = inspect.signature(factory).parameters
    given = tag.value or {}
    if not isinstance(given, dict) or any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for name in given:
        if name not in parameters:
            place = getattr(given, "places", {}).get(name, tag.place)
            raise ConfigError(
                f"{place}: {tag!r} has no argument {name!r}.{suggestion(name, parameters)} "
                f"It takes {', '.join(parameters) or 'none'}."
            )
    needed = [
        name for name, each in parameters.items() if each.default is each.empty and each.kind < each.VAR_POSITIONAL
    ]
    if missing := [name for name in needed if name not in given]:
        raise ConfigError(f"{tag.place}: {tag!r} has no default for {' or '.join(missing)}. Add that to its arguments.")


class UserOperator:
    """Calls the user's operator as PaddleDetection does: with a context, if it takes one."""

    def __init__(self, operator: Callable[..., object], fields: Sequence[str]) -> None:
        self.operator = operator
        self.__name__ = getattr(operator, "__name__", type(operator).__name__)
        parameters = inspect.signature(operator).parameters
        self._more = {"context": {"fields": list(fields)}} if "context" in parameters else {}

    def __call__(self, sample: Any) -> Any:
        return self.operator(sample, **self._more)

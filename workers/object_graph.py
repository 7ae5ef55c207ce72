"""Finds the objects that a dataset or a step can get at."""

import functools
import gc
import sys
import types
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

_PLAIN = (str, bytes, int, float, type(None), types.ModuleType)
_MAX_ITEMS = 256  # a longer container holds data, which is alike all through
_MAX_OBJECTS = 20_000


def reachable(roots: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each object once, nearest first, with a path that is the same in a pickled copy.

    This follows attributes, containers and closures, and the globals that the user's own code names.
    """
    queue = deque(roots.items())
    seen: dict[int, Any] = {}  # holds the objects, so that their ids are not used again
    while queue and len(seen) < _MAX_OBJECTS:
        path, value = queue.popleft()
        if not issubclass(type(value), _PLAIN) and id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            queue.extend((path + name, child) for name, child in _children(value))


class Reach:
    """What is reachable now, and a quick way to tell later that there may be more."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.objects = list(reachable(roots))
        holders = {id(holder): holder for _, value in self.objects for holder in _holders(value)}
        self._holders = list(holders.values())
        self._kinds = self._held_kinds()

    def has_changed(self) -> bool:
        """True if something was added, or replaced by a value of another type."""
        return self._held_kinds() != self._kinds

    def _held_kinds(self) -> list[type]:
        return list(map(type, gc.get_referents(*self._holders)))


def _holders(value: Any) -> list[Any]:
    """The places in which users' code could store something for this object."""
    kind = type(value)
    if issubclass(kind, types.FunctionType):
        return [*(value.__closure__ or ()), *[value.__globals__] * is_users(value.__module__)]
    if issubclass(kind, type):
        return gc.get_referents(vars(value)) if is_users(value.__module__) else []  # the dict behind the proxy
    if issubclass(kind, (dict, list, tuple)):
        return [value] if len(value) <= _MAX_ITEMS and not issubclass(kind, tuple) else []
    if str(kind.__module__).partition(".")[0] == "runflat":
        return []
    try:
        return [value, object.__getattribute__(value, "__dict__")]  # which of them refers to it depends on Python
    except AttributeError:
        return [value] if hasattr(kind, "__slots__") else []


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)  # not isinstance, which would wake a lazy proxy
    if issubclass(kind, types.FunctionType):
        yield from _function_children(value)
    elif issubclass(kind, type):
        if is_users(value.__module__):
            yield from ((f".{name}", child) for name, child in sorted(vars(value).items()))
            yield from (("", base) for base in value.__bases__)
    elif issubclass(kind, types.MethodType):
        yield from (("", value.__self__), ("", value.__func__))
    elif issubclass(kind, types.BuiltinMethodType):
        yield "", value.__self__
    elif issubclass(kind, property):
        yield "", value.fget
    elif issubclass(kind, functools.cached_property):
        yield "", value.func
    elif issubclass(kind, (staticmethod, classmethod)):
        yield "", value.__func__
    elif issubclass(kind, functools.partial):
        yield from (("", value.func), (".args", value.args), (".keywords", value.keywords))
    else:
        if issubclass(kind, dict):
            for position, (key, child) in enumerate(islice(dict.items(value), _MAX_ITEMS)):
                yield f"[{key!r}]" if isinstance(key, str) else f"[{position}]", child
        elif issubclass(kind, (list, tuple)):
            yield from ((f"[{position}]", child) for position, child in enumerate(islice(value, _MAX_ITEMS)))
        yield from ((f".{name}", child) for name, child in _attributes(value))
        yield "", kind


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    slots = [
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
    ]
    for name in ("__dict__", *slots):
        try:
            found = object.__getattribute__(value, name)
        except AttributeError:
            continue
        if name == "__dict__":
            yield from sorted(found.items(), key=lambda item: str(item[0]))
        else:
            yield name, found


def _function_children(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f".{name}", cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield from ((".defaults", function.__defaults__), (".keyword_defaults", function.__kwdefaults__))
    if is_users(function.__module__):
        names = names_in(function)
        for name in names:
            found: Any = function.__globals__.get(name)
            yield f".{name}", found
            if issubclass(type(found), types.ModuleType) and is_users(found.__name__):
                yield from ((f".{name}.{inner}", vars(found).get(inner)) for inner in names)


def names_in(function: types.FunctionType) -> list[str]:
    """The globals, attributes and imports that its code mentions."""
    return sorted({name for code in with_nested(function.__code__) for name in code.co_names})


def with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from with_nested(constant)


def is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package == "runflat" or package in sys.stdlib_module_names:
        return False
    file = str(getattr(sys.modules.get(str(module)), "__file__", ""))
    return package == "__main__" or not ("/site-packages/" in file or "/dist-packages/" in file)

"""Finds the objects that a dataset or a step can get at."""

import functools
import gc
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice
from typing import Any

SCRIPT_NAMES = ("__main__", "__mp_main__")  # the latter in a process that multiprocessing spawned
PLAIN = (str, bytes, int, float, type(None), types.ModuleType)
MAX_ITEMS = 256  # of a container, that are looked at one by one
MAX_OBJECTS = 20_000
_MAX_SCANNED, _SCAN_DEPTH = 1 << 17, 4  # of the rest of a container, which is scanned in bulk
_CODE = (type, types.ModuleType, types.CodeType)
Found = tuple[str, Any]


def walk(
    roots: dict[str, Any],
    *,
    follow_globals: bool = True,
    skip: Iterable[object] = (),
    look_further: Callable[[Any], bool] = lambda container: False,
) -> Iterator[Found]:
    """Yield each object once, nearest first, with a path that is the same in a pickled copy.

    This follows attributes, containers and closures, and the globals that the user's own code names.
    `look_further` says whether to go on past the first items of a long container.
    """
    queue = deque(roots.items())
    seen = {id(each): each for each in skip}  # holds the objects, so that their ids are not used again
    while queue and len(seen) < MAX_OBJECTS:
        path, value = queue.popleft()
        if issubclass(type(value), PLAIN):
            yield path, value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            queue.extend((path + name, child) for name, child in _children(value, follow_globals, look_further))


def reachable(roots: dict[str, Any]) -> Iterator[Found]:
    return ((path, value) for path, value in walk(roots) if not issubclass(type(value), PLAIN))


class Search:
    """Finds the objects of some kinds, and has a quick way to tell later that there may be more."""

    def __init__(self, roots: dict[str, Any], skip: Iterable[object] = ()) -> None:
        self._roots = roots
        self._skip = skip
        self._scanned: dict[int, tuple[object, bool]] = {}  # long containers, and whether they hold any
        self._holders: list[Any] = []
        self._kinds: list[type] = []

    def find(self, more_roots: dict[str, Any], kinds: tuple[type, ...]) -> list[Found]:
        def holds_any(container: Any) -> bool:
            if id(container) not in self._scanned:
                self._scanned[id(container)] = container, _holds_any(container, kinds, self._skip)
            return self._scanned[id(container)][1]

        found = list(walk(more_roots | self._roots, skip=self._skip, look_further=holds_any))
        objects = [value for _, value in found if not issubclass(type(value), PLAIN)]
        self._holders = list({id(holder): holder for value in objects for holder in _holders(value)}.values())
        self._kinds = self._held_kinds()
        return [(path, value) for path, value in found if issubclass(type(value), kinds)]

    def has_changed(self) -> bool:
        """True if something was added, or replaced by a value of another type."""
        return self._held_kinds() != self._kinds

    def _held_kinds(self) -> list[type]:
        return list(map(type, gc.get_referents(*self._holders)))


def _holds_any(container: Sized, kinds: tuple[type, ...], skip: Iterable[object]) -> bool:
    """Level by level, with no Python for each item. A huge container is data, and in a fork a look would copy it."""
    level: list[Any] = [container] if len(container) <= _MAX_SCANNED else []
    for _ in range(_SCAN_DEPTH):
        level = gc.get_referents(*level)[: 8 * _MAX_SCANNED]
        found = set(map(type, level))
        if any(issubclass(kind, kinds) for kind in found):
            return True
        if not found <= {tuple, str, int, float}:  # the others may be large, or shared by many
            ends = {kind for kind in found if issubclass(kind, (*PLAIN, *_CODE))}
            unique = {id(each): each for each in level if type(each) not in ends}
            for each in skip:
                unique.pop(id(each), None)
            level = [each for each in unique.values() if type(each) not in (list, dict) or len(each) <= MAX_ITEMS]
    return False


def _holders(value: Any) -> list[Any]:
    """The places in which users' code could store something for this object."""
    kind = type(value)
    if issubclass(kind, types.FunctionType):
        return [*(value.__closure__ or ()), *[value.__globals__] * is_users(value.__module__)]
    if issubclass(kind, type):
        return gc.get_referents(vars(value)) if is_users(value.__module__) else []  # the dict behind the proxy
    if issubclass(kind, (dict, list, tuple)):
        return [value] if len(value) <= MAX_ITEMS and not issubclass(kind, tuple) else []
    if str(kind.__module__).partition(".")[0] == "runflat":
        return []
    try:
        return [value, object.__getattribute__(value, "__dict__")]  # which of them refers to it depends on Python
    except AttributeError:
        return [value] if hasattr(kind, "__slots__") else []


def _children(value: Any, follow_globals: bool, look_further: Callable[[Any], bool]) -> Iterator[Found]:
    kind = type(value)  # not isinstance, which would wake a lazy proxy
    if issubclass(kind, types.FunctionType):
        yield from _function_children(value, follow_globals)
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
        if issubclass(kind, (dict, list, tuple)):
            yield from _items(value, look_further)
        yield from ((f".{name}", child) for name, child in _attributes(value))
        yield "", kind


def _items(container: Any, look_further: Callable[[Any], bool]) -> Iterator[Found]:
    """Through the base class, so that no method of a subclass runs."""
    base: Any = next(each for each in (dict, list, tuple) if issubclass(type(container), each))
    count = None if base.__len__(container) > MAX_ITEMS and look_further(container) else MAX_ITEMS
    pairs = dict.items(container) if base is dict else enumerate(base.__iter__(container))
    for position, (key, child) in enumerate(islice(pairs, count)):
        yield f"[{key!r}]" if isinstance(key, str) else f"[{position}]", child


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


def _function_children(function: types.FunctionType, follow_globals: bool) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f".{name}", cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield from ((".defaults", function.__defaults__), (".keyword_defaults", function.__kwdefaults__))
    if follow_globals and is_users(function.__module__):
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
    return package in SCRIPT_NAMES or not ("/site-packages/" in file or "/dist-packages/" in file)

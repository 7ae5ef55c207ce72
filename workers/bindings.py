"""Finds the globals and class attributes of the user's modules that a dataset or a step depends on."""

import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from runflat.workers.object_graph import is_users, names_in, reachable, with_nested

Binding = tuple[Any, str]  # a module or class, and a name in it


def bindings(roots: dict[str, Any]) -> Iterator[Binding]:
    """The globals that the reachable code names, and its classes' attributes, where a worker would import them."""
    found: dict[Binding, None] = {}
    flags: set[str] = set()
    descriptors: set[str] = set()
    for _, value in reachable(roots):
        if type(value) is types.FunctionType and is_users(value.__module__):
            found |= dict.fromkeys(_named_globals(value))
            if any(constant is True for constant in value.__code__.co_consts):
                flags |= _set_on_first_use(value.__code__)
            if "open" in value.__code__.co_names:
                descriptors |= _set_on_first_use(value.__code__)
        elif issubclass(type(value), type) and "<locals>" not in value.__qualname__ and _is_imported(value.__module__):
            found |= {(value, name): None for name, each in vars(value).items() if not hasattr(type(each), "__get__")}
    for owner, name in found:
        # After `if not ready: ready = True` or `if fd is None: fd = os.open(...)`, the value holds for one process.
        value = vars(owner)[name]
        per_process = (value is True and name in flags) or (type(value) is int and name in descriptors)
        if not per_process and not name.startswith("__"):
            yield owner, name


def _named_globals(function: types.FunctionType) -> Iterator[Binding]:
    names = names_in(function)
    if _is_imported(function.__module__):
        home = sys.modules[function.__module__]
        # Not all of the names: `self.model` has nothing to do with a global `model`.
        own = filter(vars(home).__contains__, _globals_read(function.__code__))
        yield from ((home, name) for name in own if not _is_module(vars(home)[name]))
    # Also modules that it imports when it is called.
    modules: list[Any] = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    for module in modules:  # which grows, for `package.config.SIZE`
        if _is_module(module) and _is_imported(module.__name__):
            for name in filter(vars(module).__contains__, names):
                if not _is_module(value := vars(module)[name]):
                    yield module, name
                elif not any(value is each for each in modules):
                    modules.append(value)


@functools.lru_cache(maxsize=4096)
def _globals_read(code: types.CodeType) -> list[str]:
    steps = (step for each in with_nested(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


@functools.lru_cache(maxsize=4096)
def _set_on_first_use(code: types.CodeType) -> set[str]:
    """Names that the code both reads and assigns, other than on `self`."""
    steps = list(dis.get_instructions(code))
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR")}
    return read & {
        step.argval
        for before, step in itertools.pairwise(steps)
        if step.opname == "STORE_GLOBAL" or (step.opname == "STORE_ATTR" and "self" not in before.argrepr)
    }


def _is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType)  # not isinstance, which would wake a lazy proxy


def _is_imported(module: str) -> bool:
    """Whether it is the user's, and not sent by value as a script is."""
    return module != "__main__" and hasattr(sys.modules.get(module), "__file__") and is_users(module)

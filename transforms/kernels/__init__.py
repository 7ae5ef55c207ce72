"""Loops that Numba compiles. Importing Numba takes time and memory, so only `load` imports a module with kernels."""

import contextlib
import functools
import importlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from runflat.transforms.kernels import kept

expected: set[str] = set()  # those of the steps that this process has made
# A worker stops its sample's clock with this, for a kernel that nobody could foresee.
around_loading: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
_loaded: dict[str, Any] = {}


def load(name: str) -> Any:
    """The module."""
    if name not in _loaded:
        load_all([name])
    return _loaded[name]


def load_all(names: Sequence[str]) -> None:
    """Where several processes ask at once, one compiles them and the others wait for the result."""
    if not (names := [name for name in names if name not in _loaded]):
        return
    with around_loading():
        _numba_started(os.getpid()).wait()
        folders = {name: kept.folder(name) for name in names}
        with contextlib.nullcontext() if all(map(kept.is_sound, folders.values())) else kept.locked():
            for name, folder in folders.items():
                _loaded[name] = _import(name, folder)


def load_all_in_own_process(names: Sequence[str]) -> None:
    """For a process that runs nothing else yet. Numba's start-up looks for SciPy's BLAS, which can double its time."""
    hides = bool(names) and "scipy" not in sys.modules
    if hides:
        sys.modules["scipy"] = None  # type: ignore[assignment]
    try:
        load_all(names)
    finally:
        if hides:
            del sys.modules["scipy"]


@functools.cache
def _numba_started(pid: int) -> threading.Event:
    """In a thread, which Ctrl-C does not reach. Half an import would leave Numba broken for this process."""

    def start() -> None:
        try:
            importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
        finally:
            done.set()

    done = threading.Event()
    threading.Thread(target=start, name="runflat-numba").start()
    return done


def _import(name: str, folder: kept.Folder) -> Any:
    import numba

    if compiles := not kept.is_sound(folder):
        _announce()
        kept.clear(folder)
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    finally:
        numba.config.CACHE_DIR = before
    if compiles:
        kept.write_checksum(folder)
    return module


@functools.cache
def _announce() -> None:
    then = f"Later runs load them from {kept.root()}." if kept.root() else "Set NUMBA_CACHE_DIR to keep them."
    logging.getLogger("runflat.kernels").warning("runflat: compiling image kernels, which can take a minute. %s", then)

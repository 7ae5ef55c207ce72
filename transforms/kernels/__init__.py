"""Loops that Numba compiles. Importing Numba takes time and memory, so only `load` imports a module with kernels."""

import contextlib
import fcntl
import functools
import importlib
import os
import stat
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

expected: set[str] = set()  # those of the steps that this process has made


def load_all(names: Sequence[str]) -> None:
    for name in names:
        load(name)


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
def load(name: str) -> Any:
    """The module. Where several processes ask at once, one compiles it and the others wait for the result."""
    import numba

    with open(os.path.join(os.path.dirname(__file__), f"{name}.py"), "rb") as source:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(source, fcntl.LOCK_EX)
        try:
            return importlib.import_module(f"{__name__}.{name}")
        except RuntimeError as error:
            if "cannot cache" not in str(error):  # neither this package nor the home folder can be written
                raise
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _private_folder()
        try:
            return importlib.import_module(f"{__name__}.{name}")
        finally:
            numba.config.CACHE_DIR = before


def _private_folder() -> str:
    """Compiled code is loaded from it, so no other user may be able to write there."""
    folder = os.path.join(tempfile.gettempdir(), f"runflat-kernels-{os.getuid()}")
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.lstat(folder)
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022
    return folder if is_ours else tempfile.mkdtemp(prefix="runflat-kernels-")

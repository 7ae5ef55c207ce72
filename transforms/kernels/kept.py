"""Where compiled kernels are kept, and whether they can be trusted.

Numba runs whatever is in its cache, damaged or not, and does not notice a change to a function that a kernel calls. So
each module has a folder of its own, with a checksum of the compiled code and of all sources here.
"""

import contextlib
import fcntl
import functools
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

Folder = Path | None  # None where nothing can be written
_SOURCES = Path(os.path.abspath(__file__)).parent
_ROOM = 8 << 20  # bytes, enough for all kernels


@functools.cache
def root() -> Folder:
    """The first place that can be written, and that has room or is in use already."""
    for place in _places():
        with contextlib.suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
            if shutil.disk_usage(place).free > _ROOM or any(place.glob("*/checksum")):
                return place
    return None


def folder(name: str) -> Folder:
    """Machines that share a disk may differ in all of these."""
    import numba
    from llvmlite import binding

    processor = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), numba.config.CPU_NAME
    facts = _SOURCES, sys.version, numba.__version__, numba.config.BOUNDSCHECK, processor
    return place / f"{name}-{xxhash.xxh3_64_hexdigest(ascii(facts).encode())}" if (place := root()) else None


def is_sound(folder: Folder) -> bool:
    with contextlib.suppress(OSError):
        return folder is not None and (folder / "checksum").read_bytes() == _checksum(folder)
    return False


def clear(folder: Folder) -> None:
    if folder:
        shutil.rmtree(folder, ignore_errors=True)


def write_checksum(folder: Folder) -> None:
    with contextlib.suppress(OSError):
        # Each kernel has an index and its code, unless the disk filled up.
        if folder and len(list(folder.glob("*/*.nbc"))) >= len(list(folder.glob("*/*.nbi"))) > 0:
            (folder / "checksum").write_bytes(_checksum(folder))


@contextlib.contextmanager
def locked() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            if place := root():
                lock = stack.enter_context(open(place / "lock", "wb"))
                fcntl.flock(lock, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing is not enough if a thread has forked
        yield


def _checksum(folder: Path) -> bytes:
    return _sources_digest() + _digest(folder.glob("*/*.nb[ic]"))


@functools.cache
def _sources_digest() -> bytes:
    return _digest(_SOURCES.glob("*.py"))


def _digest(files: Iterable[Path]) -> bytes:
    return xxhash.xxh3_128_digest(b"".join(file.read_bytes() for file in sorted(files)))


def _places() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen).absolute() / "runflat"
    yield _SOURCES / "__pycache__" / "compiled"
    if os.path.isabs(cache := os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")):
        yield Path(cache, "runflat", "kernels")
    with contextlib.suppress(OSError):
        yield _private_folder()


def _private_folder() -> Path:
    """Compiled code is loaded from it, so no other user may be able to write there."""
    place = Path(tempfile.gettempdir(), f"runflat-kernels-{os.getuid()}")
    place.mkdir(0o700, exist_ok=True)
    status = place.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(place)
    return place

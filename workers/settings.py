"""Globals and class attributes of the user's modules, as the trainer has them.

A worker imports those modules afresh, and so would miss a `config.SIZE = 384` that the script made since.
"""

import contextlib
import io
import pickle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.workers import pickling
from runflat.workers.bindings import Binding, bindings
from runflat.workers.segment import Segment

_LARGE_BUFFER = 1 << 16
_ABSENT = object()
_replaced: list[tuple[Any, str, Any]] = []  # in a worker: owners and names, with what they held before


class Setting(NamedTuple):
    """One value and the names that it has. It is pickled apart, so that one which will not load costs nothing."""

    names: list[bytes]  # a pickle of each binding, since a worker may be unable to import its module
    data: bytes
    buffers: list[NDArray[np.uint8]]

    def apply(self) -> None:
        """A value that is as the import made it stays that very object, since others may refer to it."""
        stale = []
        for binding in self.names:
            with contextlib.suppress(Exception):
                owner, name = pickle.loads(binding)
                if not self._is_in(vars(owner), name):
                    stale.append((owner, name))
        if stale:
            with contextlib.suppress(Exception):
                value = pickle.loads(self.data, buffers=self.buffers)
                for owner, name in stale:
                    before = vars(owner).get(name, _ABSENT)
                    setattr(owner, name, value)
                    _replaced.append((owner, name, before))

    def _is_in(self, namespace: Any, name: str) -> bool:
        # Large arrays are not compared: the snapshot's are shared, and so better than each worker's own.
        own = _frozen(namespace[name], []) if name in namespace and not self.buffers else None
        return own is not None and own.data == self.data


def take_settings(roots: dict[str, Any]) -> list[Setting]:
    """Those that the code behind these objects names. What cannot be pickled, such as a lock, is left to the import."""
    by_value: dict[int, list[Binding]] = {}
    for owner, name in bindings(roots):
        by_value.setdefault(id(vars(owner)[name]), []).append((owner, name))
    frozen = (_frozen(vars(names[0][0])[names[0][1]], names) for names in by_value.values())
    return [setting for setting in frozen if setting]


def undo_settings() -> None:
    """Before the next snapshot, in which a function that the trainer has put back is only a name."""
    while _replaced:
        owner, name, before = _replaced.pop()
        if before is not _ABSENT:
            setattr(owner, name, before)
        elif name in vars(owner):
            delattr(owner, name)


def _frozen(value: Any, names: list[Binding]) -> Setting | None:
    buffers: list[NDArray[np.uint8]] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LARGE_BUFFER:
            buffers.append(np.frombuffer(buffer.raw(), np.uint8))
        return not is_large

    pickler = _SettingPickler(in_band)
    try:
        pickler.dump(value)
        return Setting(list(map(pickling.dumps, names)), b"".join(pickler.parts()), buffers)
    except Exception:
        return None


class _SettingPickler(pickling.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A copy would be another thing: a file's text, all of a mapped file, a descriptor's number, a new generator.
        shared = any(value is generator for generator in pickling.global_generators().values())
        if shared or isinstance(value, (io.IOBase, np.memmap, Segment)):
            raise TypeError("it is left to the import")
        return super().reducer_override(value)

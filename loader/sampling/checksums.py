"""Whether two readings met the same samples: one rank's and another's, or those before and after a stop."""

import contextlib
import os
import pickle
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any

import numpy as np

from runflat.collation.shape_check import as_numpy
from runflat.collation.tree import field_name, leaves

Checksums = tuple[int, ...]
TELLING_ITEMS = 8


class SomeItems(list[bytes]):
    """The pickles of a few of a stream's items, since their numbers are the same whatever it gives."""


def checksums_of(samples: list[Any]) -> Checksums:
    """A checksum of indices; or of items, one for each field that tells them apart."""
    if not isinstance(samples, SomeItems):
        return (_checksum(samples),)
    columns = defaultdict(list)
    for item in samples:
        with contextlib.suppress(Exception):  # it will be quarantined
            for path, value in leaves(pickle.loads(item)):
                for form, checksum in enumerate(_checksums(as_numpy(value))):
                    columns[field_name(path), form].append(checksum)
    return tuple(sorted(_checksum(column) for column in columns.items() if len(set(column[1])) > 1))


def differ(ours: Sequence[int], theirs: Sequence[int]) -> bool:
    """One field that agrees is enough, since a stream may augment the others."""
    return bool(ours and theirs) and set(ours).isdisjoint(theirs)


def _checksums(value: Any) -> Iterator[int]:
    """None for a type that might look different in another process."""
    if isinstance(value, (str, os.PathLike)):
        yield _checksum(str(value))
        yield _checksum(os.path.basename(str(value)))  # the folder may move
    elif isinstance(value, (Number, bytes, list, tuple, np.ndarray)):
        with contextlib.suppress(ValueError):  # a ragged list
            if not (array := np.asarray(value)).dtype.hasobject:
                yield zlib.crc32(array.tobytes())


def _checksum(value: Any) -> int:
    return zlib.crc32(repr(value).encode(errors="replace"))

"""One checksum of a dataset's names in their order. A resume and the other ranks go by position, and so compare it."""

import os
import weakref
import zlib
from typing import Any

from runflat.dataset import Dataset, key_of, name_checksums_of
from runflat.storage.urls import redacted

_SPREAD = 64  # how many keys of a user's dataset count. It may change, so they are asked for each time.
_of_sources: dict[int, int | None] = {}  # by id, and not in the source, whose workers would take that for a change


def checksum_of_names(dataset: Dataset) -> int | None:
    """None if its samples have no names."""
    if hasattr(type(dataset), "name_checksums"):
        if id(dataset) not in _of_sources:
            each = name_checksums_of(dataset)
            weakref.finalize(dataset, _of_sources.pop, id(dataset), None)
            _of_sources[id(dataset)] = None if each is None else zlib.crc32(each.astype("<u4").tobytes())
        if (checksum := _of_sources[id(dataset)]) is not None:
            return checksum
    if not (size := len(dataset)):
        return None
    names = [_name(dataset, index) for index in sorted({(size - 1) * n // (_SPREAD - 1) for n in range(_SPREAD)})]
    return zlib.crc32(ascii(names).encode()) if any(names) else None


def _name(dataset: Any, index: int) -> str:
    """Without its folder, which may move."""
    return os.path.basename(redacted(key_of(dataset, index, dataset[index] if type(dataset) is list else None) or ""))

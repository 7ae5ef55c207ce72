"""Keeps the listing of each tar shard on disk, so that a shard is scanned only once.

An index file is a line with the format's name, its version and the CRC-32 of the rest, and then a JSON object:
`stamp` and the fields of `Listing`, with the rows of each suffix end to end in one list.
"""

import contextlib
import hashlib
import json
import os
import random
import sys
import uuid
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from runflat.log import logger
from runflat.sources.files import PathLike, absolute, progress
from runflat.sources.tar_scan import Listing, scan

_VERSION = 1


class Stamp(NamedTuple):
    """What shows that a shard has changed."""

    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0  # a copy over the shard can keep the other two


def index_shards(paths: Sequence[str], index_dir: PathLike | None) -> list[tuple[Stamp, Listing]]:
    indexes = _Indexes(_cache_folder() if index_dir is None else absolute(index_dir))
    # Ranks that start together each take another order, and so find most of the work done by the others.
    order = random.Random().sample(paths, len(paths))
    found = {path: indexes.of(path) for path in progress(order, "shards")}
    if indexes.write_error:
        logger.warning(
            "runflat: the shards' index cannot be kept (%s), so the next run will scan them again. "
            "Give an index_dir= that can be written.",
            indexes.write_error,
        )
    return [found[path] for path in paths]


class _Indexes:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.write_error: OSError | None = None

    def of(self, shard: str) -> tuple[Stamp, Listing]:
        name = hashlib.sha256(os.fsencode(os.path.realpath(shard))).hexdigest()[:32]
        path = os.path.join(self.folder, f"{name}.index")
        try:
            with open(shard, "rb") as file:
                status = os.fstat(file.fileno())
                stamp = Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                if kept := _load(path, stamp):
                    return stamp, kept
                listing = scan(file, stamp.size)
        except OSError as error:  # this may pass, so it is not kept
            listing = Listing()
            listing.lose(0, f"cannot be read ({error.strerror}): all from offset 0 is lost")
            return Stamp(), listing
        try:
            _save(path, stamp, listing)
        except OSError as error:
            self.write_error = error
        return stamp, listing


def _cache_folder() -> str:
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(absolute(os.environ.get("XDG_CACHE_HOME") or default), "runflat", "tar-indexes")


def _first_line(body: bytes) -> bytes:
    return b"runflat-tar-index %d %08x\n" % (_VERSION, zlib.crc32(body))


def _load(path: str, stamp: Stamp) -> Listing | None:
    """None if the index is missing, damaged, of another version, or of the shard as it was before."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError), open(path, "rb") as file:
        if file.readline() == _first_line(body := file.read()) and (kept := json.loads(body))["stamp"] == list(stamp):
            members = {suffix: np.array(rows, np.int64).reshape(-1, 4) for suffix, rows in kept["members"].items()}
            return Listing(kept["keys"], kept["labels"], members, dict(kept["lost"]))
    return None


def _save(path: str, stamp: Stamp, listing: Listing) -> None:
    content = {
        "stamp": stamp,
        "keys": listing.keys,
        "labels": listing.labels,
        "members": {suffix: rows.ravel().tolist() for suffix, rows in listing.members.items()},
        "lost": list(listing.lost.items()),
    }
    body = json.dumps(content, separators=(",", ":")).encode()
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{path}.{uuid.uuid4().hex}.partial"  # ranks on several machines may have the same process id
    try:
        with open(partial, "xb") as file:
            file.write(_first_line(body) + body)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)

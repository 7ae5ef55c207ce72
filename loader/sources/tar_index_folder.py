"""The folder, local or remote, in which the indexes of tar shards are kept, and where ranks share out the scans.

An index file is a line with the format's name, its version and the CRC-32 of the rest, and then a JSON object:
`stamp` and the fields of `Listing`, with the rows of each suffix end to end in one list.

A claim is a file with the time at which some process was last seen scanning that shard. It only saves work: if two
processes scan a shard, they write the same index.
"""

import contextlib
import json
import os
import time
import uuid
import zlib
from collections.abc import Sequence

import numpy as np

from runflat.sources.tar_scan import Listing
from runflat.storage import reads
from runflat.storage.client import Call
from runflat.storage.urls import Url

_VERSION = 1
CLAIM_SECONDS = 30  # after which its process is taken for dead


class IndexFolder:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.write_error: OSError | None = None

    def load(self, name: str, stamp: Sequence[object]) -> Listing | None:
        """None if the index is missing, damaged, of another version, or of the shard as it was before."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            line, body = self._read(f"{name}.index").split(b"\n", 1)
            if line == _first_line(body) and (kept := json.loads(body))["stamp"] == list(stamp):
                members = {key: np.array(rows, np.int64).reshape(-1, 4) for key, rows in kept["members"].items()}
                return Listing(kept["keys"], kept["labels"], members, dict(kept["lost"]))
        return None

    def save(self, name: str, stamp: Sequence[object], listing: Listing) -> None:
        content = {
            "stamp": stamp,
            "keys": listing.keys,
            "labels": listing.labels,
            "members": {suffix: rows.ravel().tolist() for suffix, rows in listing.members.items()},
            "lost": list(listing.lost.items()),
        }
        body = json.dumps(content, separators=(",", ":")).encode()
        try:
            self._write(f"{name}.index", _first_line(body) + b"\n" + body)
        except OSError as error:
            self.write_error = error

    def claim(self, name: str) -> bool:
        """False while another process scans the shard. Where no claim can be written, each scans for itself."""
        try:
            self._write(f"{name}.claim", b"%d" % time.time(), only_if_new=True)
        except FileExistsError:
            with contextlib.suppress(OSError, ValueError):  # as when the other has just finished
                if abs(time.time() - int(self._read(f"{name}.claim"))) < CLAIM_SECONDS:
                    return False
            self.renew(name)
        except OSError:
            pass
        return True

    def renew(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self._write(f"{name}.claim", b"%d" % time.time())

    def release(self, name: str) -> None:
        with contextlib.suppress(OSError):
            path = self._path(f"{name}.claim")
            Call("delete", path).result() if isinstance(path, Url) else os.remove(path)

    def _path(self, name: str) -> str:
        path = f"{self._folder.removesuffix('/')}/{name}"
        return self._folder.beside(path) if isinstance(self._folder, Url) else path

    def _read(self, name: str) -> bytes:
        return reads.read_file(self._path(name))

    def _write(self, name: str, data: bytes, only_if_new: bool = False) -> None:
        """Nobody sees it half written."""
        if isinstance(path := self._path(name), Url):
            Call("put", path, data, only_if_new).result()
            return
        os.makedirs(self._folder, exist_ok=True)
        partial = f"{path}.{uuid.uuid4().hex}.partial"  # ranks on several machines may have the same process id
        try:
            with open(partial, "xb") as file:
                file.write(data)
            (os.link if only_if_new else os.replace)(partial, path)
        finally:
            with contextlib.suppress(OSError):
                os.remove(partial)


def _first_line(body: bytes) -> bytes:
    return b"runflat-tar-index %d %08x" % (_VERSION, zlib.crc32(body))

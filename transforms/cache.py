"""Decoded pixels and seek indexes, kept for later epochs. What a step gets never depends on whether they were kept."""

import hashlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import xxhash

from runflat.storage import reads
from runflat.storage.parts import Part, Stamp
from runflat.storage.urls import Url
from runflat.transforms.codecs.jpeg import Jpeg
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.kept_files import lasting_name
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.unloaded import Downscaled
from runflat.transforms.store import Store, Stored

Settings = tuple[object, ...]
Decoded = tuple[Pending, bool | None]  # and whether it is dark, as in a Context
File = str | bytes | os.PathLike[str]
# A file can change again, unseen, within one tick of its file system's clock.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class Earlier(NamedTuple):
    """How release 0.1.0 keyed a file, and a test of whether its rules gave this file the same pixels."""

    settings: Settings
    gave_the_same: Callable[[], bool]


class PixelCache:
    def __init__(self, store: Store, max_side: int | None) -> None:
        self.hits = 0
        self._store = store
        self._max_side = max_side

    def image(
        self, file: File, settings: Settings, decode: Callable[[File], Decoded], earlier: Earlier | None = None
    ) -> Decoded:
        """`file` is a path, a Url or bytes, and `settings` all else that the result of `decode` depends on."""
        if isinstance(file, Url):
            return self._remote_image(file, settings, decode)
        name, changed_at = _identity(file)
        key = self._key(name, settings)
        stored = self._store.get(key)
        if not stored and earlier and (stored := self._store.get(old_key := self._key(name, earlier.settings))):
            if earlier.gave_the_same():
                self._store.link(old_key, key)  # so that the file is not read again
            else:
                stored = None
        if stored:
            self.hits += 1
            return _decoded(stored)

        tick = _FINE_TICK_NS if changed_at % 1_000_000_000 else _COARSE_TICK_NS
        is_settled = abs(time.time_ns() - changed_at) > tick
        return self._added(
            key, decode(file), lambda: is_settled and (isinstance(file, bytes) or name == _identity(file)[0])
        )

    def _remote_image(self, url: Url, settings: Settings, decode: Callable[[File], Decoded]) -> Decoded:
        def key_for(stamp: Stamp) -> bytes:
            return self._key((lasting_name(url), *stamp), settings)

        if not (kept := reads.kept_files()):  # as in a replay
            return self.image(reads.read_file(url), settings, decode)
        stamp = kept.stamp(Part(url))
        if not (stored := stamp and self._store.get(key := key_for(stamp))):
            content = reads.read(Part(url))
            stored = self._store.get(key := key_for(content.stamp))
        self.hits += bool(stored)
        decoded = _decoded(stored) if stored else self._added(key, decode(content.data), lambda: True)
        if self._store.full_size(key):
            kept.note_decoded(url)
        return decoded

    def _added(self, key: bytes, decoded: Decoded, is_unchanged: Callable[[], bool]) -> Decoded:
        """`is_unchanged` says whether the file is sure to have stayed the same while it was read."""
        image, is_dark = decoded
        full_size, longest = image.size, max(image.size)
        shrinks = self._max_side is not None and longest > self._max_side
        if self._max_side and shrinks:
            height, width = (max(1, round(side * self._max_side / longest)) for side in full_size)
            image = image.resize(height, width, "bilinear")
        keeps = self._store.takes(image.height * image.width * image.channels * image.dtype.itemsize)
        if not keeps and not shrinks and isinstance(image.source, Jpeg):
            image.source.may_reduce = False  # it may still be spliced, which gives the same pixels
            return image, is_dark
        stored = Stored(image.hwc(), full_size, is_dark)
        if keeps and is_unchanged():
            self._store.put(key, stored)
        return _decoded(stored)

    def _key(self, name: tuple[object, ...], settings: Settings) -> bytes:
        return hashlib.blake2b(ascii((name, settings, self._max_side)).encode(), digest_size=16).digest()


class SeekIndexes:
    """Found by the content of their files, so that a changed file never meets an old index."""

    def __init__(self, store: Store, splices: bool) -> None:
        self.splices = splices  # whether the chain has a use for them
        self._store = store

    def of(self, data: bytes, make: Callable[[], Array], kind: int = 0) -> Array:
        """`kind` tells apart several things that are kept for one file."""
        key = xxhash.xxh3_128_digest(data, kind)
        if stored := self._store.get(key, copy=True):
            return stored.pixels.reshape(-1)
        index = make()
        if self._store.takes(index.nbytes):
            self._store.put(key, Stored(index.reshape(1, -1, 1), (0, 0)))
        index.flags.writeable = False
        return index


def _identity(file: File) -> tuple[tuple[object, ...], int]:
    """Also returns when the file last changed."""
    if isinstance(file, bytes):
        return (hashlib.sha256(file).hexdigest(),), 0
    status, path = os.stat(file), os.fspath(file)
    # The time of change is the kernel's, so it also catches a copy that keeps the old modification time.
    name = (
        path if os.path.isabs(path) else os.path.abspath(path),
        status.st_ino,  # a moved link or folder gives the path to another file, and changes no time
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    )
    return name, status.st_ctime_ns


def _decoded(stored: Stored) -> Decoded:
    pixels, full_size, is_dark = stored
    if pixels.shape[:2] == full_size:
        return Pending(pixels), is_dark
    return Pending(Downscaled(pixels, (*full_size, pixels.shape[2]), pixels.dtype)), is_dark

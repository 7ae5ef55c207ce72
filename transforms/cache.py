"""Decoded pixels, kept from before any random step. What a step gets never depends on whether they were kept."""

import hashlib
import os
import time
from collections.abc import Callable

from runflat.transforms.codecs.jpeg import Jpeg
from runflat.transforms.render.pending import Pending
from runflat.transforms.render.unloaded import Downscaled
from runflat.transforms.store import Store, Stored

File = str | bytes | os.PathLike[str]
# A file can change again, unseen, within one tick of its file system's clock.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class PixelCache:
    def __init__(self, store: Store, max_side: int | None) -> None:
        self.hits = 0
        self._store = store
        self._max_side = max_side

    def image(self, file: File, settings: tuple[object, ...], decode: Callable[[], Pending]) -> Pending:
        """`file` is a path or bytes, and `settings` all else that the result of `decode` depends on."""
        key, changed_at = self._key(file, settings)
        if stored := self._store.get(key):
            self.hits += 1
            return _pending(stored)

        tick = _FINE_TICK_NS if changed_at % 1_000_000_000 else _COARSE_TICK_NS
        is_settled = abs(time.time_ns() - changed_at) > tick
        image = decode()
        full_size, longest = image.size, max(image.size)
        shrinks = self._max_side is not None and longest > self._max_side
        if self._max_side and shrinks:
            height, width = (max(1, round(side * self._max_side / longest)) for side in full_size)
            image = image.resize(height, width, "bilinear")
        keeps = is_settled and self._store.takes(image.height * image.width * image.channels * image.dtype.itemsize)
        if not keeps and not shrinks and isinstance(image.source, Jpeg):
            image.source.may_reduce = False  # it may still stop early, which gives the same pixels
            return image
        stored = Stored(image.hwc(), full_size)
        if keeps and (isinstance(file, bytes) or key == self._key(file, settings)[0]):  # unchanged while it was read
            self._store.put(key, stored)
        return _pending(stored)

    def _key(self, file: File, settings: tuple[object, ...]) -> tuple[bytes, int]:
        """Also returns when the file last changed."""
        if isinstance(file, bytes):
            name: tuple[object, ...] = (hashlib.sha256(file).hexdigest(),)
            changed_at = 0
        else:
            status, path = os.stat(file), os.fspath(file)
            # The time of change is the kernel's, so it also catches a copy that keeps the old modification time.
            changed_at = status.st_ctime_ns
            name = (
                path if os.path.isabs(path) else os.path.abspath(path),
                status.st_ino,  # a moved link or folder gives the path to another file, and changes no time
                status.st_size,
                status.st_mtime_ns,
                changed_at,
            )
        return hashlib.blake2b(ascii((name, settings, self._max_side)).encode(), digest_size=16).digest(), changed_at


def _pending(stored: Stored) -> Pending:
    pixels, full_size = stored
    if pixels.shape[:2] == full_size:
        return Pending(pixels)
    return Pending(Downscaled(pixels, (*full_size, pixels.shape[2]), pixels.dtype))

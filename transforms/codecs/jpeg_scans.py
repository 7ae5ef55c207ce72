"""Damage in the rare kinds of JPEG that no strict decoder reads: 4:1:0 and the like, most lossless ones, and 12-bit.

After a hole or a zeroed run, a scan has too few or too many bytes for its picture. A lenient decoder does not say so,
but it shows: bytes added after the scan change the pixels, or the scan's own last bytes do not.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from runflat.transforms.codecs.pixels import Array

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_RESTARTS = range(0xD0, 0xD8)
_END, _SCAN = 0xD9, 0xDA
_NOISE = bytes(range(0x15, 0xF5, 14)) * 64  # enough for a few whole blocks
_LAST_BYTES = 16


def damage(data: bytes, body_at: int, progressive: bool, image: Array, decode: Callable[[bytes], Array]) -> str | None:
    """What is wrong with a Huffman-coded file, if anything shows. `image` is what `decode` made of `data`."""
    runs = list(_runs(data, body_at))
    expected = 0
    for _, _, marker in runs:
        if marker in _RESTARTS and marker != _RESTARTS[expected % 8]:
            return "a restart marker is missing"
        expected = expected + 1 if marker in _RESTARTS else 0

    def decoded(*parts: bytes) -> Array:
        return decode(b"".join(parts))

    cuts = [0, *(end for _, end, _ in runs), len(data)]
    if not np.array_equal(decoded(_NOISE.join(data[start:end] for start, end in pairwise(cuts))), image):
        return "its data ends before its picture does"
    if progressive or not runs:  # the last bytes of such a file may be too fine to show in any pixel
        return None
    start, end, _ = runs[-1]
    kept = data[start:end].rstrip(b"\0")[:-_LAST_BYTES].rstrip(b"\xff")  # zeros are harmless padding
    if not kept or any(
        not np.array_equal(decoded(data[:start], kept, last, data[end:]), image) for last in (_NOISE, b"")
    ):
        return None
    # A picture may also end in the very grey that the decoder gives for want of data.
    ends_blank = np.array_equal(decoded(data[:start], data[end:])[-1, -1], image[-1, -1])
    return None if ends_blank else "its data goes on after its picture ends"


def _runs(data: bytes, start: int) -> Iterator[tuple[int, int, int]]:
    """Where each run of coded pixels starts and ends, and the marker after it."""
    is_pixels = True
    while found := _MARKER.search(data, start):
        marker = found[0][1]
        if is_pixels:
            yield start, start + len(data[start : found.start()].rstrip(b"\xff")), marker
        if marker == _END:
            return
        is_pixels, start = marker == _SCAN or marker in _RESTARTS, found.end()
        if marker not in _RESTARTS:
            start += int.from_bytes(data[start : start + 2], "big")

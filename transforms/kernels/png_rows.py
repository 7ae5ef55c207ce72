"""Undoes the filters of a PNG's rows.

Each row starts with the number of its filter. Its other bytes are differences from a guess, which the filter makes from
the same byte of three pixels: to the left, above, and in the corner between those. Beyond the picture they are zero.
"""

from numba import int64, types, uint8, uint64

from runflat.transforms.kernels.jit import Array, inline, kernel

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)


@inline
def _paeth(left: int, up: int, corner: int) -> int:
    """Whichever is nearest to left + up - corner. It is chosen without branches, which a photo would mispredict."""
    threshold, low, high = 3 * corner - up - left, min(left, up), max(left, up)
    guess = low ^ ((low ^ corner) & (threshold - high >> 63))
    return high ^ ((high ^ guess) & (low - threshold >> 63))


@inline
def _with_left(kind: int, row: Array, above: Array, step: int, out: Array) -> None:
    """The filters that need the pixel to the left, which is `step` bytes back."""
    for x in range(step):
        out[x] = row[x] + (0 if kind == _SUB else above[x] >> 1 if kind == _AVERAGE else above[x])
    places, ahead = range(uint64(len(row) - step)), uint64(step)  # unsigned, or each index is tested for its sign
    if kind == _SUB:
        for x in places:
            out[x + ahead] = row[x + ahead] + out[x]
    elif kind == _AVERAGE:
        for x in places:
            out[x + ahead] = row[x + ahead] + (int64(out[x]) + above[x + ahead] >> 1)
    else:
        for x in places:
            left, up, corner = int64(out[x]), int64(above[x + ahead]), int64(above[x])
            is_flat = step == 1 and (left ^ corner) | (up ^ corner) == 0  # as most of a mask is
            out[x + ahead] = row[x + ahead] + (up if is_flat else _paeth(left, up, corner))


@kernel(types.boolean(types.Array(uint8, 2, "C", readonly=True), int64, uint8[:, ::1]), _nrt=False)
def unfilter(rows: Array, pixel_bytes: int, out: Array) -> bool:
    """Fill `out` below its first row, which must be zeros. Returns whether all filters are known ones."""
    for y in range(len(rows)):
        kind, row, above, pixels = rows[y, 0], rows[y, 1:], out[y], out[y + 1]
        if kind > _PAETH:
            return False
        if kind in (_NONE, _UP):
            guesses = above if kind == _UP else out[0]
            for x in range(len(row)):
                pixels[x] = row[x] + guesses[x]
        elif pixel_bytes == 1:  # as a constant, it keeps the pixel to the left in a register
            _with_left(kind, row, above, 1, pixels)
        else:
            _with_left(kind, row, above, pixel_bytes, pixels)
    return True

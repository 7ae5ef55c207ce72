"""Making a JPEG's seek index, and splicing a part of its picture into a JPEG of its own.

kernels.seek_format.py describes the index, and huffman.py the data. The file's bytes are untrusted. Both kernels give
up at anything irregular, and leave the verdict on such a file to libjpeg.
"""

from typing import Any

import numpy as np
from numba import int64, types, uint64

from runflat.transforms.kernels import seek_format as at
from runflat.transforms.kernels.huffman import (
    LOST,
    SLACK,
    Tables,
    copy_to_ff,
    make_tables,
    peek,
    read_dc,
    skip_ac,
    skip_mcus,
)
from runflat.transforms.kernels.jit import Array, allocating, helper, inline, kernel
from runflat.transforms.kernels.words import store_word

_FILE, _INDEX = (types.Array(dtype, 1, "C", readonly=True) for dtype in (types.uint8, types.uint64))
_FIRST_RESTART, _END = 0xD0, 0xD9
_DC_OFFSET = 1 << at.DC_BITS - 1
_POSITION_SHIFT = 3 * at.DC_BITS
_MCU_GROWTH = 48  # bytes, when its ten DCs get other codes
_TAIL = 6000  # zeros after the end, since libjpeg takes its fast route only while there are 512 bytes for each block


@allocating
def _parts(index: Array) -> tuple[Array, Array]:
    """The header and the checkpoints."""
    end = at.FIELDS + (int64(index[at.HEADER_BYTES]) + 7 >> 3)
    return index[at.FIELDS : end].view(np.uint8)[: int64(index[at.HEADER_BYTES])], index[end:]


@inline
def _restarts_at(mcu: int, interval: int) -> bool:
    return interval > 0 and mcu > 0 and mcu % interval == 0


@inline
def _until_restart(mcu: int, interval: int) -> int:
    return interval - mcu % interval if interval else LOST


@inline
def _past_marker(position: int, dcs: Array) -> int:
    """A restart marker begins a new byte, and sets the DCs to zero."""
    dcs[0] = dcs[1] = dcs[2] = 0
    return (position + 7 & ~7) + 16


@inline
def _ends_at(file: Array, start: int) -> bool:
    """Whether the end marker's second byte comes next. Some cameras put fill bytes first, as the standard allows."""
    while start + 1 < len(file) and file[start] == 0xFF:
        start += 1
    return bool(file[start] == _END)


@helper
def _unstuff_all(file: Array, start: int, data: Array, stuffed: Array, markers: Array) -> int:
    """Note where zeros were removed, and where the markers are, which stay. Returns how many markers there are.

    That is 0 unless the restart markers are in order, and the end marker follows.
    """
    filled = removed = count = 0
    while count < len(markers):
        start, filled = copy_to_ff(file, start, len(file), data, filled)
        if start + 1 >= len(file):
            break
        data[filled], data[filled + 1] = 0xFF, file[start + 1]
        if file[start + 1] == 0:
            stuffed[removed] = filled
            start, filled, removed = start + 2, filled + 1, removed + 1
            continue
        markers[count] = filled
        if _ends_at(file, start + 1):
            stuffed[removed] = len(file)
            return count + 1
        if file[start + 1] != _FIRST_RESTART + count % 8:
            break
        start, filled, count = start + 2, filled + 2, count + 1
    return 0


@inline
def _checkpoint(position: int, dcs: Array) -> Any:
    """Or 0 if the DCs are beyond what a picture can have."""
    packed = uint64(position)
    for component in range(3):
        if abs(dcs[component]) >= _DC_OFFSET:
            return uint64(0)
        packed = packed << uint64(at.DC_BITS) | uint64(dcs[component] + _DC_OFFSET)
    return packed


@inline
def _restore_dcs(checkpoint: int, dcs: Array) -> None:
    for component in range(3):
        dcs[component] = (int64(checkpoint) >> (2 - component) * at.DC_BITS & 2 * _DC_OFFSET - 1) - _DC_OFFSET


@inline
def _position_of(checkpoint: int) -> int:
    return int(int64(checkpoint >> uint64(_POSITION_SHIFT)))


@kernel(types.boolean(_FILE, int64, uint64[::1]))
def walk(file: Array, start: int, index: Array) -> bool:
    """Fill in the checkpoints, from the data at `start`. Returns whether it has exactly the codes that it should."""
    header, checkpoints = _parts(index)
    rows, columns = int64(index[at.ROWS]), int64(index[at.COLUMNS])
    spacing, interval = int64(index[at.SPACING]), int64(index[at.INTERVAL])
    data, stuffed = np.empty(len(file) + SLACK, np.uint8), np.empty(len(file) // 2 + 1, np.int32)
    markers = np.empty((rows * columns - 1) // interval + 1 if interval else 1, np.int64)
    if _unstuff_all(file, start, data, stuffed, markers) != len(markers):
        return False
    tables, dcs = make_tables(header, index, True), np.zeros(3, np.int64)
    position = mcu = marker = removed = 0
    for number in range(len(checkpoints)):
        while stuffed[removed] < position >> 3:
            removed += 1
        checkpoints[number] = _checkpoint(position + 8 * (start + removed), dcs)
        if not checkpoints[number]:
            return False
        stop = min(mcu + spacing, (mcu // columns + 1) * columns, rows * columns)
        while mcu < stop:
            if _restarts_at(mcu, interval):
                if position + 7 >> 3 != markers[marker]:
                    return False
                position, marker = _past_marker(position, dcs), marker + 1
            count = min(stop - mcu, _until_restart(mcu, interval))
            position, mcu = skip_mcus(data, position, 8 * markers[marker], count, tables, dcs), mcu + count
            if position > 8 * markers[marker]:
                return False
    return bool(position + 7 >> 3 == markers[-1])


@helper
def _unstuff_row(file: Array, checkpoints: Array, data: Array, positions: Array) -> int:
    """The data from the first of the checkpoints to the last, with their positions in it. Returns its end."""
    filled = 0
    for number in range(len(checkpoints)):
        position = _position_of(checkpoints[number])
        positions[number] = 8 * filled + (position & 7)
        start = position >> 3
        end = _position_of(checkpoints[number + 1]) >> 3 if number + 1 < len(checkpoints) else start + 1
        while start < end:
            start, filled = copy_to_ff(file, start, end, data, filled)
            if start < end:
                data[filled] = 0xFF
                start, filled = start + (2 if file[start + 1] == 0 else 1), filled + 1
    return int(positions[len(checkpoints) - 1])


@inline
def _put(out: Array, written: int, word: int, bits: int) -> int:
    """Append the highest bits of a word. What lies after them in `out` is of no account."""
    kept = uint64(out[written >> 3] & 0xFF00 >> (written & 7)) << uint64(56)
    store_word(out, written >> 3, kept | word >> uint64(written & 7))
    return written + bits


@helper
def _copy_bits(data: Array, start: int, end: int, out: Array, written: int) -> int:
    _put(out, written, peek(data, start), 0)
    shift = -written & 7  # after so many bits, whole bytes can be stored
    for done in range(shift, end - start, 56):
        store_word(out, written + done >> 3, peek(data, start + done))
    return written + end - start


@helper
def _put_dc(difference: int, header: Array, table: int, out: Array, written: int) -> int:
    """Or LOST if it is too large to have a code."""
    size = 0
    while abs(difference) >> size:
        size += 1
    value = difference if difference >= 0 else difference + (1 << size) - 1
    code = number = 0
    for length in range(1, 17):
        for _ in range(header[table + length - 1]):
            if header[table + 16 + number] == size and size < at.DC_CATEGORIES:
                return _put(out, written, uint64(code << size | value) << uint64(64 - length - size), length + size)
            code, number = code + 1, number + 1
        code <<= 1
    return LOST


@helper
def _join_mcu(
    data: Array, position: int, tables: Tables, dcs: Array, out_dcs: Array, out: Array, written: int
) -> tuple[int, int]:
    """Append an MCU, with its DCs coded against those that `out` ends with. Returns both new positions."""
    index = tables.fields
    for component in range(int64(index[at.COMPONENTS])):
        for _ in range(int64(index[at.BLOCKS + component])):
            start, difference = read_dc(data, position, tables, component)
            position = LOST if start == LOST else skip_ac(data, start, tables, component)
            dcs[component] += difference
            table = int64(index[at.DC_TABLE + component])
            written = _put_dc(dcs[component] - out_dcs[component], tables.header, table, out, written)
            if position == LOST or written == LOST:
                return LOST, 0
            out_dcs[component] = dcs[component]
            written = _copy_bits(data, start, position, out, written)
    return position, written


@allocating
def _splice_rows(file: Array, index: Array, top: int, left: int, bottom: int, right: int) -> Array:
    """The unstuffed data of these MCUs, with no restart markers. Empty if it cannot be made."""
    header, all_checkpoints = _parts(index)
    columns, spacing, interval = int64(index[at.COLUMNS]), int64(index[at.SPACING]), int64(index[at.INTERVAL])
    per_row, first, last = (columns - 1) // spacing + 1, left // spacing, (right - 1) // spacing + 1
    total = longest = 0
    for row in range(top, bottom):
        start, end = all_checkpoints[row * per_row + first], all_checkpoints[row * per_row + last]
        size = (_position_of(end) - _position_of(start) >> 3) + 2
        total, longest = total + size, max(longest, size)
    joins = (bottom - top) * ((right - left) // interval + 2 if interval else 1)
    data, out = np.empty(longest + SLACK, np.uint8), np.empty(total + joins * _MCU_GROWTH + SLACK, np.uint8)
    tables, positions = make_tables(header, index, False), np.empty(last - first + 1, np.int64)
    dcs, out_dcs, written = np.zeros(3, np.int64), np.zeros(3, np.int64), 0

    for row in range(top, bottom):
        checkpoints = all_checkpoints[row * per_row + first : row * per_row + last + 1]
        end = _unstuff_row(file, checkpoints, data, positions)
        column, position = first * spacing, positions[0]
        _restore_dcs(checkpoints[0], dcs)
        while column < right:  # one run of MCUs that follow each other in the file, all before the crop or all in it
            if _restarts_at(row * columns + column, interval):
                position = _past_marker(position, dcs)
            stop = min(left if column < left else right, column + _until_restart(row * columns + column, interval))
            if position > end:
                return out[:0]
            if column < left:
                position = skip_mcus(data, position, end, stop - column, tables, dcs)
            else:
                start, written = _join_mcu(data, position, tables, dcs, out_dcs, out, written)
                position, column = start, column + 1
                nearest = (stop - 1) // spacing + 1 if stop == columns else stop // spacing
                if nearest * spacing > column:
                    position, column = positions[nearest - first], min(nearest * spacing, columns)
                    _restore_dcs(checkpoints[nearest - first], dcs)
                position = skip_mcus(data, position, end, stop - column, tables, dcs)
                if not start <= position <= end:
                    return out[:0]
                written = _copy_bits(data, start, position, out, written)
                out_dcs[0], out_dcs[1], out_dcs[2] = dcs[0], dcs[1], dcs[2]
            column = stop
    return out[: _put(out, written, ~uint64(0), 7) >> 3]  # the last byte is filled with ones


@helper
def _stuff(data: Array, out: Array, filled: int) -> int:
    start = 0
    while start < len(data):
        start, filled = copy_to_ff(data, start, len(data), out, filled)
        if start < len(data):
            out[filled], out[filled + 1] = 0xFF, 0
            start, filled = start + 1, filled + 2
    return filled


@kernel(types.uint8[::1](_FILE, _INDEX, *[int64] * 6))
def splice(file: Array, index: Array, top: int, left: int, bottom: int, right: int, height: int, width: int) -> Array:
    """A JPEG of these rows and columns of MCUs, which make so many pixels. Empty if it cannot be made."""
    header, checkpoints = _parts(index)
    is_inside = 0 <= top < bottom <= int64(index[at.ROWS]) and 0 <= left < right <= int64(index[at.COLUMNS])
    if not is_inside or (_position_of(checkpoints[-1]) >> 3) + 2 > len(file):
        return np.empty(0, np.uint8)
    data = _splice_rows(file, index, top, left, bottom, right)
    if not len(data):
        return data
    jpeg, size_at = np.empty(len(header) + 2 * len(data) + _TAIL, np.uint8), int64(index[at.SIZE_AT])
    for place in range(len(header)):
        jpeg[place] = header[place]
    for place in range(4):
        jpeg[size_at + place] = (height << 16 | width) >> 24 - 8 * place & 255
    end = _stuff(data, jpeg, len(header))
    jpeg[end : end + _TAIL] = 0
    jpeg[end], jpeg[end + 1] = 0xFF, _END
    return jpeg[: end + _TAIL]

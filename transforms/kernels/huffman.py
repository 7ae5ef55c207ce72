"""Stepping over the Huffman codes of a baseline JPEG, without decoding its coefficients.

A block is a DC code and then AC codes, up to an end-of-block code or the 64th coefficient. Each code stands for a
symbol, and is followed by as many bits as the symbol's low half says. An AC symbol's high half counts skipped zeros.
A table is written as the number of codes of each length from 1 to 16, and then their symbols.

In the file, each byte 0xFF of this data is followed by a stuffed zero, so that it cannot be taken for a marker.
Positions here are in bits, in data that is unstuffed. It is untrusted, and whoever steps through it must leave
`SLACK` bytes after it, and stop once the position has passed its end.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from runflat.transforms.kernels.jit import Array, allocating, helper, inline
from runflat.transforms.kernels.seek_format import AC_TABLE, BLOCKS, COMPONENTS, DC_CATEGORIES, DC_SYMBOLS, DC_TABLE
from runflat.transforms.kernels.words import RUN, copy_run, load_word

SLACK = 4096  # an MCU has at most 10 blocks of 64 codes, each of at most 31 bits
LOST = 1 << 40  # the position after a code that no table has
_LOOKUP = 11  # bits that one look into a table takes in
_MAX_STEP = 20  # bits, so that three steps need only one load
_NO_STEP = 64 << 16


class Tables(NamedTuple):
    header: Array
    fields: Array  # of the index
    # By component and the next bits: a code's length << 8 | its symbol, or 0 for a longer code.
    dc: Array
    ac: Array
    # Likewise, for all the AC codes that these bits hold: the coefficients before the last code << 16 | those after it
    # << 8 | the bits up to the next code.
    steps: Array


@inline
def peek(data: Array, position: int) -> Any:
    """At least 57 bits, the next one highest."""
    return load_word(data, position >> 3) << uint64(position & 7)


@inline
def top(word: Any, bits: int) -> Any:
    return word >> uint64(1) >> uint64(63 - bits)


@inline
def copy_to_ff(source: Array, at: int, end: int, out: Array, filled: int) -> tuple[int, int]:
    """Copy bytes up to the next 0xFF, or up to `end`. `out` needs RUN bytes to spare."""
    while at + RUN <= len(source):
        count = min(copy_run(source, at, out, filled), end - at)
        if count < RUN:
            return at + count, filled + count
        at, filled = at + RUN, filled + RUN
    while at < end and source[at] != 0xFF:
        out[filled] = source[at]
        at, filled = at + 1, filled + 1
    return at, filled


@allocating
def make_tables(header: Array, index: Array, several: bool) -> Tables:
    """With `several`, a step takes in several codes. Those tables take longer to make, and pay off for a whole file."""
    dc, ac = np.zeros((3, 1 << _LOOKUP), np.uint16), np.zeros((3, 1 << _LOOKUP), np.uint16)
    steps = np.empty((3, 1 << _LOOKUP), np.uint32)
    for component in range(int64(index[COMPONENTS])):
        _fill_codes(header, int64(index[DC_TABLE + component]), int64(index[DC_SYMBOLS + component]), dc[component])
        _fill_codes(header, int64(index[AC_TABLE + component]), 256, ac[component])
        if component and index[AC_TABLE + component] == index[AC_TABLE + component - 1]:
            for bits in range(1 << _LOOKUP):
                steps[component, bits] = steps[component - 1, bits]
        else:
            _fill_steps(ac[component], steps[component], several)
    return Tables(header, index, dc, ac, steps)


@helper
def _fill_codes(header: Array, at: int, symbols: int, table: Array) -> None:
    first = number = 0
    for length in range(1, _LOOKUP + 1):
        for _ in range(min(header[at + length - 1], symbols - number)):
            table[first : first + (1 << _LOOKUP - length)] = length << 8 | header[at + 16 + number]
            first, number = first + (1 << _LOOKUP - length), number + 1


@inline
def _step_of(code: int) -> tuple[int, int]:
    """The bits that an AC code and its value take, and the coefficients that it stands for."""
    size, zeros = code & 15, code >> 4 & 15
    return (code >> 8) + size, zeros + 1 if size or zeros == 15 else 64


@helper
def _fill_steps(codes: Array, steps: Array, several: bool) -> None:
    for bits in range(1 << _LOOKUP):
        taken, after = _step_of(int64(codes[bits]))
        steps[bits] = after << 8 | taken if 0 < taken <= _MAX_STEP else _NO_STEP
    for bits in range(1 << _LOOKUP if several else 0):
        taken, after = int64(steps[bits] & 255), int64(steps[bits] >> 8 & 255)
        while 0 < taken < _LOOKUP and after < 64:
            code = int64(codes[bits << taken & (1 << _LOOKUP) - 1])
            more, coefficients = _step_of(code)
            if not code or taken + (code >> 8) > _LOOKUP or taken + more > _MAX_STEP:
                break
            steps[bits] = after << 16 | after + coefficients << 8 | taken + more
            taken, after = taken + more, after + coefficients


@helper
def _long_code(word: Any, header: Array, at: int, symbols: int) -> int:
    """As a table's entry, or 0 if there is no such code."""
    first = number = 0
    for length in range(1, 17):
        count, code = int64(header[at + length - 1]), int64(top(word, length))
        if code < first + count:
            return length << 8 | header[at + 16 + number + code - first] if number + code - first < symbols else 0
        first, number = first + count << 1, number + count
    return 0


@inline
def read_dc(data: Array, position: int, tables: Tables, component: int) -> tuple[int, int]:
    """The position after it, and its difference from the DC before."""
    word, index = peek(data, position), tables.fields
    code = int64(tables.dc[component, top(word, _LOOKUP)])
    if not code:
        code = _long_code(word, tables.header, int64(index[DC_TABLE + component]), int64(index[DC_SYMBOLS + component]))
    length, size = code >> 8, code & 255
    if not code or size >= DC_CATEGORIES:
        return LOST, 0
    value = int64(top(word << uint64(length), size))
    return position + length + size, value if 2 * value >> size else value + 1 - (1 << size)


@inline
def skip_ac(data: Array, position: int, tables: Tables, component: int) -> int:
    """The position after the block."""
    coefficient = 1
    while coefficient < 64:
        word = peek(data, position)
        for _ in range(3):
            step = int64(tables.steps[component, top(word, _LOOKUP)])
            if coefficient + (step >> 16) >= 64:  # the block ends within this step, so take one code
                code = int64(tables.ac[component, top(word, _LOOKUP)])
                if not code:
                    code = _long_code(word, tables.header, int64(tables.fields[AC_TABLE + component]), 256)
                    if not code:
                        return LOST
                bits, coefficients = _step_of(code)
                position, coefficient = position + bits, coefficient + coefficients
                break
            word <<= uint64(step & 63)
            position, coefficient = position + (step & 63), coefficient + (step >> 8 & 255)
            if coefficient >= 64:
                return position
    return position


@helper
def skip_mcus(data: Array, position: int, end: int, count: int, tables: Tables, dcs: Array) -> int:
    """The position after them, or one beyond `end`. `dcs` has the last DC of each component."""
    for _ in range(count):
        if position > end:
            return LOST
        for component in range(int64(tables.fields[COMPONENTS])):
            for _ in range(int64(tables.fields[BLOCKS + component])):
                position, difference = read_dc(data, position, tables, component)
                position = LOST if position == LOST else skip_ac(data, position, tables, component)
                if position == LOST:
                    return LOST
                dcs[component] += difference
    return position

"""A JPEG's seek index, from its header and one walk through its data. kernels/seek_format.py has the layout."""

import struct
from collections.abc import Sequence

import numpy as np
import simplejpeg

from runflat.transforms import kernels
from runflat.transforms.codecs.jpeg_header import ADOBE, HUFFMAN, JFIF, QUANTISATION, RESTARTS, SEQUENTIAL, START, Part
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.kernels import seek_format as at

NO_INDEX = np.zeros(1, np.uint64)  # for a file that cannot have one
_BYTES_PER_CHECKPOINT = 224  # so that an index takes about 4% of its file
_MAX_BLOCKS = 10  # in an MCU, by the standard
_AC = 0x10  # added to the number of a table


def make_index(data: bytes, parts: Sequence[Part]) -> Array:
    """NO_INDEX unless it is a regular file with one scan of one or three components."""
    try:
        simplejpeg.decode_jpeg_header(data)  # a splice's header is a new one, so libjpeg must judge this one
        index = _without_checkpoints(data, parts)
    except (ValueError, LookupError, struct.error):
        return NO_INDEX
    return index if kernels.load("seek").walk(np.frombuffer(data, np.uint8), parts[-1][2], index) else NO_INDEX


def _without_checkpoints(data: bytes, parts: Sequence[Part]) -> Array:
    header, tables, frames, interval = bytearray(START), {}, [], 0
    for marker, start, end in parts[:-1]:
        if marker == HUFFMAN:
            tables.update(_tables_in(data[start + 4 : end]))
        elif marker == RESTARTS:
            (interval,) = struct.unpack(">H", data[start + 4 : end])
        elif marker in SEQUENTIAL:
            frames.append(data[start:end])
        elif marker in (QUANTISATION, ADOBE) or (data.startswith(b"JFIF\0", start + 4, end) and marker == JFIF):
            header += data[start:end]  # the last two say what the components are
        elif marker < JFIF or 0xEF < marker < 0xFE:
            raise ValueError("a part that only libjpeg can judge")
    (frame,), scan = frames, data[parts[-1][1] : parts[-1][2]]
    height, width, count = struct.unpack_from(">HHB", frame, 5)
    if count not in (1, 3) or scan[4] != count or scan[5 : 5 + 2 * count : 2] != frame[10::3]:
        raise ValueError("not one scan of all components, in their order")
    # A lone component is coded block by block, whatever its sampling says.
    samplings = [divmod(each, 16) for each in frame[11::3]] if count > 1 else [(1, 1)]
    blocks = [across * down for across, down in samplings]
    if not min(blocks) or sum(blocks) > _MAX_BLOCKS or len(data) >= at.MAX_FILE_BYTES:
        raise ValueError("beyond the limits")

    fields = [0] * at.FIELDS
    places: dict[int, int] = {}
    for component, (dc, ac) in enumerate(divmod(each, 16) for each in scan[6 : 6 + 2 * count : 2]):
        for number in (dc, _AC + ac):
            if number not in places:
                table = tables[number] if number >= _AC else _with_all_categories(tables[number])
                header += struct.pack(">BBHB", 0xFF, HUFFMAN, 3 + len(table), number)
                places[number] = len(header)
                header += table
        fields[at.BLOCKS + component], fields[at.DC_SYMBOLS + component] = blocks[component], len(tables[dc]) - 16
        fields[at.DC_TABLE + component], fields[at.AC_TABLE + component] = places[dc], places[_AC + ac]
    fields[at.SIZE_AT] = len(header) + 5
    header += frame + scan

    mcu_width, mcu_height = (8 * max(factors) for factors in zip(*samplings, strict=True))
    rows, columns, body = -(-height // mcu_height), -(-width // mcu_width), len(data) - parts[-1][2]
    if 2 * rows * columns * sum(blocks) > 8 * body:  # each block has two codes at least
        raise ValueError("too short for its size")
    spacing = min(max(round(_BYTES_PER_CHECKPOINT * rows * columns / body), 1), columns)
    fields[: at.SIZE_AT] = rows, columns, spacing, interval, mcu_height, mcu_width, len(header)
    fields[at.COMPONENTS] = count
    index = np.zeros(at.FIELDS + -(-len(header) // 8) + rows * -(-columns // spacing) + 1, np.uint64)
    index[: at.FIELDS] = fields
    index[at.FIELDS :].view(np.uint8)[: len(header)] = np.frombuffer(header, np.uint8)
    return index


def _tables_in(content: bytes) -> dict[int, bytes]:
    """By their numbers."""
    tables = {}
    while content:
        counts = content[1:17]
        table, end = content[1 : 17 + sum(counts)], 17 + sum(counts)
        # The codes must leave room, since none may be all ones.
        room = (1 << 16) - sum([count << 15 - place for place, count in enumerate(counts)])
        if content[0] & ~0x13 or len(content) < end or room <= 0 or not 0 < sum(counts) <= 256:
            raise ValueError("not a Huffman table")
        tables[content[0]], content = table, content[end:]
    return tables


def _with_all_categories(table: bytes) -> bytes:
    """A splice makes DC differences that the file may never have had. Their codes go into the room after the others."""
    counts, missing = bytearray(table[:16]), bytes(sorted(set(range(at.DC_CATEGORIES)).difference(table[16:])))
    if missing:
        counts[len(counts.rstrip(b"\0")) + 3] += len(missing)  # four more bits hold fifteen codes
    return bytes(counts) + table[16:] + missing

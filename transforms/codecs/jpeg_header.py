"""The parts of a JPEG's header."""

from runflat.transforms.errors import DecodeError

START, END = b"\xff\xd8", b"\xff\xd9"
# Markers.
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
SEQUENTIAL = (0xC0, 0xC1)
PROGRESSIVE, FIRST_ARITHMETIC = 0xC2, 0xC9
LOSSLESS = (0xC3, 0xC7, 0xCB, 0xCF)
HUFFMAN, SCAN, QUANTISATION, RESTARTS = 0xC4, 0xDA, 0xDB, 0xDD
JFIF, EXIF, ADOBE = 0xE0, 0xE1, 0xEE

Part = tuple[int, int, int]  # a marker, where it starts, and where its part ends


def parts_of(data: bytes, name: str) -> list[Part]:
    """The parts up to and including the first scan's header. Like libjpeg, it steps over bytes between them."""
    parts = []
    position = 2
    while 0 <= (position := data.find(b"\xff", position)) < len(data) - 4:
        marker = data[position + 1]
        if marker < 0xC0 or marker == 0xFF or 0xD0 <= marker <= 0xD9:  # these have no length
            position += 1
            continue
        end = position + 2 + max(data[position + 2] << 8 | data[position + 3], 2)
        parts.append((marker, position, end))
        if marker == SCAN and end < len(data):
            return parts
        position = end
    raise DecodeError(f"{name} is cut short: it ends inside its JPEG header.")

"""JPEG XL. Its decoder tells neither the size beforehand nor the depth, so the header is read here (ISO 18181-1)."""

from runflat.transforms.codecs import formats
from runflat.transforms.codecs.raster import Raster
from runflat.transforms.errors import DecodeError

_CODESTREAM, _CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}
_HEADER_BYTES = 64


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._left = int.from_bytes(data, "little")

    def take(self, count: int) -> int:
        self._left, value = divmod(self._left, 1 << count)
        return value

    def number(self, *codings: tuple[int, int]) -> int:
        """Two bits choose one of four codings, each a count of bits and an offset."""
        count, offset = codings[self.take(2)]
        return self.take(count) + offset

    def size(self) -> tuple[int, int]:
        is_small = self.take(1)

        def side() -> int:
            return 8 * (self.take(5) + 1) if is_small else self.number((9, 1), (13, 1), (18, 1), (30, 1))

        height, ratio = side(), _RATIOS.get(self.take(3))
        return height, height * ratio[0] // ratio[1] if ratio else side()

    def skip_preview(self) -> None:
        codings = ((0, 16), (0, 32), (5, 1), (9, 33)) if self.take(1) else ((6, 1), (8, 65), (10, 321), (12, 1345))
        self.number(*codings)
        if not self.take(3):
            self.number(*codings)

    def skip_animation(self) -> None:
        self.number((0, 100), (0, 1000), (10, 1), (30, 1))
        self.number((0, 1), (0, 1001), (8, 1), (10, 1))
        self.number((0, 0), (3, 0), (16, 0), (32, 0))
        self.take(1)


def read(data: bytes, name: str, max_pixels: int) -> Raster | None:
    """None for a file of another format."""
    if not data.startswith((_CODESTREAM, _CONTAINER)):
        return None
    import imagecodecs

    header = _Bits(_header(data))
    size, orientation, bits, extra_channels = header.size(), 1, 8, 0
    if not header.take(1):  # not all is as by default
        if header.take(1):
            orientation = header.take(3) + 1
            for skip in (header.size, header.skip_preview, header.skip_animation):
                if header.take(1):
                    skip()
        if header.take(1):  # floats
            header.number((0, 32), (0, 16), (0, 24), (6, 1))
            header.take(4)
        else:
            bits = header.number((0, 8), (0, 10), (0, 12), (6, 1))
        header.take(1)
        extra_channels = header.number((0, 0), (0, 1), (4, 2), (12, 1))
    formats.check_size(name, *size, max_pixels)
    is_alpha = extra_channels == 1 and (header.take(1) or not header.take(2))
    if extra_channels and not is_alpha:
        raise DecodeError(f"{name} is a JPEG XL image with channels besides colour and alpha. Save it as TIFF.")
    values = imagecodecs.jpegxl_decode(data, index=0, keeporientation=True)
    raster = Raster.of(values, 2**bits - 1, orientation)
    if raster.values.shape[:2] != size or raster.values.ndim != 3:
        raise ValueError(f"its pixels have the shape {values.shape}, which its header does not give")
    return raster


def _header(data: bytes) -> bytes:
    """The start of the codestream, after its signature. In a container it may be spread over boxes."""
    stream, at = data[:_HEADER_BYTES] if data.startswith(_CODESTREAM) else b"", 0
    while data.startswith(_CONTAINER) and at < len(data) and len(stream) < _HEADER_BYTES:
        length, kind, start = int.from_bytes(data[at : at + 4], "big"), data[at + 4 : at + 8], at + 8
        if length == 1:
            length, start = int.from_bytes(data[start : start + 8], "big"), start + 8
        at = at + length if length >= 8 else len(data)
        if kind in (b"jxlc", b"jxlp"):
            start += 4 * (kind == b"jxlp")  # the number of the part
            stream += data[start : min(at, start + _HEADER_BYTES)]
    if not stream.startswith(_CODESTREAM):
        raise ValueError("its codestream is missing or truncated")
    return stream[2:]

"""JPEG files, decoded late, strictly, and no further than needed."""

import contextlib
import mmap
import struct
import zlib
from collections.abc import Callable, Iterator

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from runflat.transforms.codecs import formats, jpeg_scans, pixels
from runflat.transforms.codecs import orientation as orientations
from runflat.transforms.codecs.block_sums import block_sums
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.codecs.raster import Raster, with_channels
from runflat.transforms.errors import DecodeError

START, END = b"\xff\xd8", b"\xff\xd9"
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1)
_PROGRESSIVE, _FIRST_ARITHMETIC = 0xC2, 0xC9
_LOSSLESS = (0xC3, 0xC7, 0xCB, 0xCF)
_JFIF, _EXIF, _ADOBE, _SCAN = 0xE0, 0xE1, 0xEE, 0xDA
_XMP = b"http://ns.adobe.com/xap/1.0/"


class CleanFiles:
    """The files that have decoded whole and cleanly, as a hash table in memory that all workers share.

    It needs no lock: a lost or torn entry only means one more full decode.
    """

    BYTES_PER_FILE = 16

    def __init__(self, memory: mmap.mmap | bytearray | memoryview) -> None:
        self._table = memoryview(memory).cast("Q")

    def __contains__(self, fingerprint: int) -> bool:
        return fingerprint in self._bucket(fingerprint)

    def add(self, fingerprint: int) -> None:
        bucket = self._bucket(fingerprint)
        bucket[next((place for place, entry in enumerate(bucket) if not entry), 0)] = fingerprint

    def _bucket(self, fingerprint: int) -> memoryview:
        start = fingerprint % len(self._table)
        return self._table[start : start + 8]


_Part = tuple[int, int, int]  # a marker, where it starts, and where its part ends


class Jpeg:
    """A JPEG of which only the header has been read. Its shape is that of the upright image.

    With 0 `channels`, it is grey or RGB as the file is.
    """

    dtype = np.dtype(np.uint8)
    may_reduce = True

    def __init__(
        self, data: bytes, name: str, channels: int, clean_files: CleanFiles | None, follows_xmp: bool = True
    ) -> None:
        self._data = data
        self._name = name
        self._clean_files = clean_files
        self._parts = _header(data, name)
        frame, orientation, xmp = None, 0, None
        for marker, start, end in self._parts:
            if marker in _FRAMES and end - start >= 13:
                frame = frame or (marker, start)
            elif marker == _EXIF and not orientation:
                if data.startswith(b"Exif", start + 4):
                    orientation = orientations.in_exif(data[start + 4 : end])
                elif follows_xmp and data.startswith(_XMP, start + 4):
                    xmp = data[start:end]
        if frame is None:
            raise DecodeError(f"{name} is a damaged JPEG: its header gives no image size.")
        self._coding, self._frame_at = frame
        _, self._scan_at, self._body_at = self._parts[-1]
        self.precision, self._height, self._width = struct.unpack_from(">BHH", data, self._frame_at + 4)
        if not self._height or not self._width:
            raise DecodeError(f"{name} is a damaged JPEG: its header gives a size of 0.")
        self.stored_size = self._height, self._width
        self._channels = channels or (1 if data[self._frame_at + 9] == 1 else 3)
        self.orient(orientation or (xmp and orientations.in_xmp(xmp)) or 1)

    def orient(self, orientation: int) -> None:
        self.orientation = orientation
        size = self.stored_size[::-1] if pixels.ORIENTATIONS[orientation][0] else self.stored_size
        self.shape = (*size, self._channels)

    def reduction(self, spare: float) -> int:
        """The largest reduction that the decoder has, where the picture can spare this factor."""
        # The decoder cannot reduce a lossless file: it would write the full size into a buffer made for less.
        if not self.may_reduce or self._coding in _LOSSLESS:
            return 1
        sampling = self._data[self._frame_at + 11]
        across, down = sampling >> 4, sampling & 15
        # Colour that is halved both ways is decoded at the reduced size. Any other stays coarser than that, which
        # shows where the decoder repeats it in place of interpolating: at an eighth, and in 4:1:1.
        if max(across, down) > 2:
            spare /= 4
        elif across != down and spare < 16:
            spare = min(spare, 4)
        return next((n for n in (8, 4, 2) if n <= spare), 1)

    def decode_deep(self) -> Raster:
        """A file of other than 8 bits."""
        image = self._decode_leniently(formats.deep_jpeg)
        if not 1 < self.precision <= 16 or image.shape[2] not in (1, 3):
            raise DecodeError(f"{self._name} is a JPEG of a kind that cannot be read. Save it as 16-bit PNG.")
        return Raster.of(image, 2**self.precision - 1, self.orientation)

    def decode(self, reduction: int, needed: tuple[int, int, int, int]) -> tuple[NDArray[np.uint8], int, int]:
        """The upright image at 1/reduction of its size, or a part with at least `needed` (left, top, right, bottom).

        Also returns how far the picture moved right and down: after a flip, what was decoded last comes first.
        """
        transposed, across, down = pixels.ORIENTATIONS[self.orientation]
        if self._clean_files is None or not self._can_stop_early():
            image = self._decode_whole(reduction)
        elif (fingerprint := self._fingerprint()) in self._clean_files:
            (start, end), flipped = (needed[::2], across) if transposed else (needed[1::2], down)
            image = self._decode_top(reduction, self._height - start if flipped else end)
        else:
            image = self._decode_whole(reduction, fingerprint)
        image = pixels.upright(image, self.orientation)
        height, width, _ = self.shape
        return image, (image.shape[1] * reduction - width) * across, (image.shape[0] * reduction - height) * down

    def _can_stop_early(self) -> bool:
        one_scan = self._data[self._scan_at + 4] == self._data[self._frame_at + 9]
        return self._coding in _SEQUENTIAL and one_scan

    def _fingerprint(self) -> int:
        """Of the content, so that a file damaged since is not trusted."""
        sums, rest = block_sums(self._data)
        return hash((*sums.tolist(), zlib.crc32(rest), len(self._data))) % (1 << 64) or 1

    def _decode_top(self, reduction: int, rows: int) -> NDArray[np.uint8]:
        """Stop early by lowering the height in the header. This cannot see damage, so it is for clean files."""
        # Colour is interpolated from the rows below, so those must be real too.
        rows = min(-(-(rows + 4 * reduction) // 8) * 8, self._height)
        data = bytearray(self._data)
        data[self._frame_at + 5 : self._frame_at + 7] = rows.to_bytes(2, "big")
        return self._run(data, rows, reduction, strict=False)

    def _decode_whole(self, reduction: int, fingerprint: int = 0) -> NDArray[np.uint8]:
        try:
            image = self._run(self._data, self._height, reduction)
        except ValueError as error:
            return self._decode_irregular(reduction, error)
        if self._clean_files is not None and fingerprint:
            self._clean_files.add(fingerprint)
        return image

    def _decode_irregular(self, reduction: int, error: ValueError) -> NDArray[np.uint8]:
        if "subsampling" in str(error) or self._coding in _LOSSLESS:  # 4:1:0, or colours that it cannot convert
            image = Image.fromarray(self._decode_leniently(formats.lenient_jpeg))
            return with_channels(np.asarray(image.reduce(reduction)), self._channels)
        # Harmless flaws give the same messages as real damage. So never excuse a message: mend, and try again.
        for data in self._repaired():
            with contextlib.suppress(ValueError):
                return self._run(data, self._height, reduction)
        problem = "a damaged JPEG" if self._has_end() else "cut short"
        raise DecodeError(f"{self._name} is {problem} ({error}).") from error

    def _decode_leniently(self, decoder: Callable[[bytes, str], Array]) -> Array:
        """For files that the strict decoder does not take. Looking for damage takes two more decodes, so once."""
        if not self._has_end():
            raise DecodeError(f"{self._name} is cut short: it has no end marker.")
        image = decoder(self._data, self._name)
        fingerprint = self._fingerprint() ^ 1  # not the plain one, which would let the strict decoder stop early
        if self._coding >= _FIRST_ARITHMETIC or (self._clean_files is not None and fingerprint in self._clean_files):
            return image
        progressive = self._coding == _PROGRESSIVE
        if cause := jpeg_scans.damage(
            self._data, self._body_at, progressive, image, lambda data: decoder(data, self._name)
        ):
            raise DecodeError(f"{self._name} is a damaged JPEG ({cause}).")
        if self._clean_files is not None:
            self._clean_files.add(fingerprint)
        return image

    def _has_end(self) -> bool:
        return self._data.find(END, self._body_at) >= 0

    def _repaired(self) -> Iterator[bytes]:
        """The file with a tidy header, and without zero padding at the end of its data."""
        header = [START]
        for marker, start, end in self._parts:
            part = self._data[start:end]
            if marker == _JFIF and part[4:9] == b"JFIF\0":
                header.append(part[:9] + b"\1" + part[10:])  # a known version
            elif marker == _SCAN and self._coding in _SEQUENTIAL:
                header.append(part[:-3] + b"\0\x3f\0")  # some phones write zeros for these unused fields
            elif marker < _JFIF or marker == _ADOBE:
                header.append(part)
        body, end_marker, _ = self._data[self._body_at :].partition(END)
        if end_marker or self._coding in _SEQUENTIAL:  # a progressive file may lack whole scans
            bare = body.rstrip(b"\xff").rstrip(b"\0")
            for length in range(len(bare), min(len(bare) + 3, len(body)) + 1):  # the last zeros may be data
                yield b"".join([*header, body[:length], END])

    def _run(self, data: bytes | bytearray, rows: int, reduction: int, strict: bool = True) -> NDArray[np.uint8]:
        height, width = -(-rows // reduction), -(-self._width // reduction)
        colours = "RGB" if self._channels == 3 else "GRAY"
        image: NDArray[np.uint8] = simplejpeg.decode_jpeg(
            data, colours, min_height=height * (reduction > 1), min_width=width * (reduction > 1), strict=strict
        )
        return image


def _header(data: bytes, name: str) -> list[_Part]:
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
        if marker == _SCAN and end < len(data):
            return parts
        position = end
    raise DecodeError(f"{name} is cut short: it ends inside its JPEG header.")

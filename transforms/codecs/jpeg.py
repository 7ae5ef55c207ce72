"""JPEG files, decoded late, strictly, and no further than needed."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from runflat.transforms import kernels
from runflat.transforms.codecs import formats, jpeg_scans, pixels
from runflat.transforms.codecs import jpeg_header as markers
from runflat.transforms.codecs import orientation as orientations
from runflat.transforms.codecs.jpeg_header import END, START
from runflat.transforms.codecs.pixels import Array
from runflat.transforms.codecs.raster import Raster, with_channels
from runflat.transforms.codecs.seek_index import NO_INDEX, make_index
from runflat.transforms.errors import DecodeError
from runflat.transforms.kernels import seek_format

_XMP = b"http://ns.adobe.com/xap/1.0/"
_MIN_SPLICED_BYTES = 12_000  # a smaller file decodes whole in about the time that a splice takes to set up
_MAX_SPLICED_SHARE = 0.85  # of the picture
_MIN_SPLICED_SIDE = 32  # pixels. libjpeg treats the colours of very narrow pictures in another way
_IS_SOUND = 1  # kept beside the indexes, for files that no strict decoder reads

Window = tuple[int, int, int, int]  # left, top, right and bottom


class Indexes(Protocol):
    splices: bool

    def of(self, data: bytes, make: Callable[[], Array], kind: int = 0) -> Array: ...


class Jpeg:
    """A JPEG of which only the header has been read. Its shape is that of the upright image.

    With 0 `channels`, it is grey or RGB as the file is.
    """

    dtype = np.dtype(np.uint8)
    may_reduce = True

    def __init__(
        self, data: bytes, name: str, channels: int, indexes: Indexes | None, follows_xmp: bool = True
    ) -> None:
        self._data = data
        self._name = name
        self._indexes = indexes
        self._parts = markers.parts_of(data, name)
        frame, orientation, xmp = None, 0, None
        for marker, start, end in self._parts:
            if marker in markers.FRAMES and end - start >= 13:
                frame = frame or (marker, start)
            elif marker == markers.EXIF and not orientation:
                if data.startswith(b"Exif", start + 4):
                    orientation = orientations.in_exif(data[start + 4 : end])
                elif follows_xmp and data.startswith(_XMP, start + 4):
                    xmp = data[start:end]
        if frame is None:
            raise DecodeError(f"{name} is a damaged JPEG: its header gives no image size.")
        self._coding, self._frame_at = frame
        self._body_at = self._parts[-1][2]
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
        if not self.may_reduce or self._coding in markers.LOSSLESS:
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

    def decode(self, reduction: int, needed: Window) -> tuple[NDArray[np.uint8], int, int]:
        """The upright image at 1/reduction of its size, or a part that has at least what is `needed`.

        Also returns how far right and down the picture moved, in pixels of the full size.
        """
        transposed, across, down = pixels.ORIENTATIONS[self.orientation]
        (height, width, _), (left, top, right, bottom) = self.shape, needed
        if across:
            left, right = width - right, width - left
        if down:
            top, bottom = height - bottom, height - top
        stored = (top, left, bottom, right) if transposed else (left, top, right, bottom)
        image, x, y = self._decode_part(reduction, stored) or (self._decode_whole(reduction), 0, 0)
        if self.orientation == 1:
            return image, -x, -y
        image, (x, y) = pixels.upright(image, self.orientation), (y, x) if transposed else (x, y)
        rows, columns, _ = image.shape
        # After a flip, what was decoded last comes first.
        return image, x + columns * reduction - width if across else -x, y + rows * reduction - height if down else -y

    def _decode_part(self, reduction: int, needed: Window) -> tuple[NDArray[np.uint8], int, int] | None:
        """Only the MCUs that are needed, and where they begin. None where that would not gain, or cannot be done."""
        data, height, width, (left, top, right, bottom) = self._data, self._height, self._width, needed
        if not (self._indexes and self._indexes.splices and self._coding in markers.SEQUENTIAL):
            return None
        if len(data) < _MIN_SPLICED_BYTES or (right - left) * (bottom - top) > _MAX_SPLICED_SHARE * height * width:
            return None
        if len(index := self._indexes.of(data, lambda: make_index(data, self._parts))) == len(NO_INDEX):
            return None
        mcu_height, mcu_width = index.item(seek_format.MCU_HEIGHT), index.item(seek_format.MCU_WIDTH)
        left, right = _in_mcus(left, right, width, mcu_width, reduction)
        top, bottom = _in_mcus(top, bottom, height, mcu_height, reduction)
        x, y = left * mcu_width, top * mcu_height
        size = min(bottom * mcu_height, height) - y, min(right * mcu_width, width) - x
        part = kernels.load("seek").splice(np.frombuffer(data, np.uint8), index, top, left, bottom, right, *size)
        try:
            return (self._run(part, *size, reduction), x, y) if len(part) else None
        except ValueError:  # a flaw in the header
            return None

    def _decode_whole(self, reduction: int) -> NDArray[np.uint8]:
        try:
            return self._run(self._data, *self.stored_size, reduction)
        except ValueError as error:
            return self._decode_irregular(reduction, error)

    def _decode_irregular(self, reduction: int, error: ValueError) -> NDArray[np.uint8]:
        if "subsampling" in str(error) or self._coding in markers.LOSSLESS:  # 4:1:0, or colours that it cannot convert
            image = Image.fromarray(self._decode_leniently(formats.lenient_jpeg))
            return with_channels(np.asarray(image.reduce(reduction)), self._channels)
        # Harmless flaws give the same messages as real damage. So never excuse a message: mend, and try again.
        for data in self._repaired():
            with contextlib.suppress(ValueError):
                return self._run(data, *self.stored_size, reduction)
        problem = "a damaged JPEG" if self._has_end() else "cut short"
        raise DecodeError(f"{self._name} is {problem} ({error}).") from error

    def _decode_leniently(self, decoder: Callable[[bytes, str], Array]) -> Array:
        """For files that the strict decoder does not take. Looking for damage takes two more decodes, so once."""
        if not self._has_end():
            raise DecodeError(f"{self._name} is cut short: it has no end marker.")
        image = decoder(self._data, self._name)

        def look_for_damage() -> Array:
            progressive, decode = self._coding == markers.PROGRESSIVE, lambda data: decoder(data, self._name)
            if cause := jpeg_scans.damage(self._data, self._body_at, progressive, image, decode):
                raise DecodeError(f"{self._name} is a damaged JPEG ({cause}).")
            return NO_INDEX

        if self._coding < markers.FIRST_ARITHMETIC:
            _ = self._indexes.of(self._data, look_for_damage, _IS_SOUND) if self._indexes else look_for_damage()
        return image

    def _has_end(self) -> bool:
        return self._data.find(END, self._body_at) >= 0

    def _repaired(self) -> Iterator[bytes]:
        """The file with a tidy header, and without zero padding at the end of its data."""
        header = [START]
        for marker, start, end in self._parts:
            part = self._data[start:end]
            if marker == markers.JFIF and part[4:9] == b"JFIF\0":
                header.append(part[:9] + b"\1" + part[10:])  # a known version
            elif marker == markers.SCAN and self._coding in markers.SEQUENTIAL:
                header.append(part[:-3] + b"\0\x3f\0")  # some phones write zeros for these unused fields
            elif marker < markers.JFIF or marker == markers.ADOBE:
                header.append(part)
        body, end_marker, _ = self._data[self._body_at :].partition(END)
        if end_marker or self._coding in markers.SEQUENTIAL:  # a progressive file may lack whole scans
            bare = body.rstrip(b"\xff").rstrip(b"\0")
            for length in range(len(bare), min(len(bare) + 3, len(body)) + 1):  # the last zeros may be data
                yield b"".join([*header, body[:length], END])

    def _run(self, data: bytes | Array, height: int, width: int, reduction: int) -> NDArray[np.uint8]:
        height, width = (-(-height // reduction), -(-width // reduction)) if reduction > 1 else (0, 0)
        colours = "RGB" if self._channels == 3 else "GRAY"
        image: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width)
        return image


def _in_mcus(start: int, end: int, length: int, mcu: int, reduction: int) -> tuple[int, int]:
    """The MCUs along one axis that give these pixels the values that they have in the whole picture."""
    # Colour that is stored more coarsely is interpolated from its neighbours. A reduced pixel may straddle the ends.
    margin = reduction - 1 + (2 * reduction if mcu > 8 else 0)
    start, end = min(start - margin, length - _MIN_SPLICED_SIDE), end + margin
    start = max(start, 0) // mcu
    return start, -(-min(max(end, start * mcu + _MIN_SPLICED_SIDE), length) // mcu)

"""Files that Pillow cannot read, or would cut down to 8 bits. Each reader gives None for a file that is not its own."""

import io
import re
import struct

import cv2
import numpy as np

from runflat.transforms.codecs import formats
from runflat.transforms.codecs.raster import Raster
from runflat.transforms.errors import DecodeError

_JP2, _CODESTREAM = b"\0\0\0\x0cjP  \r\n\x87\n", b"\xff\x4f\xff\x51"
_JP2_ALPHA = re.compile(rb"cdef..(?:.{6}){0,3}..\0[\x01\x02]", re.DOTALL)
_JP2_PALETTE_OR_CMYK = re.compile(rb"pclr|colr\x01..\0\0\0\x0c", re.DOTALL)
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PNM = re.compile(rb"P([2356])" + (_GAP + rb"(\d{1,10})") * 3 + rb"\s")
_PFM = re.compile(rb"PF\s+(?P<width>\d{1,10})\s+(?P<height>\d{1,10})\s")
_RADIANCE = re.compile(rb"#\?(?:RADIANCE|RGBE)\n(?:.+\n)+\n-Y (?P<height>\d{1,10}) \+X (?P<width>\d{1,10})\n")
_HEADER_BYTES = 1 << 16


def jpeg_2000(data: bytes, name: str, max_pixels: int) -> Raster | None:
    if not data.startswith((_JP2, _CODESTREAM)) or (at := _codestream_at(data)) < 0:
        return None
    import imagecodecs

    right, bottom, left, top, bands, depth = struct.unpack_from(">4I16xHB", data, at + 8)
    bits = (depth & 0x7F) + 1  # the highest bit is for a sign
    boxes = data[:at]
    # As in satellite images, a second or fourth channel is a band unless the file says that it is alpha.
    has_alpha = bands in (2, 4) and bool(_JP2_ALPHA.search(boxes))
    if (depth == 7 and bands - has_alpha in (1, 3)) or _JP2_PALETTE_OR_CMYK.search(boxes):
        return None
    formats.check_size(name, bottom - top, right - left, max_pixels, bands)
    return Raster.of(imagecodecs.jpeg2k_decode(data, planar=False), 2**bits - 1, has_alpha=has_alpha)


def _codestream_at(data: bytes) -> int:
    return 0 if data.startswith(_CODESTREAM) else data.find(_CODESTREAM, data.find(b"jp2c"))


def avif(data: bytes, name: str, max_pixels: int) -> Raster | None:
    if data[4:8] != b"ftyp" or (at := data.find(b"av1C", 0, _HEADER_BYTES)) < 0 or not data[at + 6] & 0x40:
        return None
    if (header := formats.open_image(data)) is None:
        return None
    import imagecodecs

    formats.check_size(name, header.height, header.width, max_pixels)
    bits = 12 if data[at + 6] & 0x20 else 10
    return Raster.of(imagecodecs.avif_decode(data, index=0), 2**bits - 1, formats.orientation_of(header))


def heif(data: bytes, name: str, max_pixels: int) -> Raster | None:
    if data[4:8] != b"ftyp" or data[8:12] not in _HEIF_BRANDS or re.search(rb"avi[fs]", data[: data[3]]):
        return None
    try:
        import pillow_heif
    except ImportError:
        raise DecodeError(f'{name} is a HEIC image. To read it, run pip install "runflat[heic]".') from None

    file = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    width, height = file.size
    formats.check_size(name, height, width, max_pixels)
    # The decoder turns the image itself. Rows may be padded.
    raster = Raster.of(np.array(np.asarray(file)[:, : file.size[0]]), 2 ** file.info["bit_depth"] - 1)
    return raster.unmultiplied() if file.premultiplied_alpha else raster


def pnm_header(data: bytes) -> re.Match[bytes] | None:
    """Of a PGM or PPM of more than 8 bits."""
    header = _PNM.match(data, 0, _HEADER_BYTES)
    return header if header and 255 < int(header[4]) <= 65535 else None


def pnm(data: bytes, name: str, max_pixels: int) -> Raster | None:
    if not (header := pnm_header(data)):
        return None
    kind, width, height, white = map(int, header.groups())
    shape = height, width, 3 if kind in (3, 6) else 1
    formats.check_size(name, height, width, max_pixels)
    if kind > 3:
        return _binary(data, header.end(), shape, white)
    numbers = re.sub(rb"#[^\r\n]*", b"", data[header.end() :]).split()[: height * width * shape[2]]
    return Raster.of(np.array(list(map(int, numbers)), np.uint16).reshape(shape), white)


def pam(data: bytes, name: str, max_pixels: int) -> Raster | None:
    if not data.startswith(b"P7\n") or (end := data.find(b"\nENDHDR\n", 0, _HEADER_BYTES)) < 0:
        return None
    fields = dict(re.findall(rb"(?m)^([A-Z]+)[ \t]+(\S+)", data[:end]))
    height, width, bands, white = (int(fields[key]) for key in (b"HEIGHT", b"WIDTH", b"DEPTH", b"MAXVAL"))
    formats.check_size(name, height, width, max_pixels, bands)
    raster = _binary(data, end + len(b"\nENDHDR\n"), (height, width, bands), white)
    return raster._replace(has_alpha=bands > 1 and fields.get(b"TUPLTYPE", b"").endswith(b"_ALPHA"))


def _binary(data: bytes, start: int, shape: tuple[int, int, int], white: int) -> Raster:
    if min(*shape, white) < 1:
        raise ValueError("its header has a number below 1")
    dtype = np.dtype(">u2" if white > 255 else "u1")
    if start + shape[0] * shape[1] * shape[2] * dtype.itemsize > len(data):
        raise ValueError("its pixels are truncated")
    return Raster.of(np.ndarray(shape, dtype, data, start).copy(), white)


def float_colour(data: bytes, name: str, max_pixels: int) -> Raster | None:
    """PFM and Radiance HDR."""
    if not (header := _PFM.match(data, 0, _HEADER_BYTES) or _RADIANCE.match(data, 0, _HEADER_BYTES)):
        return None
    formats.check_size(name, int(header["height"]), int(header["width"]), max_pixels)
    if (image := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError("OpenCV cannot read it")
    return Raster.of(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))

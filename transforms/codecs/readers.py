"""Which reader takes which file, for every format but JPEG."""

from runflat.transforms.codecs import deep_files, formats, jpeg_xl, npy, plain_files, png, tiff
from runflat.transforms.codecs.pixels import ORIENTATIONS
from runflat.transforms.codecs.raster import Raster
from runflat.transforms.errors import DecodeError

_READERS = (
    deep_files.jpeg_2000,
    deep_files.avif,
    deep_files.heif,
    deep_files.pnm,
    deep_files.pam,
    deep_files.float_colour,
    jpeg_xl.read,
    npy.read_image,
)


def read(data: bytes, name: str, max_pixels: int, all_pages: bool = False, follows_xmp: bool = True) -> Raster:
    """The first frame as it is stored, at its own depth."""
    if (plain := plain_files.read(data, max_pixels)) is not None:
        return Raster.of(plain)
    with formats.decoding(name):
        if data.startswith(tiff.STARTS):
            return tiff.Tiff(data, name, all_pages, follows_xmp).read(max_pixels)
        for reader in _READERS:
            if raster := reader(data, name, max_pixels):
                return raster
        if data[8:12] == b"WEBP" and len(data) < 8 + int.from_bytes(data[4:8], "little"):
            raise DecodeError(f"{name} is cut short: it is smaller than its header says.")
        data = png.without_hints(data)
        if (image := formats.open_image(data)) is None:
            raise DecodeError(f"{name} {formats.describe_non_image(data)}.")
        formats.load(image, data, name, max_pixels)
        # Pillow has only 8 bits for colour, and misses the transparent value of grey that is not 8 bits deep.
        if image.format == "PNG" and (data[24] == 16 or (data[24] in (2, 4) and image.mode == "L")):
            return Raster.of(png.read_whole(data), orientation=formats.orientation_of(image, follows_xmp))
        return formats.from_pillow(image, follows_xmp)


def is_ordinary(data: bytes, name: str) -> bool:
    """Whether it is a PNG, BMP, WebP or PNM of 8 bits, with no transparency and no orientation."""
    if png.is_plain_and_opaque(data):
        return True
    with formats.decoding(name):
        image = formats.open_image(data)
    if image is None or image.format not in ("BMP", "WEBP", "PPM") or image.mode not in ("RGB", "L"):
        return False
    return formats.orientation_of(image) == 1 and not deep_files.pnm_header(data)


def upright_size(data: bytes, name: str) -> tuple[int, int]:
    """From the header, where that tells all."""
    with formats.decoding(name):
        if data.startswith(tiff.STARTS):
            file = tiff.Tiff(data, name, all_pages=False)
            size, orientation = file.size, file.orientation
        elif (image := formats.open_image(data)) is not None and not png.may_be_turned(data):
            size, orientation = (image.height, image.width), formats.orientation_of(image)
        else:
            raster = read(data, name, formats.MAX_PIXELS)
            size, orientation = raster.values.shape[:2], raster.orientation
    return (size[1], size[0]) if ORIENTATIONS[orientation][0] else size

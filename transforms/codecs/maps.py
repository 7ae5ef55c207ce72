"""Files of measurements, such as depth, whose values are kept as they are stored."""

from runflat.transforms.codecs import formats, jpeg, npy, pixels, readers
from runflat.transforms.codecs.jpeg_header import START
from runflat.transforms.codecs.pixels import Array


def read_map(data: bytes, name: str, max_pixels: int) -> Array:
    """Upright. One band gives H x W, and several H x W x C. A .npy file keeps its own shape."""
    if data.startswith(npy.START):
        return npy.read(data, name)
    if not data.startswith(START):
        raster = readers.read(data, name, max_pixels, all_pages=True)
        values = pixels.upright(raster.values, raster.orientation)
    else:
        header = jpeg.Jpeg(data, name, 0, None)
        formats.check_size(name, *header.shape[:2], max_pixels)
        if header.precision == 8:
            values = header.decode(1, (0, 0, header.shape[1], header.shape[0]))[0]
        else:
            values = pixels.upright(header.decode_deep().values, header.orientation)
    return values[:, :, 0] if values.shape[2] == 1 else values

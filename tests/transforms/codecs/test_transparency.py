import io
import struct

import imagecodecs
import numpy as np
import pytest
from pictures import difference, encoded, noise, photo, tiff_encoded, with_chunk
from PIL import Image

from runflat import transforms as T
from runflat.interop.paddle.image import load_image_bytes

PHOTO, GREY = photo(20, 28), photo(20, 28, 1)
ALPHA = noise(20, 28, 1)
RGBA, DEEP = np.dstack([PHOTO, ALPHA]), np.uint16(257)
PALETTE = Image.fromarray(PHOTO).quantize(16)
INDICES, COLOURS = np.asarray(PALETTE)[..., None], np.asarray(PALETTE.convert("RGB"))
MULTIPLIED = np.dstack([(PHOTO * (ALPHA / 255) * 257).round().astype(np.uint16), ALPHA * DEEP])


def laid(colours, alpha, background=255):
    return np.broadcast_to(colours * (alpha / 255) + np.array(background) * (1 - alpha / 255), PHOTO.shape)


def keyed(image):
    """A PNG in which the first pixel's colour is the transparent one, and its alpha."""
    key = image[0, 0].astype(">u2")
    return with_chunk(imagecodecs.png_encode(image), b"tRNS", key.tobytes()), (image != key).any(2, keepdims=True) * 255


# The file, its alpha and its colours.
FILES = {
    **{name: (encoded(RGBA, name), ALPHA, PHOTO) for name in ("PNG", "TIFF", "JPEG2000", "TGA")},
    "webp": (encoded(RGBA, "WEBP", lossless=True, exact=True), ALPHA, PHOTO),
    "avif": (imagecodecs.avif_encode(RGBA, level=100, speed=10), ALPHA, PHOTO),
    "jpeg xl": (imagecodecs.jpegxl_encode(RGBA, lossless=True, effort=1), ALPHA, PHOTO),
    "grey png": (encoded(np.dstack([GREY, ALPHA])), ALPHA, GREY),
    "deep png": (imagecodecs.png_encode(RGBA * DEEP), ALPHA, PHOTO),
    "deep grey png": (imagecodecs.png_encode(np.dstack([GREY, ALPHA]) * DEEP), ALPHA, GREY),
    "deep tiff": (tiff_encoded(RGBA * DEEP, photometric="rgb", extrasamples=["unassalpha"]), ALPHA, PHOTO),
    "palette": (encoded(PALETTE, transparency=bytes(range(0, 256, 16))), INDICES * 16, COLOURS),
    "gif": (encoded(PALETTE, "GIF", transparency=3), (INDICES != 3) * 255, COLOURS),
    "colour key": (*keyed(PHOTO), PHOTO),
    "grey key": (*keyed(GREY), GREY),
    "deep colour key": (*keyed(PHOTO * DEEP), PHOTO),
    "deep grey key": (*keyed(GREY * DEEP), GREY),
}


@pytest.mark.parametrize("kind", FILES)
def test_transparent_pixels_show_the_background(kind):
    data, alpha, colours = FILES[kind]
    assert np.abs(T.Decode()(data) - laid(colours, alpha)).max() <= 0.51
    assert np.abs(T.Decode(background=(0, 90, 200))(data) - laid(colours, alpha, (0, 90, 200))).max() <= 0.51
    assert np.array_equal(T.Decode(background=None)(data), laid(colours, 255))
    assert np.array_equal(T.Decode("all")(data), np.dstack([colours, alpha]))
    assert difference(T.Decode("L")(data)[..., 0], laid(colours, alpha) @ [0.299, 0.587, 0.114]) < 0.5
    kept = T.Decode(keep_depth=True, background=100)(data)
    assert np.abs(kept / (257 if "deep" in kind else 1) - laid(colours, alpha, 100)).max() <= 0.51


@pytest.mark.parametrize("kind", ["PNG", "grey png", "palette", "gif", "colour key", "grey key", "deep grey key"])
def test_an_image_that_pillow_opened_gets_the_same_background(kind):
    data = FILES[kind][0]
    assert np.array_equal(T.Decode()(Image.open(io.BytesIO(data))), T.Decode()(data))


@pytest.mark.parametrize(
    "values", [MULTIPLIED, (MULTIPLIED / 257).round().astype(np.uint8), MULTIPLIED / np.float32(65535)]
)
def test_colours_that_are_stored_multiplied_by_alpha_are_not_darkened_twice(values):
    data = tiff_encoded(values, photometric="rgb", extrasamples=["assocalpha"])
    assert difference(T.Decode()(data), laid(PHOTO, ALPHA)) < 0.6


def test_a_transparent_grey_of_two_bits():
    data = encoded(Image.fromarray(np.array([[0, 1, 2, 3]], np.uint8)).convert("P"), bits=2)
    header = with_chunk(data, b"IHDR", struct.pack(">IIBB3x", 4, 1, 2, 0))[33:58]
    grey = with_chunk(data[:8] + header + data[data.index(b"IDAT") - 4 :], b"tRNS", b"\0\1")
    assert T.Decode("L")(grey).ravel().tolist() == [0, 255, 170, 255]


def test_an_unused_fourth_byte_is_not_alpha():
    assert np.array_equal(T.Decode()(encoded(np.dstack([PHOTO, 0 * ALPHA]), "TGA")), PHOTO)


def test_a_broken_transparency_chunk_is_ignored():
    assert np.array_equal(T.Decode()(with_chunk(encoded(PHOTO), b"tRNS", b"\1")), PHOTO)


def test_paddles_helper_drops_alpha_as_opencv_does():
    assert np.array_equal(load_image_bytes(encoded(RGBA)), PHOTO[..., ::-1])


@pytest.mark.parametrize("background", [256, -1, (1, 2), "white", True, float("nan")])
def test_a_background_that_is_no_colour_is_refused(background):
    with pytest.raises(ValueError, match="background must be"):
        T.Decode(background=background)

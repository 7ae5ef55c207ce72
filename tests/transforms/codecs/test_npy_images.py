import io

import numpy as np
import pytest
from pictures import noise

from runflat import transforms as T

RGB = noise(20, 30, 3)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("array", [RGB, np.asfortranarray(RGB), (RGB * np.uint16(257)).astype(">u2"), RGB / 255])
def test_an_array_is_scaled_by_its_depth(array):
    np.testing.assert_array_equal(T.Decode()(npy(array)), RGB, strict=True)


def test_two_axes_are_grey_and_true_is_white():
    np.testing.assert_array_equal(T.Decode()(npy(RGB[..., 0])), RGB[..., [0, 0, 0]])
    np.testing.assert_array_equal(T.Decode()(npy(RGB > 99)), (RGB > 99) * 255)


def test_all_bands_keep_their_values():
    bands = noise(20, 30, 13).astype(np.int16) - 99
    np.testing.assert_array_equal(T.Decode("all", keep_depth=True)(npy(bands)), bands.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(RGB)[:-1], "damaged"),
        (npy(RGB.astype(object)), "damaged"),
        (npy(RGB.ravel()), "must be H x W"),
        (npy(RGB[:0]), "must be H x W"),
        (npy(RGB.astype(complex)), "must be H x W"),
        (npy(RGB.transpose(2, 0, 1)), "C x H x W"),
        (npy(noise(20, 30, 4)), "4 bands"),
        (npy(RGB.astype(np.float32)), "value_range"),
        (npy(noise(40, 30)), "above the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_array_that_is_no_such_image_is_refused(data, message):
    with pytest.raises(T.DecodeError, match=message):
        T.Decode(max_pixels=1000)(data)

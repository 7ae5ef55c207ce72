"""Rendering picks a path by size, layout and dtype. Each must give what plain numpy gives."""

import numpy as np
import pytest

from runflat import transforms as T

SHAPES = [(1, 1), (1, 9000), (9000, 1), (5, 7), (32, 32), (301, 403)]
pytestmark = [
    pytest.mark.parametrize("size", SHAPES, ids=str),
    pytest.mark.parametrize("channels", [1, 3, 4]),
    pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"]),
]


@pytest.fixture
def image(size, channels, dtype):
    values = np.random.default_rng(0).random((*size, channels))
    return (values * 255 if dtype == "uint8" else values).astype(dtype)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("normalized", [False, True])
def test_padding_and_normalizing(image, channels, planar, normalized):
    mean, std = np.linspace(0.3, 0.6, channels), np.linspace(0.2, 0.4, channels)
    if image.dtype.kind == "f":
        image[-1, -1, -1] = np.nan  # it must not reach the other channels
    steps, expected = [T.Pad((1, 2, 3, 0), fill=1)], np.pad(image, [(2, 0), (1, 3), (0, 0)], constant_values=1)
    if normalized:
        steps.append(T.Normalize(mean, std))
        expected = (expected / (255 if image.dtype == np.uint8 else 1) - mean) / std
    if planar:
        steps.append(T.ToCHW())
        expected = expected.transpose(2, 0, 1)
    np.testing.assert_allclose(T.Compose(steps)(image), expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_padding_by_mirroring(image, mode):
    expected = np.pad(image, [(2, 11), (9, 3), (0, 0)], mode)
    np.testing.assert_array_equal(T.Pad((9, 2, 3, 11), padding_mode=mode)(image), expected)


@pytest.mark.parametrize("target", [(1, 1), (1, 6), (6, 1), (3, 3), (410, 290)], ids=str)
def test_nearest(image, size, target):
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(size, target, strict=True))
    np.testing.assert_array_equal(T.Resize(target, "nearest")(image), image[rows][:, columns])


def test_a_result_is_the_callers_own(image, size):
    mirrored = T.RandomCrop(size, padding=2, padding_mode="reflect")
    for step in (mirrored, T.Pad(0), T.Letterbox(4), T.GaussianBlur(3), T.RandomErasing(1), T.RandAugment()):
        if (image.dtype == np.uint8 and image.shape[2] < 4) or not isinstance(step, T.RandAugment):
            for result in (step(image), step({"image": image})["image"]):
                assert result.flags.carray
                assert not np.may_share_memory(result, image)

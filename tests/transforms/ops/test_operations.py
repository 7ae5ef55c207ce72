"""Each transform against Pillow or numpy, and the distributions of the random ones."""

from collections import Counter

import numpy as np
import pytest
from pictures import difference, noise, photo, through_loader
from PIL import Image

from runflat import transforms as T

IMAGE = noise(37, 52, 3)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def coordinates(height, width):
    """An image whose pixels say where they came from."""
    return np.dstack(np.indices((height, width))).astype(np.float32)


def draws(step, image, count):
    return through_loader([image] * count, step)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_resize_agrees_with_pillow(interpolation):
    image, method = photo(37, 53), Image.Resampling[interpolation.upper()]
    for size in [(11, 17), (81, 99), (37, 21), (91, 9), (1, 1)]:
        expected = Image.fromarray(image).resize(size[::-1], method)
        assert difference(T.Resize(size, interpolation)(image), expected) <= 0.4 * (interpolation != "nearest"), size


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_resize_keeps_the_dtype_and_treats_channels_alike(dtype, channels):
    image = noise(37, 52, channels)
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, 2, 0)]
    for size in [(12, 19), (60, 70)]:
        result = T.Compose([T.Layout("HWC"), T.Resize(size)])(image.astype(dtype))
        assert result.dtype == dtype
        expected = np.dstack([plane.resize(size[::-1], Image.Resampling.BILINEAR) for plane in planes])
        assert np.abs(result - expected).max() <= 1


@pytest.mark.parametrize(
    ("shape", "step", "expected"),
    [
        ((375, 500), T.Resize(256), (256, 341)),
        ((500, 333), T.Resize([256]), (384, 256)),
        ((100, 100), T.Resize(30), (30, 30)),
        ((100, 300), T.Resize(50, max_size=100), (33, 100)),
        ((1, 300), T.Resize(5, max_size=10), (1, 10)),
    ],
)
def test_one_size_sets_the_short_side(shape, step, expected):
    assert step(noise(*shape)).shape == expected


def test_center_crop_rounds_as_torchvision_does():
    assert np.array_equal(T.CenterCrop((10, 21))(IMAGE), IMAGE[14:24, 16:37])
    assert np.array_equal(T.CenterCrop((12, 19))(IMAGE), IMAGE[12:24, 16:35])


def test_center_crop_pads_a_smaller_image_with_zeros():
    assert np.array_equal(T.CenterCrop((40, 10))(IMAGE), np.pad(IMAGE[:, 21:31], ((1, 2), (0, 0), (0, 0))))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("padding", "widths"), [(3, ((3, 3), (3, 3))), ((1, 2), ((2, 2), (1, 1))), ((1, 2, 3, 4), ((2, 4), (1, 3)))]
)
def test_padding_agrees_with_numpy(mode, padding, widths):
    expected = np.pad(IMAGE, (*widths, (0, 0)), mode)
    assert np.array_equal(T.RandomCrop(expected.shape[:2], padding, padding_mode=mode)(IMAGE), expected)


def test_a_fill_is_in_the_units_of_its_own_step():
    pad, normalize = T.RandomCrop((39, 54), 1, fill=(1, 2, 3)), T.Normalize(MEAN, STD)
    assert T.Compose([normalize, pad, T.ToCHW()])(IMAGE)[:, 0, 0].tolist() == [1, 2, 3]
    assert np.allclose(T.Compose([pad, normalize])(IMAGE)[0, 0], (np.array([1, 2, 3]) / 255 - MEAN) / STD)


@pytest.mark.parametrize("fill", [-1, 256, 0.5, float("nan")])
def test_a_fill_that_the_dtype_cannot_hold_is_refused(fill):
    with pytest.raises(ValueError, match=r"fill .* uint8"):
        T.RandomCrop(8, 1, fill=fill)(IMAGE)


def test_a_crop_larger_than_the_image_says_what_to_do():
    with pytest.raises(ValueError, match=r"40 x 40 from an image of 37 x 52.*pad_if_needed=True"):
        T.RandomCrop(40)(IMAGE)


@pytest.mark.parametrize(
    "image", [IMAGE, IMAGE[:, :, 0], IMAGE[:, :1], IMAGE[:1], noise(9, 8, 6), IMAGE > 99, IMAGE.astype(int)]
)
def test_flips_and_layout_agree_with_numpy(image):
    for step, expected in [
        (T.RandomHorizontalFlip(1), image[:, ::-1]),
        (T.RandomVerticalFlip(1), image[::-1]),
        (T.RandomHorizontalFlip(0), image),
        (T.ToCHW(), np.atleast_3d(image).transpose(2, 0, 1)),
    ]:
        np.testing.assert_array_equal(T.Compose([T.Layout("HWC"), step])(image), expected, strict=True)


@pytest.mark.parametrize("image", [IMAGE, IMAGE * np.uint16(257), IMAGE / np.float32(255), IMAGE / 255])
def test_normalize_agrees_with_numpy_in_either_layout(image):
    normalize = T.Normalize(MEAN, STD)
    for rows, columns in [(37, 52), (1, 52), (37, 1), (2, 2), (4, 1), (1, 1)]:
        part, expected = image[:rows, :columns], ((IMAGE[:rows, :columns] / 255 - MEAN) / STD).astype(np.float32)
        planes = [T.Compose(steps)(part) for steps in ([normalize, T.ToCHW()], [T.ToCHW(), normalize])]
        for result in (normalize(part), *(each.transpose(1, 2, 0) for each in planes)):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_an_array_with_its_channels_first_is_recognised(channels):
    image, mean = noise(channels, 20, 30), np.linspace(0.1, 0.4, channels)
    assert np.allclose(T.Normalize(mean, 1)(image), image / 255 - mean[:, None, None], atol=1e-6)
    with pytest.raises(TypeError, match="channels last, but got an image with its channels first"):
        T.Resize(8)(image)


def test_normalize_refuses_an_image_whose_scale_is_wrong_or_unknown():
    floats = IMAGE.astype(np.float32)
    with pytest.raises(ValueError, match=r"reaches 255\. Divide it by 255"):
        T.Normalize(MEAN, STD)(floats)
    floats[0, 0] = np.nan
    with pytest.raises(ValueError, match="reaches 255"):
        T.Normalize(MEAN, STD)(floats)
    with pytest.raises(TypeError, match="the image is int64"):
        T.Normalize(MEAN, STD)(IMAGE.astype(np.int64))
    with pytest.raises(ValueError, match="mean has 3 values, but the image has 4 channels"):
        T.Normalize(MEAN, STD)(noise(8, 8, 4))


@pytest.mark.parametrize("p", [0.2, 0.5])
def test_flips_come_with_their_probability_and_independently(p):
    results = draws([T.RandomHorizontalFlip(p), T.RandomVerticalFlip(p)], coordinates(2, 2), 1000)
    down, across = np.array(results)[:, 0, 0].T
    assert (down.mean(), across.mean(), (down * across).mean()) == pytest.approx((p, p, p * p), abs=0.045)


def test_random_crop_takes_every_position_equally_often():
    corners = Counter(tuple(image[0, 0]) for image in draws(T.RandomCrop(5), coordinates(7, 8), 1200))
    assert set(corners) == set(np.ndindex(3, 4))
    assert all(70 < count < 130 for count in corners.values())


def test_random_resized_crop_is_uniform_in_area_log_ratio_and_place():
    step = T.RandomResizedCrop(100, (0.1, 0.4), (0.5, 2), "nearest")
    results = draws(step, coordinates(100, 100).astype(np.uint8), 1000)
    first, last = (np.array([image[at, at] for image in results], float) for at in (0, -1))
    sides = last - first + 1
    area, ratio = sides.prod(1) / 10_000, np.log2(sides[:, 1] / sides[:, 0])
    for share in [(area - 0.1) / 0.3, (ratio + 1) / 2, *(first / (100 - sides)).T]:
        assert np.abs(np.sort(share) - np.linspace(0, 1, 1000)).max() < 0.06


def test_random_resized_crop_falls_back_to_the_middle_of_a_strip():
    strip = noise(6, 600, 3)
    assert np.array_equal(T.RandomResizedCrop((6, 8), (0.9, 1))(strip), strip[:, 296:304])
    assert np.array_equal(T.RandomResizedCrop((8, 6), (0.9, 1))(strip.swapaxes(0, 1)), strip.swapaxes(0, 1)[296:304])


def test_random_resized_crop_agrees_with_pillow():
    step, image = T.RandomResizedCrop(20, (0.3, 0.9)), noise(60, 60, 3)
    boxes = draws(T.RandomResizedCrop(60, (0.3, 0.9), interpolation="nearest"), coordinates(60, 60), 10)
    for result, box in zip(draws(step, image, 10), boxes, strict=True):
        crop = Image.fromarray(image).crop(tuple(map(int, (*box[0, 0, ::-1], *box[-1, -1, ::-1] + 1))))
        assert difference(result, crop.resize((20, 20), Image.Resampling.BILINEAR)) < 0.4

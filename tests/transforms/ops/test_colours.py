"""Colour steps, blur, erasing and the policies, against Pillow and numpy."""

import colorsys

import numpy as np
import pytest
from painting import painted
from pictures import difference, noise, photo
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from runflat import transforms as T
from runflat.transforms.render import tones

ANY_DEPTH = [
    T.ColorJitter(0.4, 0.4, 0.4, 0.2),
    T.RandomPhotometricDistort(p=1),
    T.RandomGrayscale(1),
    T.GaussianBlur(5),
    T.RandomErasing(1),
]
POLICIES = [T.RandAugment(4), T.RandAugment(8, operations="timm", magnitude_std=0.5), T.TrivialAugmentWide()]
ENHANCERS = {"brightness": "Brightness", "contrast": "Contrast", "saturation": "Color", "sharpness": "Sharpness"}


def seeded(step, sample, seed=0):
    np.random.seed(seed)
    return step(sample)


@pytest.mark.parametrize("name", ENHANCERS)
@pytest.mark.parametrize("factor", [0, 0.6, 1.8])
def test_blends_match_pillow(name, factor):
    expected = getattr(ImageEnhance, ENHANCERS[name])(Image.fromarray(photo())).enhance(factor)
    assert difference(getattr(tones, name)(photo(), factor), expected) <= 1  # Pillow rounds the mean grey first


@pytest.mark.parametrize("name", ENHANCERS)
def test_factor_of_one_changes_nothing(name):
    assert np.array_equal(getattr(tones, name)(photo(), 1), photo())


@pytest.mark.parametrize(
    ("name", "amount"), [("posterize", [3]), ("solarize", [100]), ("autocontrast", []), ("equalize", [])]
)
@pytest.mark.parametrize("image", [photo(), np.full((30, 30, 3), 77, np.uint8)], ids=["photo", "blank"])
def test_tables_match_pillow(name, amount, image):
    expected = getattr(ImageOps, name)(Image.fromarray(image), *amount)
    assert difference(getattr(tones, name)(image, *amount), expected) < 0.05


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0.001, 0.3])
def test_hue_turns_the_colour_wheel(turns):
    image = noise(20, 20, 3)
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).astype(float)]
    expected = np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv], image.shape)
    assert np.abs(T.ColorJitter(hue=(turns, turns))(image) - expected).max() < 0.501


def test_grey_matches_pillow_and_keeps_three_channels():
    assert difference(T.RandomGrayscale(1)(photo()), Image.fromarray(photo()).convert("L").convert("RGB")) < 0.1


def test_blur_spreads_a_point_across_and_down():
    image = np.zeros((11, 11), np.float32)
    image[5, 5] = 1
    weights = np.outer(*(np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * 1.5**2)) for reach in (1, 3)))
    expected = np.pad(weights / weights.sum(), [(4, 4), (2, 2)])
    np.testing.assert_allclose(T.GaussianBlur((7, 3), 1.5)(image), expected, atol=1e-6)


def test_erasing_paints_one_rectangle_in_either_layout():
    step, image = T.RandomErasing(1, (0.2, 0.2), (2, 2), (1, 2, 3)), np.zeros((50, 80, 3), np.uint8)
    result = seeded(step, image)
    rows, columns = np.nonzero((result == (1, 2, 3)).all(2))
    assert (np.ptp(rows) + 1, np.ptp(columns) + 1, len(rows)) == (40, 20, 800)
    assert np.array_equal(seeded(step, image.transpose(2, 0, 1)), result.transpose(2, 0, 1))


@pytest.mark.parametrize(("dtype", "spread"), [("uint8", 74), ("uint16", 18918), ("float32", 1)])
def test_erasing_noise_suits_the_depth(dtype, spread):
    result = seeded(T.RandomErasing(1, (0.2, 0.3), value="random"), np.zeros((60, 60, 3), dtype))
    assert result[result != 0].std() == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize("step", ANY_DEPTH, ids=repr)
@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float32", 1), ("float64", 1)])
def test_deeper_images_change_alike(step, dtype, white):
    result = seeded(step, (photo() * (white / 255)).astype(dtype))
    assert result.dtype == dtype
    assert difference(result * (255 / white), seeded(step, photo())) < 2  # four changes, each rounded down


@pytest.mark.parametrize("step", ANY_DEPTH + POLICIES, ids=repr)
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 1), (20, 30, 3), (1, 1, 3), (2, 9), (9, 1, 3)], ids=str)
def test_form_is_kept_and_the_input_is_unchanged(step, shape):
    image = noise(*shape)
    for seed in range(30 if step in POLICIES else 3):
        result = seeded(step, image, seed)
        assert (result.shape, result.dtype) == (shape, np.uint8)
        assert not np.shares_memory(result, image)
    assert np.array_equal(image, noise(*shape))


@pytest.mark.parametrize("step", ANY_DEPTH, ids=repr)
def test_labels_are_left_alone(step):
    np.testing.assert_equal(step(painted(3)) | {"image": None}, painted(3) | {"image": None})


@pytest.mark.parametrize(
    ("step", "image", "message"),
    [
        (T.ColorJitter(0.4), noise(9, 9, 4), "4 channels"),
        (T.ColorJitter(0.4), photo().astype(np.float32), "floats from 0 to 1"),
        (T.RandomGrayscale(1), photo().astype(np.int32), "int32"),
        (T.RandomSolarize(128, p=0), photo() / 255, "white is 1"),
        (T.RandAugment(), photo().astype(np.uint16), "needs a uint8 image"),
        (T.RandomErasing(1, value=300), photo(), "cannot hold"),
    ],
)
def test_unsuitable_images_are_explained(step, image, message):
    with pytest.raises((TypeError, ValueError), match=message):
        seeded(step, image)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.ColorJitter(brightness=-1), "brightness"),
        (lambda: T.ColorJitter(contrast=(2, 1)), "contrast"),
        (lambda: T.ColorJitter(hue=0.6), "hue"),
        (lambda: T.RandomPhotometricDistort(p=2), "p must"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(3, 0), "sigma"),
        (lambda: T.RandomErasing(value="noise"), "value"),
        (lambda: T.RandomErasing(scale=(0.5, 2)), "scale"),
        (lambda: T.RandAugment(magnitude=31), "magnitude"),
        (lambda: T.RandAugment(magnitude=11, operations="timm"), "from 0 to 10"),
        (lambda: T.RandAugment(operations="keras"), "operations"),
        (lambda: T.RandAugment(magnitude_std=-1), "magnitude_std"),
        (lambda: T.RandomSolarize(-1), "threshold"),
        (lambda: T.RandAugment(1.5), "num_ops"),
        (lambda: T.TrivialAugmentWide(1), "num_magnitude_bins"),
        (lambda: T.TrivialAugmentWide(interpolation="lanczos"), "interpolation"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535), np.float32(1)])
def test_solarizing_inverts_the_bright_values_at_any_depth(white):
    image = (photo() * (white / 255)).round(6).astype(white.dtype)
    result = T.RandomSolarize(white / 2, p=1)(image)
    assert result.dtype == image.dtype
    assert difference(result / white * 255, ImageOps.solarize(Image.fromarray(photo()), 128)) < 0.01


@pytest.mark.parametrize("radius", [0.1, 0.7, 2.0])
def test_a_blur_without_a_kernel_size_is_pillows_of_that_radius(radius):
    expected = Image.fromarray(photo()).filter(ImageFilter.GaussianBlur(radius))
    assert difference(T.GaussianBlur(sigma=radius)(photo()), expected) < 1  # Pillow approximates it with boxes


@pytest.mark.slow  # it may have to compile the kernel
def test_bicubic_shifts_and_shears_of_uint8_are_those_of_floats():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        image = noise(*rng.integers(1, 40, 2), rng.integers(1, 5))[::-1]
        moves = [{"shear": 80}, {"shear": (0, 0, -80, 80)}, {"translate": (1, 0)}, {"translate": (0, 1)}]
        step = T.RandomAffine(0, interpolation="bicubic", fill=77, **moves[seed % 4])
        expected = seeded(step, image.astype(np.float32), seed).clip(0, 255)
        assert np.abs(seeded(step, image, seed) - expected).max() < 0.6, seed

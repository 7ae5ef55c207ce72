"""Colour steps, blur, erasing, policies and mixing give what torchvision gives."""

import numpy as np
import pytest
import torch
from comparing import array_of, assert_same_distribution, by_torchvision, tensor_of
from pictures import difference, noise, photo
from torchvision.transforms import InterpolationMode, v2

from runflat import transforms as T
from runflat.transforms.ops import policies

IMAGES = {
    "photo": photo(66, 90),
    "noise": noise(66, 90, 3),
    "grey": photo(66, 90, 1),
    "float": photo(66, 90) / np.float32(255),
}
OPERATIONS = {
    "identity": "Identity",
    "shear_x": "ShearX",
    "shear_y": "ShearY",
    "shift_x": "TranslateX",
    "shift_y": "TranslateY",
    "rotate": "Rotate",
    "brightness": "Brightness",
    "saturation": "Color",
    "contrast": "Contrast",
    "sharpness": "Sharpness",
    "posterize": "Posterize",
    "solarize": "Solarize",
    "autocontrast": "AutoContrast",
    "equalize": "Equalize",
}


def summary(image):
    pixels = image.astype(float)
    edges = np.abs(np.diff(pixels, axis=1)).mean()
    return [*pixels.mean((0, 1)), *pixels.std((0, 1)), edges, np.ptp(pixels, axis=2).mean(), *pixels[5, 7]]


@pytest.mark.parametrize("kind", IMAGES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("ColorJitter", {key: (by, by)}) for key in ("brightness", "contrast", "saturation") for by in (0, 0.6, 1.7)),
        *(("ColorJitter", {"hue": (by, by)}) for by in (-0.5, -0.2, -0.03, 0.001, 0.05, 0.31)),
        ("RandomGrayscale", {"p": 1}),
        ("GaussianBlur", {"kernel_size": 5, "sigma": 1.2}),
        ("GaussianBlur", {"kernel_size": (3, 9), "sigma": 2.0}),
        ("GaussianBlur", {"kernel_size": 23, "sigma": 0.4}),
    ],
    ids=str,
)
def test_fixed_changes_agree(name, options, kind):
    image = IMAGES[kind]
    ours, theirs = getattr(T, name)(**options)(image), by_torchvision(getattr(v2, name)(**options), image)
    assert ours.dtype == theirs.dtype
    # torchvision rounds grey down, and we to the nearest level, as Pillow does. With no contrast, that is every pixel.
    assert difference(ours, theirs) <= (1e-4 if kind == "float" else 1)


@pytest.mark.parametrize("kind", IMAGES)
@pytest.mark.parametrize("threshold", [0, 100, 255])
def test_solarizing_agrees(kind, threshold):
    image, threshold = IMAGES[kind], threshold / 255 if kind == "float" else threshold
    assert np.array_equal(T.RandomSolarize(threshold, 1)(image), by_torchvision(v2.RandomSolarize(threshold, 1), image))


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_of_a_policy_agrees(name, operation, monkeypatch):
    """With one operation and three strengths there are few outcomes, and both must give the same ones."""
    options = {"num_magnitude_bins": 3, "interpolation": InterpolationMode.BILINEAR}
    options |= {"num_ops": 1, "magnitude": 1} if name == "RandAugment" else {}
    step, their_step = getattr(T, name)(**options), getattr(v2, name)(**options)
    assert len(policies._OPERATIONS) == len(their_step._AUGMENTATION_SPACE) == len(OPERATIONS)
    monkeypatch.setattr(policies, "_OPERATIONS", [operation])
    their_step._AUGMENTATION_SPACE = {OPERATIONS[operation]: their_step._AUGMENTATION_SPACE[OPERATIONS[operation]]}
    np.random.seed(0)
    torch.manual_seed(0)
    image = IMAGES["photo"]
    ours, theirs = [step(image) for _ in range(40)], [by_torchvision(their_step, image) for _ in range(40)]
    ours, theirs = ({each.tobytes(): each for each in results}.values() for results in (ours, theirs))
    distances = np.array([[difference(a, b) for a in ours] for b in theirs])
    assert distances.min(0).max() < 1
    assert distances.min(1).max() < 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ColorJitter", {"brightness": 0.4, "contrast": 0.4, "saturation": 1.4, "hue": 0.1}),
        ("RandomPhotometricDistort", {}),
        ("RandomPhotometricDistort", {"p": 0.9, "hue": (0, 0.3)}),
        ("RandomGrayscale", {"p": 0.3}),
        ("GaussianBlur", {"kernel_size": 7}),
        ("RandAugment", {}),
        ("RandAugment", {"num_ops": 3, "magnitude": 20}),
        ("TrivialAugmentWide", {}),
    ],
    ids=str,
)
def test_random_changes_agree_in_distribution(name, options):
    image, step, their_step = photo(40, 48), getattr(T, name)(**options), getattr(v2, name)(**options)
    slack = 1 if name == "RandomGrayscale" else 0.25  # in levels; see above for grey
    assert_same_distribution(
        lambda: summary(step(image)), lambda: summary(by_torchvision(their_step, image)), 1000, slack
    )


@pytest.mark.parametrize("options", [{}, {"p": 1, "scale": (0.1, 0.6), "ratio": (1.5, 4), "value": (1, 2, 3)}], ids=str)
def test_erasing_agrees_in_distribution(options):
    image = np.full((40, 60, 3), 255, np.uint8)

    def hole(result):
        rows, columns = np.nonzero(result[..., 0] < 255)
        top, left = (rows.min(), columns.min()) if len(rows) else (0, 0)
        return [top, left, len(set(rows)), len(set(columns)), *result[top, left]]

    step, their_step = T.RandomErasing(**options), v2.RandomErasing(**options)
    assert_same_distribution(lambda: hole(step(image)), lambda: hole(by_torchvision(their_step, image)))


def test_erasing_with_noise_agrees_on_floats():
    """On integers we draw from the whole range, where torchvision casts the same normal noise."""
    image, options = np.full((20, 30, 3), 9, np.float32), {"p": 1, "value": "random"}
    step, their_step = T.RandomErasing(**options), v2.RandomErasing(**options)
    assert_same_distribution(lambda: summary(step(image)), lambda: summary(by_torchvision(their_step, image)))


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("alpha", [0.3, 1.0])
def test_mixing_agrees_in_distribution(name, alpha):
    images = [np.full((24, 36, 3), level, np.float32) for level in (0, 1)]
    batch = torch.stack([tensor_of(image) for image in images])
    step, their_step = getattr(T, name)(alpha, 3), getattr(v2, name)(alpha=alpha, num_classes=3)

    def measured(image, label):
        assert image.mean() == pytest.approx(label[2], abs=1e-4)
        return [*label, image[:12].mean(), image[:, :9].mean(), image[0, 0, 0]]

    def ours():
        return measured(*step((images[0], 0), (images[1], 2)))

    def theirs():
        mixed, labels = their_step(batch, torch.tensor([0, 2]))
        return measured(array_of(mixed[0]), labels[0].numpy())

    assert_same_distribution(ours, theirs, slack=1e-4)

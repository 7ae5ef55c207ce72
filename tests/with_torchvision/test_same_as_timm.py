"""RandAugment with timm's operations, erasing and mixing give what timm gives."""

import random

import numpy as np
import pytest
import torch
from comparing import assert_same_distribution
from pictures import difference, photo
from PIL import Image
from timm.data import Mixup, auto_augment
from timm.data.random_erasing import RandomErasing

from runflat import DataLoader
from runflat import transforms as T
from runflat.transforms.ops import policies

FILL = 124, 116, 104
WARPS = {
    "shear_x": "ShearX",
    "shear_y": "ShearY",
    "shift_x": "TranslateXRel",
    "shift_y": "TranslateYRel",
    "rotate": "Rotate",
}
OPERATIONS = WARPS | {
    "brightness": "BrightnessIncreasing",
    "saturation": "ColorIncreasing",
    "contrast": "ContrastIncreasing",
    "sharpness": "SharpnessIncreasing",
    "posterize": "PosterizeIncreasing",
    "solarize": "SolarizeIncreasing",
    "solarize_add": "SolarizeAdd",
    "autocontrast": "AutoContrast",
    "equalize": "Equalize",
    "invert": "Invert",
}


@pytest.fixture(autouse=True)
def seed():
    random.seed(0)
    np.random.seed(0)


def test_the_operations_are_the_same_fifteen():
    assert sorted(policies._TIMM_OPERATIONS) == sorted(OPERATIONS)
    assert sorted(auto_augment._RAND_INCREASING_TRANSFORMS) == sorted(OPERATIONS.values())


@pytest.mark.parametrize("magnitude", [0, 2, 5, 8.6, 10])
@pytest.mark.parametrize(
    ("operation", "interpolation"),
    [*((name, "bicubic") for name in OPERATIONS), *((name, each) for name in WARPS for each in ("bilinear", "random"))],
)
def test_each_operation_agrees(operation, interpolation, magnitude, monkeypatch):
    """It is left out, or applied with either sign, and both must give the same few outcomes."""
    monkeypatch.setattr(policies, "_TIMM_OPERATIONS", [operation])
    step = T.RandAugment(1, magnitude, operations="timm", interpolation=interpolation, fill=FILL)
    options = {"img_mean": FILL}
    if interpolation != "random":
        options["interpolation"] = Image.Resampling[interpolation.upper()]
    their_step = auto_augment.AugmentOp(OPERATIONS[operation], magnitude=magnitude, hparams=options)
    image = photo(120, 160)
    ours, theirs = [step(image) for _ in range(60)], [np.array(their_step(Image.fromarray(image))) for _ in range(60)]
    ours, theirs = ({each.tobytes(): each for each in results}.values() for results in (ours, theirs))
    distances = np.array([[difference(a, b) for a in ours] for b in theirs])
    assert len(ours) == len(theirs)
    assert max(distances.min(0).max(), distances.min(1).max()) < 1


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ("rand-m9-mstd0.5-inc1", {"magnitude": 9, "magnitude_std": 0.5}),
        ("rand-m5-n4-mstd3-inc1", {"num_ops": 4, "magnitude": 5, "magnitude_std": 3}),
        ("rand-m8-n3-mstd101-inc1", {"num_ops": 3, "magnitude": 8, "magnitude_std": float("inf")}),
    ],
)
def test_the_policy_agrees_in_distribution(config, options):
    def summary(result):
        return [*np.mean(result, (0, 1)), *np.std(result, (0, 1)), difference(result, image)]

    image = photo(60, 80)
    step = T.RandAugment(**options, operations="timm", interpolation="random", fill=FILL)
    their_step = auto_augment.rand_augment_transform(config, {"img_mean": FILL})
    assert_same_distribution(
        lambda: summary(step(image)), lambda: summary(np.array(their_step(Image.fromarray(image)))), 3000, 0.25
    )


def test_erasing_agrees_with_the_pixel_mode():
    def hole(result):
        rows, columns = np.nonzero(result[0] != 9)
        if not len(rows):
            return [0] * 6
        return [rows.min(), columns.min(), len(set(rows)), len(set(columns)), *result[:2, rows[0], columns[0]]]

    image = np.full((3, 40, 60), 9, np.float32)
    step = T.RandomErasing(0.75, scale=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3), value="random")
    their_step = RandomErasing(0.75, mode="pixel")
    assert_same_distribution(lambda: hole(step(image)), lambda: hole(their_step(torch.tensor(image)).numpy()), 2000)


def test_mixing_agrees_in_distribution():
    images = np.stack([np.full((3, 24, 36), level, np.float32) for level in (0, 1)])
    labels = {"num_classes": 3, "label_smoothing": 0.1, "per_batch": True}
    steps, their_step = [T.MixUp(0.8, **labels), T.CutMix(1.0, **labels)], Mixup(0.8, 1.0, num_classes=3)
    dataset = [{"image": images[0], "label": 0}, {"image": images[1], "label": 2}]
    loader = DataLoader(dataset, 2, num_workers=0, seed=0, batch_transform=T.RandomChoice(steps))

    def measured(mixed, label):
        return [*label.ravel(), mixed[0, :, :12].mean(), mixed[1, :, :, :9].mean(), mixed[0].std()]

    def ours():
        [batch] = loader
        return measured(batch["image"], batch["label"])

    def theirs():
        return measured(*(each.numpy() for each in their_step(torch.tensor(images), torch.tensor([0, 2]))))

    assert_same_distribution(ours, theirs, slack=1e-4)

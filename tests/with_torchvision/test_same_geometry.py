"""Geometric steps put pixels and labels where torchvision puts them."""

import numpy as np
import pytest
from comparing import assert_same_distribution, by_torchvision
from painting import painted
from pictures import difference, photo
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from runflat import transforms as T

BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC


def both(name, options):
    pairs = {"keypoint_pairs": []} if name.endswith("Flip") else {}  # torchvision swaps no sides
    return getattr(T, name)(**options, **pairs), getattr(v2, name)(**options)


def cases(*rows):
    return pytest.mark.parametrize(("name", "options"), rows, ids=[f"{row[0]}{at}" for at, row in enumerate(rows)])


def assert_same_sample(ours, theirs, box_slack=1e-3):
    assert difference(ours["image"], theirs["image"]) < 1
    assert ours["labels"].tolist() == theirs["labels"].tolist()
    np.testing.assert_allclose(ours["boxes"], theirs["boxes"], atol=box_slack)
    shown = ours["keypoints"][..., 2] > 0  # we hide those that leave the image, and torchvision keeps them
    np.testing.assert_allclose(ours["keypoints"][shown][:, :2], theirs["keypoints"][shown], atol=box_slack)
    lost = theirs["keypoints"][~shown]
    assert ((lost < 0) | (lost >= ours["image"].shape[1::-1])).any(1).all()


def textured(height, width):
    return painted(3, height, width) | {"image": photo(height, width)}


def sanitized(step):
    return v2.Compose([step, v2.SanitizeBoundingBoxes()])


@pytest.mark.parametrize("size", [(96, 128), (121, 90)])
@cases(
    ("CenterCrop", {"size": (61, 70)}),
    ("CenterCrop", {"size": (141, 75)}),
    ("RandomHorizontalFlip", {"p": 1}),
    ("RandomVerticalFlip", {"p": 1}),
    ("Pad", {"padding": 5}),
    ("Pad", {"padding": [3, 8]}),
    ("Pad", {"padding": [1, 2, 3, 4]}),
    ("RandomAffine", {"degrees": (20, 20)}),
    ("RandomAffine", {"degrees": (-35, -35), "scale": (0.8, 0.8), "interpolation": BILINEAR}),
    ("RandomAffine", {"degrees": 0, "shear": (12, 12)}),
    ("RandomAffine", {"degrees": (10, 10), "shear": (12, 12, -7, -7), "center": (30, 50)}),
    ("RandomRotation", {"degrees": (25, 25)}),
    ("RandomRotation", {"degrees": (-15, -15), "center": (40, 30), "interpolation": BILINEAR}),
    ("RandomRotation", {"degrees": (180, 180)}),
)
def test_fixed_moves_agree(name, options, size):
    sample, (step, their_step) = textured(*size), both(name, options)
    ours, theirs = step(sample), by_torchvision(sanitized(their_step), sample)
    assert_same_sample(ours, theirs)
    for mask in ("mask", "masks"):
        assert difference(ours[mask] != theirs[mask], np.zeros_like(theirs[mask])) < 0.002


@pytest.mark.parametrize("size", [(96, 128), (121, 90)])
@cases(
    ("Resize", {"size": (50, 70)}),
    ("Resize", {"size": (200, 170), "interpolation": BICUBIC}),
    ("Resize", {"size": 64}),
    ("Resize", {"size": 80, "max_size": 100}),
    ("RandomShortestSize", {"min_size": [70]}),
    ("RandomShortestSize", {"min_size": [150], "max_size": 170}),
    ("RandomResizedCrop", {"size": (60, 80), "scale": (1, 1), "ratio": (2, 2)}),
)
def test_resizing_agrees(name, options, size):
    sample, (step, their_step) = textured(*size), both(name, options)
    ours = step(sample)
    assert_same_sample(ours, by_torchvision(sanitized(their_step), sample))
    # torchvision resizes masks with its "nearest", which lies up to a pixel off the image. Ours is "nearest-exact".
    exact = getattr(v2, name)(**options | {"interpolation": InterpolationMode.NEAREST_EXACT})
    assert (ours["mask"] != by_torchvision(exact, sample["mask"][..., None])[..., 0]).mean() < 0.002


@pytest.mark.parametrize("size", [(96, 128), (121, 90)])
@pytest.mark.parametrize("degrees", [17, -60, 135, 180])
def test_expanding_rotation_agrees(degrees, size):
    sample, (step, their_step) = textured(*size), both("RandomRotation", {"degrees": (degrees,) * 2, "expand": True})
    ours, theirs = step(sample), by_torchvision(their_step, sample)
    # torchvision centres the image on the new canvas, but pushes the labels into its corner, up to a pixel away.
    assert_same_sample(ours, theirs, box_slack=1)
    assert (ours["mask"] != theirs["mask"]).mean() < 0.002


def test_expanding_quarter_turn_is_exact():
    image = photo(41, 60)
    assert np.array_equal(T.RandomRotation((90, 90), expand=True)(image), np.rot90(image))
    assert np.array_equal(by_torchvision(v2.RandomRotation((90, 90), expand=True), image), np.rot90(image))


@cases(
    *(("Pad", {"padding": [1, 2, 3, 4], "padding_mode": mode}) for mode in ("edge", "reflect", "symmetric")),
    ("Pad", {"padding": 4, "fill": (10, 20, 30)}),
    ("RandomRotation", {"degrees": (30, 30), "fill": (200, 20, 90), "interpolation": BILINEAR}),
)
def test_borders_agree(name, options):
    step, their_step = both(name, options)
    assert difference(step(photo(96, 128)), by_torchvision(their_step, photo(96, 128))) < 1


@pytest.mark.parametrize("source", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
def test_box_formats_agree(source, format):
    sample = painted(3)
    boxes = tv_tensors.BoundingBoxes(sample["boxes"].copy(), format=source.upper(), canvas_size=(160, 160))
    theirs = v2.ConvertBoundingBoxFormat(format.upper())(boxes)
    np.testing.assert_allclose(T.ConvertBoxes(format, source)(sample)["boxes"], theirs.numpy())


@cases(
    ("RandomShortestSize", {"min_size": [20, 30, 50], "max_size": 60}),
    ("RandomCrop", {"size": (30, 40), "padding": 4}),
    ("RandomCrop", {"size": (56, 40), "pad_if_needed": True}),
    ("RandomResizedCrop", {"size": 32}),
    ("RandomHorizontalFlip", {"p": 0.3}),
    ("RandomVerticalFlip", {}),
    ("RandomZoomOut", {}),
    ("RandomIoUCrop", {}),
    ("RandomIoUCrop", {"sampler_options": [0.2, 0.4], "min_scale": 0.5}),
    ("RandomAffine", {"degrees": 30, "translate": (0.1, 0.3), "scale": (0.7, 1.2), "shear": (-5, 15, -10, 0)}),
    ("RandomRotation", {"degrees": (-20, 70)}),
)
def test_random_moves_agree_in_distribution(name, options):
    boxes = np.array([[14, 8, 44, 36], [2, 30, 16, 46], [40, 4, 60, 20]], np.float32)
    sample = {"image": photo(), "boxes": boxes, "labels": np.arange(3)}
    step, their_step = both(name, options)
    their_step = sanitized(their_step)

    def measured(result):
        found = np.full((3, 4), -1.0)
        found[result["labels"]] = result["boxes"]
        return [*result["image"].shape[:2], *found.ravel()]

    assert_same_distribution(
        lambda: measured(step(sample)), lambda: measured(by_torchvision(their_step, sample)), 500, slack=1e-3
    )

"""Random chains keep labels and pixels together."""

import random

import numpy as np
import pytest
from chains import colour_steps, turning_steps, upright_steps
from painting import Painted, assert_labels_on_paint, samples_of
from pictures import difference

from runflat import transforms as T

LABELS = ("boxes", "labels", "masks", "mask", "keypoints")


def run(make_loader, steps, seed):
    return samples_of(make_loader(Painted(3, 3 * seed), transform=[T.PerObject("names"), *steps], seed=seed))


@pytest.mark.parametrize("seed", range(60))
def test_labels_stay_on_the_paint(make_loader, seed):
    draw = random.Random(seed)
    steps = draw.sample(upright_steps(draw), draw.randint(1, 4))
    if turned := seed % 3 == 0:
        steps.insert(draw.randint(0, len(steps)), draw.choice(turning_steps(draw)))
    covered = any(isinstance(step, T.CutMix) for step in steps)  # a later crop may leave only a hidden corner
    for sample in run(make_loader, steps, seed):
        assert_labels_on_paint(sample, tight=not turned and not covered)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_users_function_between_the_steps_changes_nothing(make_loader, seed):
    draw = random.Random(seed)
    steps = draw.sample(upright_steps(draw) + turning_steps(draw) + colour_steps(), draw.randint(2, 5))
    fused = run(make_loader, steps, seed)
    rendered = run(make_loader, [each for step in steps for each in (step, dict)], seed)
    for ours, theirs in zip(fused, rendered, strict=True):
        assert difference(ours["image"], theirs["image"]) < 1
        for name in LABELS:
            np.testing.assert_array_equal(ours[name], theirs[name])


@pytest.mark.parametrize("seed", range(20))
def test_the_map_leads_back_to_the_original_boxes(make_loader, seed):
    draw = random.Random(seed)
    keeping = [T.Resize((80, 130)), T.Letterbox(150), T.RandomZoomOut(), T.RandomHorizontalFlip(), T.Pad((3, 9))]
    keeping += [T.RandomRotation((90, 90), expand=True), T.RandomVerticalFlip()]
    for index, sample in enumerate(run(make_loader, [T.TrackOriginal(), *draw.sample(keeping, 4)], seed)):
        original = Painted(3, 3 * seed)[index]
        assert tuple(sample["original_size"]) == original["image"].shape[:2]
        np.testing.assert_allclose(T.to_original(sample["boxes"], sample["to_original"]), original["boxes"], atol=1e-3)

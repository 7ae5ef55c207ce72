"""A resize puts a mask's pixels off, with the same result as moving them at each step."""

import random

import numpy as np
import pytest
from pictures import photo

from runflat import transforms as T


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
def test_a_mask_is_the_same_whether_or_not_a_function_comes_between_the_steps(dtype):
    mask = np.random.default_rng(0).integers(0, 200, (48, 64)).astype(dtype)
    for seed in range(25):
        draw = random.Random(seed)
        choices = [
            T.RandomResize(10, 100),
            T.RandomCrop(32, pad_if_needed=True, mask_fill=draw.choice([0, 255, -100])),
            T.CenterCrop(24),
            T.Pad(3, padding_mode=draw.choice(["constant", "edge"]), mask_fill=7),
            T.RandomHorizontalFlip(),
            T.RandomVerticalFlip(),
            T.RandomRotation(20),
            T.ColorJitter(0.2),
        ]
        steps = [choices[0], *draw.choices(choices, k=4)]
        results = []
        for chain in (steps, [[step, dict] for step in steps]):
            np.random.seed(seed)
            results.append(T.Compose(chain)({"image": photo(), "mask": mask})["mask"])
        np.testing.assert_array_equal(*results, strict=True)


def test_the_short_side_is_drawn_from_the_range():
    np.random.seed(0)
    assert {T.RandomResize(6, 9)(photo(20, 40)).shape[:2] for _ in range(40)} == {(6, 12), (7, 14), (8, 16)}
    with pytest.raises(ValueError, match="whole pixels"):
        T.RandomResize(0.5, 2.0)

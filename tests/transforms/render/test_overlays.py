"""Erasing and mixing are put off until the batch is written, and must give what doing them at once gives."""

import numpy as np
import pytest
from pictures import noise

from runflat import DataLoader
from runflat import transforms as T


def random_steps(rng):
    """Those for each sample, and those for the batch."""
    anywhere = [
        T.RandomErasing(0.9, value="random"),
        T.RandomErasing(0.9, value=1),
        T.MixUp(num_classes=4, p=0.9),
        T.CutMix(num_classes=4, p=0.9),
    ]
    any_range = [T.RandomHorizontalFlip(), T.RandomCrop(14, pad_if_needed=True), T.Pad(2, 1), T.Resize(15, "nearest")]
    colours = [T.ColorJitter(contrast=0.5), T.ColorJitter(brightness=0.5)]

    def some(steps):
        return [steps[at] for at in rng.integers(len(steps), size=rng.integers(3))]

    steps = [*some(anywhere), *some(anywhere + any_range + colours)]
    steps += [T.Normalize(0.4, 0.25), *some(anywhere + any_range)] * (rng.random() < 0.6)
    steps += [T.ToCHW()] * (rng.random() < 0.6) + some(anywhere)
    cut = rng.integers(len(steps) + 1)
    # A partner from the dataset would be drawn by the step's position, which rendering in between changes.
    cut = min([cut, *(at for at, step in enumerate(steps) if step.draws_partners)])
    return steps[:cut], steps[cut:]


@pytest.mark.parametrize(("side", "count"), [(18, 80), (110, 15)])
def test_overlays_agree_with_rendering_after_every_step(side, count):
    def batch(steps, batch_steps):
        [only] = DataLoader(dataset, 4, seed=seed, num_workers=0, transform=steps, batch_transform=batch_steps)
        return only

    for seed in range(count):
        rng = np.random.default_rng(seed)
        scale = (np.uint8(1), np.uint16(257), 1 / np.float32(255), 1 / np.float64(255))[rng.integers(4)]
        images = noise(4 * side, side, (1, 3)[rng.integers(2)]).reshape(4, side, side, -1) * scale
        dataset = [{"image": image, "label": at} for at, image in enumerate(images)]
        chains = random_steps(rng)
        if any(type(step) is T.ColorJitter for chain in chains for step in chain) and images.dtype.kind == "f":
            continue  # normal noise is outside the range of colours
        stepwise = [[each for step in chain for each in (step, lambda given: given)] for chain in chains]
        fused, expected = batch(*chains), batch(*stepwise)
        assert fused["image"].dtype == expected["image"].dtype
        np.testing.assert_allclose(fused["image"], expected["image"], atol=1e-5, err_msg=f"{seed}: {chains}")
        assert np.array_equal(fused["label"], expected["label"])

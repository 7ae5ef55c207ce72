"""torchvision's transforms on (image, label) samples, with no wrapper."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from runflat import ChainError, DataLoader
from runflat import transforms as T
from runflat.interop.torch import DataLoader as DropIn

PIXELS = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
FLIP = v2.RandomHorizontalFlip(1)


def first(kind, image, steps):
    return next(iter(kind([(image, 0)], transform=steps, num_workers=0, collate_fn=list)))[0][0]


@pytest.mark.parametrize("kind", [DataLoader, DropIn])
@pytest.mark.parametrize(
    "step",
    [FLIP, v2.Compose([FLIP, v2.ToImage()]), T.RandomApply([FLIP], 1), v1.RandomHorizontalFlip(1), v1.ToTensor()],
)
def test_a_step_that_cannot_use_arrays_is_refused(kind, step):
    with pytest.raises(ChainError, match=r"on a tuple of arrays.*Wrap it"):
        first(kind, PIXELS, [T.CenterCrop(4), step])


@pytest.mark.parametrize("kind", [DataLoader, DropIn])
@pytest.mark.parametrize(
    ("image", "steps"),
    [
        (Image.fromarray(PIXELS), [FLIP, v2.ToImage()]),
        (torch.from_numpy(PIXELS).permute(2, 0, 1), [FLIP]),
        (PIXELS, [v2.ToImage(), FLIP]),
        (PIXELS, v2.Compose([v2.ToPILImage(), FLIP, v2.ToImage()])),
        (PIXELS, v1.Compose([lambda sample: (Image.fromarray(sample[0]), 0), FLIP, v2.ToImage()])),
        (PIXELS, [v1.Lambda(lambda sample: (Image.fromarray(sample[0]), 0)), FLIP, v2.ToImage()]),
    ],
)
def test_a_step_that_gets_what_it_can_use_runs(kind, image, steps):
    assert np.array_equal(first(kind, image, steps).permute(1, 2, 0), PIXELS[:, ::-1])

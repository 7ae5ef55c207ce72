"""Tiny images are rendered a batch at a time. That must give what each of them gives alone."""

import numpy as np
import pytest

from runflat import transforms as T

NORMALIZE = T.Normalize(0.4, 0.25)
CHAINS = {
    "crop and flip": [T.RandomCrop((9, 12), 3, fill=7), T.RandomHorizontalFlip(), NORMALIZE],
    "not normalised": [T.RandomCrop(8, 2), T.RandomVerticalFlip()],
    "padded after normalising": [NORMALIZE, T.RandomCrop(8, 2, fill=0.5)],
    "padded before and after": [T.Pad(1, fill=1), NORMALIZE, T.Pad(1, fill=1)],
    "two fills": [T.RandomChoice([T.Pad(2, fill=0), T.Pad(2, fill=1)]), NORMALIZE],
    "two scales": [T.RandomChoice([NORMALIZE, T.Normalize(0.1, 0.9)])],
    "one pixel": [T.RandomCrop(1), NORMALIZE],
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(("shape", "dtype"), [((10, 11, 3), "uint8"), ((10, 11), "uint16"), ((10, 11, 2), "float64")])
def test_a_batch_equals_its_samples_alone(make_loader, chain, shape, dtype):
    images = np.random.default_rng(0).random((12, *shape)) * (1 if dtype == "float64" else 255)
    steps = [*CHAINS[chain], T.ToCHW()]
    (together,) = make_loader(images.astype(dtype), 12, transform=steps)
    alone = np.concatenate(list(make_loader(images.astype(dtype), 1, transform=steps)))
    assert together.dtype == alone.dtype
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_a_fill_is_in_the_units_of_its_own_step(make_loader):
    steps = [T.Pad(1, fill=1), NORMALIZE, T.Pad(1, fill=1), T.ToCHW()]
    (batch,) = make_loader(np.zeros((2, 5, 5, 3), np.uint8), 2, transform=steps)
    np.testing.assert_allclose(np.diag(batch[1, 2])[:3], [1, (1 / 255 - 0.4) / 0.25, -0.4 / 0.25], atol=1e-5)

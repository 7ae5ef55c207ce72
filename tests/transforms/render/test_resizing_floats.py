import numpy as np
import pytest

from runflat import transforms as T

pytestmark = pytest.mark.slow  # it may have to compile the kernel


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_value_that_is_not_finite_does_not_spread_along_an_axis_that_keeps_its_size(interpolation, value):
    depth = np.ones((9, 9, 1), np.float32)
    depth[4, 4] = value
    resized = T.Resize((9, 20), interpolation)(depth)
    np.testing.assert_allclose(np.delete(resized, 4, axis=0), 1, rtol=1e-5)
    assert np.isnan(resized).any() == np.isnan(value)

"""No field silently misses a change, or loses one."""

import numpy as np
import pytest
from pictures import jpeg, photo

from runflat import transforms as T

FLIP = T.RandomHorizontalFlip(1)


@pytest.mark.parametrize("extra", [photo(12, 16), {"depth": np.zeros((48, 64))}], ids=["smaller", "nested"])
def test_an_array_that_belongs_to_the_image_needs_a_role(extra):
    sample = {"image": photo(48, 64), "extra": extra}
    with pytest.raises(T.ChainError, match=r"T\.Fields\(extra="):
        FLIP(sample)
    np.testing.assert_equal(T.Compose([T.Fields(extra="fixed"), FLIP])(sample)["extra"], extra)


@pytest.mark.parametrize("before", [None, T.Decode()], ids=["array", "file"])
def test_moving_the_image_alone_needs_that_role_too(before):
    sample = {"image": jpeg(photo(48, 64)) if before else photo(48, 64), "depth": np.zeros((48, 64))}
    step = T.OnField("image", [before, FLIP])
    with pytest.raises(T.ChainError, match=r"T\.Fields\(depth="):
        step(sample)
    assert T.Compose([T.Fields(depth="fixed"), step])(sample)["depth"] is sample["depth"]


def test_a_cameras_matrix_needs_no_role():
    np.testing.assert_equal(FLIP({"image": photo(32, 32), "pose": np.eye(4)})["pose"], np.eye(4))


def test_a_map_that_was_changed_after_views_still_moves_with_each():
    sample = {"image": (image := photo()), "depth": image[:, :, 0]}
    before = [T.Fields(depth="map"), T.Views([T.RandomCrop(16)] * 2)]
    result = T.Compose([*before, T.OnField("depth", lambda views: [each / 2 for each in views]), FLIP])(sample)
    np.testing.assert_equal(result["depth"], [each[:, :, 0] / 2 for each in result["image"]])
    with pytest.raises(T.ChainError, match="an entry for each of the 2 views"):
        T.Compose([*before, T.OnField("depth", np.stack), FLIP])(sample)


def test_a_view_may_add_a_field_but_not_change_a_shared_one():
    sample = {"image": photo(), "label": 1, "notes": {"weights": np.array([np.nan]), "tags": ["a"]}}
    result = T.Views([lambda view: view | {"turns": 0}, lambda view: view | {"turns": 2}])(sample)
    assert (result["turns"], result["label"]) == ([0, 2], 1)
    with pytest.raises(T.ChainError, match="A view changed 'label'"):
        T.Views([lambda view: view | {"label": 2}, FLIP])(sample)

"""What a user's function may do to the arrays that it gets."""

import numpy as np
import pytest


def brighten(sample):
    sample["volume"] += 1
    return int(sample["volume"].max())


@pytest.mark.parametrize("megabytes", [1, 6])
def test_a_write_in_place_never_reaches_the_dataset(make_loader, num_workers, megabytes):
    dataset = [{"volume": np.zeros(megabytes << 20, np.uint8)}] * 3
    loader = make_loader(dataset, 3, transform=brighten, num_workers=num_workers)
    assert [batch.tolist() for _ in range(2) for batch in loader] == [[1, 1, 1]] * 2


def test_a_large_read_only_array_is_not_copied(make_loader):
    volume = np.zeros(6 << 20, np.uint8)
    volume.flags.writeable = False
    (same,) = make_loader([{"volume": volume}], transform=lambda sample: sample["volume"] is volume)
    assert same.all()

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


def test_nor_does_one_in_a_nested_field(make_loader):
    def shift(sample):
        target = sample[1]
        target["boxes"] += 1
        target["polygons"][0].append(9)
        target["masks"][19] += 1
        return int(target["boxes"].max()), len(target["polygons"][0]), int(target["masks"][19].max())

    target = {"boxes": np.zeros((1, 4)), "polygons": [[1, 2]], "masks": [np.zeros(2) for _ in range(20)]}
    loader = make_loader([(0, target)], transform=shift, collate_fn=list)
    assert [*loader, *loader] == [[(1, 3, 1)]] * 2


def test_nor_does_one_in_a_tensor(make_loader):
    torch = pytest.importorskip("torch")
    loader = make_loader(torch.utils.data.TensorDataset(torch.zeros(1, 2)), transform=lambda row: row[0].add_(1))
    assert [batch.tolist() for _ in range(2) for batch in loader] == [[[1, 1]]] * 2


def test_a_large_read_only_array_is_not_copied(make_loader):
    volume = np.zeros(6 << 20, np.uint8)
    volume.flags.writeable = False
    (same,) = make_loader([{"volume": volume}], transform=lambda sample: sample["volume"] is volume)
    assert same.all()

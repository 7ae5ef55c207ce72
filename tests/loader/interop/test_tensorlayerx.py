import ctypes
import os

import numpy as np
import pytest

from runflat.interop.tensorlayerx import DataLoader


@pytest.fixture(params=["paddle", "torch"])
def backend(request, monkeypatch):
    monkeypatch.setenv("TL_BACKEND", request.param)
    return pytest.importorskip(request.param)


class Segmented:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        if index == 6:
            ctypes.string_at(0)
        return {"image": np.full((3, 8, 8), index, np.float32), "masks": np.full((8, 8), 200, np.uint8)}, os.getpid()


def test_uint8_in_a_dict_arrives_as_a_uint8_tensor(backend):
    """TensorLayerX stacked with Paddle, which failed with "stack does not have kernel for uint8"."""
    with DataLoader(Segmented(), 5, num_workers=2) as loader:
        batches = list(loader)
    assert [type(batch) for batch in batches] == [list, list]
    for (fields, pids), size in zip(batches, (5, 4), strict=True):
        assert isinstance(fields["masks"], backend.Tensor)
        assert (fields["masks"].dtype, list(fields["masks"].shape)) == (backend.uint8, [size, 8, 8])
        assert (fields["masks"].numpy() == 200).all()
        assert os.getpid() not in pids.tolist()
    assert [failure.index for failure in loader.quarantine] == [6]


def test_batch_types_and_positional_order(backend):
    tensor = backend.ones([2], dtype=backend.float32)
    batches = list(DataLoader([(tensor, 0.5, 3, "name")] * 5, 2, False, True, num_workers=0))
    assert len(batches) == 2
    stacked, floats, integers, names = batches[0]
    assert (stacked.dtype, list(stacked.shape)) == (backend.float32, [2, 2])
    assert (floats.dtype, integers.dtype, names) == (backend.float64, backend.int64, ["name"] * 2)


def test_single_samples_iterables_and_a_collate_function(backend):
    [[array, label]] = DataLoader([(np.zeros(3), 1)], None, num_workers=0)
    assert (isinstance(array, backend.Tensor), list(array.shape), label) == (True, [3], 1)
    assert [batch.tolist() for batch in DataLoader(iter(range(3)), 2, num_workers=0)] == [[0, 1], [2]]
    assert list(DataLoader([1, 2], 2, collate_fn=tuple, num_workers=0)) == [(1, 2)]
    with pytest.raises(ValueError, match="no last batch"):
        DataLoader([1], None, drop_last=True)

"""Batches as a framework's tensors."""

import gc

import numpy as np
import pytest
from epochs import is_intact
from faulty import LARGE, Numbered
from trainers import needs, run_trainer

from runflat import DataLoader


def address(tensor):
    return tensor.unsafe_buffer_pointer() if hasattr(tensor, "unsafe_buffer_pointer") else tensor.data_ptr()


def check_dtypes_and_structure(output):
    names = ["uint8", "int8", "int16", "int32", "bool", "float16", "float32", "complex64"]
    names += [] if output == "jax" else ["int64", "float64"]  # JAX narrows these unless it is set to 64 bits
    sample = {name: np.arange(3).astype(name) for name in names}
    sample |= {"path": "a.jpg", "boxes": np.zeros((0, 4), np.float32), "pair": (7, np.array([65535], np.uint16))}
    ((batch, info),) = DataLoader([sample] * 2, 2, num_workers=0, output=output, with_info=True)
    for name in names:
        assert type(batch[name]).__module__.startswith(output)
        np.testing.assert_array_equal(np.asarray(batch[name]), np.stack([sample[name]] * 2), strict=True)
    assert [tuple(boxes.shape) for boxes in batch["boxes"]] == [(0, 4)] * 2
    assert (type(batch["pair"]), [each.tolist() for each in batch["pair"]]) == (tuple, [[7, 7], [[65535]] * 2])
    assert (batch["path"], info.indices) == (["a.jpg"] * 2, [0, 1])


def check_no_integer_wraps_round(output):
    loader = DataLoader([np.array([2**63 + 1], np.uint64)], num_workers=0, output=output)
    if output == "torch":
        assert next(iter(loader)).tolist() == [[2**63 + 1]]
    else:
        with pytest.raises(OverflowError, match=str(2**63 + 1)):
            next(iter(loader))


def check_no_copy(output):
    memory = np.zeros(1 << 16, np.float32)
    array = memory[-memory.ctypes.data % 64 // 4 :][: 1 << 15]  # aligned as in shared memory
    (tensor,) = DataLoader([0], collate_fn=lambda _: array, num_workers=0, output=output)
    assert address(tensor) == array.ctypes.data


def check_tensors_stay_intact(output):
    with DataLoader(Numbered(120, shape=LARGE), 2, num_workers=2, output=output) as loader:
        kept = [batch for number, batch in enumerate(loader) if number % 5 == 0]
        assert all(map(is_intact, loader))
    del loader
    gc.collect()
    assert len(kept) == 12
    assert all(map(is_intact, kept))


@pytest.mark.parametrize("output", ["torch", "paddle", "jax"])
@pytest.mark.slow
def test_tensors_keep_their_dtype_share_memory_and_stay_intact(output):
    needs(output)
    # In a process of its own, since a framework's threads would make the forks of later tests unsafe.
    run_trainer(f"""
        import test_delivery
        test_delivery.check_dtypes_and_structure({output!r})
        test_delivery.check_no_integer_wraps_round({output!r})
        test_delivery.check_no_copy({output!r})
        test_delivery.check_tensors_stay_intact({output!r})
    """)


def test_workers_do_not_import_the_framework_for_output(make_loader):
    pytest.importorskip("torch")

    def has_torch(sample):
        import sys

        return "torch" in sys.modules

    assert not any(
        make_loader(Numbered(2), transform=has_torch, output="torch", num_workers=1, start_method="forkserver")
    )


def test_view_of_a_tensor_keeps_its_memory(make_loader):
    pytest.importorskip("torch")
    loader = make_loader(Numbered(40, shape=LARGE), output="torch", num_workers=1)
    corners = [batch["x"][0, :1, :1] for batch in loader]
    assert [corner.item() for corner in corners] == list(range(40))

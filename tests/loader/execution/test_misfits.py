"""Samples that pass alone, but do not fit their batch: planned ones, stand-ins, and those too large for memory."""

import sys

import numpy as np
import pytest
from epochs import all_but, blamed, indices, is_intact, run_epoch
from faulty import Numbered, fail, reshape
from trainers import run_trainer

from runflat import BatchError


def stack(samples):
    """It takes its samples apart, as many collators do."""
    return {name: np.stack([sample.pop(name) for sample in samples]) for name in ("index", "x")}


def stack_pairs(samples):
    assert len(samples) % 2 == 0
    return stack(samples)


def widen(sample):
    return {**sample, "x": np.zeros((2, 9), np.float32)}


@pytest.mark.parametrize(
    "faults",
    [{0: reshape}, {11: reshape}, {9: reshape, 12: reshape}, {8: reshape, 15: widen}, {16: reshape, 17: reshape}],
    ids=["first", "one", "two alike", "two unlike", "most of a short batch"],
)
def test_sample_that_makes_a_collator_raise_is_quarantined(make_loader, num_workers, faults):
    loader = make_loader(Numbered(19, faults), 8, collate_fn=stack, num_workers=num_workers)
    assert indices(run_epoch(loader)) == all_but(19, *faults)
    assert blamed(loader) == [(index, "mismatch") for index in faults]
    with pytest.raises(ValueError, match="same shape"):
        loader.replay(loader.quarantine[0])


def test_broken_collator_is_found_out_in_few_calls(make_loader):
    calls = []
    loader = make_loader(Numbered(512), 256, collate_fn=lambda samples: calls.append(1) or fail(samples))
    with pytest.raises(BatchError, match="a bad sample"):
        list(loader)
    assert len(calls) < 256 + 50
    assert not loader.quarantine


def test_samples_that_all_differ_are_not_blamed(make_loader):
    loader = make_loader([{"index": at, "x": np.zeros(at)} for at in range(16)], 4, collate_fn=stack)
    with pytest.raises(BatchError, match="same shape"):
        list(loader)
    assert not loader.quarantine


def test_collator_that_needs_an_even_count_blames_no_good_sample(make_loader):
    loader = make_loader(Numbered(7), 4, collate_fn=stack_pairs)
    with pytest.raises(BatchError, match=r"\[4, 5, 6\]"):
        list(loader)
    assert not loader.quarantine

    loader = make_loader(Numbered(16, {5: reshape}), 4, collate_fn=stack_pairs, drop_last=True)
    assert set(indices(run_epoch(loader))) == set(all_but(16, 5))
    assert blamed(loader) == [(5, "mismatch")]


@pytest.mark.parametrize("collate_fn", [None, stack, stack_pairs])
@pytest.mark.parametrize("size", [2, 4])
def test_stand_in_comes_from_its_bucket(make_loader, collate_fn, size):
    def bucketed(sample):
        return {**sample, "x": np.full(1 + sample["index"] // 8, sample["index"])}

    bad = [1, 8, 9, 10, 11, 20, 21, 22, 47]
    options = {"transform": bucketed, "collate_fn": collate_fn, "on_error": "replace", "max_failures": 20}
    epochs = []
    for workers in (0, 2):
        loader = make_loader(Numbered(48, dict.fromkeys(bad, fail)), size, num_workers=workers, **options)
        batches = run_epoch(loader)
        assert [len(batch["x"]) for batch in batches] == [size] * (48 // size)
        assert all(map(is_intact, batches))
        assert set(indices(batches)) == set(all_but(48, *bad))
        assert blamed(loader) == [(index, "error") for index in bad]
        epochs.append(indices(batches))
    assert epochs[0] == epochs[1]


def vast(sample):
    return {**sample, "x": np.broadcast_to(np.float32(0), (1 << 28, 1 << 28))}


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_sample_too_large_for_memory_is_quarantined(make_loader, num_workers, batch_size):
    loader = make_loader(Numbered(16, {5: vast}), batch_size, ragged="x", num_workers=num_workers)
    batches = run_epoch(loader)
    assert indices(batches) == all_but(16, 5)
    assert all(map(is_intact, batches))
    assert [(each.index, each.error_type) for each in loader.quarantine] == [(5, "MemoryError")]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_slab_that_was_too_large_to_map_is_used_again():
    run_trainer("""
        import resource, psutil

        def set_limit(worker):
            resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 80_000_000,) * 2)

        dataset = [{"x": np.broadcast_to(np.uint8(1), 200_000_000 if at == 2 else 100_000)} for at in range(16)]
        loader = DataLoader(dataset, 4, ragged="x", num_workers=1, worker_init_fn=set_limit)
        assert [len(batch["x"]) for batch in loader] == [3, 4, 4, 4]
        assert [each.index for each in loader.quarantine] == [2]
    """)

"""batch_transform and collate_fn, and who is blamed when they fail."""

import itertools

import numpy as np
import pytest
from epochs import all_but, blamed, indices, is_intact, run_epoch
from faulty import LARGE, SHORT_TIMEOUT, EachOf, Numbered, Raises, fail, keep, reshape, segfault, skip, sleep_forever

from runflat import BatchError


@pytest.fixture(params=["batch_transform", "collate_fn"])
def argument(request):
    return request.param


def delivered(loader):
    return [index for _, info in run_epoch(loader) for index in info.indices]


def test_batch_steps_get_the_good_samples_in_order(make_loader, num_workers):
    def count(samples):
        return [{**sample, "mates": len(samples)} for sample in samples]

    def collate(samples):
        return [(sample["index"], sample["mates"]) for sample in samples]

    loader = make_loader(
        Numbered(5, {1: fail}), 3, batch_transform=[keep, count], collate_fn=collate, num_workers=num_workers
    )
    assert run_epoch(loader) == [[(0, 2), (2, 2)], [(3, 2), (4, 2)]]


def test_batch_transform_can_pad_samples_to_one_size(make_loader):
    def pad(samples):
        return [np.pad(sample, (0, max(map(len, samples)) - len(sample))) for sample in samples]

    (batch,) = make_loader([np.ones(1), np.ones(3), np.ones(2)], 3, batch_transform=pad)
    assert batch.tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 0]]


@pytest.mark.parametrize(("fault", "kind"), [(reshape, "mismatch"), (lambda sample: {**sample, "x": None}, "none")])
def test_batch_transform_that_reorders_does_not_shift_the_blame(make_loader, fault, kind):
    loader = make_loader(Numbered(6, {1: fault}), 6, batch_transform=lambda samples: samples[::-1])
    assert indices(run_epoch(loader)) == [5, 4, 3, 2, 0]
    assert blamed(loader) == [(1, kind)]


def test_arrays_from_collate_fn_are_writable(make_loader):
    def collate(samples):
        return [np.frombuffer(bytes(size), np.uint8) for size in (8, np.prod(LARGE) * 4)]

    (batch,) = make_loader(Numbered(1), collate_fn=collate, num_workers=1)
    assert all(array.flags.writeable for array in batch)


def test_sample_that_also_raises_alone_is_quarantined(make_loader, num_workers, argument):
    step = EachOf({1: fail, 6: Raises(StopIteration), 8: fail})  # the last is alone in its batch
    loader = make_loader(Numbered(9), 4, with_info=True, num_workers=num_workers, **{argument: step})
    assert delivered(loader) == all_but(9, 1, 6, 8)
    assert blamed(loader) == [(1, "error"), (6, "error"), (8, "error")]
    assert {each.step.repr for each in loader.quarantine} <= {"EachOf", "collate"}


@pytest.mark.parametrize(
    ("argument", "fault", "kind"),
    [
        ("batch_transform", segfault, "crash"),
        ("collate_fn", segfault, "crash"),
        ("batch_transform", sleep_forever, "timeout"),
    ],
)
@pytest.mark.slow
def test_sample_that_also_ends_a_worker_alone_is_quarantined(make_loader, argument, fault, kind):
    options = {argument: EachOf({2: fault}), "sample_timeout": SHORT_TIMEOUT if kind == "timeout" else 60}
    loader = make_loader(Numbered(8), 4, with_info=True, num_workers=2, **options)
    assert delivered(loader) == all_but(8, 2)
    assert blamed(loader) == [(2, kind)]
    assert fault.__name__ in loader.quarantine[0].traceback


@pytest.mark.parametrize(
    ("argument", "fault"),
    [*itertools.product(["batch_transform", "collate_fn"], [fail, segfault]), ("collate_fn", sleep_forever)],
)
@pytest.mark.slow
def test_failure_that_needs_the_whole_batch_is_an_error_with_its_indices(make_loader, argument, fault):
    def step(samples):
        return fault(samples) if len(samples) > 2 and samples[0]["index"] == 3 else samples

    timeout = SHORT_TIMEOUT if fault is sleep_forever else 60
    loader = make_loader(Numbered(9), 3, num_workers=1, sample_timeout=timeout, **{argument: step})
    batches = iter(loader)
    next(batches)
    with pytest.raises(BatchError, match=r"\[3, 4, 5\]"):
        next(batches)
    assert not loader.quarantine


@pytest.mark.slow
@pytest.mark.parametrize("fault", [fail, segfault], ids=["raises", "crashes"])
@pytest.mark.parametrize("batch_size", [1, 8])
def test_step_that_always_fails_blames_no_sample(make_loader, fault, batch_size):
    loader = make_loader(Numbered(16), batch_size, collate_fn=fault, num_workers=1)
    with pytest.raises(BatchError, match=r"samples \[0"):
        list(loader)
    assert not loader.quarantine


def test_filtered_sample_does_not_vouch_for_a_broken_step(make_loader):
    loader = make_loader(Numbered(16, {15: skip}), 4, collate_fn=fail)
    with pytest.raises(BatchError, match="a bad sample"):
        list(loader)
    assert not loader.quarantine


def test_failed_try_leaves_no_trace_in_the_batch_mates(make_loader):
    def count_in_place(samples):
        for sample in samples:
            sample["tries"] = sample.get("tries", 0) + 1
        return EachOf({3: fail})(samples)

    (batch,) = make_loader(Numbered(4), 4, collate_fn=count_in_place)
    assert [sample["tries"] for sample in batch] == [1, 1, 1]


def test_culprit_is_replaced_by_a_stand_in(make_loader):
    batches = run_epoch(make_loader(Numbered(8), 4, batch_transform=EachOf({2: fail}), drop_last=True))
    assert len(indices(batches)) == 8
    assert 2 not in indices(batches)
    assert all(map(is_intact, batches))


def test_batch_transform_must_return_samples(make_loader):
    with pytest.raises(BatchError, match="use collate_fn"):
        list(make_loader(Numbered(4), 2, batch_transform=lambda samples: np.zeros(2)))

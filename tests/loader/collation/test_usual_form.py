"""Odd samples are told by the dataset's usual form, and rare ones that are valid are delivered."""

import dataclasses

import numpy as np
import pytest
from epochs import all_but, blamed, indices, run_epoch
from faulty import Numbered, Visits, fail, reshape


@pytest.mark.parametrize("as_stream", [False, True])
def test_odd_majority_of_a_short_batch_is_blamed(make_loader, num_workers, as_stream):
    data = Numbered(99, {96: reshape, 97: reshape})
    loader = make_loader((data[at] for at in range(99)) if as_stream else data, 32, num_workers=num_workers)
    assert indices(run_epoch(loader)) == all_but(99, 96, 97)
    assert blamed(loader) == [(96, "mismatch"), (97, "mismatch")]


@pytest.mark.parametrize("as_stream", [False, True])
def test_odd_sample_that_is_the_whole_last_batch_is_blamed(make_loader, num_workers, as_stream):
    data = Numbered(97, {96: reshape})
    loader = make_loader((data[at] for at in range(97)) if as_stream else data, 32, num_workers=num_workers)
    assert indices(run_epoch(loader)) == all_but(97, 96)
    assert blamed(loader) == [(96, "mismatch")]


def test_odd_sample_whose_mates_failed_is_blamed(make_loader, num_workers):
    loader = make_loader(Numbered(40, {6: fail, 7: reshape, 20: fail}), 2, num_workers=num_workers)
    assert indices(run_epoch(loader)) == all_but(40, 6, 7, 20)
    assert blamed(loader) == [(6, "error"), (7, "mismatch"), (20, "error")]


@pytest.mark.parametrize("batches", [[[at] for at in range(20)], [[0, 1, 2], [7, 8], [3]]], ids=["single", "buckets"])
def test_batches_that_agree_are_delivered_and_nothing_more_is_fetched(make_loader, tmp_path, batches):
    visits = Visits(tmp_path / "visits")
    loader = make_loader(Numbered(20, {7: reshape, 8: reshape}), batch_sampler=batches, transform=visits)
    assert indices(run_epoch(loader)) == visits.indices() == [index for batch in batches for index in batch]


def test_sole_survivor_of_a_rare_bucket_is_delivered(make_loader):
    data = Numbered(400, {398: fail, 399: reshape})
    assert indices(run_epoch(make_loader(data, batch_sampler=[[0, 1], [398, 399]]))) == [0, 1, 399]


def test_sample_that_is_left_alone_in_its_bucket_is_delivered(make_loader):
    faults = dict.fromkeys(range(40, 64), reshape) | {41: fail}
    loader = make_loader(Numbered(64, faults), 2)
    assert indices(run_epoch(loader)) == all_but(64, 41)


@pytest.mark.parametrize(
    ("usual", "rare", "dtype"),
    [
        (np.ones(2, np.float32), np.array([0.1, np.inf]), np.float32),
        (np.ones(2, np.float32), np.array([0.1, 1e300]), np.float64),
        (np.ones(2, np.int32), np.array([-5, 7]), np.int32),
        (np.ones(2, np.int32), np.array([-5, 2**40]), np.int64),
        (np.ones(2, np.int16), np.array([5, 7], np.uint16), np.int16),
        (np.ones(2, np.int16), np.array([5, 60_000], np.uint16), np.int32),
    ],
    ids=str,
)
def test_batch_keeps_the_usual_dtype_where_the_values_fit(make_loader, usual, rare, dtype):
    *_, batch = make_loader([usual] * 13 + [rare] * 2, 3, on_error="raise")
    np.testing.assert_array_equal(batch, np.array([usual, rare, rare], dtype), strict=True)


@pytest.mark.parametrize("extra", [{0}, {1}, {0, 1, 2}])
def test_extra_key_is_left_out(make_loader, extra):
    data = [{"index": at} | ({"note": "rare"} if at in extra else {}) for at in range(12)]
    batches = list(make_loader(data, 4, on_error="raise"))
    assert [list(batch) for batch in batches] == [["index"]] * 3


@pytest.mark.parametrize("labelled", [{1}, set(range(1, 8))])
def test_ragged_key_that_some_samples_lack_is_none_for_those(make_loader, labelled):
    data = [{"index": at} | ({"mask": np.full(2, at)} if at in labelled else {}) for at in range(8)]
    (batch,) = make_loader(data, 8, ragged="mask", on_error="raise")
    assert [None if mask is None else mask[0] for mask in batch["mask"]] == [
        at if at in labelled else None for at in range(8)
    ]


def test_boxes_of_the_few_samples_that_have_any_are_kept(make_loader):
    objects = {"boxes": np.ones((2, 4)), "labels": np.array([3, 5])}
    (batch,) = make_loader([{"index": at} | (objects if at == 1 else {}) for at in range(4)], 4, on_error="raise")
    assert [np.shape(boxes) for boxes in batch["boxes"]] == [(), (2, 4), (), ()]
    assert (batch["labels"][0], batch["labels"][1].tolist()) == (None, [3, 5])


def test_extra_field_of_a_dataclass_is_left_out(make_loader):
    plain, noted = dataclasses.make_dataclass("Plain", ["x"]), dataclasses.make_dataclass("Noted", ["x", "note"])
    (batch,) = make_loader([noted(0, "rare"), plain(1), plain(2)], 3)
    assert (type(batch), batch.x.tolist()) == (plain, [0, 1, 2])


@pytest.mark.parametrize("gaps", [{0}, {0, 1, 2}])
def test_gaps_in_text_json_and_ragged_fields_are_data(make_loader, gaps):
    full = {"text": "a", "json": {"width": 3, "tags": ["b"]}, "age": 4}
    empty = {"text": np.nan, "json": {"width": None, "tags": None}, "age": None}
    data = [empty if at in gaps else full for at in range(4)]
    (batch,) = make_loader(data, 4, ragged="age", on_error="raise")
    assert batch["text"] == [each["text"] for each in data]
    assert batch["age"] == [each["age"] for each in data]
    assert batch["json"] == {key: [each["json"][key] for each in data] for key in ("width", "tags")}


def test_none_among_nested_arrays_is_still_a_failure(make_loader):
    loader = make_loader([{"target": {"map": None if at == 1 else np.ones(2)}} for at in range(4)], 4)
    run_epoch(loader)
    assert blamed(loader) == [(1, "none")]

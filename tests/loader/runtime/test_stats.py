"""on_error, the failure budget, the log and the statistics."""

import itertools
import logging
import time

import numpy as np
import pytest
from epochs import all_but, blamed, indices, is_intact, run_epoch
from faulty import At, Numbered, Raises, fail, keep, reshape, segfault, skip
from trainers import run_trainer

from runflat import BatchError, DataLoader, SampleError, TooManyFailures


def failing(size, bad):
    return Numbered(size, dict.fromkeys(bad, fail))


def test_skip_shortens_the_batch(make_loader):
    loader = make_loader(failing(6, [1]), 3, with_info=True)
    assert loader.on_error == "skip"
    assert [info for _, info in run_epoch(loader)] == [([0, 2], [False] * 2), ([3, 4, 5], [False] * 3)]


def test_replace_fills_each_gap_with_a_marked_real_sample(make_loader, num_workers):
    faults = {1: fail, 4: fail, 5: fail, 6: fail, 7: skip, 9: reshape}
    loader = make_loader(Numbered(42, faults), 4, drop_last=True, with_info=True, num_workers=num_workers)
    assert loader.on_error == "replace"
    batches, infos = zip(*run_epoch(loader), strict=True)
    assert indices(batches) == [index for info in infos for index in info.indices]
    assert [flag for info in infos for flag in info.stand_ins] == [slot in faults for slot in range(40)]
    assert not set(indices(batches)) & set(faults)
    assert all(map(is_intact, batches))
    stats = loader.stats()
    assert (stats.delivered, stats.quarantined, stats.filtered, stats.dropped, stats.stand_ins) == (34, 5, 1, 2, 6)


def test_batches_stay_full_when_most_samples_are_filtered(make_loader):
    dataset = Numbered(400, {index: skip for index in range(400) if index % 50})
    assert {len(batch["x"]) for batch in run_epoch(make_loader(dataset, 8, drop_last=True))} == {8}


def test_failed_stand_in_is_recorded_but_outside_the_books(make_loader):
    loader = make_loader(failing(15, [*range(1, 15)]), 8, drop_last=True, max_failures=7)
    assert indices(run_epoch(loader)) == [0] * 8
    assert loader.stats().quarantined == 7
    assert len(loader.quarantine) > 7


def test_raise_stops_at_the_batch_of_the_failure(make_loader, num_workers):
    loader = make_loader(failing(12, [7]), 3, on_error="raise", num_workers=num_workers)
    batches = iter(loader)
    assert indices([next(batches), next(batches)]) == all_but(6)
    with pytest.raises(SampleError, match=r"(?s)sample 7.*a bad sample.*Traceback") as caught:
        next(batches)
    assert caught.value.failure == loader.quarantine[0]
    assert list(batches) == []


@pytest.mark.parametrize("share", [10, 3], ids=["all", "30%"])
def test_mostly_failing_run_stops_early_with_the_commonest_cause(make_loader, num_workers, share):
    def typo(sample):
        return sample["imgae"] if sample["index"] % 10 < share else sample

    loader = make_loader(Numbered(100_000, {0: fail}), 16, transform=typo, num_workers=num_workers)
    with pytest.raises(TooManyFailures, match=r"(?s)commonest cause.*typo: KeyError: 'imgae'.*Traceback"):
        list(loader)
    assert loader.stats().delivered + loader.stats().quarantined < 300


def test_wrong_root_stops_even_while_replacing(make_loader, tmp_path):
    loader = make_loader(Numbered(100_000), 16, transform=lambda _: (tmp_path / "a.jpg").read_bytes(), drop_last=True)
    with pytest.raises(TooManyFailures, match=r"FileNotFoundError.*a\.jpg"):
        list(loader)
    assert loader.stats().quarantined < 100


def test_crash_on_every_sample_stops_the_run(make_loader):
    loader = make_loader(Numbered(1000), 2, transform=segfault, max_failures=3, num_workers=2)
    with pytest.raises(TooManyFailures, match="SIGSEGV"):
        list(loader)


@pytest.mark.parametrize(
    ("size", "max_failures", "allowed", "spacing"),
    [
        pytest.param(100, 0.05, 10, 1, id="at least 10 at the end"),
        pytest.param(400, 0.05, 20, 1, id="a share at the end"),
        pytest.param(2000, 0.05, 64, 1, id="at least 64 midway"),
        pytest.param(2000, 0.05, 100, 19, id="a share of what was attempted"),
        pytest.param(100, 3, 3, 1, id="a count"),
        pytest.param(100, 0, 0, 1, id="none"),
        pytest.param(100, 90, 90, 1, id="a count above the floors"),
    ],
)
def test_budget_is_exact(make_loader, size, max_failures, allowed, spacing):
    def loader(count):
        bad = range(size - 1, -1, -spacing) if spacing > 1 else range(size)
        return make_loader(failing(size, bad[:count]), 10, max_failures=max_failures)

    assert len(indices(run_epoch(loader(allowed)))) == size - allowed
    with pytest.raises(TooManyFailures):
        list(loader(allowed + 1))


def test_budget_starts_afresh_each_epoch(make_loader):
    loader = make_loader(failing(8, [1, 2]), 4, max_failures=2)
    assert [len(indices(run_epoch(loader))) for _ in range(3)] == [6, 6, 6]


def test_epoch_in_which_everything_fails_is_an_error_whatever_the_budget(make_loader):
    with pytest.raises(TooManyFailures, match="delivered nothing"):
        list(make_loader(failing(3, range(3)), max_failures=1.0))


def test_every_failure_is_logged_and_summed_up_by_cause(make_loader, caplog):
    caplog.set_level(logging.INFO, "runflat")
    loader = make_loader(failing(60, range(30)), 4, transform=At({40: Raises(KeyError, "x")}), max_failures=31)
    run_epoch(loader)
    *each, summary = caplog.records
    assert [record.message.split()[3].rstrip(",") for record in each] == [*map(str, range(30)), "40"]
    warnings = [record.message for record in each if record.levelno == logging.WARNING]
    assert len(warnings) < 15
    assert (
        warnings[0].rpartition("\n  hint: give the dataset a key")[0] == f"runflat: quarantined {loader.quarantine[0]}"
    )
    assert warnings[-1] == f"runflat: quarantined {loader.quarantine[-1]}"
    assert summary.levelno == logging.WARNING
    assert summary.message.splitlines() == [
        "runflat: epoch 0 delivered 29 samples and quarantined 31",
        "  30 error at dataset: 0, 1, 2, ...",
        "  1 error at step 1 of 1, At: 40",
    ]


def test_log_is_visible_with_no_set_up():
    _, errors = run_trainer("list(DataLoader(Numbered(4, {2: fail}), num_workers=0))")
    assert "runflat: quarantined sample 2" in errors
    assert "delivered 3 samples and quarantined 1" in errors


def test_abandoned_pass_is_summed_up_too(make_loader, caplog):
    for _ in make_loader(failing(8, [0]), 2):
        break
    assert "delivered 1 samples and quarantined 1" in caplog.text


def test_books_advance_on_delivery_and_not_on_prefetch(make_loader):
    loader = make_loader(failing(8, [5]), 2, num_workers=1, prefetch=4)
    batches = iter(loader)
    next(batches)
    early = loader.stats()
    assert (early.planned, early.delivered, early.quarantined, blamed(loader)) == (8, 2, 0, [])
    list(batches)
    assert (early.delivered, loader.stats().delivered, blamed(loader)) == (2, 7, [(5, "error")])


def test_stats_book_time_to_the_step_that_took_it(make_loader, num_workers):
    def nap(sample):
        time.sleep(0.01)
        return sample

    loader = make_loader(Numbered(4), 2, transform=[keep, nap], batch_transform=nap, num_workers=num_workers)
    run_epoch(loader)
    stats = loader.stats()
    assert list(stats.step_seconds) == ["dataset", "1 keep", "2 nap", "3 nap", "collate", "resample"]
    assert stats.step_seconds["2 nap"] >= 0.04
    assert stats.step_seconds["3 nap"] >= 0.02
    assert stats.wait_seconds > (0 if num_workers else 0.06)


@pytest.mark.parametrize("max_failures", [0.05, 1])
def test_a_sample_counts_once_however_often_it_is_drawn(caplog, max_failures):
    loader = DataLoader(failing(120, [7]), 4, sampler=[7, 1, 2, 3] * 30, max_failures=max_failures, num_workers=0)
    assert len(list(loader)) == 30
    assert (loader.stats().quarantined, loader.stats().repeated_failures) == (30, 29)
    assert "quarantined 1, drawn 30 times" in caplog.text


def test_repeated_draws_before_a_resume_count_once():
    first, second = (DataLoader(failing(120, [7]), 4, sampler=[7, 1, 2, 3] * 30, num_workers=0) for _ in range(2))
    assert len(list(itertools.islice(first, 20))) == 20
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 10


def test_many_draws_do_not_hide_a_large_share_of_bad_samples():
    with pytest.raises(TooManyFailures, match="12 of 24 samples"):
        list(DataLoader(failing(24, range(12)), 24, sampler=list(range(24)) * 11, num_workers=0))


def test_an_endless_sampler_of_bad_samples_is_stopped():
    with pytest.raises(TooManyFailures):
        next(iter(DataLoader([None] * 3, 64, sampler=itertools.cycle(range(3)), num_workers=0)))


def test_the_summary_counts_stand_ins(caplog):
    list(DataLoader(failing(12, [1, 5, 9]), 4, drop_last=True, num_workers=0))
    assert "delivered 9 samples and 3 stand-ins, and quarantined 3" in caplog.text


@pytest.mark.parametrize(("bad", "hints"), [({"index": 1}, 1), ({"index": 1, "path": "a.jpg"}, 0)])
def test_a_failure_with_no_key_gets_one_hint(caplog, bad, hints):
    loader = DataLoader([{"index": 0}, bad], transform=At({1: fail}), num_workers=0)
    assert len(list(loader) + list(loader)) == 2
    assert caplog.text.count("key(index)") == hints


def test_a_collate_fn_that_expects_tensors_is_told_of_arrays():
    def collate(samples):
        return [sample.unsqueeze(0) for sample in samples]

    with pytest.raises(BatchError, match="hint: the steps hand collate_fn NumPy arrays"):
        list(DataLoader(range(8), 4, transform=np.atleast_1d, collate_fn=collate, num_workers=0))

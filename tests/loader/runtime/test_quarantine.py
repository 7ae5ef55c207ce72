"""The quarantine from epoch to epoch, and replay."""

import pickle
import random

import numpy as np
import pytest
from epochs import all_but, blamed, indices, run_epoch
from faulty import (
    SHORT_TIMEOUT,
    At,
    EachOf,
    Numbered,
    Raises,
    Visits,
    add_noise,
    fail,
    give_none,
    reshape,
    segfault,
    sleep_forever,
)

from runflat import SampleError


def test_sample_that_raised_gets_its_chance_every_epoch(make_loader):
    dataset = Numbered(4, {1: fail})
    loader = make_loader(dataset, 2)
    for _ in range(3):
        run_epoch(loader)
    assert [(each.index, each.epoch, each.count) for each in loader.quarantine] == [(1, 2, 3)]
    dataset.fault = At({})
    assert indices(run_epoch(loader)) == all_but(4)


def test_sample_that_crashed_in_two_epochs_is_barred_unless_the_quarantine_is_cleared(make_loader, tmp_path):
    visits = Visits(tmp_path / "visits")
    loader = make_loader(Numbered(6), 2, transform=[visits, At({3: segfault})], num_workers=1)
    run_epoch(loader), run_epoch(loader)
    assert (visits.indices().count(3), loader.stats().restarts) == (4, 2)

    loader.transform = visits
    assert indices(run_epoch(loader)) == all_but(6, 3)
    assert (visits.indices().count(3), loader.stats().restarts, loader.stats().quarantined) == (4, 0, 1)

    loader.quarantine.clear()
    assert indices(run_epoch(loader)) == all_but(6)
    assert not loader.quarantine


def test_barred_sample_still_raises_under_on_error_raise(make_loader):
    loader = make_loader(Numbered(4, {1: segfault}), 2, on_error="raise", num_workers=1)
    for _ in range(2):
        with pytest.raises(SampleError, match="SIGSEGV"):
            list(loader)


def test_quarantine_is_a_sequence_of_plain_data(make_loader):
    loader = make_loader(Numbered(4, {1: fail, 2: give_none}), 2)
    run_epoch(loader)
    failures = list(loader.quarantine)
    assert loader.quarantine[:] == failures == pickle.loads(pickle.dumps(failures))
    assert loader.quarantine[-1] in loader.quarantine
    assert repr(loader.quarantine).startswith("2 in quarantine\nsample 1")


def test_replay_raises_the_original_exception_with_the_same_draws(make_loader, num_workers):
    def tell(sample):
        raise LookupError(sample["noise"].tolist())

    loader = make_loader(Numbered(8), 4, transform=[add_noise, At({5: tell})], shuffle=True, num_workers=num_workers)
    run_epoch(loader)
    failure = loader.quarantine[0]
    run_epoch(loader)
    stats, state = loader.stats(), random.getstate()
    with pytest.raises(LookupError) as caught:
        loader.replay(failure)
    assert str(caught.value) == failure.message != loader.quarantine[0].message
    assert caught.traceback[-1].name == "tell"
    assert (loader.stats(), random.getstate(), len(loader.quarantine)) == (stats, state, 1)


def test_replay_returns_the_sample_once_it_is_mended(make_loader):
    (expected,) = make_loader(Numbered(4), 4, transform=add_noise)
    dataset = Numbered(4, {2: Raises(OSError, "no disk")})
    loader = make_loader(dataset, 4, transform=add_noise)
    run_epoch(loader)
    dataset.fault = At({})
    np.testing.assert_array_equal(loader.replay(loader.quarantine[0])["noise"], expected["noise"][2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (give_none, "none"),
        (lambda sample: {**sample, "x": None}, "none"),
        (reshape, "mismatch"),
        (segfault, "crash"),
        (sleep_forever, "timeout"),
    ],
)
def test_replay_of_a_failure_with_no_exception_raises_sample_error(make_loader, fault, kind):
    options = {"num_workers": int(kind in ("crash", "timeout")), "sample_timeout": SHORT_TIMEOUT}
    loader = make_loader(Numbered(8), 4, transform=At({2: fault}), **options)
    run_epoch(loader)
    assert blamed(loader) == [(2, kind)]
    with pytest.raises(SampleError) as caught:
        loader.replay(loader.quarantine[0])
    assert (caught.value.failure.index, caught.value.failure.cause) == (2, loader.quarantine[0].cause)
    loader.transform = None
    assert loader.replay(loader.quarantine[0])["index"] == 2


def test_replay_reaches_the_batch_steps(make_loader):
    loader = make_loader(Numbered(4), 4, batch_transform=EachOf({2: fail}))
    run_epoch(loader)
    with pytest.raises(ValueError, match="a bad sample"):
        loader.replay(loader.quarantine[0])

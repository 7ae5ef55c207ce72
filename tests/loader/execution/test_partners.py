"""The other samples that MixUp, CutMix and Mosaic draw in a loader."""

import numpy as np
import pytest
from epochs import all_but, as_bytes, blamed, indices, run_epoch
from faulty import SHORT_TIMEOUT, At, fail, give_none, segfault, skip, sleep_forever
from pictures import jpeg, photo

from runflat import transforms as T


def shades(count):
    """Sample i has the class i, and the level 10 * i everywhere."""
    return [{"index": at, "image": np.full((8, 8, 3), 10 * at, np.uint8), "label": at} for at in range(count)]


def shares(batches):
    labels, images = (np.concatenate([batch[name] for batch in batches]) for name in ("label", "image"))
    np.testing.assert_allclose(images.mean((1, 2, 3)), labels @ (10 * np.arange(labels.shape[1])), atol=0.51)
    return labels


def mislabel(sample):
    return {**sample, "label": 99}


def chain(fault, count, grouped):
    steps = [At({2: fault}), T.MixUp(8, count)]
    return T.RandomApply(steps, 1) if grouped else steps


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("fault", "kind"), [(fail, "error"), (mislabel, "annotation"), (skip, None)])
def test_a_bad_partner_is_booked_under_its_own_index_and_another_is_drawn(make_loader, fault, kind, grouped):
    loader = make_loader(shades(4), 4, transform=chain(fault, 4, grouped), sampler=[0, 1, 2, 3] * 6, max_failures=6)
    batches = run_epoch(loader)
    assert indices(batches) == [0, 1, 3] * 6
    assert not shares(batches)[:, 2].any()
    assert blamed(loader) == ([(2, kind)] if kind else [])
    assert loader.stats().quarantined + loader.stats().filtered == 6


@pytest.mark.parametrize("fault", [fail, give_none])
def test_a_bad_partner_is_outside_the_books(make_loader, fault):
    loader = make_loader(shades(3), transform=chain(fault, 3, False), sampler=[0, 1] * 8 + [2] * 8, on_error="raise")
    epoch = iter(loader)
    for _ in range(16):
        next(epoch)
    assert [failure.index for failure in loader.quarantine] == [2]
    assert (loader.stats().delivered, loader.stats().quarantined) == (16, 0)


@pytest.mark.parametrize(
    ("fault", "kind", "grouped"),
    [(segfault, "crash", False), (segfault, "crash", True), (sleep_forever, "timeout", False)],
)
@pytest.mark.slow
def test_a_partner_that_ends_its_worker_costs_no_other_sample(make_loader, fault, kind, grouped):
    timeout = SHORT_TIMEOUT if kind == "timeout" else 60
    options = {"num_workers": 2, "sample_timeout": timeout, "start_method": "fork"}
    loader = make_loader(shades(4), 2, transform=chain(fault, 4, grouped), **options)
    batches = run_epoch(loader)
    assert indices(batches) == all_but(4, 2)
    assert blamed(loader) == [(2, kind)]
    assert loader.stats().restarts > 2  # so it was drawn as a partner too
    assert as_bytes(batches) == as_bytes(make_loader(shades(4), 2, transform=chain(fail, 4, grouped)))


@pytest.mark.parametrize("grouped", [False, True])
def test_a_partners_damaged_file_is_its_own_fault(make_loader, grouped):
    files = [{"index": at, "image": jpeg(photo(seed=at)), "label": at} for at in range(3)]
    files[2]["image"] = files[2]["image"][:-300]
    steps = [T.Decode(), T.Resize((16, 16)), T.MixUp(num_classes=3)]
    loader = make_loader(files, transform=T.InEpochs(steps) if grouped else steps, sampler=[0, 1, 2] * 5)
    assert indices(run_epoch(loader)) == [0, 1] * 5
    assert blamed(loader) == [(2, "decode")]


def test_a_partner_has_the_earlier_steps_of_its_group(make_loader):
    steps = T.InEpochs([T.Resize((6, 6)), T.CutMix(num_classes=6), T.RandomApply([T.Resize(4), T.MixUp()], 1)])
    loader = make_loader(shades(6), 6, transform=steps)
    (batch,) = run_epoch(loader)
    assert batch["image"].shape == (6, 4, 4, 3)
    assert (batch["label"] > 0).sum(1).max() > 2
    assert min(loader.stats().step_seconds.values()) >= 0


def test_partners_come_only_from_the_samplers_indices(make_loader):
    loader = make_loader(shades(20), 4, transform=T.MixUp(8, 20), sampler=[3, 5, 7, 9] * 4)
    labels = shares(run_epoch(loader))
    assert np.flatnonzero(labels.any(0)).tolist() == [3, 5, 7, 9]
    assert (labels.max(1) < 1).any()


def test_workers_mix_the_same_bytes(make_loader):
    steps = [At({2: fail}), T.RandomCrop(6), T.RandomChoice([T.MixUp(1, 12), T.CutMix(1, 12)]), T.MixUp(p=0.5)]
    options = {"transform": steps, "batch_transform": T.CutMix(), "shuffle": True}
    inline, in_workers = (as_bytes(make_loader(shades(12), 4, num_workers=count, **options)) for count in (0, 2))
    assert inline == in_workers


def test_replay_draws_the_same_partner(make_loader):
    def tell(sample):
        if sample["index"] == 1:
            raise ValueError(sample["label"].tolist())
        return sample

    loader = make_loader(shades(9), 3, transform=[At({2: fail}), T.MixUp(8, 9), tell])
    run_epoch(loader)
    assert blamed(loader) == [(1, "error"), (2, "error")]
    for failure in loader.quarantine:
        with pytest.raises(ValueError, match=r".") as caught:
            loader.replay(failure)
        assert str(caught.value) == failure.message

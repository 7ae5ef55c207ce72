"""Each built-in sampler has the right distribution, shards and resumes."""

import json
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from epochs import as_bytes, indices, run_epoch

from runflat import DataLoader, samplers, sources
from runflat import transforms as T
from runflat.samplers import Balanced, Buckets, Mixture, Repeated, Weighted

KINDS = ["Weighted", "Balanced", "Mixture", "Repeated", "Buckets"]


class Numbers:
    def __init__(self, size, bad=()):
        self.size, self.bad, self.read = size, set(bad), []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.read.append(index)
        if index in self.bad:
            raise ValueError("a bad sample")
        return {"index": index, "draw": random.random()}


def load(data, batch_size=1, **options):
    return DataLoader(data, batch_size, **{"num_workers": 0, "seed": 0} | options)


def drawn(kind, seed, batch_size, *, change=0):
    """The dataset's size and the loader's arguments."""
    rng = np.random.default_rng(seed)
    size, drop_last = int(rng.integers(50, 90)), bool(seed % 2)
    keys = rng.integers(0, 3, size)
    keys[0] = 3 * change
    if kind == "Buckets":
        return size, {"batch_sampler": Buckets(keys, batch_size, drop_last=drop_last)}
    sampler = {
        "Weighted": lambda: Weighted(keys),
        "Balanced": lambda: Balanced(keys),
        "Mixture": lambda: Mixture([7, size - 7], [1, 2 + change]),
        "Repeated": lambda: Repeated(size, 3 + change),
    }[kind]()
    return size, {"batch_size": batch_size, "sampler": sampler, "drop_last": drop_last}


def ranks_of(kind, seed, ranks):
    size, options = drawn(kind, seed, 12 // ranks)
    return [load(Numbers(size), **options, shard=(rank, ranks), with_info=True) for rank in range(ranks)]


def steps_of(loaders):
    """Each step's planned samples and their draws, over all ranks."""
    return [
        [
            row
            for batch, info in step
            for *row, stands_in in zip(batch["index"], batch["draw"], info.stand_ins, strict=True)
            if not stands_in
        ]
        for step in zip(*map(run_epoch, loaders), strict=True)
    ]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_ranks_take_equal_steps_that_add_up_to_one_ranks_epoch(kind, seed):
    alone, several = ranks_of(kind, seed, 1), ranks_of(kind, seed, 3 + seed)
    first = steps_of(alone)
    assert steps_of(several) == first
    assert {len(loader) for loader in alone + several} == {len(first)}
    assert steps_of(several) == steps_of(alone) != first


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_gives_the_same_bytes_and_reads_nothing_else(kind):
    size, options = drawn(kind, 0, 8)
    loader = load(Numbers(size), **options)
    loader.set_epoch(3)
    states, batches = [loader.state_dict()], []
    for batch in loader:
        batches.append(batch)
        states.append(loader.state_dict())
    following = as_bytes(loader)
    for stop in (0, len(batches) // 2, len(batches) - 1, len(batches)):
        resumed = load(data := Numbers(size), **drawn(kind, 0, 8)[1], seed=None)
        resumed.load_state_dict(json.loads(json.dumps(states[stop])))
        assert as_bytes(run_epoch(resumed)) == as_bytes(batches[stop:])
        assert data.read == indices(batches[stop:])
        assert as_bytes(resumed) == following


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_may_have_another_number_of_ranks(kind):
    before, after = ranks_of(kind, 2, 2)[1], ranks_of(kind, 2, 3)
    list(islice(before, 2))
    for loader in after:
        loader.load_state_dict(before.state_dict())
    assert steps_of(after) == steps_of(ranks_of(kind, 2, 1))[2:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_is_refused_if_the_sampler_has_changed(kind):
    size, options = drawn(kind, 0, 4)
    state = load(Numbers(size), **options).state_dict()
    with pytest.raises(ValueError, match=rf"order was '{kind}\(.*, and is '{kind}\("):
        load(Numbers(size), **drawn(kind, 0, 4, change=1)[1]).load_state_dict(state)


@pytest.mark.parametrize("make", [lambda n: Repeated(n), lambda n: Mixture([5, n - 5], [1, 9])])
def test_a_resume_far_into_a_huge_epoch_computes_nothing_before_it(make):
    loader = load(range(10**13), 4, sampler=make(10**13), shard=(999, 1000))
    loader.load_state_dict(loader.state_dict() | {"step": len(loader) - 2})
    assert [len(batch) for batch in loader] == [4, 4]


@pytest.mark.parametrize("scale", [1e-320, 1, 1e307])
def test_weighted_draws_in_proportion(scale):
    weights = np.array([0, 1, 0, 5, 10, 4, 0])
    counts = np.bincount(list(Weighted(weights * scale, 20_000)), minlength=7)
    assert (abs(counts - 1000 * weights) <= 4 * np.sqrt(1000 * weights)).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_mixture_gives_each_dataset_its_share_and_spreads_that_evenly(seed):
    rng = np.random.default_rng(seed)
    sizes, weights = rng.integers(1, 200, 5), rng.permutation([0, *rng.random(4)])
    order = list(Mixture(sizes, weights, 500, seed=seed))
    parts = np.split(np.bincount(order, minlength=sizes.sum()), sizes.cumsum()[:-1])
    for counts, due in zip(parts, 500 * weights / weights.sum(), strict=True):
        assert abs(counts.sum() - due) < 1
        assert np.ptp(counts) <= 1


def test_every_sample_of_a_mixture_is_as_likely_in_short_epochs():
    sampler = Mixture([range(10), range(10), range(1)], [10, 9, 1], 10)
    counts = np.bincount([index for _ in range(100) for index in sampler])
    assert (abs(counts - 48) < 22).all()


def test_balanced_gives_each_class_the_same_share():
    labels = np.random.default_rng(0).permutation(["a"] * 80 + ["b"] * 9 + ["c"])
    order = list(Balanced(labels))
    assert Counter(labels[order].tolist()) == {"a": 30, "b": 30, "c": 30}
    assert len(set(order)) == 30 + 9 + 1


def test_balanced_draws_a_sample_for_each_of_its_classes_and_keeps_those_with_none():
    rows = [[1, 0]] * 5 + [[1, 1], [0, 0]]
    assert Counter(Balanced(rows, 28)) == dict.fromkeys(range(5), 2) | {5: 14, 6: 4}


@pytest.mark.parametrize("form", ["classes", "multi-hot", "boxes"])
def test_balanced_finds_labels_through_subsets_and_concats(form):
    labels, images = np.array([0, 0, 0, 1, 0, 2]), np.zeros((6, 8, 8, 3), np.uint8)
    boxes = {"boxes": [np.array([[0, 0, 4, 4]] * 2)] * 6} if form == "boxes" else {}
    given = {"classes": labels, "multi-hot": np.eye(3)[labels], "boxes": [[each] * 2 for each in labels]}[form]
    source = sources.Arrays(images, given, **boxes)
    data = sources.Concat([sources.Subset(source, [5, 0, 0, 3]), source])
    assert list(Balanced(data)) == list(Balanced([2, 0, 0, 1, *labels]))


@pytest.mark.parametrize(("repeats", "ranks", "batch_size"), [(3, 3, 4), (3, 4, 2), (5, 6, 2), (2, 3, 5), (3, 8, 1)])
def test_repeats_go_to_different_ranks_with_other_draws(repeats, ranks, batch_size):
    sampler = Repeated(97, repeats)
    epochs = [list(load(Numbers(97), batch_size, sampler=sampler, shard=(rank, ranks))) for rank in range(ranks)]
    full = [batch for epoch in epochs for batch in epoch[:-1]]
    assert all(len(set(batch["index"])) == batch_size for batch in full)
    assert len({draw for batch in full for draw in batch["draw"]}) == len(full) * batch_size
    counts = Counter(indices(load(Numbers(97), batch_size * ranks, sampler=sampler)))
    assert Counter(counts.values()) == {repeats: 97 // repeats, 97 % repeats: 1}


def test_a_long_enough_epoch_repeats_every_sample():
    assert Counter(Repeated(range(20), 3, 60)) == dict.fromkeys(range(20), 3)


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        (["b", "a", "b", "b"], {}, [[1], [0, 2], [3]]),
        ([(4, 3), (3, 4), (4, 3)], {}, [[1], [0, 2]]),
        ([20, 9.5, 10, 19], {"boundaries": [0, 10, 20]}, [[1], [2, 3], [0]]),
        ([3, 1.4, 1.42, 0.1], {"sizes": [(8, 16), (8, 8)]}, [[1, 3], [0, 2]]),
        ([1, 1, 1, 2], {"drop_last": True}, [[0, 1]]),
    ],
)
def test_buckets_group_by_keys(keys, options, expected):
    buckets = Buckets(keys, 2, shuffle=False, **options)
    assert (list(buckets), len(buckets)) == (expected, len(expected))


@pytest.mark.parametrize("seed", range(4))
def test_buckets_give_every_sample_once_in_batches_of_one_key(seed):
    rng = np.random.default_rng(seed)
    keys, batch_size = rng.integers(0, 40, 5000) ** 2 // 100, int(rng.integers(1, 70))
    batches = list(Buckets(keys, batch_size, seed=seed))
    assert sorted(index for batch in batches for index in batch) == list(range(5000))
    assert all(len(set(keys[batch])) == 1 for batch in batches)
    assert len(batches) == sum(-(-np.bincount(keys) // batch_size))
    assert (np.diff([keys[batch[0]] for batch in batches]) != 0).mean() > 0.7


def test_drop_last_counts_what_it_leaves_out_and_warns_of_a_bucket_that_never_comes(caplog):
    loader = load(Numbers(12), batch_sampler=Buckets([0] * 9 + [1] * 3, 4, drop_last=True))
    assert [len(batch["index"]) for batch in run_epoch(loader)] == [4, 4]
    assert loader.stats().dropped == 4
    assert "leaves out 3 samples in every epoch" in caplog.text


@pytest.mark.parametrize("sampler", [Weighted([1] * 10 + [0] * 90), Mixture([10, 90], [1, 0])], ids=repr)
def test_stand_ins_and_partners_never_have_weight_0(sampler):
    loader = load(data := Numbers(100, bad=[3, 4]), 10, sampler=sampler, on_error="replace", max_failures=1.0)
    assert len(indices(run_epoch(loader))) == 100
    assert loader.stats().stand_ins
    assert max(data.read) < 10
    images = np.repeat(np.uint8([0] * 10 + [255] * 90), 48).reshape(100, 4, 4, 3)
    mixed = load(sources.Arrays(images, [0] * 100), 50, sampler=sampler, transform=T.MixUp(num_classes=2))
    assert not any(batch["image"].any() for batch in mixed)


def test_stand_ins_come_from_the_batchs_bucket():
    data, buckets = Numbers(60, bad=range(0, 60, 7)), Buckets(np.arange(60) % 3, 4)
    batches = run_epoch(load(data, batch_sampler=buckets, on_error="replace", max_failures=1.0))
    assert {(len(batch["index"]), len(set(batch["index"] % 3))) for batch in batches} == {(4, 1)}


def test_ranks_stay_in_step_when_a_whole_bucket_is_bad():
    buckets = Buckets([0] * 8 + [1], 2)
    loaders = [load(Numbers(9, bad=[8]), batch_sampler=buckets, shard=(rank, 2)) for rank in range(2)]
    assert [len(run_epoch(loader)) for loader in loaders] == [3, 3]
    assert {failure.index for loader in loaders for failure in loader.quarantine} == {8}


def test_an_epoch_that_is_set_on_the_sampler_is_the_loaders():
    ours, theirs = (load(Numbers(20), 5, sampler=Repeated(20)) for _ in range(2))
    ours.set_epoch(7)
    theirs.sampler.set_epoch(7)
    for _ in range(2):
        assert as_bytes(theirs) == as_bytes(ours)


@pytest.mark.parametrize("kind", KINDS)
def test_alone_each_pass_is_the_next_epoch(kind):
    options = drawn(kind, 0, 4)[1]
    sampler = options.get("sampler") or options["batch_sampler"]
    first, second = list(sampler), list(sampler)
    assert first != second
    assert len(first) == len(sampler)
    sampler.set_epoch(1)
    assert list(sampler) == list(sampler) == second


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Weighted([1, np.nan]), r"weights\[1\] is nan"),
        (lambda: Weighted([1, -1]), "cannot be negative"),
        (lambda: Weighted([0, 0]), "All weights are 0"),
        (lambda: Weighted([]), "one or more"),
        (lambda: Weighted([1], 0), "num_samples must be"),
        (lambda: Balanced([0.5, 1]), r"labels\[0\] is 0.5"),
        (lambda: Balanced([[0, 2], [1, 0]]), "multi-hot"),
        (lambda: Balanced(["a", None]), r"labels\[1\] is None"),
        (lambda: Balanced(Numbers(3)), "has no labels"),
        (lambda: Mixture([3, 4], [1]), "1 weights for 2 datasets"),
        (lambda: Mixture([3, 0], [1, 1]), "is empty"),
        (lambda: Repeated(5, 2, 11), "only 10"),
        (lambda: Repeated(Weighted([1])), "another sampler"),
        (lambda: Buckets([1.5, 2], 2), "need boundaries= or sizes="),
        (lambda: Buckets([1, 2], 2, boundaries=[3, 3]), "above the one before"),
        (lambda: Buckets([1, 0], 2, sizes=[(8, 8)]), "width divided by"),
        (lambda: Buckets([1], 2, sizes=(512, 768)), "same aspect ratio"),
        (lambda: load(range(3), sampler=Weighted([1, 1])), "made for 2 samples, but the dataset has 3"),
        (lambda: load(sources.Concat([[1], [2, 3]]), sampler=Mixture([2, 1], [1, 0])), "in the order"),
        (lambda: load(range(2), sampler=Buckets([1, 1], 2)), "as batch_sampler="),
        (lambda: load(range(2), batch_sampler=Repeated(2)), "as sampler="),
        (lambda: load(range(2), sampler=Repeated(2), shard=(0, 2), seed=None), "the same seed"),
        (lambda: load(iter([]), sampler=Repeated(2)), "A stream has no indices"),
        (lambda: samplers.aspect_ratios([1, 2]), "No image's size"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_job_of_several_ranks_must_say_how_to_shard(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match='Pass shard="auto"'):
        load(range(8), sampler=Repeated(8))
    assert len(load(range(8), sampler=Repeated(8), shard="auto")) == 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_they_work_under_pytorchs_loader_and_the_drop_in(kind):
    torch = pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader as DropIn

    def build(loader, **more):
        size, options = drawn(kind, 0, 4)
        return loader(Numbers(size), **options, **more)

    stock = build(torch.utils.data.DataLoader, num_workers=1)
    assert indices(stock) == indices(build(torch.utils.data.DataLoader)) != indices(stock)
    sharded = {"num_workers": 1, "seed": 0, "shard": (1, 2)}
    assert indices(build(DropIn, **sharded)) == indices(build(DataLoader, **sharded))
    loader, resumed = build(DropIn, num_workers=0), build(DropIn, num_workers=0)
    first, batches = indices(loader), iter(loader)
    start = indices(islice(batches, 3))
    resumed.load_state_dict(loader.state_dict())
    rest = indices(batches)
    assert indices(resumed) == rest
    assert start + rest != first

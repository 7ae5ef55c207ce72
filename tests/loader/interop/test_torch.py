"""The PyTorch adapter, against PyTorch's own loader."""

import collections
import inspect
import os
import pickle
import threading
import traceback
import types

import numpy as np
import pytest
from faulty import SHORT_TIMEOUT, At, EachOf, Gate, Numbered, Visits, fail, give_none, reshape, segfault, sleep_forever
from PIL import Image, ImageFile

from runflat import BatchError, SampleError
from runflat import transforms as T

Pair = collections.namedtuple("Pair", "left right")
FORKED = {"num_workers": 2}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def make(torch, no_leftover_processes):
    from runflat.interop.torch import DataLoader

    loaders = []

    def make(*arguments, **options):
        loaders.append(DataLoader(*arguments, **{"num_workers": 0} | options))
        return loaders[-1]

    yield make
    for loader in loaders:
        loader.close()


def indices(loader):
    return [batch["index"].tolist() for batch in loader]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if hasattr(theirs, "dtype"):
        assert (ours.dtype, ours.shape, ours.tolist()) == (theirs.dtype, theirs.shape, theirs.tolist())
    elif isinstance(theirs, (list, tuple)):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif hasattr(theirs, "keys"):
        assert_same(list(ours.items()), list(theirs.items()))
    else:
        assert ours == theirs


def varied(torch, i):
    return {
        "tuple": (torch.full((3, 80, 80), i / 2), i, i / 3, f"name {i}", b"bytes", i % 2 == 0),
        "list": [i, [np.float32(i), np.int16(i)], "text"],
        "pair": Pair(np.full((2, 2), i, np.uint8), "right"),
        "ordered": collections.OrderedDict(b=torch.tensor(i), a=np.array(i / 2)),
        "boxes": np.full((2, 4), i, np.float32),
        "labels": [i, i + 1],
        "half": torch.full((2,), i, dtype=torch.bfloat16),
        "flags": torch.tensor([True, i > 2]),
        "turned": torch.arange(6).view(2, 3).T,
        "empty": torch.zeros(0, 4),
        "path": f"{i}.jpg",
    }


@pytest.mark.parametrize("batch_size", [4, None])
@pytest.mark.parametrize("workers", [{}, FORKED], ids=["inline", "workers"])
def test_batches_have_pytorchs_types(torch, make, batch_size, workers):
    samples = [varied(torch, i) for i in range(6)]
    assert_same(list(make(samples, batch_size, **workers)), list(torch.utils.data.DataLoader(samples, batch_size)))


def test_signature_is_pytorchs(torch, make):
    ours = inspect.signature(type(make([1]))).parameters
    theirs = inspect.signature(torch.utils.data.DataLoader).parameters
    assert list(ours)[:-1] == list(theirs)
    assert [name for name in theirs if ours[name].default != theirs[name].default] == ["num_workers"]
    assert make([1], num_workers=None).num_workers > 0


def test_each_fault_costs_one_sample(torch, make):
    faults = {1: fail, 5: segfault, 9: give_none, 13: reshape, 17: sleep_forever}
    loader = make(Numbered(20, faults), 4, collate_fn=torch.utils.data.default_collate, timeout=SHORT_TIMEOUT, **FORKED)
    assert [index for batch in indices(loader) for index in batch] == [i for i in range(20) if i not in faults]
    assert [each.kind for each in loader.quarantine] == ["error", "crash", "none", "mismatch", "timeout"]
    assert loader.stats().delivered == 15
    with pytest.raises(ValueError, match="a bad sample"):
        loader.replay(loader.quarantine[0])


def test_runflats_options_work(torch, make):
    samples = [{"image": np.full((4, 6, 3), i, np.uint8), "boxes": np.ones((i, 4), np.float32)} for i in range(2)]
    ((batch, info),) = make(samples, 2, transform=T.ToCHW(), ragged="boxes", with_info=True)
    assert (batch["image"].shape, batch["image"].dtype) == ((2, 3, 4, 6), torch.uint8)
    assert [boxes.size() for boxes in batch["boxes"]] == [(0, 4), (1, 4)]
    assert info.indices == [0, 1]
    assert [len(batch) for batch in indices(make(Numbered(9, {2: fail}), 4, drop_last=True))] == [4, 4]
    with pytest.raises(SampleError):
        list(make(Numbered(4, {2: fail}), on_error="raise"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "jax"}, "torch tensors"),
        ({"ordered": False}, "in_order"),
        ({"workers": 2}, "no argument 'workers'"),
        ({"multiprocessing_context": "thread"}, "must be a context"),
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive"),
        ({"collate_fn": list, "ragged": "x"}, "Leave one"),
    ],
)
def test_bad_arguments_are_refused(make, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make([1], **options)


def test_manual_seed_generator_and_seed_set_the_order(torch, make):
    loader = make(Numbered(32), 8, True)
    torch.manual_seed(1)
    first, second = indices(loader), indices(loader)
    torch.manual_seed(1)
    assert indices(loader) == first != second
    for options in (lambda: {"generator": torch.Generator().manual_seed(3)}, lambda: {"seed": 3}):
        state = torch.get_rng_state()
        one, other = make(Numbered(32), 8, True, **options()), make(Numbered(32), 8, True, **options())
        assert (first := indices(one)) == indices(other)
        assert first != indices(one) == indices(other)
        assert torch.equal(state, torch.get_rng_state())


def test_draws_are_the_same_through_a_subset_and_at_any_batch_size(torch, make):
    class Noise:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            return torch.rand(())

    subset = torch.utils.data.Subset(Noise(), range(8))
    runs = make(Noise(), 2, seed=0), make(subset, 4, seed=0), make(subset, 8, seed=0, **FORKED)
    (draws,) = {tuple(torch.cat(list(loader)).tolist()) for loader in runs}
    assert len(set(draws)) == 8


def test_samplers_are_followed(torch, make):
    data = torch.utils.data
    assert indices(make(Numbered(9), batch_sampler=[[3, 1], [8]])) == [[3, 1], [8]]
    assert indices(make(Numbered(9), 2, sampler=[5, 4, 3])) == [[5, 4], [3]]
    rows = data.TensorDataset(torch.arange(5))
    whole = {"batch_size": None, "sampler": data.BatchSampler(range(5), 2, False)}
    assert_same(list(make(rows, **whole)), list(data.DataLoader(rows, **whole)))


def test_distributed_sampler_keeps_equal_steps_and_a_late_epoch(torch, make):
    sampler = torch.utils.data.DistributedSampler(range(12), num_replicas=2, rank=0)
    sampler.set_epoch(5)
    expected = list(sampler)
    sampler.set_epoch(0)
    batches = iter(make(Numbered(12, {expected[0]: fail}), sampler=sampler, **FORKED))
    sampler.set_epoch(5)
    stand_in, *rest = indices(batches)
    assert rest == [[index] for index in expected[1:]]
    assert stand_in in rest


def test_a_rank_with_a_dataset_of_its_own_keeps_its_steps(make, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(indices(make(Numbered(6, {2: fail}), shuffle=True))) == 6
    assert len(indices(make(Numbered(6, {2: fail}), shard=False))) == 5


class Batched(Numbered):
    def __getitems__(self, indices):
        return [self[index] | {"call": len(indices)} for index in indices]


def test_getitems_is_called_again_without_the_bad_sample(torch, make):
    loader = make(torch.utils.data.Subset(Batched(12, {5: fail, 10: segfault}), range(12)), 4, **FORKED)
    assert [batch["call"].tolist() for batch in loader] == [[4] * 4, [3] * 3, [3] * 3]
    assert [(each.index, each.kind) for each in loader.quarantine] == [(5, "error"), (10, "crash")]
    assert [batch["call"].tolist() for batch in loader][2] == [3] * 3  # the one that crashed is barred


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("own_collator", [False, True])
def test_one_bad_row_in_a_getitems_that_pads_costs_one_row(torch, make, own_collator, drop_last):
    class Padding(Numbered):
        def __getitems__(self, indices):
            return [{"index": self[index]["index"], "ids": torch.ones(max(indices) + 1)} for index in indices]

    def collate(samples):
        return torch.utils.data.default_collate(EachOf({9: fail})(samples))

    bad = [5, 9] if own_collator else [5]
    loader = make(Padding(12, {5: fail}), 4, collate_fn=collate if own_collator else None, drop_last=drop_last)
    assert {index for batch in indices(loader) for index in batch} == set(range(12)).difference(bad)
    assert sorted(each.index for each in loader.quarantine) == bad


def test_an_iterables_short_batch_is_judged_by_its_first_samples(torch, make):
    class Items(torch.utils.data.IterableDataset):
        def __iter__(self):
            samples = Numbered(11, {8: reshape, 9: reshape})
            return (samples[index] for index in range(11))

    assert indices(make(Items(), 4))[-1] == [10]


def test_pad_sequence_loses_only_the_stereo_clip(torch, make):
    clips = [torch.ones(10 + at, 2) if at == 3 else torch.ones(10 + at) for at in range(16)]
    loader = make(clips, 8, collate_fn=torch.nn.utils.rnn.pad_sequence)
    assert [batch.shape[1] for batch in loader] == [7, 8]
    assert [(each.index, each.kind) for each in loader.quarantine] == [(3, "mismatch")]


def test_getitems_that_gives_a_whole_batch_is_refused(make):
    class Whole(Numbered):
        def __getitems__(self, indices):
            return np.array(indices)

    with pytest.raises(BatchError, match="batch_size=None"):
        list(make(Whole(8), 4, collate_fn=lambda batch: batch))


@pytest.mark.slow
@pytest.mark.parametrize("context", [None, "forkserver"])
def test_workers_look_like_pytorchs(torch, make, monkeypatch, request, context):
    from torch.utils.data._utils.collate import default_collate_fn_map

    class Reporter:
        visits = 0

        def __len__(self):
            return 4

        def __getitem__(self, index):
            info = torch.utils.data.get_worker_info()
            self.visits += 1
            facts = info.num_workers, info.dataset is self, self.seed == info.seed, self.number == info.id
            inherited = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS, torch.zeros(1).element_size()
            return torch.tensor(facts + inherited), self.visits, os.getpid(), 1j

    def init(number):
        dataset = torch.utils.data.get_worker_info().dataset
        dataset.number, dataset.seed = number, torch.initial_seed()

    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 77)
    monkeypatch.setitem(default_collate_fn_map, complex, lambda batch, collate_fn_map: "registered")
    torch.set_default_dtype(torch.float64)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    for persistent in (False, True):
        loader = make(
            Reporter(),
            4,
            num_workers=1,
            worker_init_fn=init,
            persistent_workers=persistent,
            multiprocessing_context=context,
        )
        (first,), (second,) = list(loader), list(loader)
        assert first[0].tolist() == [[1, 1, 1, 1, 1, 77, 8]] * 4
        assert (second[1][0] > first[1][0]) == persistent  # otherwise each pass has a fresh copy
        assert os.getpid() not in (first[2][0], second[2][0])
        assert first[3] == "registered"


def test_collate_fn_keeps_its_types_and_stays_out_of_dev_shm(torch, make):
    def collate(samples):
        return torch.utils.data.default_collate(samples).is_shared(), np.arange(2)

    assert_same(list(make([torch.ones(2)] * 2, 2, collate_fn=collate, **FORKED)), [(False, np.arange(2))])


def test_in_order_false_lets_batches_overtake(make, tmp_path):
    gate = Gate(tmp_path / "gate")
    batches = iter(make(Numbered(4, {0: gate}), in_order=False, **FORKED))
    assert next(batches)["index"] != 0
    gate.open()
    assert [0] in indices(batches)


def test_prefetch_factor_bounds_the_work_ahead(make, tmp_path):
    visits = Visits(tmp_path / "visits")
    batches = iter(make(Numbered(50), transform=visits, prefetch_factor=1, **FORKED))
    for _ in range(3):
        next(batches)
    assert max(visits.indices()) <= 4


def test_pin_memory_needs_an_accelerator(torch, make, monkeypatch):
    loader = make([(torch.ones(2), 1)], pin_memory=True)
    if torch.cuda.is_available():
        assert all(field.is_pinned() for field in next(iter(loader)))
        return
    with pytest.warns(UserWarning, match="no accelerator"):
        assert len(list(loader)) == 1
    devices, main = {}, threading.current_thread().name
    accelerator = types.SimpleNamespace(
        is_available=lambda: True,
        current_device_index=lambda: 3,
        set_device_index=lambda index: devices.update({threading.current_thread().name: index}),
    )
    monkeypatch.setattr(torch, "accelerator", accelerator)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda *_: threading.current_thread().name)
    assert list(loader) == [[main, main]]
    loader = make([(torch.ones(2), 1)] * 3, pin_memory=True, num_workers=1, with_info=True)
    assert [(batch, info.indices) for batch, info in loader] == [(["runflat-background"] * 2, [at]) for at in range(3)]
    assert devices == {"runflat-background": 3}


def test_a_loader_can_be_pickled(make):
    loader = make(Numbered(8, {1: fail}), 4, True, seed=2, on_error="replace")
    assert indices(pickle.loads(pickle.dumps(loader))) == indices(loader)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from torch's half-built iterator
def test_a_rebuild_as_pytorchs_loader_is_an_error(torch, make):
    context = make([1]).multiprocessing_context
    with pytest.raises(RuntimeError, match="rebuilt as PyTorch's"):
        iter(torch.utils.data.DataLoader([1], num_workers=1, multiprocessing_context=context))


@pytest.fixture
def shares(torch):
    class Shares(torch.utils.data.IterableDataset):
        """Worker 0 has 11 samples, and worker 1 has 4."""

        def __init__(self, faults=None):
            self.samples = Numbered(200, faults)

        def __iter__(self):
            info = torch.utils.data.get_worker_info()
            for index in range(100, 104) if info and info.id else range(11):
                yield self.samples[index]

    return Shares


@pytest.mark.parametrize("workers", [{}, FORKED], ids=["inline", "workers"])
@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}])
def test_iterable_copies_take_turns_as_in_pytorch(torch, make, shares, workers, options):
    loader = make(shares(), **options, **workers)
    assert_same(list(loader), list(torch.utils.data.DataLoader(shares(), **options, **workers)))
    stats = loader.stats()
    assert stats.planned == stats.delivered + stats.dropped == (15 if workers else 11)


def test_a_checkpoint_within_an_iterables_epoch_does_not_skip_the_rest(make, shares):
    loader, resumed = make(shares(), 4), make(shares(), 4)
    for _ in loader:
        within = loader.state_dict()
    resumed.load_state_dict(within)
    assert resumed.epoch == 0
    assert len(indices(resumed)) == 3
    assert resumed.epoch == 1
    resumed.load_state_dict(loader.state_dict())
    assert resumed.epoch == 1


def test_iterable_is_read_in_the_caller_unless_told(make, shares):
    assert make(shares(), num_workers=None).num_workers == 0


def test_iterable_starts_afresh_after_a_break_and_quarantines(make, shares):
    loader = make(
        shares({1: give_none, 102: reshape}), 4, num_workers=2, persistent_workers=True, transform=At({5: fail})
    )
    for _ in range(5):
        next(iter(loader))
        assert indices(loader) == [[0, 2, 3], [100, 101, 103], [4, 6, 7], [8, 9, 10]]
    assert [each.kind for each in loader.quarantine] == ["none", "mismatch", "error"]


def test_an_iterable_copy_that_dies_is_a_clear_error(make, shares):
    with pytest.raises(RuntimeError, match=r"(?s)Worker 1.*SIGSEGV.*in segfault"):
        list(make(shares({102: segfault}), 2, **FORKED))


@pytest.mark.parametrize("workers", [{}, FORKED], ids=["inline", "workers"])
def test_an_iterables_exception_keeps_its_type_and_shows_its_stack(make, shares, workers):
    with pytest.raises(ValueError, match="a bad sample") as raised:
        list(make(shares({2: fail}), 2, **workers))
    assert "in __iter__" in "".join(traceback.format_exception(raised.value))

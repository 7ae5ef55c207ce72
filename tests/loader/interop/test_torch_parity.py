"""On clean data the drop-in does what PyTorch's loader does, in order, types and side effects."""

import contextlib
import json
import pickle
import random
import warnings

import numpy as np
import pytest
from faulty import Numbered, fail, segfault
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from trainers import run_trainer

import runflat

torch = pytest.importorskip("torch")
data = torch.utils.data

from torch_samples import assert_same, clean_datasets  # noqa: E402

from runflat.interop.torch import DataLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Rows(data.Dataset):
    def __init__(self, samples, size):
        self.samples, self.size = samples, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        worker = data.get_worker_info()
        about = (worker.id, worker.seed % 2**62) if worker else (-1, -1)
        return self.samples[int(index) % len(self.samples)], int(index), type(index).__name__, about


class BatchedRows(Rows):
    def __getitems__(self, indices):
        return [(*self[index], len(indices)) for index in indices]


class Shuffling(data.IterableDataset):
    """Each copy draws its own order and length."""

    def __init__(self, samples, size):
        self.rows = Rows(samples, size)

    def __iter__(self):
        order = torch.randperm(len(self.rows))[: random.randint(1, 9)]
        return (self.rows[int(index) + np.random.randint(3)] for index in order)


class Eager:
    """Draws in iter(), where a generator function would draw in the first next()."""

    def __init__(self, size, width=None):
        self.size, self.width = size, width

    def __iter__(self):
        order = np.random.permutation(self.size)[torch.randperm(self.size).tolist()]
        return iter(np.array_split(order, -(-self.size // self.width)) if self.width else order)


class Counting(list):
    """Moves itself on, as some samplers do."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        self.epoch += 1
        yield from random.Random(self.epoch).sample(self[:], len(self))


ORDERS = {
    "in turn": lambda rows, generator: {},
    "shuffled": lambda rows, generator: {"shuffle": True},
    "replacement": lambda rows, generator: {"sampler": data.RandomSampler(rows, True, 11, generator)},
    "weighted": lambda rows, generator: {"sampler": data.WeightedRandomSampler([1.0] * len(rows), 9, True, generator)},
    "tensor indices": lambda rows, generator: {"sampler": data.SubsetRandomSampler(torch.arange(len(rows)), generator)},
    "distributed": lambda rows, generator: {"sampler": data.DistributedSampler(rows, 2, 1)},
    "eager": lambda rows, generator: {"sampler": Eager(len(rows))},
    "counting": lambda rows, generator: {"sampler": Counting(range(len(rows)))},
    "batches": lambda rows, generator: {"batch_sampler": Eager(len(rows), 3), "batch_size": 1, "drop_last": False},
}
COLLATORS = {"default": None, "the same": data.default_collate, "list": list, "reversed": lambda batch: batch[::-1]}


def seed_all(seed):
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)


def train(kind, build, stops):
    """The batches of some passes, among the draws of the training loop."""
    seed_all(0)
    seen, (dataset, options) = [], build()
    loader = kind(dataset, **options)
    for stop in stops:
        batches = iter(loader)
        seen.append(torch.rand(()).item())
        for count, batch in enumerate(batches):
            seen += [batch, torch.rand(()).item()]
            if count == stop:
                break
        seen.append(getattr(loader.sampler, "epoch", None))
    generator = options["generator"]
    return [*seen, random.random(), np.random.random(), generator and torch.rand((), generator=generator)]


@pytest.mark.slow
@pytest.mark.parametrize("form", [Rows, BatchedRows, Shuffling])
@settings(
    max_examples=84,
    phases=[Phase.generate],
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    samples=clean_datasets(),
    size=st.integers(1, 20),
    order=st.sampled_from(list(ORDERS)),
    collator=st.sampled_from(list(COLLATORS)),
    batch_size=st.sampled_from([None, 1, 2, 3, 8]),
    drop_last=st.booleans(),
    workers=st.sampled_from([0, 0, 0, 1, 2, 3]),
    persistent=st.booleans(),
    prefetch=st.sampled_from([None, 1, 3]),
    has_generator=st.booleans(),
    stops=st.lists(st.sampled_from([None, None, 0, 2]), min_size=1, max_size=3),
)
def test_the_drop_in_equals_pytorchs_loader(
    samples, size, form, order, collator, batch_size, drop_last, workers, persistent, prefetch, has_generator, stops
):
    try:
        pickle.dumps(samples)
    except Exception:
        workers = 0  # PyTorch's own loader would wait for ever
    if form is Shuffling and workers and persistent:
        stops = [None] * len(stops)  # after a break, PyTorch's own draws depend on how far its workers had got

    def build():
        dataset, generator = form(samples, size), torch.Generator().manual_seed(1) if has_generator else None
        options = {"batch_size": batch_size, "drop_last": drop_last and batch_size is not None, "generator": generator}
        options |= {"collate_fn": COLLATORS[collator] if batch_size else None, "num_workers": workers}
        options |= {"persistent_workers": persistent, "prefetch_factor": prefetch, "timeout": 20} if workers else {}
        return dataset, options | ({} if form is Shuffling else ORDERS[order](dataset, generator))

    theirs = None
    with contextlib.suppress(TypeError, RuntimeError):  # in workers, it cannot stack every mix of dtypes
        theirs = train(data.DataLoader, build, stops)
    assume(theirs)
    assert_same(train(DataLoader, build, stops), theirs)


def ids(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("has_generator", [False, True])
@pytest.mark.parametrize("order", ["shuffled", "weighted", "eager", "batches"])
def test_a_sampler_that_draws_resumes_exactly(order, has_generator, workers):
    def build(seed):
        seed_all(seed)
        rows, generator = Numbered(20), torch.Generator().manual_seed(seed) if has_generator else None
        return DataLoader(
            rows, **{"batch_size": 2, "generator": generator} | ORDERS[order](rows, generator), num_workers=workers
        )

    first = build(0)
    list(first)
    next(batches := iter(first))
    second = build(1)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    iter(second)  # as frameworks do
    state = torch.get_rng_state()
    assert ids(second) == ids(batches)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("kind", [DataLoader, runflat.DataLoader])
def test_the_same_seed_gives_a_sampler_the_same_indices(kind):
    def epochs(seed):
        loader = kind(Numbered(99), 4, sampler=data.WeightedRandomSampler([1.0] * 99, 8), seed=seed, num_workers=0)
        return ids(loader), ids(loader)

    state = torch.get_rng_state()
    assert epochs(0) == epochs(0) != epochs(1)
    assert epochs(0)[0] != epochs(0)[1]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [3, 5])
def test_a_weighted_sampler_resumes_in_lightning(tmp_path, stop):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append(batch.tolist())
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(checkpoint=None):
        saving = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        model, trainer = Model(), lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=[saving], **quiet)
        loader = DataLoader(range(20), 4, sampler=data.WeightedRandomSampler([1.0] * 20, 20), num_workers=1)
        trainer.fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    unbroken, resumed = fit(), fit(tmp_path / f"step={stop}.ckpt")
    assert len(resumed) == 10 - stop
    assert resumed[: 5 - stop] == unbroken[stop:5]


class Stateful(data.IterableDataset):
    row = start = epoch = 0

    def __iter__(self):
        self.row, self.start = self.start, 0
        while self.row < 10:
            self.row += 1
            yield {"index": 100 * self.epoch + self.row - 1}

    def set_epoch(self, epoch):
        self.epoch = epoch

    def state_dict(self):
        return {"row": self.row}

    def load_state_dict(self, state):
        self.start = state["row"]


def test_an_iterable_is_read_in_the_caller_and_its_own_state_is_saved():
    first, second = (DataLoader(Stateful(), 4) for _ in range(2))
    first.set_epoch(3)
    next(iter(first))
    assert first.dataset.state_dict() == {"row": 4}
    second.load_state_dict(first.state_dict())
    assert second.state_dict() == first.state_dict()
    assert ids(second) == [[304, 305, 306, 307], [308, 309]]
    assert ids(second)[0] == [300, 301, 302, 303]


def test_an_iterable_has_no_timeout_unless_one_is_given():
    assert DataLoader(Stateful(), num_workers=1).sample_timeout is None
    assert DataLoader(Stateful(), num_workers=1, timeout=5).sample_timeout == 5


def test_an_iterable_that_gives_more_than_its_length_warns():
    class Whole(data.IterableDataset):
        def __len__(self):
            return 4

        def __iter__(self):
            return iter(range(4))

    counts = []
    for kind in (DataLoader, data.DataLoader):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            loader = kind(Whole(), num_workers=2)
            assert len(loader) == 4
            list(loader)
        counts.append(sum("was reported to be 4" in str(each.message) for each in seen))
    assert counts == [4, 4]


class Repeated:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class Endless(DataLoader):
    """Keeps one iterator for all epochs, and counts its batches, as timm and Ultralytics do."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        object.__setattr__(self, "batch_sampler", Repeated(self.batch_sampler))
        self.iterator = self._get_iterator()

    def __iter__(self):
        return (next(self.iterator) for _ in range(len(self.batch_sampler.sampler)))


def test_a_subclass_with_one_endless_iterator_keeps_its_epochs_and_full_batches():
    with Endless(Numbered(5, {4: segfault}), 2, num_workers=1, with_info=True) as loader:
        for _ in range(2):
            rows = [row for _, info in loader for row in zip(*info, strict=True)]
            assert [index for index, stands_in in rows if not stands_in] == [0, 1, 2, 3]
            assert len(rows) == 5
    with Endless(Numbered(17, {4: fail}), 4, drop_last=True, num_workers=1) as loader:
        assert [len(batch) for _ in range(2) for batch in ids(loader)] == [4] * 8


def test_a_sampler_is_read_no_further_ahead_than_by_pytorch():
    def read(kind, workers):
        given, counts = [], []
        sampler = (given.append(index) or index for index in range(40))
        for _ in kind(range(40), 2, sampler=sampler, num_workers=workers, drop_last=True):
            counts.append(len(given))
        return counts

    for workers in (0, 2):
        assert read(DataLoader, workers) == read(data.DataLoader, workers)


def test_it_is_generic_and_an_assigned_option_holds():
    class Typed(DataLoader[torch.Tensor]):
        def __init__(self):
            super().__init__(range(2), 2, num_workers=0)
            self.transform, self.epoch, self.seed = "its own", 7, "too"

    typed = Typed()
    assert (next(iter(typed)).tolist(), typed.transform, typed.epoch) == ([0, 1], "its own", 7)
    loader = DataLoader(range(2), 2, num_workers=1)
    loader.transform = lambda sample: sample + 100
    assert next(iter(loader)).tolist() == [100, 101]
    with pytest.raises(ValueError, match="on_error"):
        loader.on_error = "ignore"


@pytest.mark.parametrize("kind", [DataLoader, runflat.DataLoader])
def test_ranks_with_the_same_data_parallel_rank_get_the_same_draws(kind, monkeypatch):
    class Batches(list):
        data_parallel_size = 2

    def draws(rank, data_parallel_rank):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "4")
        batches = Batches([[0, 1]])
        batches.data_parallel_rank = data_parallel_rank
        return next(iter(kind(range(2), batch_sampler=batches, transform=lambda _: random.random(), seed=0))).tolist()

    assert draws(0, 0) == draws(1, 0) != draws(2, 1)


@pytest.mark.slow
def test_it_follows_the_start_method_that_the_program_set():
    printed, _ = run_trainer("""
        import multiprocessing, faulty
        from runflat.interop.torch import DataLoader
        faulty.SHORT_TIMEOUT = 7
        loader = DataLoader([0], transform=lambda _: faulty.SHORT_TIMEOUT, num_workers=1)
        print(*[batch.item() for batch in loader])
        multiprocessing.set_start_method("forkserver")
        print(*[batch.item() for batch in loader])
    """)
    assert printed.split() == ["7", "0.4"]


@pytest.mark.slow
def test_patch_reaches_pytorchs_class_and_its_subclasses_whenever_they_were_made(tmp_path):
    code = """
        import sys
        from torch.utils.data import DataLoader
        class Mine(DataLoader): ...
        earlier = Mine(Numbered(4, {1: segfault}), 2, num_workers=1, persistent_workers=True)
        from runflat.interop.torch import patch
        patch(quarantine_dir=sys.argv[1])
        later = DataLoader(Numbered(4, {2: fail}), 2)
        print(indices(earlier), indices(earlier), blamed(earlier), end=" ")
        print(indices(later), later.stats().delivered, later.num_workers)
    """
    assert run_trainer(code, tmp_path)[0] == "[0, 2, 3] [0, 2, 3] [(1, 'crash')] [0, 1, 3] 3 0\n"
    assert sorted(failure.index for failure in runflat.read_quarantine(tmp_path)) == [1, 2]


def test_a_persistent_iterable_draws_on_when_its_attributes_change():
    def epochs(kind):
        seed_all(0)
        dataset = Shuffling([0], 9)
        loader = kind(dataset, 4, num_workers=2, persistent_workers=True)
        return [setattr(dataset, "epoch", epoch) or list(loader) for epoch in range(3)]

    assert_same(epochs(DataLoader), epochs(data.DataLoader))


@pytest.mark.slow
def test_with_persistent_workers_a_second_iter_restarts_the_running_loop():
    def seen(kind):
        loader, got = kind(range(6), num_workers=1, persistent_workers=True), []
        for batch in loader:
            got.append(int(batch))
            if len(got) == 3:
                next(iter(loader))
        return got

    assert seen(DataLoader) == seen(data.DataLoader)


def test_a_dataset_needs_no_length_beside_a_sampler():
    class Endless:
        def __getitem__(self, index):
            return index

    for workers in (0, 1):
        batches = iter(DataLoader(Endless(), 2, sampler=[7, 8, 9], num_workers=workers))
        assert [batch.tolist() for batch in batches] == [[7, 8], [9]]


def test_a_state_from_an_iterables_short_last_batch_does_not_repeat_the_epoch():
    first, second = (DataLoader(Stateful(), 4) for _ in range(2))
    states = [first.state_dict() for _ in first]
    second.load_state_dict(states[-1])
    assert (states[-1]["epoch"], states[-1]["dataset_state"], second.epoch) == (1, None, 1)


@pytest.mark.parametrize("told", ["nobody", "the sampler", "the loader"])
def test_a_state_from_the_last_step_does_not_repeat_the_epoch(told):
    first, second = (DataLoader(range(8), 4, sampler=data.DistributedSampler(range(8), 1, 0)) for _ in range(2))
    first.sampler.set_epoch(2)
    second.load_state_dict([first.state_dict() for _ in first][-1])
    if told != "nobody":
        (second if told == "the loader" else second.sampler).set_epoch(2)
        assert list(second) == []
    assert second.epoch == 3

"""Which pass a checkpoint follows when a loader has more than one."""

import itertools
import pickle

import pytest
from epochs import as_bytes
from faulty import Numbered, add_noise


class Rotating:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 12

    def __iter__(self):
        return iter([(index + self.epoch) % 12 for index in range(12)])


def place(loader):
    state = loader.state_dict()
    return state["epoch"], state["step"]


def take(batches, count):
    return list(itertools.islice(batches, count))


@pytest.mark.parametrize("keeps_peek", [False, True])
@pytest.mark.parametrize("peek_at", [1, 3, 6])
@pytest.mark.parametrize("has_sampler", [False, True])
def test_peek_changes_neither_the_checkpoints_nor_the_next_epoch(make_loader, has_sampler, peek_at, keeps_peek):
    def run(peeks):
        order = {"sampler": Rotating()} if has_sampler else {"shuffle": True}
        loader, batches, states = make_loader(Numbered(12), 2, transform=add_noise, **order), [], []
        for _ in range(2):
            for step, batch in enumerate(loader, 1):
                if peeks and step == peek_at:
                    next(peek := iter(loader))
                    if not keeps_peek:
                        del peek
                batches.append(batch)
                states.append(loader.state_dict())
            states.append(loader.state_dict())
        return as_bytes(batches), states

    assert run(peeks=True) == run(peeks=False)


def test_run_that_is_resumed_after_a_peek_equals_the_unbroken_one(make_loader, num_workers):
    unbroken, resumed = (
        make_loader(Numbered(12), 2, shuffle=True, transform=add_noise, num_workers=num_workers) for _ in range(2)
    )
    take(batches := iter(unbroken), 2)
    next(iter(unbroken))
    resumed.load_state_dict(unbroken.state_dict())
    assert as_bytes([*resumed, *resumed]) == as_bytes([*batches, *unbroken])


def test_checkpoint_after_a_peek_and_a_break_is_the_loops(make_loader):
    loader = make_loader(Numbered(12), 2)
    take(batches := iter(loader), 3)
    next(peek := iter(loader))
    del batches
    assert (place(loader), loader.epoch) == ((0, 3), 1)
    del peek
    assert place(pickle.loads(pickle.dumps(loader))) == (0, 3)


def test_peek_on_a_rank_follows_set_epoch_of_the_same_epoch(make_loader):
    loader = make_loader(Numbered(24), 2, shard=(0, 2))
    take(batches := iter(loader), 3)
    loader.set_epoch(0)
    next(iter(loader))
    assert place(loader) == (0, 3)
    list(batches)
    assert place(loader) == (1, 0)


def test_iterator_that_is_kept_for_looking_never_takes_over(make_loader):
    loader = make_loader(Numbered(12), 2)
    next(looks := iter(loader))
    take(batches := iter(loader), 3)
    next(looks)
    assert place(loader) == (1, 3)
    list(batches)
    next(looks)
    assert place(loader) == (2, 0)


def test_loop_takes_the_checkpoint_back_from_a_longer_look(make_loader):
    loader = make_loader(Numbered(12), 2)
    take(batches := iter(loader), 2)
    take(loader, 3)
    take(batches, 2)
    assert place(loader) == (0, 4)


def test_new_pass_is_followed_once_the_old_one_is_dropped(make_loader):
    loader = make_loader(Numbered(12), 2)
    take(batches := iter(loader), 3)
    batches = iter(loader)
    assert (place(loader), loader.epoch) == ((1, 0), 2)
    next(batches)
    assert place(loader) == (1, 1)


@pytest.mark.parametrize(("sets_epoch", "steps"), [(False, 2), (True, 1)])
def test_new_pass_is_followed_though_the_old_iterator_is_kept(make_loader, sets_epoch, steps):
    loader = make_loader(Numbered(12), 2)
    take(old := iter(loader), 3)
    if sets_epoch:
        loader.set_epoch(1)
    take(new := iter(loader), steps)
    assert (place(loader), loader.epoch) == ((1, steps), 2)
    del old, new


def test_passes_that_take_turns_each_use_up_an_epoch(make_loader):
    loader = make_loader(Numbered(12), 2)
    next(first := iter(loader))
    list(zip(first, loader, strict=False))
    assert loader.epoch == 2


@pytest.mark.slow
@pytest.mark.parametrize("keeps_peek", [False, True])
@pytest.mark.parametrize("seed", [None, 0])
def test_drop_in_resumes_its_shuffle_after_a_peek(num_workers, seed, keeps_peek):
    pytest.importorskip("torch")
    from runflat.interop.torch import DataLoader

    def build():
        return DataLoader(Numbered(12), 2, shuffle=True, num_workers=num_workers, seed=seed, transform=add_noise)

    def rows(batches):
        return [(batch["index"].tolist(), batch["noise"].tolist()) for batch in batches]

    with build() as unbroken, build() as resumed:
        take(batches := iter(unbroken), 2)
        next(peek := iter(unbroken))
        if not keeps_peek:
            del peek
        assert place(unbroken) == (0, 2)
        next(batches)
        resumed.load_state_dict(unbroken.state_dict())
        assert rows(resumed) == rows(batches)
        assert resumed.epoch == unbroken.epoch == 1


def test_the_stats_follow_the_training_loop_through_a_peek(make_loader):
    loader = make_loader(range(20), 2)
    for step, _ in enumerate(loader):
        next(iter(loader))
        assert loader.stats().delivered == 2 * step + 2

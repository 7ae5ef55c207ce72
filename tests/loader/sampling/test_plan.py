"""Order, samplers and the numbering of epochs."""

import itertools

import numpy as np
import pytest
from epochs import all_but, as_bytes, blamed, indices, run_epoch
from faulty import Numbered, add_noise, fail


class Rotating:
    """A sampler whose first index is its epoch."""

    def __init__(self, size=8):
        self.size = size
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(np.roll(np.arange(self.size), -self.epoch))


def epochs_seen(loader):
    """The next pass's number, by the loader and by its Rotating sampler."""
    first = indices(run_epoch(loader))[0]
    return loader.stats().epoch, first


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
@pytest.mark.parametrize("sampler", [None, range(10)])
def test_len_is_the_number_of_batches(make_loader, drop_last, sizes, sampler):
    loader = make_loader(Numbered(10), 4, drop_last=drop_last, sampler=sampler)
    assert [len(batch["x"]) for batch in run_epoch(loader)] == sizes
    assert (len(loader), loader.stats().dropped) == (len(sizes), 10 - sum(sizes))


def test_shuffle_is_a_permutation_set_by_seed_and_epoch(make_loader):
    def orders(seed):
        loader = make_loader(Numbered(50), 8, shuffle=True, seed=seed)
        return [tuple(indices(loader)) for _ in range(2)]

    assert orders(0) == orders(0)
    assert len({*orders(0), *orders(1)}) == 4
    assert all(sorted(order) == all_but(50) for order in orders(0))


def test_every_started_pass_is_an_epoch_and_set_epoch_repeats_one(make_loader):
    loader = make_loader(Numbered(20), 4, shuffle=True, transform=add_noise)
    next(iter(loader))
    second = as_bytes(loader)
    assert loader.stats().epoch == 1
    assert as_bytes(loader) != second
    loader.set_epoch(1)
    assert as_bytes(loader) == second


def test_sampler_may_repeat_an_index_with_new_draws(make_loader):
    loader = make_loader(Numbered(9, {2: fail}), 5, sampler=np.array([7, 2, 7, 2, 0]), transform=add_noise)
    (batch,) = run_epoch(loader)
    assert batch["index"].tolist() == [7, 7, 0]
    assert (batch["noise"][0] != batch["noise"][1]).all()
    assert (loader.stats().quarantined, blamed(loader), type(loader.quarantine[0].index)) == (2, [(2, "error")], int)


def test_sampler_may_give_any_key(make_loader, num_workers):
    keys = ["a", ("b", 1), "missing"]
    loader = make_loader({"a": 1, ("b", 1): 2}, 3, sampler=keys, with_info=True, num_workers=num_workers)
    ((batch, info),) = run_epoch(loader)
    assert (batch.tolist(), info.indices, blamed(loader)) == ([1, 2], keys[:2], [("missing", "error")])


def test_sampler_needs_no_length_and_no_end(make_loader):
    loader = make_loader(Numbered(3), 2, sampler=itertools.cycle(range(3)))
    assert indices(itertools.islice(loader, 3)) == [0, 1, 2, 0, 1, 2]
    with pytest.raises(TypeError):
        len(loader)


def test_error_in_the_sampler_is_raised(make_loader):
    with pytest.raises(ZeroDivisionError):
        list(make_loader(Numbered(3), sampler=(0 // (2000 - at) for at in range(3000))))


def test_batch_sampler_sets_the_batches(make_loader, num_workers):
    loader = make_loader(Numbered(9), batch_sampler=[[8, 1], [], (2,), np.array([3, 4, 5])], num_workers=num_workers)
    assert [batch["index"].tolist() for batch in run_epoch(loader)] == [[8, 1], [2], [3, 4, 5]]
    assert loader.stats().planned == 6


@pytest.mark.parametrize("batched", [False, True])
def test_stand_ins_come_only_from_the_samplers_own_indices(make_loader, batched):
    training = range(0, 6000, 2)
    options = {"batch_size": 10, "sampler": training}
    if batched:
        options = {"batch_sampler": [training[at : at + 10] for at in range(0, 3000, 10)]}
    loader = make_loader(Numbered(6000, dict.fromkeys(training[::30], fail)), on_error="replace", **options)
    assert set(indices(run_epoch(loader))) == set(training) - set(training[::30])
    assert loader.stats().stand_ins == 100


def test_sampler_is_moved_on_if_the_user_forgets(make_loader):
    loader = make_loader(Numbered(8), 4, sampler=Rotating())
    assert [epochs_seen(loader) for _ in range(3)] == [(0, 0), (1, 1), (2, 2)]


def test_set_epoch_on_either_reaches_both(make_loader):
    loader = make_loader(Numbered(8), 4, sampler=Rotating())
    for epoch, owner in [(5, loader.sampler), (5, loader.sampler), (2, loader), (0, loader.sampler), (6, loader)]:
        owner.set_epoch(epoch)
        assert epochs_seen(loader) == (epoch, epoch)
    assert epochs_seen(loader) == (7, 7)


@pytest.mark.parametrize("on_sampler", [False, True])
def test_set_epoch_during_a_pass_holds_for_the_next(make_loader, on_sampler):
    loader = make_loader(Numbered(8), 4, sampler=Rotating())
    for _ in loader:
        (loader.sampler if on_sampler else loader).set_epoch(5)
    assert epochs_seen(loader) == (5, 5)


@pytest.mark.parametrize("user_sets_it", [False, True])
def test_peek_moves_neither_the_sampler_nor_its_loader(make_loader, user_sets_it):
    loader = make_loader(Numbered(8), 4, sampler=Rotating())
    for epoch in range(3):
        next(iter(loader))
        assert loader.epoch == epoch
        if user_sets_it:
            loader.sampler.set_epoch(epoch)
        assert epochs_seen(loader) == (epoch, epoch)


@pytest.mark.parametrize(("batch_size", "steps"), [(8, 1), (2, 2)])
def test_loop_that_counts_its_steps_is_no_peek(make_loader, batch_size, steps):
    loader = make_loader(Numbered(8), batch_size, sampler=Rotating())
    list(itertools.islice(loader, steps))
    assert loader.epoch == 1


@pytest.mark.parametrize("attribute", ["rank", "local_rank"])
def test_ranks_of_a_sharding_sampler_get_different_draws(make_loader, attribute):
    def draws(rank):
        sampler = Rotating()
        setattr(sampler, attribute, rank)
        return as_bytes(make_loader(Numbered(8), 4, sampler=sampler, transform=add_noise))

    assert draws(1) == draws(1) != draws(0)


def test_torch_samplers_give_what_they_give_torch(make_loader):
    data = pytest.importorskip("torch.utils.data")

    def batch_sampler(epoch):
        sampler = data.DistributedSampler(range(21), num_replicas=2, rank=1)
        sampler.set_epoch(epoch)
        return data.BatchSampler(sampler, 4, drop_last=True)

    loader = make_loader(Numbered(21), batch_sampler=batch_sampler(0))
    assert loader.on_error == "replace"
    for epoch in range(3):
        assert [batch["index"].tolist() for batch in run_epoch(loader)] == list(batch_sampler(epoch))

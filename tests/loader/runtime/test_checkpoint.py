import itertools
import json
import random

import numpy as np
import pytest
from epochs import as_bytes, indices, run_epoch
from faulty import Gate, Numbered, Visits, add_noise, fail, segfault, skip, wait_until

from runflat import SampleError

FAULTS = {3: fail, 4: fail, 11: skip, 20: fail}


def through_json(state):
    return json.loads(json.dumps(state))


class Shuffling:
    def __init__(self):
        self.epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 22

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(22), 22))


ORDERS = {
    "shuffle": lambda: {"dataset": Numbered(22, FAULTS), "shuffle": True},
    "drop_last": lambda: {"dataset": Numbered(22, FAULTS), "shuffle": True, "drop_last": True},
    "sampler": lambda: {"dataset": Numbered(22, FAULTS), "sampler": Shuffling()},
    "shard": lambda: {"dataset": Numbered(41, FAULTS), "shuffle": True, "shard": (1, 2)},
    "stream": lambda: {"dataset": lambda: map(Numbered(22).__getitem__, range(22)), "shuffle_buffer": 5},
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.slow
def test_a_checkpoint_at_any_step_gives_the_rest_and_the_next_epoch(make_loader, order):
    def build(workers):
        return make_loader(batch_size=4, transform=add_noise, num_workers=workers, **ORDERS[order]())

    unbroken, epochs, books, states = build(2), [], [], []
    for epoch in range(3):
        epochs.append([])
        states.append((epoch, 0, unbroken.state_dict()))
        for batch in unbroken:
            epochs[-1].append(batch)
            states.append((epoch, len(epochs[-1]), unbroken.state_dict()))
        books.append(unbroken.stats())
    for epoch, step, state in (each for each in states if each[0] < 2):
        resumed = build(int((epoch, step) == (1, 2)))
        resumed.load_state_dict(through_json(state))
        assert (resumed.epoch, resumed.state_dict()) == (epoch, state)
        if step % 2:
            resumed.set_epoch(epoch)  # as many training loops do
        assert as_bytes(run_epoch(resumed)) == as_bytes(epochs[epoch][step:])
        for name in ("planned", "delivered", "quarantined", "filtered", "dropped"):
            assert getattr(resumed.stats(), name) == getattr(books[epoch], name)
        assert as_bytes(run_epoch(resumed)) == as_bytes(epochs[epoch + 1])


@pytest.mark.parametrize("count", [1, 3, 6])
def test_another_rank_count_gets_the_same_samples_and_draws(make_loader, count):
    def build(rank, count):
        options = {"shuffle": True, "transform": add_noise, "with_info": True, "shard": (rank, count)}
        return make_loader(Numbered(50, FAULTS), 12 // count, **options)

    def rows(step):
        return [
            (index, noise.tolist())
            for batch, info in step
            for index, extra, noise in zip(*info, batch["noise"], strict=True)
            if not extra
        ]

    loaders = [build(rank, 2) for rank in range(2)]
    steps, states = [], []
    for step in zip(*loaders, strict=True):
        steps.append(rows(step))
        states.append(loaders[0].state_dict())
    for done, state in enumerate(states, 1):
        resumed = [build(rank, count) for rank in range(count)]
        for loader in resumed:
            loader.load_state_dict(state)
        assert [rows(step) for step in zip(*map(run_epoch, resumed), strict=True)] == steps[done:]


def test_nothing_is_read_to_skip_ahead(make_loader, tmp_path):
    state = make_loader(Numbered(10**9), 4, shuffle=True).state_dict() | {"step": 10**9 // 4 - 2}
    visits = Visits(tmp_path / "visits")
    loader = make_loader(Numbered(10**9), 4, shuffle=True, transform=visits)
    loader.load_state_dict(state)
    assert indices(loader) == visits.indices()
    assert len(visits.indices()) == 8


def test_a_sample_that_crashed_stays_barred_where_no_worker_would_contain_it(make_loader):
    first = make_loader(Numbered(12, {1: segfault}), 4, num_workers=1)
    next(iter(first))
    resumed = make_loader(Numbered(12, {1: segfault}), 4, num_workers=0)
    resumed.load_state_dict(through_json(first.state_dict()))
    assert indices(resumed) == list(range(4, 12))
    assert indices(resumed) == [0, *range(2, 12)]
    assert (resumed.stats().restarts, resumed.stats().quarantined, resumed.quarantine[0].kind) == (0, 1, "crash")


def test_batches_that_came_out_of_order_do_not_come_again(make_loader, tmp_path):
    gate = Gate(tmp_path / "gate")
    loader = make_loader(Numbered(12, {0: gate}), 2, num_workers=2, ordered=False)
    got = indices(itertools.islice(loader, 2))
    resumed = make_loader(Numbered(12), 2)
    resumed.load_state_dict(through_json(loader.state_dict()))
    assert 0 not in got
    assert sorted(got + indices(resumed)) == list(range(12))


def test_a_drawn_seed_is_taken_from_the_checkpoint(make_loader):
    first, second = (make_loader(Numbered(20), 4, shuffle=True, seed=None) for _ in range(2))
    second.load_state_dict(first.state_dict())
    assert indices(first) == indices(second)


class Named(Numbered):
    def key(self, index):
        return f"/data/{self.shape}-{index}.jpg"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": Named(21)}, "dataset_length was 20, and is 21"),
        ({"dataset": Named(20, shape=(1,))}, "dataset_keys was"),
        ({"seed": 1}, "seed was 0, and is 1"),
        ({"batch_size": 5}, "global_batch_size was 4, and is 5"),
        ({"shard": (0, 2)}, "global_batch_size was 4, and is 8"),
        ({"shuffle": False}, "order was 'shuffled', and is 'in turn'"),
    ],
)
def test_a_checkpoint_of_another_loader_is_refused(make_loader, change, message):
    options = {"dataset": Named(20), "batch_size": 4, "shuffle": True}
    with pytest.raises(ValueError, match=message):
        make_loader(**options | change).load_state_dict(make_loader(**options).state_dict())


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 3}, "Upgrade"), ({"step": "3"}, "damaged"), ({"barred": [{}]}, "damaged")]
)
def test_a_state_that_cannot_be_read_is_refused(make_loader, change, message):
    loader = make_loader(Numbered(20), 4)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_sampler_that_does_not_repeat_itself_is_refused(make_loader):
    first, second = (make_loader(Numbered(8), 2, sampler=order) for order in ([*range(8)], [*range(7, -1, -1)]))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="other samples"):
        list(second)


def test_a_state_of_version_1_always_resumes_with_these_samples(make_loader):
    state = """
    {"version": 1, "seed": 5, "global_batch_size": 4, "drop_last": false, "order": "shuffled", "dataset_length": 12,
     "dataset_keys": null, "epoch": 1, "sampler_epoch": null, "step": 1, "ahead": [], "rank": [0, 1],
     "last_batch": [3918646874],
     "counts": {"delivered": 4, "quarantined": 0, "filtered": 0, "stand_ins": 0, "dropped_boxes": 0},
     "barred": [{"key": null, "epoch": 0, "seed": 1689383170331967, "chain_length": 0, "kind": "crash",
                 "message": "the worker died twice with SIGSEGV", "index": 1, "step": [0, "dataset"]}]}
    """
    loader = make_loader(Numbered(12), 4, shuffle=True, seed=5)
    loader.load_state_dict(json.loads(state))
    assert indices(loader) == [5, 3, 7, 10, 11, 0, 6]
    assert 1 not in indices(loader)


def test_a_state_taken_after_an_error_counts_no_sample_twice(make_loader):
    first = make_loader(Numbered(12, {5: fail, 6: skip}), 4, on_error="raise")
    with pytest.raises(SampleError):
        list(first)
    resumed = make_loader(Numbered(12, {5: fail, 6: skip}), 4)
    resumed.load_state_dict(first.state_dict())
    assert indices(resumed) == [4, *range(7, 12)]
    stats = resumed.stats()
    assert (stats.planned, stats.delivered, stats.quarantined, stats.filtered) == (12, 10, 1, 1)


def test_a_state_taken_after_ctrl_c_counts_only_what_the_loop_received(make_loader):
    def interrupted():
        yield from range(8)
        raise KeyboardInterrupt

    first, got = make_loader(interrupted, 2, num_workers=0), []
    with pytest.raises(KeyboardInterrupt):
        got.extend(batch.tolist() for batch in first)
    resumed = make_loader(lambda: range(12), 2)
    resumed.load_state_dict(first.state_dict())
    assert [item for batch in (*got, *resumed) for item in batch] == list(range(12))


ITEMS = {
    "name": str,
    "array": lambda number: np.full(3, number),
    "id": lambda number: {"id": number},
    "tokens": lambda number: {"tokens": [0] * 20 + [number], "source": "web"},
    "same file name": lambda number: f"/scans/{number}/image.png",
    "beside a ragged list": lambda number: ([[1]] * 9 + [[1, 2]], number),
}


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("item", ITEMS.values(), ids=ITEMS)
def test_a_stream_that_comes_in_another_order_is_refused(make_loader, item, batch_size):
    stopped = make_loader(lambda: map(item, range(12)), batch_size, collate_fn=list)
    list(itertools.islice(stopped, 2))
    resumed = make_loader(lambda: map(item, reversed(range(12))), batch_size, collate_fn=list)
    resumed.load_state_dict(stopped.state_dict())
    with pytest.raises(ValueError, match="gives other samples"):
        list(resumed)


def test_the_order_of_an_items_keys_does_not_matter_to_a_resume(make_loader):
    stopped = make_loader(lambda: ({"id": number, "next": number + 1} for number in range(8)), 4)
    resumed = make_loader(lambda: ({"next": number + 1, "id": number} for number in range(8)), 4)
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert [batch["id"].tolist() for batch in resumed] == [[4, 5, 6, 7]]


@pytest.mark.parametrize("kind", [int, np.array])
def test_a_stream_that_augments_for_itself_resumes(make_loader, kind):
    def stream():
        return ((np.random.default_rng().random(3), kind(label)) for label in range(12))

    stopped, resumed = make_loader(stream, 4), make_loader(stream, 4)
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert [labels.tolist() for _, labels in resumed] == [[4, 5, 6, 7], [8, 9, 10, 11]]


def test_a_stream_resumes_with_random_captions_from_a_folder_that_moved(make_loader):
    def stream(folder, seed):
        captions = np.random.default_rng(seed).permutation(8)
        return lambda: ((f"{folder}/{number}.jpg", f"caption {captions[number]}") for number in range(8))

    stopped, resumed = make_loader(stream("/old", 0), 4), make_loader(stream("/new", 1), 4)
    next(iter(stopped))
    resumed.load_state_dict(through_json(stopped.state_dict()))
    assert [paths for paths, _ in resumed] == [[f"/new/{number}.jpg" for number in range(4, 8)]]


def test_another_ranks_state_also_refuses_a_stream_in_another_order(make_loader):
    stopped = make_loader(lambda: range(12), 2, shard=(0, 2))
    next(iter(stopped))
    resumed = make_loader(lambda: reversed(range(12)), 2, shard=(1, 2))
    resumed.load_state_dict(stopped.state_dict())
    with pytest.raises(ValueError, match="gives other samples"):
        list(resumed)


def test_ranks_take_their_steps_in_order_so_that_one_state_suits_all(make_loader, tmp_path):
    def slow_at_first(index):
        if index == 0:
            wait_until((tmp_path / "8").exists)
        (tmp_path / str(index)).touch()
        return index

    loader = make_loader(range(12), 2, transform=slow_at_first, shard=(0, 2), ordered=False, num_workers=2, prefetch=3)
    assert [batch.tolist() for batch in loader] == [[0, 1], [4, 5], [8, 9]]

import collections
import ctypes
import itertools
import os
import threading

import numpy as np
import pytest
from epochs import all_but, indices, run_epoch
from faulty import At, Gate, fail

from runflat import EmptyEpoch, SampleError
from runflat import transforms as T


def flat(loader):
    return [int(value) for batch in loader for value in batch]


def test_each_item_arrives_once_and_is_read_in_this_process(make_loader, num_workers):
    readers = []

    def reader():
        readers.append(os.getpid())
        yield from range(103)

    loader = make_loader(reader, 10, num_workers=num_workers)
    assert flat(loader) == flat(loader) == list(range(103))
    assert readers == [os.getpid()] * 2
    assert loader.stats().planned == loader.stats().delivered == 103


@pytest.mark.parametrize("options", [{}, {"shuffle_buffer": 4}])
def test_items_before_an_error_arrive_and_then_it_is_raised(make_loader, num_workers, options):
    def reader():
        yield from range(3)
        raise ConnectionError("the server went away")

    got = []
    with pytest.raises(ConnectionError, match="went away"):
        got.extend(
            int(value) for batch in make_loader(reader, 2, num_workers=num_workers, **options) for value in batch
        )
    assert sorted(got) == [0, 1, 2]


def test_the_stream_is_read_ahead_of_the_loop_but_not_without_end(make_loader):
    read, ahead = [], threading.Event()

    def reader():
        for number in itertools.count():
            read.append(number)
            if number == 12:
                ahead.set()
            yield number

    batches = iter(make_loader(reader, 4, num_workers=2))
    assert ahead.wait(60)
    assert next(batches).tolist() == [0, 1, 2, 3]
    assert len(read) < 100


def test_finished_batches_arrive_while_the_stream_is_blocked(make_loader):
    go_on = threading.Event()

    def reader():
        yield from range(6)
        go_on.wait()
        yield 6

    batches = iter(make_loader(reader, 2, num_workers=2))
    assert flat(itertools.islice(batches, 3)) == list(range(6))
    go_on.set()
    assert flat(batches) == [6]


def test_a_break_loses_nothing_of_an_iterator(make_loader, num_workers):
    loader = make_loader(iter(range(50)), 4, num_workers=num_workers)
    assert next(iter(loader)).tolist() == [0, 1, 2, 3]
    assert flat(loader) == list(range(4, 50))
    with pytest.raises(EmptyEpoch, match="only be read once"):
        flat(loader)


def test_an_iterator_that_rewinds_gives_every_epoch(make_loader):
    class Rewinding:
        def __iter__(self):
            self.numbers = iter(range(5))
            return self

        def __next__(self):
            return next(self.numbers)

    loader = make_loader(Rewinding(), 2)
    assert flat(loader) == flat(loader) == list(range(5))


def test_a_break_closes_the_reader(make_loader):
    closed = threading.Event()

    def reader():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    loader = make_loader(reader, 4, num_workers=1)
    next(iter(loader))
    assert closed.wait(60)


def test_a_reader_may_fill_one_buffer_again_and_again(make_loader, num_workers):
    def reader():
        buffer = np.zeros((300, 300), np.int32)
        for number in range(20):
            buffer[:] = number
            yield buffer

    batches = list(make_loader(reader, 8, num_workers=num_workers))
    assert (np.concatenate(batches) == np.arange(20)[:, None, None]).all()


def test_the_shuffle_buffer_and_the_draws_follow_the_seed(make_loader):
    def epochs(workers):
        options = {"shuffle_buffer": 16, "transform": lambda x: x + np.random.random() / 2, "num_workers": workers}
        loader = make_loader(lambda: range(100), 7, **options)
        return [np.concatenate(list(loader)).tolist() for _ in range(2)]

    first, second = epochs(2)
    assert [first, second] == epochs(0)
    assert sorted(map(int, first)) == list(range(100)) != list(map(int, first)) != list(map(int, second))


def test_a_crashing_item_is_barred_by_its_content_wherever_it_comes(make_loader):
    def crash_on_five(number):
        return ctypes.string_at(0) if number == 5 else number

    orders = iter([range(12), range(12), range(11, -1, -1)])
    loader = make_loader(lambda: next(orders), 4, transform=crash_on_five, num_workers=2)
    for restarts in (2, 2, 0):
        assert sorted(flat(loader)) == [*range(5), *range(6, 12)]
        assert (loader.stats().quarantined, loader.stats().restarts) == (1, restarts)
    with pytest.raises(SampleError, match="SIGSEGV"):
        loader.replay(loader.quarantine[0])


def test_an_odd_or_unsendable_item_costs_one_item(make_loader, num_workers):
    items = [np.zeros(3)] * 6 + [np.zeros(4), np.zeros(3), threading.Lock(), np.zeros(3)]
    loader = make_loader(iter(items), 2, num_workers=num_workers)
    assert sum(map(len, loader)) == 8
    assert [(failure.index, failure.kind) for failure in loader.quarantine] == [(6, "mismatch"), (8, "error")]


def test_stand_ins_keep_a_streams_batches_full(make_loader, num_workers):
    loader = make_loader(lambda: range(13), 4, transform=lambda x: 12 // (x % 5 or None), drop_last=True)
    loader.num_workers = num_workers
    assert [len(batch) for batch in loader] == [4, 4, 4]
    stats = loader.stats()
    assert (stats.planned, stats.delivered, stats.quarantined, stats.dropped) == (13, 9, 3, 1)


def test_a_stand_in_is_no_row_of_its_own_batch(make_loader, num_workers):
    options = {"transform": lambda x: None if x > 32 and x % 16 == 5 else x, "num_workers": num_workers}
    batches = list(make_loader(lambda: range(192), 32, drop_last=True, **options))
    assert [len(set(batch.tolist())) for batch in batches] == [32] * 6


def test_a_failure_names_the_file_and_can_be_replayed(make_loader, tmp_path):
    loader = make_loader(lambda: [{"image": str(tmp_path / "gone.jpg")}] * 1, transform=T.Decode(), on_error="raise")
    with pytest.raises(SampleError, match=r"gone\.jpg"):
        list(loader)
    with pytest.raises(FileNotFoundError):
        loader.replay(loader.quarantine[0])


def test_items_of_a_local_class_come_back_as_that_class(make_loader):
    Pair = collections.namedtuple("Pair", "x y")
    batches = list(make_loader(lambda: (Pair(n, -n) for n in range(9)), 3, num_workers=2))
    assert [type(batch) for batch in batches] == [Pair] * 3


def test_an_empty_stream_gives_no_batches(make_loader, num_workers):
    assert list(make_loader(lambda: (), 4, num_workers=num_workers)) == []


def test_shuffling_is_asked_for_in_the_way_that_fits_the_dataset(make_loader):
    with pytest.raises(ValueError, match="shuffle_buffer"):
        make_loader(iter([1]), shuffle=True)
    with pytest.raises(ValueError, match="shuffle=True"):
        make_loader([1], shuffle_buffer=4)


def test_a_rank_whose_whole_batch_fails_still_takes_the_step(make_loader):
    class Sharding(list):
        num_replicas = 2

    loader = make_loader(range(1, 41), 4, sampler=Sharding(range(0, 40, 2)), with_info=True)
    loader.transform = lambda number: None if number < 8 else number
    infos = [info for _, info in loader]
    assert len(infos) == len(loader)
    assert infos[0].stand_ins == [True]
    assert infos[0].indices[0] % 2 == 0


@pytest.mark.parametrize("options", [{}, {"shuffle_buffer": 6}, {"drop_last": True}])
def test_a_break_leaves_all_ranks_the_same_rest_of_an_iterator(make_loader, options):
    got = []
    for rank in range(2):
        loader = make_loader(iter(range(40)), 2, shard=(rank, 2), num_workers=rank, **options)
        got += flat(itertools.islice(loader, 2))
        loader.set_epoch(1)
        got += flat(loader)
    assert sorted(got) == list(range(40))


def test_ranks_take_an_iterator_in_order_so_that_a_break_leaves_them_the_same_rest(make_loader, tmp_path):
    gate = Gate(tmp_path / "gate")

    def step(item):
        if item == 0:  # it waits until a later batch of its rank is done
            gate({"index": item})
        elif item == 8:
            gate.open()
        return item

    got = []
    for rank in range(2):
        options = {"shard": (rank, 2), "num_workers": 2 - rank, "ordered": False, "prefetch": 3}
        loader = make_loader(iter(range(40)), 2, transform=step, **options)
        got += flat(itertools.islice(loader, 1))
        loader.set_epoch(1)
        got += flat(loader)
    assert sorted(got) == list(range(40))


def test_ctrl_c_while_an_item_is_pickled_spoils_no_other_item(make_loader):
    class Interrupts:
        def __reduce__(self):
            raise KeyboardInterrupt

    shared = {"name": "kept"}
    loader = make_loader(iter([[shared, Interrupts()], shared]))
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert list(loader) == [{"name": ["kept"]}]


@pytest.mark.parametrize("size", [8, 512])
def test_a_rank_whose_whole_batch_of_a_stream_fails_still_takes_the_step(make_loader, size):
    def step(item):
        if item // size % 2 == 0:
            raise ValueError("a bad item")
        return item

    loader = make_loader(lambda: range(8 * size), size, transform=step, shard=(0, 2), max_failures=1.0, with_info=True)
    assert [info.stand_ins for _, info in loader] == [[True]] * 4


def test_an_earlier_pass_takes_nothing_from_an_iterator_that_was_rewound(make_loader):
    class Rewinding:
        def __iter__(self):
            self.items = iter(range(20))
            return self

        def __next__(self):
            return next(self.items)

    loader = make_loader(Rewinding(), 2, num_workers=0)
    next(earlier := iter(loader))
    first = next(later := iter(loader))
    with pytest.raises(RuntimeError, match="rewound"):
        list(earlier)
    assert flat([first, *later]) == list(range(20))


def test_a_bad_item_with_boxes_is_quarantined(make_loader):
    items = ({"index": index, "boxes": [[0, 0, 2, 2]], "labels": [1]} for index in range(8))
    loader = make_loader(items, 4, transform=At({5: fail}))
    assert indices(run_epoch(loader)) == all_but(8, 5)

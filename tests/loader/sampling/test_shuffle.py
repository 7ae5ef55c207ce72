import collections
import itertools

import numpy as np
import pytest

from runflat.sampling.shuffle import shuffled, shuffled_in_blocks


def order_of(make_loader, size, seed=0, epoch=0):
    loader = make_loader(range(size), 500, shuffle=True, seed=seed)
    loader.set_epoch(epoch)
    return np.concatenate(list(loader))


@pytest.mark.parametrize("size", sorted({2**power + step for power in (1, 2, 6, 10, 13) for step in (-1, 0, 1)}))
def test_a_shuffle_is_a_true_permutation(make_loader, size):
    assert sorted(order_of(make_loader, size)) == list(range(size))


def test_neighbouring_seeds_and_epochs_are_unrelated(make_loader):
    orders = [order_of(make_loader, 4096, seed, epoch) for seed in (7, 8) for epoch in (0, 1)]
    for first, second in itertools.combinations([*orders, np.arange(4096), np.roll(orders[0], 1)], 2):
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
        assert (first == second).sum() < 8


def test_every_order_of_a_few_samples_is_about_as_likely():
    counts = collections.Counter(tuple(shuffled(np.arange(3), 3, seed)) for seed in range(300))
    assert len(counts) == 6
    assert 30 < min(counts.values()) <= max(counts.values()) < 70


@pytest.mark.parametrize("size", [1, 7, 8, 255, 256, 257, 5003])
def test_a_shuffle_in_blocks_is_a_permutation_in_any_pieces(size):
    whole = shuffled_in_blocks(np.arange(size), size, 3, 8)
    assert sorted(whole) == list(range(size))
    assert shuffled_in_blocks(np.arange(size // 2, size), size, 3, 8).tolist() == whole[size // 2 :].tolist()


def test_a_dataset_can_ask_for_reads_that_stay_near_each_other(make_loader):
    class OnDisk(list):
        shuffle_block = 16

    order = np.concatenate(list(make_loader(OnDisk(range(16 * 320)), 512, shuffle=True)))
    window = np.sort(order[:512])
    assert 16 < (np.diff(window) > 1).sum() <= 32
    assert (np.abs(np.diff(order)) == 1).mean() < 0.02

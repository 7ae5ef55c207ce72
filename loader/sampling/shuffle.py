"""Shuffles that are computed and not stored: any part of one costs the same, whatever its length."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.seeds import derive

Slots = NDArray[np.int64]
CHUNK = 4096  # how many places of an order are worth working out at once
_ROUNDS = 4  # each changes both halves
_MIN_SIDE = 8  # smaller halves have too few values to reach every order evenly
_BLOCKS_IN_WINDOW = 32
_MIN_RUNS_IN_STEP = 8


def shuffled(slots: Slots, size: int, seed: int) -> Slots:
    """What a permutation of range(size) has at these places. It is a Feistel network on row and column."""
    rows = np.uint64(max(math.isqrt(max(size - 1, 0)) + 1, _MIN_SIDE))
    columns = np.uint64(max(-(-size // int(rows)), _MIN_SIDE))
    keys, values, outside = _keys(seed), slots.astype(np.uint64), np.arange(len(slots))
    while len(outside):  # the grid is a little larger than the range, so step on from what lands outside it
        values[outside] = _on_grid(values[outside], rows, columns, keys)
        outside = outside[values[outside] >= size]
    return values.astype(np.int64)


def shuffled_in_groups(slots: Slots, sizes: Slots, groups: Slots, seed: int) -> Slots:
    """As `shuffled`, for many permutations at once. Each place comes with its group's size and number."""
    sides = np.maximum(np.ceil(np.sqrt(sizes)), _MIN_SIDE).astype(np.uint64)
    keys = _keys(seed)[..., None] * (2 * groups.astype(np.uint64) + np.uint64(1))
    values, outside = slots.astype(np.int64), np.arange(len(slots))
    while len(outside):
        side = sides[outside]
        values[outside] = _on_grid(values[outside].astype(np.uint64), side, side, keys[..., outside])
        outside = outside[values[outside] >= sizes[outside]]
    return values


def shuffled_in_runs(slots: Slots, size: int, seed: int, run: int, step_size: int) -> Slots:
    """A full shuffle of runs of neighbours, so that a batch can read each run at once."""
    return _moved_in_blocks(slots, size, seed, max(1, min(run, step_size // _MIN_RUNS_IN_STEP)))


def shuffled_in_blocks(slots: Slots, size: int, seed: int, block: int) -> Slots:
    """A permutation under which reads stay near each other: blocks are shuffled, and then mixed within a window."""
    window = block * _BLOCKS_IN_WINDOW
    windows, places = np.divmod(slots, window)
    for number in np.unique(windows).tolist():
        within, length = windows == number, min(window, size - number * window)
        places[within] = number * window + shuffled(places[within], length, derive(seed, number + 2))
    return _moved_in_blocks(places, size, seed, block)


def _moved_in_blocks(places: Slots, size: int, seed: int, block: int) -> Slots:
    blocks, offsets = np.divmod(places, block)
    whole = blocks < size // block
    blocks[whole] = shuffled(blocks[whole], size // block, derive(seed, 0))
    # Turned, so that each epoch has other blocks, and the short one is not always the same samples.
    return np.asarray((blocks * block + offsets + derive(seed, 1) % size) % size)


def _keys(seed: int) -> NDArray[np.uint64]:
    return np.array([derive(seed, number) for number in range(2 * _ROUNDS)], np.uint64).reshape(_ROUNDS, 2)


def _on_grid(values: NDArray[np.uint64], rows: Any, columns: Any, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Where a permutation of the grid takes these cells."""
    row, column = np.divmod(values, columns)
    for first, second in keys:
        row = (row + _scrambled(column, first, rows)) % rows
        column = (column + _scrambled(row, second, columns)) % columns
    return np.asarray(row * columns + column)


def _scrambled(values: NDArray[np.uint64], key: np.uint64, limit: np.uint64) -> NDArray[np.uint64]:
    mixed = (values + key) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed >> np.uint64(32)) * limit >> np.uint64(32))

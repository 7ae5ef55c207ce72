"""How one seed becomes many. Checkpoints resume by these numbers, so none of them may change."""

import hashlib

import numpy as np
from numpy.typing import NDArray

# Salts: each gives one purpose a seed of its own. Numbers from 0 up count draws.
AFTER_PARTNER = SECOND_FILLER = -1
BATCH_STEPS = -2
SHUFFLE = -3
FILLER = -4
BATCH_FETCH = -5
PARTNERS = -10
# Seeds for samples that are only compared with, and never delivered.
FIRST_SAMPLES, OTHER_SAMPLES = 0, 1

_MASK = (1 << 64) - 1


def epoch_seed(*parts: int) -> int:
    """Below 2**51, so that with a slot added it is still exact as a float and in JSON."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little") >> 13


def derive(seed: int, salt: int) -> int:
    """An unrelated seed, by SplitMix64's mixing."""
    value = (seed * 0x9E3779B97F4A7C15 + (salt + 1) * 0xD1B54A32D192ED03) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return (value ^ (value >> 31)) >> 12


def derive_all(seeds: range, salts: list[int]) -> NDArray[np.uint64]:
    """`derive` of each seed with each salt, in a tenth of the time for many."""
    offsets = np.array([(salt + 1) * 0xD1B54A32D192ED03 & _MASK for salt in salts], np.uint64)
    values = np.arange(seeds.start, seeds.stop, dtype=np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15) + offsets
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((values ^ (values >> np.uint64(31))) >> np.uint64(12))

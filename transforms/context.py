"""What a step knows besides its sample."""

import numpy as np

from runflat.transforms.jpeg import CleanFiles


class Context:
    """The random draws of one sample or batch, and the epoch.

    Until `reset` gives it a seed, it draws from numpy's global generator.
    """

    def __init__(self, epoch: int = 0, clean_files: CleanFiles | None = None) -> None:
        self.epoch = epoch
        self.clean_files = clean_files
        self._rng: np.random.Generator | None = None
        self._seed: int | None = None
        self._draws: list[float] = []

    def reset(self, seed: int) -> None:
        if self._rng is None:
            self._rng = np.random.Generator(np.random.Philox(0))
            self._state = self._rng.bit_generator.state
        self._seed = seed
        self._draws = []

    @property
    def rng(self) -> np.random.Generator:
        if self._rng is None:
            return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
        if self._seed is not None:  # put off until now, since many samples never draw
            self._state["state"]["key"][0] = self._seed
            self._rng.bit_generator.state = self._state
            self._seed = None
        return self._rng

    def random(self) -> float:
        if not self._draws:
            self._draws = self.rng.random(16).tolist()  # sixteen cost little more than one
        return self._draws.pop()

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def below(self, limit: int) -> int:
        """An integer from 0 to limit - 1."""
        return int(self.random() * limit)

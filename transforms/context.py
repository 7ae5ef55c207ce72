"""What a step knows besides its sample."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from runflat.transforms.cache import PixelCache
from runflat.transforms.errors import ChainError
from runflat.transforms.jpeg import CleanFiles

# Gives another sample, after passing it through the function. If that raises, the fault is the other sample's.
Partners = Callable[[Callable[[Any], Any]], Any]
_AS_IT_WAS = (0,), (1,)
Item = TypeVar("Item")


class Context:
    """The random draws of one sample or batch, the epoch, and a way to get a partner.

    Until `reset` gives it a seed, it draws from numpy's global generator.
    """

    def __init__(
        self,
        dataset: Any = None,
        per_object: Sequence[str] = (),
        clean_files: CleanFiles | None = None,
        partners: Sequence[Any] = (),
        cache: PixelCache | None = None,
    ) -> None:
        self.epoch = 0
        self.per_object = tuple(dict.fromkeys(per_object)) if per_object else ()  # each once, or it loses rows twice
        self.clean_files = clean_files
        self.cache = cache
        self.partner = partners_from(iter(partners)) if partners else _NO_PARTNERS
        self._dataset = dataset
        self._rng: np.random.Generator | None = None
        self._seed: int | None = None
        self._draws: list[float] = []
        self.dropped_boxes = 0
        self.labels_checked = False  # until a user's function has had them
        self.moved = False
        self.normalized_by: tuple[Sequence[float], Sequence[float]] = _AS_IT_WAS  # mean and std

    def reset(self, seed: int) -> None:
        if self._rng is None:
            self._rng = np.random.Generator(np.random.Philox(0))
            self._state = self._rng.bit_generator.state
        self._seed = seed
        self._draws = []
        self.dropped_boxes = 0
        self.labels_checked = self.moved = False
        self.normalized_by = _AS_IT_WAS

    @property
    def keypoint_pairs(self) -> Sequence[Sequence[int]] | None:
        return getattr(self._dataset, "keypoint_pairs", None)

    @property
    def class_count(self) -> int:
        return len(getattr(self._dataset, "classes", ()))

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
            if self._rng is None:
                return np.random.random()
            self._draws = self.rng.random(16).tolist()  # sixteen cost little more than one
        return self._draws.pop()

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def below(self, limit: int) -> int:
        """An integer from 0 to limit - 1."""
        return int(self.random() * limit)

    def shuffled(self, items: Sequence[Item]) -> list[Item]:
        return sorted(items, key=lambda _: self.random())

    def rectangle(self, area: int, scale: tuple[float, float], ratio: tuple[float, float]) -> tuple[int, int]:
        """The height and width of a share of the area, with width over height drawn evenly on a log scale."""
        share = area * self.uniform(*scale)
        stretch = ratio[0] * (ratio[1] / ratio[0]) ** self.random()
        return round(math.sqrt(share / stretch)), round(math.sqrt(share * stretch))


def partners_from(samples: Iterator[Any]) -> Partners:
    def partner(prepare: Callable[[Any], Any]) -> Any:
        for sample in samples:
            return prepare(sample)
        raise ChainError("A step that mixes samples needs a loader, or partners of its sample's form as arguments.")

    return partner


_NO_PARTNERS = partners_from(iter(()))

"""What a step knows besides its sample."""

import contextlib
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np

from runflat.transforms.cache import PixelCache, SeekIndexes
from runflat.transforms.errors import ChainError
from runflat.transforms.roles import USUAL_ROLES, Roles

# Gives another sample, after passing it through the function. If that raises, the fault is the other sample's.
Partners = Callable[[Callable[[Any], Any]], Any]
_NOT_NORMALIZED = (0,), (1,)
_WORDS = struct.Struct("<16I")
Item = TypeVar("Item")


class Context:
    """The random draws of one sample or batch, the epoch, and a way to get a partner.

    Until `reset` gives it a seed, it draws from numpy's global generator.
    """

    # Defaults stand here, since a step that is called alone makes a context each time.
    epoch = 0
    bucket_size: tuple[int, int] | None = None  # the batch's height and width, under Buckets with sizes
    dropped_boxes = 0
    is_dark: bool | None = None  # said by Decode, of a 16-bit or float image
    labels_checked = False  # until a user's function has had them
    moved = False
    normalized_by: tuple[Sequence[float], Sequence[float]] = _NOT_NORMALIZED  # mean and std
    layouts: dict[str, tuple[bool, str, int]] = {}  # noqa: RUF012, see images.remember_layout
    _seed: int | None = None
    _rng: np.random.Generator | None = None

    def __init__(
        self,
        dataset: object = None,
        roles: Roles = USUAL_ROLES,
        indexes: SeekIndexes | None = None,
        partners: Sequence[Any] = (),
        cache: PixelCache | None = None,
    ) -> None:
        self.roles = roles
        self.indexes = indexes
        self.cache = cache
        self.partner = partners_from(iter(partners)) if partners else _NO_PARTNERS
        self._dataset = dataset

    def reset(self, seed: int) -> None:
        self._seed = seed
        self._block = b""  # what the next draws are hashed from
        self._draws: list[int] = []
        self.dropped_boxes = 0
        self.is_dark = None
        self.labels_checked = self.moved = self._rng_is_seeded = False
        self.normalized_by = _NOT_NORMALIZED

    def sample_state(self) -> tuple[Any, ...]:
        """What steps have found out about the sample so far."""
        return self.labels_checked, self.moved, self.normalized_by, self.layouts

    def restore(self, state: tuple[Any, ...]) -> None:
        self.labels_checked, self.moved, self.normalized_by, self.layouts = state

    def within(self, roles: Roles, partners: Sequence[Any]) -> "Context":
        """For a step that the user's code calls while a loader runs it. Its draws come from the global generator."""
        inner = Context(self._dataset, Roles([self.roles, roles]) if roles.declares else self.roles, partners=partners)
        inner.epoch, inner.bucket_size = self.epoch, self.bucket_size
        return inner

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = RUNNING.set(self)
        try:
            yield
        finally:
            RUNNING.reset(token)

    @property
    def keypoint_pairs(self) -> Sequence[Sequence[int]] | None:
        return getattr(self._dataset, "keypoint_pairs", None)

    @property
    def class_count(self) -> int:
        return len(getattr(self._dataset, "classes", ()))

    @property
    def rng(self) -> np.random.Generator:
        """For arrays of draws, and other distributions."""
        if self._seed is None:
            return np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
        if self._rng is None:
            self._rng = np.random.Generator(np.random.Philox(0))
            self._state = self._rng.bit_generator.state
        if not self._rng_is_seeded:  # put off until now, since most samples never need it
            self._state["state"]["key"][0] = self._seed
            self._rng.bit_generator.state = self._state
            self._rng_is_seeded = True
        return self._rng

    def random(self) -> float:
        if self._seed is None:
            return np.random.random()
        if not self._draws:
            # One hash gives sixteen draws, in a third of the time that seeding a generator takes.
            self._block = blake2b(self._block or self._seed.to_bytes(8, "little")).digest()
            self._draws = list(_WORDS.unpack(self._block))
        return self._draws.pop() / 2**32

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
RUNNING: ContextVar[Context | None] = ContextVar("runflat.running", default=None)  # that of the loader at work here

"""Reads a user's sampler for one pass, in a way that a resume can repeat."""

import contextlib
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from runflat.generators import Generators, States
from runflat.seeds import derive
from runflat.workers import global_generators

_BLOCK = 1024  # indices. Stand-ins come from a batch's own block, since the rest of the dataset may be for validation
_RECORDED_READS = 2  # iter() and the first next(), in which samplers draw their order


class SamplerDraws(NamedTuple):
    """How a sampler came by its order in one pass."""

    seeded: bool  # whether it drew from global generators that had the loader's seed
    states: list[States]  # for each of the first reads: the generators that it drew from, as they were before


class _Block:
    def __init__(self, earlier: list[Any]) -> None:
        self.indices = list(earlier)  # the spares of the block before, and then its own
        self.own = self.size = 0

    @property
    def spares(self) -> list[Any]:
        return self.indices[-max(self.own, _BLOCK) :]


class Batch(NamedTuple):
    indices: list[Any]
    originals: dict[Any, Any] | None  # by index, where the sampler gave numpy's or torch's integers
    spares: "partial[list[Any]]"  # reads on to the end of the block


class SamplerReader(Iterator[Batch]):
    """Reads no further ahead than it must, since the training loop may change what a sampler gives next.

    `start` returns an iterator over the batches of `sampler`. A resume passes the `draws` that were recorded.
    """

    def __init__(
        self,
        start: Callable[[], Iterator[Iterable[Any]]],
        sampler: object,
        dataset: object,
        draws: SamplerDraws,
        seed: int,
    ) -> None:
        self.draws = SamplerDraws(draws.seeded, list(draws.states))
        self._recorded = draws.states
        self._seed = seed
        self._reads = 0
        self._generators = Generators({"sampler": sampler}, skip=[dataset])
        self._ahead: deque[Batch] = deque()
        self._block = _Block([])
        self._error: Exception | None = None
        with self._reading():
            self._batches = start()

    def __next__(self) -> Batch:
        if not self._ahead:
            self._read(whole_block=self.draws.seeded)  # seeding takes too long to do for each batch
        if self._ahead:
            return self._ahead.popleft()
        raise self._error or StopIteration

    def _spares(self, block: _Block) -> list[Any]:
        if block.size < _BLOCK:
            self._read(whole_block=True)
        return block.spares

    def _read(self, *, whole_block: bool) -> None:
        if self._block.size >= _BLOCK:
            self._block = _Block(self._block.spares)
        block = self._block
        try:
            with self._reading():
                for given in self._batches:
                    indices, originals = _plain(list(given))
                    self._ahead.append(Batch(indices, originals, partial(self._spares, block)))
                    block.indices += indices
                    block.own += len(indices)
                    block.size += len(indices) or 1
                    if not whole_block or block.size >= _BLOCK:
                        return
        except Exception as error:  # it is raised once the batches before it are used up
            self._error = error
        self._batches = iter(())

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        number, self._reads = self._reads, self._reads + 1
        with contextlib.ExitStack() as stack:
            if self.draws.seeded or number < len(self._recorded):
                shared = Generators({})  # the global ones belong to the training loop
                stack.enter_context(shared.preserved())
                if self.draws.seeded:
                    shared.seed(derive(self._seed, number))
            if number < _RECORDED_READS:
                stack.enter_context(self._recording(number))
            yield

    @contextlib.contextmanager
    def _recording(self, number: int) -> Iterator[None]:
        self._generators.restore(self._recorded[number] if number < len(self._recorded) else {})
        before = self._generators.states()
        yield
        after, seeded = self._generators.states(), global_generators() if self.draws.seeded else {}
        if number >= len(self._recorded):
            self.draws.states.append({at: old for at, old in before.items() if after[at] != old and at not in seeded})


def _plain(indices: list[Any]) -> tuple[list[Any], dict[Any, Any] | None]:
    """Plain ints for numpy's and torch's; any other key as it is."""
    if set(map(type, indices)) <= {int}:
        return indices, None
    plain, originals = list(indices), {}
    for place, index in enumerate(indices):
        if not getattr(index, "ndim", 0):
            with contextlib.suppress(TypeError):
                plain[place] = operator.index(index)
                originals[plain[place]] = index
    return plain, originals

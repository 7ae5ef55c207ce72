"""Which samples an epoch takes, in what order and batches."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

_RANK_COUNTS = ("num_replicas", "nranks")  # in the samplers of torch, and of Paddle
_BLOCK = 1024  # how far ahead a sampler is read


class PlannedBatch(NamedTuple):
    references: list[Any]
    spares: Sequence[Any]
    dropped: bool = False
    items: dict[int, bytes] | None = None  # for a stream, what the references and spares refer to


@dataclass(frozen=True)
class Plan:
    dataset: Any
    batch_size: int
    shuffle: bool
    sampler: Iterable[Any] | None
    batch_sampler: Iterable[Iterable[Any]] | None
    drop_last: bool

    def __len__(self) -> int:
        """Raises TypeError if the sampler has no length."""
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        samples = len(self.dataset if self.sampler is None else self.sampler)  # type: ignore[arg-type]
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def sample_count(self) -> int | None:
        """None if only running the sampler can tell."""
        source: Any = self.dataset if self.sampler is None else self.sampler
        return len(source) if self.batch_sampler is None and hasattr(source, "__len__") else None

    def has_samples(self) -> bool:
        return len(self.dataset) > 0

    @property
    def equal_steps(self) -> bool:
        """Whether other ranks wait for each of this one's steps, so that no batch may go missing."""
        return any(getattr(sampler, name, 1) > 1 for sampler in self.samplers() for name in _RANK_COUNTS)

    def samplers(self) -> list[Any]:
        """The user's samplers, outermost first."""
        found = (self.batch_sampler, getattr(self.batch_sampler, "sampler", None), self.sampler)
        return [sampler for sampler in found if sampler is not None]

    def batches(self, seed: int) -> Iterator[PlannedBatch]:
        planned = self._from_samplers() if self.samplers() else self._from_dataset(seed)
        for references, spares in planned:
            yield PlannedBatch(references, spares, self.drop_last and len(references) < self.batch_size)

    def _from_dataset(self, seed: int) -> Iterator[tuple[list[Any], Sequence[Any]]]:
        everything = range(len(self.dataset))
        order = np.random.default_rng(seed).permutation(len(everything)) if self.shuffle else None
        for start in everything[:: self.batch_size]:
            part = slice(start, start + self.batch_size)
            yield list(everything[part]) if order is None else order[part].tolist(), everything

    def _from_samplers(self) -> Iterator[tuple[list[Any], Sequence[Any]]]:
        """Stand-ins come from what the sampler gives nearby: the rest of the dataset may be for validation."""
        batches = self.batch_sampler
        if batches is None:
            indices = iter(self.sampler)  # type: ignore[arg-type]
            batches = iter(lambda: list(islice(indices, self.batch_size)), [])
        earlier: list[Any] = []
        for block in _blocks([_reference(index) for index in batch] for batch in batches):
            nearby = [reference for batch in block for reference in batch]
            spares = earlier = (earlier + nearby)[-max(len(nearby), _BLOCK) :]
            yield from ((batch, spares) for batch in block if batch)


def _blocks(batches: Iterable[list[Any]]) -> Iterator[list[list[Any]]]:
    block, size = [], 0
    for batch in batches:
        block.append(batch)
        size += len(batch) or 1
        if size >= _BLOCK:
            yield block
            block, size = [], 0
    yield block


def _reference(index: Any) -> Any:
    """A plain int for numpy's and torch's; any other key as it is."""
    if type(index) is int or getattr(index, "ndim", 0) > 0:
        return index
    try:
        return operator.index(index)
    except TypeError:
        return index

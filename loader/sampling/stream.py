"""The plan for a stream: an iterable, or a function that returns one. It is read once, in the caller's process."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from runflat.sampling.checksums import TELLING_ITEMS, SomeItems
from runflat.sampling.items import FIRST_ITEMS, Freezer, Items
from runflat.sampling.plan import PlannedBatch, step_count
from runflat.sampling.sharding import Shard

_MIN_SPARES = 8
_BORROWED = 4  # spares from other ranks' parts of a step


def is_stream(dataset: Any) -> bool:
    indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    # The IterableDataset of torch and of others inherits a __getitem__ that only raises.
    return not indexed or any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)


def is_read_once(source: Any) -> bool:
    """True for an iterator, unless its __iter__ does more than return it, which is how a class rewinds."""
    code = getattr(getattr(type(source), "__iter__", None), "__code__", None)
    return isinstance(source, Iterator) and not (code and code.co_names)


class Reading:
    """One run through a stream. It keeps each item until it has been accounted for.

    An iterator has only one run, so after a `break` the next pass takes up the items that were read ahead.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.first: Items = {}
        self.count = 0
        self._iterator: Iterator[Any] | None = None
        self._freezer = Freezer()
        self._unsettled: Items = {}
        self._error: Exception | None = None
        self._lock = threading.Lock()  # an abandoned pass's thread may still be reading
        self._run = 0
        self._latest_run = [0]  # that has started, of those that share one iterator

    def again(self) -> "Reading":
        """For another pass over an iterator. If it rewinds, an earlier pass's thread must take no more from it."""
        if is_read_once(self.source):
            return self
        reading = Reading(self.source)
        reading._lock, reading._latest_run, reading._run = self._lock, self._latest_run, self._run + 1
        return reading

    def items(self) -> Iterator[tuple[int, bytes]]:
        with self._lock:
            start = min(self._unsettled.copy(), default=self.count)
        for number in itertools.count(start):
            with self._lock:
                while self.count <= max(number, FIRST_ITEMS - 1) and self._read():
                    pass
                if number >= self.count:
                    break
            if item := self._unsettled.get(number):
                yield number, item
        if error := self._error:
            raise error

    def settle(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._unsettled.pop(number, None)

    def unsettle(self, items: Items) -> None:
        self._unsettled.update(items)

    def _read(self) -> bool:
        if self._error:
            return False
        try:
            if self._latest_run[0] > self._run:
                raise RuntimeError("A later pass has rewound the stream. For two passes at once, give a function.")
            if self._iterator is None:
                self._latest_run[0] = self._run
                self._iterator = iter(self.source if isinstance(self.source, Iterable) else self.source())
            self._unsettled[self.count] = item = self._freezer.freeze(next(self._iterator))
        except StopIteration:
            self._iterator = iter(())
            return False
        except Exception as error:
            self._error = error
            return False
        if self.count < FIRST_ITEMS:
            self.first[self.count] = item
        self.count += 1
        return True


@dataclass(frozen=True)
class StreamPlan:
    reading: Reading
    batch_size: int
    shuffle_buffer: int | None
    drop_last: bool
    shard: Shard  # every rank reads the whole stream, and keeps its part of each step
    draws_rank = 0

    def __len__(self) -> int:
        """Raises TypeError if the stream has no length."""
        return step_count(len(self.reading.source), self.global_batch_size, self.drop_last)

    @property
    def place(self) -> Shard:
        return self.shard

    @property
    def equal_steps(self) -> bool:
        return self.shard.world_size > 1

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.shard.world_size

    @property
    def order(self) -> str:
        return f"a stream, through a buffer of {self.shuffle_buffer}" if self.shuffle_buffer else "a stream"

    def sample_count(self) -> int | None:
        return None

    def has_samples(self) -> bool:
        return self.reading.count > 0

    def samplers(self) -> list[Any]:
        return [self.reading.source]  # which may have a set_epoch

    def batches(self, seed: int, first_step: int) -> Iterator[PlannedBatch]:
        """If the stream raises, the items before that arrive first."""
        errors: list[Exception] = []
        items = _until_error(self.reading.items(), errors)
        if self.shuffle_buffer:
            items = _shuffled(items, self.shuffle_buffer, np.random.default_rng(seed))
        nearby: Items = {}
        recent = SomeItems()
        stride, goes_on = self.global_batch_size, is_read_once(self.reading.source)
        for step, batch in enumerate(iter(lambda: dict(itertools.islice(items, stride)), {})):
            share = self.shard.share(len(batch))
            numbers = list(batch)
            ours, theirs = numbers[share.start : share.stop], numbers[: share.start] + numbers[share.stop :]
            if not goes_on:  # or else, after a break, all ranks must have the same items left
                self.reading.settle(numbers)
            # A rank whose part is empty, or fails whole, needs another's item to stand in.
            borrowed = theirs[:: -(-len(theirs) // _BORROWED) or 1]
            own = {number: batch[number] for number in borrowed + ours}
            nearby = dict(list((nearby | own).items())[-max(len(own), _MIN_SPARES) :])
            dropped = self.drop_last and len(batch) < stride
            held = batch if goes_on else None
            recent = SomeItems([*recent, *itertools.islice(batch.values(), TELLING_ITEMS)][-TELLING_ITEMS:])
            yield PlannedBatch(step, step * stride + share.start, ours, list(nearby), dropped, nearby, held, recent)
        if errors:
            raise errors[0]


def _until_error(items: Iterator[Any], errors: list[Exception]) -> Iterator[Any]:
    try:
        yield from items
    except Exception as error:
        errors.append(error)


def _shuffled(items: Iterator[Any], size: int, rng: np.random.Generator) -> Iterator[Any]:
    buffer = list(itertools.islice(items, size))
    for item in items:
        place = int(rng.random() * size)
        yield buffer[place]
        buffer[place] = item
    yield from (buffer[place] for place in rng.permutation(len(buffer)))

"""The plan for a stream: an iterable, or a function that returns one. It is read once, in the caller's process."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runflat.dataset import Stream
from runflat.sampling.agreement import Agreement, Agreements
from runflat.sampling.checksums import TELLING_ITEMS, SomeItems
from runflat.sampling.feed import Feed, ThreadedFeed
from runflat.sampling.items import FIRST_ITEMS, ItemPickler, Items
from runflat.sampling.plan import Plan, PlannedBatch, step_count
from runflat.transforms.context import Context

_EARLIER = 8  # spares from the steps before, so that a stand-in need not repeat a row of its own batch
_BORROWED = 4  # spares from other ranks' parts of a step


def is_read_once(source: object) -> bool:
    """True for an iterator, unless its __iter__ does more than return it, which is how a class rewinds.

    Only the code can tell: calling it would disturb the iterator, and then not show whether it had rewound.
    """
    code = getattr(getattr(type(source), "__iter__", None), "__code__", None)
    return isinstance(source, Iterator) and not (code and (code.co_names or code.co_freevars))


@dataclass
class _Runs:
    """Shared by the readings of one iterator that rewinds."""

    lock: threading.Lock = field(default_factory=threading.Lock)  # an abandoned pass's thread may still be reading
    latest: int = 0  # that has started


class Reading:
    """One run through a stream. It keeps each item until it has been accounted for.

    An iterator has only one run, so after a `break` the next pass takes up the items that were read ahead.
    """

    def __init__(self, source: Stream, runs: _Runs | None = None, run: int = 0) -> None:
        self.source = source
        self.first: Items = {}
        self.count = 0
        self._iterator: Iterator[Any] | None = None
        self._pickler = ItemPickler()
        self._unsettled: Items = {}
        self._error: Exception | None = None
        self._runs = runs or _Runs()
        self._run = run

    def again(self) -> "Reading":
        """For another pass over an iterator. If it rewinds, an earlier pass's thread must take no more from it."""
        return self if is_read_once(self.source) else Reading(self.source, self._runs, self._run + 1)

    def items(self) -> Iterator[tuple[int, bytes]]:
        with self._runs.lock:
            start = min(self._unsettled.copy(), default=self.count)
        for number in itertools.count(start):
            with self._runs.lock:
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
            if self._runs.latest > self._run:
                raise RuntimeError("A later pass has rewound the stream. For two passes at once, give a function.")
            if self._iterator is None:
                self._runs.latest = self._run
                self._iterator = iter(self.source if isinstance(self.source, Iterable) else self.source())
            self._unsettled[self.count] = item = self._pickler.pickle(next(self._iterator))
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


class StreamHistory:
    """What one loader's passes over a stream have in common."""

    def __init__(self) -> None:
        self.agreements = Agreements()
        self._reading: Reading | None = None

    def reading(self, source: Stream) -> Reading:
        last = self._reading
        reading = last.again() if last and last.source is source else Reading(source)
        self._reading = reading if isinstance(source, Iterator) else None
        return reading


@dataclass
class StreamPlan(Plan):
    """Every rank reads the whole stream, and keeps its part of each step."""

    source: Stream
    shuffle_buffer: int | None
    history: StreamHistory
    is_sharded: bool  # or will be, once torch.distributed has started

    ranks_read_alike = True

    def __post_init__(self) -> None:
        self.reading = self.history.reading(self.source)
        self._agreement: Agreement | None = None
        if self.is_sharded:
            name = getattr(self.source, "__qualname__", type(self.source).__qualname__)
            self.history.agreements.register(f"{name}/{self.batch_size}/{self.shuffle_buffer}")

    def __len__(self) -> int:
        return step_count(len(self.source), self.global_batch_size, self.drop_last)  # type: ignore[arg-type]

    def order(self) -> tuple[str, None, None]:
        return f"a stream, through a buffer of {self.shuffle_buffer}" if self.shuffle_buffer else "a stream", None, None

    def has_samples(self) -> bool:
        return self.reading.count > 0

    def samplers(self) -> list[Any]:
        return [self.source]

    @property
    def first_items(self) -> Items:
        return self.reading.first

    def feed(self, seed: int, epoch: int, first_step: int, workers: int) -> Feed[PlannedBatch]:
        self._agreement = self.history.agreements.of(epoch, self.shard)
        batches = _in_epoch(self._batches(seed), self.source, epoch)
        return ThreadedFeed(batches, 2 * workers) if workers else Feed(batches)

    def taken(self, batch: PlannedBatch) -> None:
        if self._agreement:
            self._agreement.confirm_items(batch.step, batch.known_by)

    def settled(self, batch: PlannedBatch) -> None:
        self.reading.settle(batch.held or ())

    def unsettled(self, batch: PlannedBatch) -> None:
        self.reading.unsettle(batch.held or {})

    def _batches(self, seed: int) -> Iterator[PlannedBatch]:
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
            nearby = dict(list((nearby | own).items())[-len(own) - _EARLIER :])
            dropped = self.drop_last and len(batch) < stride
            held = batch if goes_on else None
            recent = SomeItems([*recent, *itertools.islice(batch.values(), TELLING_ITEMS)][-TELLING_ITEMS:])
            yield PlannedBatch(step, step * stride + share.start, ours, list(nearby), dropped, nearby, held, recent)
        if errors:
            raise errors[0]


def _in_epoch(batches: Iterator[PlannedBatch], source: Stream, epoch: int) -> Iterator[PlannedBatch]:
    """Built-in steps that the stream itself calls know the epoch."""
    context = Context(source)
    context.epoch = epoch
    while True:
        with context.running():
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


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

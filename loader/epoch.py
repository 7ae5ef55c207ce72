"""One pass over the data: keeps the workers supplied, and hands on their batches."""

import os
import weakref
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from runflat.books import Books, Stats
from runflat.feed import Feed, ReadAhead
from runflat.flight import Flight
from runflat.items import digest
from runflat.job import Task
from runflat.output import converter
from runflat.plan import Plan, PlannedBatch
from runflat.seeding import derive
from runflat.stream import StreamPlan
from runflat.workers import available_memory

if TYPE_CHECKING:
    from runflat.data_loader import DataLoader

_MAX_PREFETCH_BYTES = 4 << 30
_AMPLE_PREFETCH_BYTES = 16 << 20
_LARGE_BATCH_BYTES = 64 << 20
_RANK_NAMES = ("rank", "local_rank")  # in the samplers of torch, and of Paddle


class BatchInfo(NamedTuple):
    """For each row of a batch: its index in the dataset, and whether it stands in for another sample."""

    indices: list[Any]
    stand_ins: list[bool]


class Epoch(Iterator[Any]):
    """Like a generator, it is over once it has raised."""

    def __init__(self, loader: "DataLoader", number: int, plan: Plan | StreamPlan, flight: Flight) -> None:
        self._loader = loader
        self._plan = plan
        self._flight = flight
        names = flight.job.stat_names()
        self.stats = Stats(number, plan.sample_count() or 0, step_seconds=dict.fromkeys(names, 0.0))
        self._books = Books(self.stats, loader.quarantine, loader.on_error, loader.max_failures)
        self._bars = dict(loader.quarantine.bars)  # those set during this pass hold from the next
        self._convert = converter(loader.output)
        self._restarts_before = flight.pool.restarts
        self._memory = min(_MAX_PREFETCH_BYTES, available_memory() // 4)
        # A sampler that shards gives every rank the same slots, so the rank must tell their draws apart.
        ranks = (getattr(sampler, name, None) for sampler in plan.samplers() for name in _RANK_NAMES)
        self._seed = loader._pass_seed(number, next((rank for rank in ranks if isinstance(rank, int)), 0))
        self._barred = frozenset(self._bars)
        self._draws_others = flight.job.draws_others
        self._slot = self._dropped = 0
        self._feed = Feed(batches := plan.batches(derive(self._seed, -3)))
        if isinstance(plan, StreamPlan):
            flight.first_items = plan.reading.first
            if flight.pool.size:
                self._feed = ReadAhead(batches, 2 * flight.pool.size)
        self._end = weakref.finalize(self, _end, flight, self._feed, self._books, os.getpid())
        self._fill(wait=False)

    def __len__(self) -> int:
        return len(self._plan)

    def __next__(self) -> Any:
        if not self._end.alive:
            raise StopIteration
        started = monotonic()
        try:
            return self._next_batch()
        except BaseException:
            self._end()
            raise
        finally:
            self.stats.restarts = self._flight.pool.restarts - self._restarts_before
            self.stats.wait_seconds += monotonic() - started

    def _next_batch(self) -> Any:
        while self._flight or self._fill(wait=True):
            task, result = self._flight.take(ordered=self._loader.ordered)
            self._settle(task.references)
            self._books.enter(task, result, self._bars)
            self._fill(wait=False)
            if result.indices:
                batch = self._convert(result.batch)
                return (batch, BatchInfo(result.indices, result.stand_ins)) if self._loader.with_info else batch
        self.stats.planned, self.stats.dropped = self._slot, self._dropped
        if self._feed.error:
            raise self._feed.error
        self._loader._epochs.finish(self._plan)
        self._books.close(self._plan.has_samples())
        raise StopIteration

    def _fill(self, *, wait: bool) -> bool:
        """Returns whether the workers have a task. With `wait`, they have none only at the end."""
        depth = self._depth()
        while len(self._flight) < depth and (planned := self._feed.take(wait=wait and not self._flight)):
            if planned.dropped:
                self._dropped += len(planned.references)
                self._settle(planned.references)
            else:
                self._flight.add(self._task(planned))
            self._slot += len(planned.references)
            self.stats.planned = max(self.stats.planned, self._slot)
        return bool(self._flight)

    def _task(self, planned: PlannedBatch) -> Task:
        spares = planned.spares if self._draws_others else ()
        task = Task(self.stats.epoch, self._seed + self._slot, planned.references, spares, self._barred)
        if planned.items:
            task.items = {number: planned.items[number] for number in spares or planned.references}
            # An item is barred by its content, and the task knows it by its number.
            named = {number: digest(item) for number, item in task.items.items()} if self._barred else {}
            bars = {number: self._bars[name] for number, name in named.items() if name in self._barred}
            self._bars.update(bars.items())
            task.barred = frozenset(bars)
        return task

    def _settle(self, references: list[Any]) -> None:
        if isinstance(self._plan, StreamPlan):
            self._plan.reading.settle(references)

    def _depth(self) -> int:
        """Two batches for each worker; more if they are small, and fewer if they are large or memory is short."""
        workers, size = self._flight.pool.size, self._flight.largest_reply
        if not workers or self._loader.prefetch:
            return self._loader.prefetch or 1
        if not size:
            return workers
        wanted = min(max(2 * workers, _AMPLE_PREFETCH_BYTES // size), 6 * workers)
        if size > _LARGE_BATCH_BYTES:
            wanted = workers + -(-workers // 2)
        return max(1, min(wanted, self._memory // size))


def _end(flight: Flight, feed: Feed[PlannedBatch], books: Books, pid: int) -> None:
    if os.getpid() == pid:
        feed.stop()
        flight.cancel()
        books.summarize()

"""One pass over the data: keeps the workers supplied, and hands on their batches."""

import operator
import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from runflat.execution.job import Task
from runflat.execution.seeding import derive
from runflat.runtime.checkpoint import COUNTS, Bookmark
from runflat.runtime.delivery import converter
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import StatsRecorder
from runflat.sampling.checksums import Checksums
from runflat.sampling.items import Items, digest
from runflat.sampling.plan import Plan, PlannedBatch
from runflat.sampling.read_ahead import Feed, ReadAhead
from runflat.sampling.stream import StreamPlan
from runflat.workers import available_memory, uninterrupted

if TYPE_CHECKING:
    from runflat.data_loader import DataLoader

_MAX_PREFETCH_BYTES = 4 << 30
_AMPLE_PREFETCH_BYTES = 16 << 20
_LARGE_BATCH_BYTES = 64 << 20
_counts = operator.attrgetter(*COUNTS)


class BatchInfo(NamedTuple):
    """For each row of a batch: its index in the dataset, and whether it stands in for another sample."""

    indices: list[Any]
    stand_ins: list[bool]


class _Place(NamedTuple):
    """Where a pass was when its loop asked for a batch."""

    step: int
    ahead: dict[int, list[Any]]
    last: list[Any] | Checksums
    counts: tuple[Any, ...]
    items: Items  # of a one-time iterator, that have been settled since


class Epoch(Iterator[Any]):
    """Like a generator, it is over once it has raised."""

    def __init__(self, loader: "DataLoader", bookmark: Bookmark, plan: Plan | StreamPlan, flight: Scheduler) -> None:
        self._loader = loader
        self._plan = plan
        self._flight = flight
        self._bookmark = bookmark
        self.stats = stats = bookmark.stats
        stats.step_seconds = dict.fromkeys(flight.job.stat_names(), 0.0)
        self._planned = stats.delivered + stats.quarantined + stats.filtered  # so far; above 0 after a resume
        passed = (bookmark.step + len(bookmark.ahead)) * plan.batch_size
        stats.planned = self._planned + max((plan.sample_count() or 0) - passed, 0)
        self._may_be_empty = passed > 0
        self._books = StatsRecorder(stats, loader.quarantine, loader.on_error, loader.max_failures)
        # Those set during this epoch hold from the next, also across a stop.
        bars = loader.quarantine.bars.items()
        self._bars = {name: each for name, each in bars if not (bookmark.resuming and each.epoch == stats.epoch)}
        bookmark.resuming, bookmark.live = False, True
        self._convert = converter(loader.output)
        self._restarts_before = flight.pool.restarts
        self._memory = min(_MAX_PREFETCH_BYTES, available_memory() // 4)
        self._seed = loader._pass_seed(stats.epoch, plan.draws_rank)
        self._barred = frozenset(self._bars)
        self._draws_others = flight.job.draws_others
        self._dropped = 0
        self._held: dict[int, Items] = {}  # a one-time iterator's items, by step
        self._known_by: dict[int, list[Any]] = {}
        # Ranks must have taken the same steps at any moment, for a break or for one rank's checkpoint to suit all.
        self._ordered = loader.ordered or plan.equal_steps
        self._agreement = loader._agreements.of(stats.epoch, plan.shard) if isinstance(plan, StreamPlan) else None
        self._feed = Feed(batches := plan.batches(derive(self._seed, -3), bookmark.step))
        with uninterrupted():  # or a reader might start that nothing would stop
            if isinstance(plan, StreamPlan):
                flight.first_items = plan.reading.first
                if flight.pool.size:
                    self._feed = ReadAhead(batches, 2 * flight.pool.size)
            self._end = weakref.finalize(self, _end, flight, self._feed, self._books, bookmark, os.getpid())
        self._fill(wait=False)

    def __len__(self) -> int:
        return len(self._plan)

    def __next__(self) -> Any:
        if not self._end.alive:
            raise StopIteration
        bookmark, started = self._bookmark, monotonic()
        before = _Place(bookmark.step, bookmark.ahead.copy(), bookmark.last, _counts(self.stats), {})
        try:
            batch = self._next_batch(before.items)
            self._note_wait(started)
        except BaseException as error:
            with uninterrupted():
                if not bookmark.ended:
                    self._go_back(before, error)
                self._note_wait(started)
                self._end()
            raise
        return batch

    def _next_batch(self, settled: Items) -> Any:
        while self._flight or self._fill(wait=True):
            task, result = self._flight.take(ordered=self._ordered)
            self._fill(wait=False)
            batch = self._convert(result.batch) if result.indices else None
            if held := self._held.pop(task.step, None):
                settled.update(held)
                self._settle(held)
            self._books.enter(task, result, self._bars)
            self._bookmark.advance(task.step, self._known_by.pop(task.step))
            if result.indices:
                return (batch, BatchInfo(result.indices, result.stand_ins)) if self._loader.with_info else batch
        for held in self._held.values():  # those that were dropped
            self._settle(held)
        self.stats.planned, self.stats.dropped = self._planned, self._dropped
        if self._feed.error:
            raise self._feed.error
        with uninterrupted():
            self._loader._passes.finish(self._bookmark, self._plan)
        self._books.close(self._plan.has_samples() and not self._may_be_empty)
        raise StopIteration

    def _go_back(self, place: _Place, error: BaseException) -> None:
        """The loop never got this batch, so a resume must take it again, and not count it twice."""
        bookmark, counts = self._bookmark, dict(zip(COUNTS, place.counts, strict=True))
        bookmark.step, bookmark.ahead, bookmark.last = place.step, place.ahead, place.last
        bookmark.stats = replace(self.stats, **counts)
        if not isinstance(error, Exception):  # after an error, the stats show it, and an iterator goes on past it
            vars(self.stats).update(counts)
            if isinstance(self._plan, StreamPlan):
                self._plan.reading.unsettle(place.items)

    def _note_wait(self, started: float) -> None:
        self.stats.restarts = self._flight.pool.restarts - self._restarts_before
        self.stats.wait_seconds += monotonic() - started

    def _fill(self, *, wait: bool) -> bool:
        """Returns whether the workers have a task. With `wait`, they have none only at the end."""
        depth = self._depth()
        while len(self._flight) < depth and (planned := self._feed.take(wait=wait and not self._flight)):
            if self._agreement:
                self._agreement.confirm(planned.step, planned.known_by)
            if self._bookmark.has(planned.step):
                self._bookmark.confirm(planned.step, planned.known_by)
                self._settle(planned.held)
                continue
            if planned.held:
                self._held[planned.step] = planned.held
            if planned.dropped:
                self._dropped += len(planned.references)
            else:
                self._known_by[planned.step] = planned.known_by
                self._flight.add(self._task(planned))
            self._planned += len(planned.references)
            self.stats.planned = max(self.stats.planned, self._planned)
        return bool(self._flight)

    def _task(self, planned: PlannedBatch) -> Task:
        spares = planned.spares if self._draws_others else ()
        task = Task(self.stats.epoch, self._seed + planned.slot, planned.references, spares, self._barred)
        task.step = planned.step
        if planned.items:
            task.items = {number: planned.items[number] for number in spares or planned.references}
            # An item is barred by its content, and the task knows it by its number.
            named = {number: digest(item) for number, item in task.items.items()} if self._barred else {}
            bars = {number: self._bars[name] for number, name in named.items() if name in self._barred}
            self._bars.update(bars.items())
            task.barred = frozenset(bars)
        return task

    def _settle(self, items: Items | None) -> None:
        if items and isinstance(self._plan, StreamPlan):
            self._plan.reading.settle(items)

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


@uninterrupted()
def _end(flight: Scheduler, feed: Feed[PlannedBatch], books: StatsRecorder, bookmark: Bookmark, pid: int) -> None:
    bookmark.live = False
    if os.getpid() == pid:
        feed.stop()
        flight.cancel()
        books.summarize()

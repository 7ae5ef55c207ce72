"""The epoch loop, for every kind of data: keeps the workers supplied, and hands on their batches."""

import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from runflat import seeds
from runflat.config import Config
from runflat.execution.task import Task
from runflat.runtime.checkpoint import COUNTS, Checkpoint
from runflat.runtime.darkness import DarknessCheck
from runflat.runtime.delivery import converter
from runflat.runtime.position import Pass, Position
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import StatsRecorder
from runflat.sampling.items import digest
from runflat.sampling.plan import Plan, PlannedBatch
from runflat.workers import available_memory, uninterrupted

_MAX_PREFETCH_BYTES = 4 << 30
_AMPLE_PREFETCH_BYTES = 16 << 20
_LARGE_BATCH_BYTES = 64 << 20
_SAMPLES_AHEAD, _MAX_BATCHES_AHEAD = 192, 32  # for each worker, where reads are slow
_counts = operator.attrgetter(*COUNTS)


class BatchInfo(NamedTuple):
    """For each row of a batch: its index in the dataset, and whether it stands in for another sample."""

    indices: list[Any]
    stand_ins: list[bool]


class EpochIterator(Iterator[Any]):
    """Like a generator, it is over once it has raised. It keeps `owner` alive, and so the workers."""

    def __init__(
        self,
        config: Config,
        plan: Plan,
        seed: int,
        scheduler: Scheduler,
        position: Position,
        current: Pass,
        quarantine: Quarantine,
        darkness: DarknessCheck,
        owner: object,
    ) -> None:
        self._config, self._plan, self._seed, self._scheduler = config, plan, seed, scheduler
        self._position, self._pass, self._owner = position, current, owner
        self._start = start = current.checkpoint
        self.stats = stats = current.stats
        stats.epoch, stats.step_seconds = start.epoch, dict.fromkeys(scheduler.job.stat_names(), 0.0)
        vars(stats).update(zip(COUNTS, start.counts, strict=True))
        self._planned = stats.delivered + stats.quarantined + stats.filtered  # so far; above 0 after a resume
        stats.planned = self._planned + max((plan.sample_count() or 0) - start.steps_taken * plan.batch_size, 0)
        self._recorder = StatsRecorder(stats, quarantine, config.on_error, config.max_failures)
        self._darkness = darkness
        darkness.begin(plan.sample_count(), is_resumed=bool(start.steps_taken))
        self._bars = quarantine.start_pass(is_guarded=scheduler.pool.size > 0)
        self._barred = frozenset(self._bars)
        self._convert = converter(config.output)
        self._restarts_before = scheduler.pool.restarts
        self._memory = min(_MAX_PREFETCH_BYTES, available_memory() // 4)
        self._draws_others = scheduler.job.draws_others
        self._prefers_workers = scheduler.pool.size and (
            config.prefers_workers or (config.persistent_workers and config.ordered)
        )
        self._reads_ahead = False  # once a worker does
        self._dropped = 0
        self._lock = threading.Lock()
        self._open: dict[int, PlannedBatch] = {}  # by step: those with the workers, and those to be dropped
        # Ranks must have taken the same steps at any moment, for a break or for one rank's checkpoint to suit all.
        self._ordered = config.ordered or plan.equal_steps
        with uninterrupted():  # or a reader might start that nothing would stop
            self._feed = plan.feed(seeds.derive(seed, seeds.SHUFFLE), start.epoch, start.step, scheduler.pool.size)
            endings = partial(position.leave, current), self._feed.stop, scheduler.cancel, self._recorder.summarize
            self._end = weakref.finalize(self, _end, endings, os.getpid())
        self._prefetch()

    def __len__(self) -> int:
        return len(self._plan)

    def __next__(self) -> Any:
        if not self._end.alive:
            raise StopIteration
        self._position.touch(self._pass)
        before, counts, started = self._pass.checkpoint, _counts(self.stats), monotonic()
        settled: list[PlannedBatch] = []
        if not self._lock.acquire(blocking=False):
            raise ValueError("This pass is already waiting for a batch, in another thread. Give each its own pass.")
        try:
            batch = self._next_batch(settled)
            self._note_wait(started)
            self._lock.release()  # after an error, the pass is over
        except BaseException as error:
            with uninterrupted():
                if self._pass.state != "ended":
                    self._go_back(before, counts, settled, error)
                self._note_wait(started)
                self._end()
            raise
        return batch

    def _next_batch(self, settled: list[PlannedBatch]) -> Any:
        plan, stats = self._plan, self.stats
        while self._scheduler or self._fill(wait=True):
            task, result = self._scheduler.take(ordered=self._ordered)
            self._reads_ahead |= result.reads_ahead
            plan.finished(planned := self._open.pop(task.step), result.unread)
            self._prefetch()
            if result.are_dark:
                self._darkness.add(result.are_dark, stats.delivered)
            batch = self._convert(result.batch) if result.indices else None
            settled.append(planned)
            plan.settled(planned)
            self._count(len(planned.references) - result.unread, result.dropped)
            self._recorder.record(task, result, self._bars)
            reached = self._pass.checkpoint.after(task.step, planned.known_by, _counts(stats))
            self._position.move(self._pass, reached, plan)
            if result.indices:
                return (batch, BatchInfo(result.indices, result.stand_ins)) if self._config.with_info else batch
        for planned in self._open.values():
            plan.settled(planned)
            self._count(len(planned.references), len(planned.references))
        stats.planned, stats.dropped = self._planned, self._dropped
        if self._feed.error:
            raise self._feed.error
        self._darkness.finish(stats.delivered)
        with uninterrupted():
            self._position.finish(self._pass, plan)
        self._recorder.close(plan.has_samples() and not self._start.steps_taken, self._config.may_be_empty)
        raise StopIteration

    def _count(self, planned: int, dropped: int) -> None:
        self._planned += planned
        self._dropped += dropped
        self.stats.planned = max(self.stats.planned, self._planned)

    def _go_back(self, before: Checkpoint, counts: Any, settled: list[PlannedBatch], error: BaseException) -> None:
        """The loop never got this batch, so a resume must take it again, and not count it twice."""
        self._position.move(self._pass, before, self._plan)
        if not isinstance(error, Exception):  # after an error, the stats show it, and an iterator goes on past it
            vars(self.stats).update(zip(COUNTS, counts, strict=True))
            for planned in settled:
                self._plan.unsettled(planned)

    def _note_wait(self, started: float) -> None:
        self.stats.restarts = self._scheduler.pool.restarts - self._restarts_before
        self.stats.outage_seconds = self._scheduler.controls.outage_seconds
        self.stats.wait_seconds += monotonic() - started

    def _prefetch(self) -> None:
        """With no workers nothing is read ahead, as in a plain loop."""
        if self._scheduler.pool.size:
            self._fill(wait=False)

    def _fill(self, *, wait: bool) -> bool:
        """Returns whether the workers have a task. With `wait`, they have none only at the end."""
        depth = self._depth()
        while len(self._scheduler) < depth and (planned := self._feed.take(wait=wait and not self._scheduler)):
            self._plan.taken(planned)
            if self._start.has(planned.step):
                self._start.confirm(planned.step, planned.known_by)
                self._plan.settled(planned)
                continue
            self._open[planned.step] = planned
            if not planned.dropped:
                self._submit(planned)
        return bool(self._scheduler)

    def _submit(self, planned: PlannedBatch) -> None:
        spares, find_spares = planned.spares if self._draws_others else (), None
        if callable(spares):  # which reads the sampler ahead, so only once something has needed them
            needed = self._scheduler.job.mixes or self._barred or self._scheduler.has_needed_spares
            spares, find_spares = (spares(), None) if needed else ((), spares)
        task = Task(self.stats.epoch, self._seed + planned.slot, planned.references, spares, self._barred)
        task.step, task.turn, task.originals = planned.step, planned.turn, planned.originals
        task.bucket_size, task.last_spares = planned.bucket_size, planned.last_spares
        # With a batch sampler the size is 1 too, and a lone sample may be of a rare bucket.
        task.judges_alone = self._config.batch_size > 1 and (
            self._config.judges_last_sample or len(task.references) > 1
        )
        if planned.items:
            task.items = {number: planned.items[number] for number in spares or planned.references}
            # An item is barred by its content, and the task knows it by its number.
            named = {number: digest(item) for number, item in task.items.items()} if self._barred else {}
            bars = {number: self._bars[name] for number, name in named.items() if name in self._barred}
            self._bars.update(bars.items())
            task.barred = frozenset(bars)
        workers = self._scheduler.pool.size
        if self._reads_ahead:
            task.ahead = self._coming(planned, max(workers, 1))
        preferred = planned.step % workers if workers and (self._prefers_workers or self._reads_ahead) else None
        self._scheduler.add(task, find_spares, preferred)

    def _coming(self, planned: PlannedBatch, workers: int) -> list[tuple[int, list[Any]]]:
        """The next batches of the worker that gets this one."""
        count = min(-(-_SAMPLES_AHEAD // max(len(planned.references), 1)), _MAX_BATCHES_AHEAD)
        coming = (each for each in self._feed.peek(count * workers) if (each.step - planned.step) % workers == 0)
        return [(self._seed + each.slot, each.references) for each in coming if not each.dropped]

    def _depth(self) -> int:
        """Two batches for each worker; more if they are small, and fewer if they are large or memory is short."""
        workers, size = self._scheduler.pool.size, self._scheduler.largest_reply
        if not workers or self._config.prefetch:
            return (workers and self._config.prefetch) or 1
        if not size:
            return workers
        wanted = min(max(2 * workers, _AMPLE_PREFETCH_BYTES // size), 6 * workers)
        if size > _LARGE_BATCH_BYTES:
            wanted = workers + -(-workers // 2)
        return max(1, min(wanted, self._memory // size))


@uninterrupted()
def _end(endings: tuple[Callable[[], None], ...], pid: int) -> None:
    if os.getpid() == pid:  # a fork leaves its parent's pass alone
        for ending in endings:
            ending()

"""The epoch loop, for every kind of data: keeps the workers supplied, and hands on their batches."""

import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, Protocol

from runflat.config import Config
from runflat.execution.task import Result
from runflat.runtime.checkpoint import COUNTS, Checkpoint
from runflat.runtime.copier import Copier, Copy
from runflat.runtime.darkness import DarknessCheck
from runflat.runtime.delivery import Delivery
from runflat.runtime.next_epoch import NextEpoch
from runflat.runtime.position import Pass, Position
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import StatsRecorder
from runflat.runtime.tasks import Tasks
from runflat.sampling.plan import Plan, PlannedBatch
from runflat.workers import available_memory, uninterrupted

_MAX_PREFETCH_BYTES = 4 << 30
_AMPLE_PREFETCH_BYTES = 16 << 20
_LARGE_BATCH_BYTES = 64 << 20
_counts = operator.attrgetter(*COUNTS)


class BatchInfo(NamedTuple):
    """For each row of a batch: its index in the dataset, and whether it stands in for another sample."""

    indices: list[Any]
    stand_ins: list[bool]


class Owner(Protocol):
    """What lasts from pass to pass."""

    quarantine: Quarantine
    reads_ahead: bool  # whether a worker has in the latest pass

    def delivery(self) -> Delivery: ...

    def next_epoch(self, scheduler: Scheduler, plan: Plan, epoch: int) -> tuple[NextEpoch, int] | None:
        """Where to send that epoch's first tasks, and its seed; or None if they cannot be known."""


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
        darkness: DarknessCheck,
        owner: Owner,
        early: NextEpoch | None,
    ) -> None:
        """`early` has what the pass before has sent for this one."""
        self._config, self._plan, self._scheduler = config, plan, scheduler
        self._position, self._pass, self._owner = position, current, owner
        self._start = start = current.checkpoint
        self.stats = stats = current.stats
        stats.epoch, stats.step_seconds = start.epoch, dict.fromkeys(scheduler.job.stat_names(), 0.0)
        vars(stats).update(zip(COUNTS, start.counts, strict=True))
        self._planned = stats.delivered + stats.quarantined + stats.filtered  # so far; above 0 after a resume
        stats.planned = self._planned + max((plan.sample_count() or 0) - start.steps_taken * plan.batch_size, 0)
        self._recorder = StatsRecorder(stats, owner.quarantine, config.on_error, config.max_failures)
        self._darkness = darkness
        darkness.begin(plan.sample_count(), is_resumed=bool(start.steps_taken))
        self._bars = owner.quarantine.start_pass(is_guarded=scheduler.pool.size > 0)
        self._delivery = owner.delivery()
        self._delivery.begin()
        self._copier = Copier(self._delivery)
        self._restarts_before = scheduler.pool.restarts
        self._memory = min(_MAX_PREFETCH_BYTES, available_memory() // 4)
        self._reads_ahead, owner.reads_ahead = owner.reads_ahead, False
        self._has_looked_on = False  # at the next epoch
        self._next: tuple[NextEpoch, Tasks] | None = None
        self._dropped = 0
        self._lock = threading.Lock()
        self._open: dict[int, PlannedBatch] = {}  # by step: those with the workers, and those to be dropped
        # Ranks must have taken the same steps at any moment, for a break or for one rank's checkpoint to suit all.
        self._ordered = config.ordered or plan.equal_steps
        with uninterrupted():  # or a reader might start that nothing would stop
            self._tasks = Tasks(config, scheduler.job, plan, scheduler.pool.size, start.epoch, seed, start.step)
            self._feed = self._tasks.feed
            stops = self._feed.stop, scheduler.cancel, self._copier.stop
            endings = partial(position.leave, current), *stops, self._recorder.summarize
            self._end = weakref.finalize(self, _end, endings, os.getpid())
        self._tasks.bar(self._bars)
        try:
            if early:
                scheduler.largest_reply = early.largest_reply
            if scheduler.pool.size:  # with no workers nothing is read ahead, as in a plain loop
                self._fill(wait=False, early=early)
        finally:
            if early:
                early.discard()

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
            if result.reads_ahead:
                self._reads_ahead = self._owner.reads_ahead = True
            plan.finished(planned := self._open.pop(task.step), result.unread)
            self._prefetch(result)
            if result.are_dark:
                self._darkness.add(result.are_dark, stats.delivered)
            batch = self._delivered(result.batch) if result.indices else None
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

    def _delivered(self, batch: Any) -> Any:
        """The next batch is copied during the loop's step, if it is ready. If not, the workers set the pace."""
        delivery, scheduler = self._delivery, self._scheduler
        if not (delivery.copies and scheduler.pool.size):
            return delivery.receive(delivery.send(batch))
        copy = batch if isinstance(batch, Copy) else self._copier.start(batch)
        following = scheduler.peek(ordered=self._ordered)
        if following and following.indices and not isinstance(following.batch, Copy):
            following.batch = self._copier.start(following.batch)
        sent = copy.result()
        if not scheduler:  # now, since a loop that counts its steps never asks for the end
            self._copier.stop()
        return delivery.receive(sent)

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
        early_deaths = self._next[0].deaths if self._next else 0
        self.stats.restarts = self._scheduler.pool.restarts - self._restarts_before - early_deaths
        self.stats.outage_seconds = self._scheduler.controls.outage_seconds
        self.stats.wait_seconds += monotonic() - started

    def _prefetch(self, latest: Result) -> None:
        """With no workers nothing is read ahead, as in a plain loop."""
        scheduler = self._scheduler
        if not scheduler.pool.size:
            return
        self._fill(wait=False)
        # While the cache fills, the two epochs would race for a sample, and `cache_hits` would depend on who won.
        if scheduler and scheduler.job.cache and latest.cache_hits < len(latest.indices):
            return
        if (room := self._depth() - len(scheduler)) <= 0 or not (following := self._next_epoch()):
            return
        early, tasks = following
        early.largest_reply = scheduler.largest_reply
        tasks.bar(self._owner.quarantine.holding(is_guarded=True))
        while early.is_open and len(early) < room and (planned := tasks.feed.take(wait=False)):
            if not planned.dropped:
                task, _ = tasks.task(planned)
                task.ahead = tasks.ahead_of(task) if self._reads_ahead else ()
                worker = tasks.worker_for(task, reads_ahead=self._reads_ahead)
                early.submit(task, worker, is_storage_slow=self._reads_ahead)

    def _next_epoch(self) -> tuple[NextEpoch, Tasks] | None:
        if not self._has_looked_on:
            self._has_looked_on, scheduler, epoch = True, self._scheduler, self._start.epoch + 1
            if found := self._owner.next_epoch(scheduler, self._plan, epoch):
                early, seed = found
                self._next = early, Tasks(self._config, scheduler.job, self._plan, scheduler.pool.size, epoch, seed, 0)
        return self._next

    def _next_tasks(self) -> Tasks | None:
        return following[1] if (following := self._next_epoch()) else None

    def _fill(self, *, wait: bool, early: NextEpoch | None = None) -> bool:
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
                self._submit(planned, early)
        return bool(self._scheduler)

    def _submit(self, planned: PlannedBatch, early: NextEpoch | None) -> None:
        task, find_spares = self._tasks.task(planned, needs_spares=self._scheduler.has_needed_spares)
        if self._reads_ahead:
            task.ahead = self._tasks.ahead_of(task, self._next_tasks)
        worker = self._tasks.worker_for(task, reads_ahead=self._reads_ahead)
        self._scheduler.add(task, find_spares, worker, early.claim(task) if early else None)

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

"""The epoch loop, for every kind of data: hands on the workers' batches, and counts them."""

import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from runflat.config import Config
from runflat.runtime.background import Background, Call
from runflat.runtime.checkpoint import COUNTS, Checkpoint
from runflat.runtime.darkness import DarknessCheck
from runflat.runtime.next_epoch import NextEpoch
from runflat.runtime.position import Pass, Position
from runflat.runtime.prefetch import Owner, Prefetcher
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import StatsRecorder
from runflat.runtime.tasks import Tasks
from runflat.sampling.plan import Plan, PlannedBatch
from runflat.workers import uninterrupted

_LONG_STEP_SECONDS = 0.005  # for a shorter step, handing work to a thread costs more than it hides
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
        self._recorder = StatsRecorder(stats, owner.quarantine, config)
        self._darkness = darkness
        darkness.begin(plan.sample_count(), is_resumed=bool(start.steps_taken))
        self._bars = owner.quarantine.start_pass(is_guarded=scheduler.pool.size > 0)
        self._delivery = owner.delivery()
        self._delivery.begin()
        self._background = Background()
        self._refill: Call | None = None  # during the loop's step. Nothing else uses the pool until it has returned
        self._returned_at: float | None = None
        self._restarts_before = scheduler.pool.restarts
        self._dropped = 0
        self._lock = threading.Lock()
        # Ranks must have taken the same steps at any moment, for a break or for one rank's checkpoint to suit all.
        self._ordered = config.ordered or plan.equal_steps
        with uninterrupted():  # or a reader might start that nothing would stop
            tasks = Tasks(config, scheduler.job, plan, scheduler.pool.size, start.epoch, seed, start.step)
            self._feed = tasks.feed
            stops = self._background.stop, self._feed.stop, scheduler.cancel
            endings = partial(position.leave, current), *stops, self._recorder.summarize
            self._end = weakref.finalize(self, _end, endings, os.getpid())
        tasks.bar(self._bars)
        self._prefetcher = Prefetcher(config, plan, scheduler, tasks, start, owner)
        self._prefetcher.begin(early)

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
            if self._returned_at is not None:
                self._owner.has_long_steps = started - self._returned_at > _LONG_STEP_SECONDS
            refills_later = (
                self._owner.has_long_steps and self._prefetcher.is_self_contained and self._scheduler.is_alone
            )
            batch = self._next_batch(settled, refills_later)
            self._note_wait(started)
            self._leave_for_step(refills_later)
            self._lock.release()  # after an error, the pass is over
        except BaseException as error:
            with uninterrupted():
                if self._pass.state != "ended":
                    self._go_back(before, counts, settled, error)
                self._note_wait(started)
                self._end()
            raise
        return batch

    def _next_batch(self, settled: list[PlannedBatch], refills_later: bool) -> Any:
        plan, stats, prefetcher = self._plan, self.stats, self._prefetcher
        refill, self._refill = self._refill, None
        if refill:
            refill.result()
        while self._scheduler or prefetcher.fill(wait=True):
            # A copy should start as early as it can, which takes the pool's latest news.
            task, result = self._scheduler.take(ordered=self._ordered, polls=self._delivery.copies or not refill)
            prefetcher.note(result)
            plan.finished(planned := prefetcher.open.pop(task.step), result.unread)
            if not (refills_later and result.indices):
                prefetcher.prefetch()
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
        for planned in prefetcher.open.values():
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
        copy = batch if isinstance(batch, Call) else self._start_copy(batch)
        following = scheduler.peek(ordered=self._ordered)
        if following and following.indices and not isinstance(following.batch, Call):
            following.batch = self._start_copy(following.batch)
        return delivery.receive(copy.result())

    def _start_copy(self, batch: Any) -> Call:
        return self._background.start(partial(self._delivery.send_in_thread, batch))

    def _leave_for_step(self, refills: bool) -> None:
        is_last = not self._scheduler
        if refills:  # not a method: the thread must not keep an abandoned pass alive
            self._refill = self._background.start(partial(_refill, self._scheduler, self._prefetcher, self._ordered))
        if is_last and (refills or self._delivery.copies):  # a loop that counts its steps never asks for the end
            self._background.stop(wait=not refills)
        self._returned_at = monotonic()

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
        self.stats.restarts = self._scheduler.pool.restarts - self._restarts_before - self._prefetcher.early_deaths
        self.stats.outage_seconds = self._scheduler.controls.outage_seconds
        self.stats.wait_seconds += monotonic() - started


def _refill(scheduler: Scheduler, prefetcher: Prefetcher, ordered: bool) -> None:
    scheduler.pool.wait([], block=False)
    prefetcher.prefetch()
    scheduler.peek(ordered=ordered)


@uninterrupted()
def _end(endings: tuple[Callable[[], None], ...], pid: int) -> None:
    if os.getpid() == pid:  # a fork leaves its parent's pass alone
        for ending in endings:
            ending()

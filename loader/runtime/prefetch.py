"""Keeps the workers supplied with the tasks of one pass, and then with the first of the next."""

from functools import cached_property
from typing import Protocol

from runflat.config import Config
from runflat.execution.task import Result
from runflat.runtime.checkpoint import Checkpoint
from runflat.runtime.delivery import Delivery
from runflat.runtime.next_epoch import NextEpoch
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.tasks import Ahead, Tasks, batches_ahead
from runflat.sampling.plan import Plan, PlannedBatch
from runflat.workers import available_memory

_MAX_PREFETCH_BYTES = 4 << 30
_AMPLE_PREFETCH_BYTES = 16 << 20
_LARGE_BATCH_BYTES = 64 << 20


class Owner(Protocol):
    """What lasts from pass to pass. `Engine` describes each part."""

    quarantine: Quarantine
    reads_ahead: bool
    has_long_steps: bool

    def delivery(self) -> Delivery: ...

    def is_self_contained(self, scheduler: Scheduler, plan: Plan) -> bool: ...

    def next_epoch(self, scheduler: Scheduler, plan: Plan, epoch: int) -> tuple[NextEpoch, int] | None: ...


class Prefetcher:
    def __init__(
        self, config: Config, plan: Plan, scheduler: Scheduler, tasks: Tasks, start: Checkpoint, owner: Owner
    ) -> None:
        self.open: dict[int, PlannedBatch] = {}  # by step: those with the workers, and those to be dropped
        self.is_self_contained = owner.is_self_contained(scheduler, plan)
        self._config, self._plan, self._scheduler = config, plan, scheduler
        self._tasks, self._start, self._owner = tasks, start, owner
        self._reads_ahead, owner.reads_ahead = owner.reads_ahead, False
        self._fills_cache = False
        self._may_look_on = self.is_self_contained  # at the next epoch
        self._next: tuple[NextEpoch, Tasks] | None = None

    @property
    def early_deaths(self) -> int:
        """Of workers, on the next epoch's tasks."""
        return self._next[0].deaths if self._next else 0

    def begin(self, early: NextEpoch | None) -> None:
        """`early` has what the pass before has sent for this one."""
        try:
            if self._scheduler.pool.size:
                self.fill(wait=False, early=early)
        finally:
            if early:
                early.discard()

    def note(self, result: Result) -> None:
        if result.reads_ahead:
            self._reads_ahead = self._owner.reads_ahead = True
        self._fills_cache = self._scheduler.job.cache is not None and result.cache_hits < len(result.indices)

    def prefetch(self) -> None:
        """With no workers nothing is read ahead, as in a plain loop."""
        scheduler = self._scheduler
        if not scheduler.pool.size:
            return
        self.fill(wait=False)
        # While the cache fills, the two epochs would race for a sample, and `cache_hits` would depend on who won.
        if not self.is_self_contained or (scheduler and self._fills_cache):
            return
        if (room := self._depth() - len(scheduler)) > 0 and self._next_tasks() and self._next:
            self._send_early(*self._next, room)

    def fill(self, *, wait: bool, early: NextEpoch | None = None) -> bool:
        """Returns whether the workers have a task. With `wait`, they have none only at the end."""
        depth, scheduler = self._depth(), self._scheduler
        while (len(scheduler) < depth or early) and (planned := self._tasks.feed.take(wait=wait and not scheduler)):
            self._plan.taken(planned)
            if self._start.has(planned.step):
                self._start.confirm(planned.step, planned.known_by)
                self._plan.settled(planned)
                continue
            self.open[planned.step] = planned
            if not planned.dropped:
                self._send(planned, early)
        return bool(scheduler)

    def _send(self, planned: PlannedBatch, early: NextEpoch | None) -> None:
        task, find_spares = self._tasks.task(planned, needs_spares=self._scheduler.has_needed_spares)
        if self._reads_ahead:
            task.ahead = self._tasks.ahead_of(task, self._next_ahead)
        worker = self._tasks.worker_for(task, reads_ahead=self._reads_ahead)
        self._scheduler.add(task, find_spares, worker, early.claim(task) if early else None)

    def _send_early(self, early: NextEpoch, tasks: Tasks, room: int) -> None:
        tasks.bar(self._owner.quarantine.holding(is_guarded=True))
        while early.is_open and len(early) < room and (planned := tasks.feed.take(wait=False)):
            if not planned.dropped:
                task, _ = tasks.task(planned)
                task.ahead = self._next_ahead(task.step, batches_ahead(task)) if self._reads_ahead else ()
                worker = tasks.worker_for(task, reads_ahead=self._reads_ahead)
                early.submit(task, worker, is_storage_slow=self._reads_ahead)

    def _next_ahead(self, step: int, count: int) -> Ahead:
        if not (self._next_tasks() and self._next):
            return []
        early, tasks = self._next
        return [each for each in tasks.coming(step, count) if early.may_read(each[1], is_storage_slow=True)]

    def _next_tasks(self) -> Tasks | None:
        if self._may_look_on:
            self._may_look_on, scheduler, epoch = False, self._scheduler, self._start.epoch + 1
            if found := self._owner.next_epoch(scheduler, self._plan, epoch):
                early, seed = found
                self._next = early, Tasks(self._config, scheduler.job, self._plan, scheduler.pool.size, epoch, seed, 0)
        return self._next[1] if self._next else None

    @cached_property
    def _memory(self) -> int:
        return min(_MAX_PREFETCH_BYTES, available_memory() // 4)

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

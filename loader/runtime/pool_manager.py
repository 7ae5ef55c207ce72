"""A loader's workers, from one pass to the next."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from runflat.dataset import is_indexed
from runflat.execution.job import Job
from runflat.runtime.controls import Controls
from runflat.runtime.next_epoch import NextEpoch
from runflat.runtime.scheduler import Scheduler
from runflat.sampling.items import Items
from runflat.transforms import kernels
from runflat.workers import AnyPool, Fingerprint, InlinePool, Pool, Snapshot, uninterrupted
from runflat.workers.slabs import Slab

# New shared memory is slow, so a pass leaves its slabs to the loader's next. Only the latest few do, since some
# frameworks build a loader for each evaluation, and keep them all.
_retired: deque[tuple[Pool, list[Slab]]] = deque()
_MAX_RETIRED = 2


class PoolSettings(NamedTuple):
    workers: int
    timeout: float
    start_method: str


class PoolManager:
    """Keeps a pool for as long as it fits. A fork of the trainer fits for one pass, unless it is `persistent`."""

    def __init__(self) -> None:
        self._pool: AnyPool | None = None
        self._settings: PoolSettings | None = None
        self._snapshot: Snapshot | None = None
        self._fingerprint: Fingerprint | None = None
        self._schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()
        self._others: list[AnyPool] = []  # each ends with its last pass, unless Ctrl-C gets in the way
        self._slabs: list[Slab] = []
        self._next_epoch: NextEpoch | None = None
        self._prefetched_on: Pool | None = None

    def scheduler(
        self,
        job: Job,
        first_items: Items,
        controls: Controls,
        settings: PoolSettings,
        *,
        persistent: bool,
        make_pool: Callable[[int, float, str], AnyPool] = Pool,
    ) -> Scheduler:
        """With `persistent`, workers keep their copy of the job for as long as it has not changed."""
        if not job.is_built_in:
            self._prefetched_on = None
        if not settings.workers:
            return Scheduler(InlinePool(), Snapshot(job), job, first_items, controls)
        forks = settings.start_method == "fork"
        # A worker's iterator goes on from pass to pass, generators and all, so it is kept whatever has changed.
        compared = job if is_indexed(job.dataset) else replace(job, dataset=None)
        fingerprint = Fingerprint(compared) if forks and persistent else None
        fits = self._pool and not self._pool.closed and settings == self._settings
        if not forks:
            self._snapshot = Snapshot.take(job, self._snapshot if fits else None)
            self._snapshot = self._snapshot if persistent else self._snapshot.renewed()
            if not fits:
                self._replace(make_pool(*settings))
        elif not (fits and fingerprint and self._fingerprint and fingerprint.matches(self._fingerprint)):
            self._replace(None)  # first, for its slabs
            kernels.load_all(job.kernel_names())  # here, or the workers of every pass would do it again
            self._snapshot, self._pool = Snapshot(job), (pool := Pool(*settings, slabs=self._slabs))
            self._slabs.clear()
            pool.start(self._snapshot)  # before the loader starts a thread
        self._settings, self._fingerprint = settings, fingerprint
        assert self._pool
        assert self._snapshot
        scheduler = Scheduler(
            self._pool, self._snapshot, job, first_items, controls, partial(self._end_pass, self._pool)
        )
        for other in filter(len, list(self._schedulers)):
            other.is_alone = scheduler.is_alone = False
        self._schedulers.add(scheduler)
        if forks and not persistent:
            self._replace(None)
        return scheduler

    def next_epoch(self, scheduler: Scheduler) -> NextEpoch | None:
        """Where a pass can send the next one's first tasks, if its workers will last. Only one pass at a time can."""
        pool, snapshot = scheduler.pool, scheduler.snapshot
        if pool is not self._pool or snapshot is not self._snapshot or self._next_epoch is not None:
            return None
        assert snapshot
        assert isinstance(pool, Pool)
        self._next_epoch, self._prefetched_on = NextEpoch(pool, snapshot, scheduler.job), pool
        return self._next_epoch

    def take_next_epoch(self, scheduler: Scheduler) -> NextEpoch | None:
        """What the last pass has sent for this one."""
        early, self._next_epoch = self._next_epoch, None
        if early is not None:
            early.offer(scheduler.snapshot)
        return early

    def discard_next_epoch(self) -> None:
        early, self._next_epoch = self._next_epoch, None
        if early is not None:
            early.discard()

    @uninterrupted()
    def close(self) -> None:
        self.discard_next_epoch()
        for pool in filter(None, (self._pool, *self._others)):
            self._close(pool)
        for scheduler in list(self._schedulers):
            scheduler.release()
        self._pool = self._snapshot = self._fingerprint = self._prefetched_on = None
        self._slabs.clear()

    def _close(self, pool: AnyPool) -> None:
        if pool is self._prefetched_on:  # nobody has asked for that work, and built-in steps leave nothing to finish
            self._prefetched_on.close(at_once=True)
        else:
            pool.close()

    def _replace(self, pool: AnyPool | None) -> None:
        old, self._others = self._pool, [each for each in (*self._others, self._pool) if each and not each.closed]
        self._pool = pool
        if old:
            self._end_pass(old)

    def _end_pass(self, pool: AnyPool) -> None:
        if pool is self._pool or any(each.pool is pool and each.is_active for each in list(self._schedulers)):
            return
        if not isinstance(pool, Pool) or pool is self._prefetched_on:
            return self._close(pool)
        self._slabs.clear()
        self._slabs = pool.retire()
        _retired.append((pool, self._slabs))
        if len(_retired) > _MAX_RETIRED:
            oldest, slabs = _retired.popleft()
            oldest.close()
            slabs.clear()

"""A loader's workers, from one pass to the next."""

import weakref
from collections.abc import Callable

from runflat.execution.job import Job
from runflat.runtime.scheduler import Scheduler
from runflat.sampling.items import Items
from runflat.workers import AnyPool, InlinePool, Pool, Snapshot, uninterrupted


class PoolManager:
    """Keeps a pool and the last snapshot, and starts a new pool when the old one is gone or no longer fits."""

    def __init__(self) -> None:
        self._pool: AnyPool | None = None
        self._settings: tuple[int, float, str] | None = None
        self._snapshot: Snapshot | None = None
        self._schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()
        self._forked: list[Pool] = []  # each ends with its pass, unless Ctrl-C gets in the way

    def scheduler(
        self,
        job: Job,
        first_items: Items,
        workers: int,
        timeout: float,
        start_method: str,
        *,
        reload: bool = False,
        make_pool: Callable[[int, float, str], AnyPool] = Pool,
    ) -> Scheduler:
        """With `reload`, the workers load the job afresh even if it has not changed."""
        if not workers:
            return Scheduler(InlinePool(), Snapshot(job), job, first_items)
        settings = workers, timeout, start_method
        if start_method == "fork":  # the fork is the snapshot, so each pass needs its own
            self._forked = [*(each for each in self._forked if not each.closed), pool := Pool(*settings)]
            return self._keep(Scheduler(pool, Snapshot(job), job, first_items, owns_pool=True))
        self._snapshot = Snapshot.take(job, self._snapshot)
        if reload:
            self._snapshot = self._snapshot.renewed()
        if not self._pool or self._pool.closed or settings != self._settings:
            if self._pool:
                self._pool.close()
            self._pool, self._settings = make_pool(*settings), settings
        return self._keep(Scheduler(self._pool, self._snapshot, job, first_items))

    @uninterrupted()
    def close(self) -> None:
        for pool in filter(None, (self._pool, *self._forked)):
            pool.close()
        for scheduler in list(self._schedulers):
            scheduler.release()
        self._pool = self._snapshot = None

    def _keep(self, scheduler: Scheduler) -> Scheduler:
        self._schedulers.add(scheduler)
        return scheduler

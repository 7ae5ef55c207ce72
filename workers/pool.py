"""A pool of workers, which decides who gets each task. `supervisor.py` keeps them running.

    trainer                      template (own session)
    Pool ── control ───────────▶ forks workers, reports their exits
     │                              │
     ├── task, as a datagram ────▶ worker 0 ── writes the result into the task's slab
     ◀── "done" ───────────────────┤
     └── reads ◀── progress ───────┘  (ticket, item, step, time; stack on death)

The pool has no thread and shares no lock. It acts only inside `submit` and `wait`.
"""

import contextlib
import itertools
import os
import pickle
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from runflat.workers import pickling, resources
from runflat.workers.errors import STOPPED, WorkerError
from runflat.workers.interrupts import uninterrupted
from runflat.workers.protocol import Ticket
from runflat.workers.slabs import Slab, Slabs
from runflat.workers.snapshot import Snapshot
from runflat.workers.supervisor import Supervisor
from runflat.workers.worker_handle import WorkerHandle

_MAX_QUEUED = 16  # for each worker; far below what would fill a socket
# Before a worker is killed at the end: to finish its task, since it may hold a shared lock; or to flush its queues.
_BUSY_GRACE_SECONDS, _IDLE_GRACE_SECONDS = 1.0, 5.0
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
Value = TypeVar("Value")


class Pool:
    """Workers that start with the first task and last until `close`, or until any error from the pool."""

    def __init__(
        self,
        size: int,
        timeout: float,
        start_method: str,
        *,
        first: int = 0,
        unpickle: Callable[..., Any] = pickle.loads,
        slabs: Iterable[Slab] = (),
    ) -> None:
        """Workers are numbered from `first`. `unpickle` opens replies. `slabs` are those that another pool left."""
        self.size = size
        self._owner: int | None = os.getpid()
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._backlog: deque[Ticket] = deque()
        self._slabs = Slabs(unpickle, slabs)
        self._supervisor = Supervisor(range(first, first + size), timeout, start_method, self._slabs, self._backlog)
        self._first = first
        self._some_cancelled = False
        _pools.add(self)

    @property
    def closed(self) -> bool:
        """Also true in a fork of the process that made the pool."""
        return self._owner != os.getpid()

    @property
    def restarts(self) -> int:
        return self._supervisor.restarts

    def start(self, snapshot: Snapshot) -> None:
        """Now, and not with the first task."""
        self._work(self._supervisor.start_for, snapshot)

    def submit(
        self,
        snapshot: Snapshot,
        request: Any,
        *,
        urgent: bool = False,
        fresh: bool = False,
        worker: int | None = None,
        preferred: int | None = None,
    ) -> Ticket:
        """Tasks that name a worker run there, in the order in which they were submitted.

        Large data in the request is not copied until the task is sent, so it must not change.
        """
        ticket = Ticket(next(self._numbers), snapshot, pickling.dump_in_parts(request), worker, preferred, fresh)
        self._work(self._submit, ticket, urgent)
        return ticket

    def wait(self, tickets: Collection[Ticket], *, block: bool = True) -> list[Ticket]:
        """Supervise the workers until at least one of the tickets has an outcome, and return those that have."""
        return self._work(self._wait, tickets, block)

    def listen(self, fd: int, callback: Callable[[], object]) -> None:
        """Have `wait` call it whenever the descriptor is readable."""
        self._supervisor.listen(fd, callback)

    def cancel(self, tickets: Iterable[Ticket]) -> None:
        """Only sets flags, so a finalizer may call it in any thread."""
        for ticket in tickets:
            ticket.cancelled = self._some_cancelled = True

    def retire(self) -> list[Slab]:
        """Start to close, and give up the free slabs for another pool to use. `close` must follow, at any time.

        A fork of a large process takes long to exit, and nobody need wait for workers that have no task.
        """
        if self.closed:
            return []
        with self._lock, uninterrupted():
            free = self._slabs.give_up_free()
            if not self._supervisor.dismiss_if_idle(_IDLE_GRACE_SECONDS):
                self.close()
            return free

    def close(self, *, at_once: bool = False) -> None:
        if self.closed:
            return
        with self._lock, uninterrupted():
            self._owner = None
            grace = _BUSY_GRACE_SECONDS if self._supervisor.is_busy else _IDLE_GRACE_SECONDS
            self._supervisor.stop(0 if at_once else grace)
            self._backlog.clear()
            self._slabs.close()

    def forfeit_lent_slabs(self) -> None:
        self._slabs.forfeit_lent()

    def _work(self, action: Callable[..., Value], *arguments: Any) -> Value:
        """Not a context manager: Ctrl-C on the way into one would keep the lock, and close the pool much later."""
        # In a fork the lock may be held for ever; and another thread may close the pool while this one waits for it.
        with contextlib.nullcontext() if self.closed else self._lock:
            if self.closed:
                raise WorkerError(STOPPED)
            try:
                return action(*arguments)
            except BaseException as error:
                if self.closed and isinstance(error, Exception):  # by a signal handler, in the middle of the action
                    raise WorkerError(STOPPED) from None
                self.close(at_once=True)  # Ctrl-C can strike between any two lines, so nothing here can be trusted now
                if isinstance(error, OSError) and error.errno:
                    advice = resources.descriptor_advice(error) or "Lower num_workers or prefetch."
                    raise WorkerError(f"Cannot run the workers: {error}. {advice}") from error
                raise

    def _submit(self, ticket: Ticket, urgent: bool) -> None:
        self._backlog.insert(0 if urgent else len(self._backlog), ticket)
        self._dispatch()

    def _wait(self, tickets: Collection[Ticket], block: bool) -> list[Ticket]:
        supervisor = self._supervisor
        waits = block and not self._backlog and not any(ticket.outcome for ticket in tickets)
        seconds = supervisor.interval if waits else 0
        while True:
            supervisor.read_messages(seconds)
            if self.closed:
                raise WorkerError(STOPPED)
            self._dispatch()
            seconds = supervisor.check_clocks()
            finished = [ticket for ticket in tickets if ticket.outcome]
            if finished or not block:
                return finished

    def _dispatch(self) -> None:
        supervisor = self._supervisor
        workers = supervisor.workers.values()
        if self._some_cancelled:
            self._some_cancelled = False
            for handle in workers:
                if not handle.is_pinned:
                    supervisor.requeue(iter(handle.take_back, None))
        while self._backlog:
            if self._backlog[0].cancelled:
                self._backlog.popleft()
                continue
            if self.closed:
                raise WorkerError(STOPPED)
            first = self._backlog[0]
            supervisor.start_for(first.snapshot)
            handle = supervisor.start_worker(self._first, is_extra=True) if first.fresh else self._worker_for(first)
            if len(handle.tickets) >= _MAX_QUEUED:
                return
            self._assign(self._backlog.popleft(), handle)
        # Nothing waits behind a slow task while a worker is free.
        for idle in [handle for handle in workers if not handle.tickets and not handle.is_dismissed]:
            if idle.is_extra:
                idle.dismiss()
                continue
            busy = list(filter(_may_give_up_tasks, workers))
            if busy and (ticket := min(busy, key=lambda handle: min(handle.tickets)).take_back()):
                self._assign(ticket, idle)

    def _worker_for(self, ticket: Ticket) -> WorkerHandle:
        is_pinned = ticket.worker is not None
        wanted = ticket.worker if is_pinned else ticket.preferred
        regular = self._supervisor.regular_workers()
        for handle in regular:
            if handle.number == wanted and (is_pinned or not handle.is_far_behind):
                return handle
        return min(regular, key=lambda handle: len(handle.tickets))

    def _assign(self, ticket: Ticket, handle: WorkerHandle) -> None:
        ticket.lease = ticket.lease or self._slabs.lease(handle.number)
        handle.assign(ticket)


def _may_give_up_tasks(handle: WorkerHandle) -> bool:
    if len(handle.tickets) < 2 or handle.is_pinned:
        return False
    return handle.is_far_behind or all(ticket.preferred is None for ticket in handle.tickets.values())


def _before_fork() -> None:
    """The child will share the batches that the trainer holds, and may keep them for longer."""
    for pool in list(_pools):
        pool.forfeit_lent_slabs()


os.register_at_fork(before=_before_fork)

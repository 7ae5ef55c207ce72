"""A pool of supervised workers.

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
import math
import os
import pickle
import selectors
import signal
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from time import monotonic
from typing import Any, TypeVar

from runflat.workers import pickling, resources
from runflat.workers.errors import STOPPED, WorkerError
from runflat.workers.interrupts import uninterrupted
from runflat.workers.protocol import Death, Ticket
from runflat.workers.slabs import Slab, Slabs
from runflat.workers.snapshot import Snapshot
from runflat.workers.template import Template
from runflat.workers.worker_handle import WorkerHandle

_MAX_QUEUED = 16  # for each worker; far below what would fill a socket
# Deaths in a row outside any task before the pool gives up. A kill from outside says less about the set-up.
_MAX_IDLE_DEATHS, _MAX_IDLE_KILLS = 3, 20
_LOOK_SECONDS = 0.25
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
        self.restarts = 0
        self._first = first
        self._timeout = timeout
        self._start_method = start_method
        self._owner: int | None = os.getpid()
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._backlog: deque[Ticket] = deque()
        self._slabs = Slabs(unpickle, slabs)
        self._selector = selectors.PollSelector()
        self._template: Template | None = None
        self._workers: dict[int, WorkerHandle] = {}  # by serial
        self._idle_deaths: Counter[int] = Counter()
        self._preloaded = 0
        self._some_cancelled = False
        self._has_deadlocked = False
        self._last_look = 0.0
        _pools.add(self)

    @property
    def closed(self) -> bool:
        """Also true in a fork of the process that made the pool."""
        return self._owner != os.getpid()

    def start(self, snapshot: Snapshot) -> None:
        """Now, and not with the first task."""
        self._work(self._start_for, snapshot)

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

    def listen(self, fd: int, hear: Callable[[], object]) -> None:
        """Have `wait` call `hear` whenever the descriptor is readable."""
        self._selector.register(fd, selectors.EVENT_READ, hear)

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
            if not self._template or any(map(_load, self._workers.values())):
                self.close()
                return free
            for handle in self._workers.values():
                handle.dismiss()
            self._template.send(("stop", _IDLE_GRACE_SECONDS))
            return free

    def close(self, *, at_once: bool = False) -> None:
        if self.closed:
            return
        with self._lock, uninterrupted():
            self._owner = None
            is_busy = any(map(_load, self._workers.values()))
            self._stop(0 if at_once else _BUSY_GRACE_SECONDS if is_busy else _IDLE_GRACE_SECONDS)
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
        interval = min(self._timeout / 8, _LOOK_SECONDS)
        seconds = interval if block and not self._backlog and not any(ticket.outcome for ticket in tickets) else 0
        while True:
            for key, _ in self._selector.select(seconds):
                if self._selector.get_map().get(key.fd) is key:  # an earlier event may have closed it
                    key.data()
            if self.closed:
                raise WorkerError(STOPPED)
            self._dispatch()
            # Only time that the pool saw pass counts, since the whole job may have been suspended.
            now = monotonic()
            elapsed, self._last_look = min(now - self._last_look, 4 * interval), now
            seconds = min((handle.watch(elapsed) for handle in self._workers.values()), default=math.inf)
            for handle in list(self._workers.values()):
                if handle.cannot_exit and handle.serial in self._workers:
                    self._lose_worker(handle, -signal.SIGKILL)
            finished = [ticket for ticket in tickets if ticket.outcome]
            if finished or not block:
                return finished
            seconds = min(seconds, interval)

    def _dispatch(self) -> None:
        if self._some_cancelled:
            self._some_cancelled = False
            for handle in self._workers.values():
                if not _is_pinned(handle):
                    self._requeue(iter(handle.take_back, None))
        while self._backlog:
            if self._backlog[0].cancelled:
                self._backlog.popleft()
                continue
            self._start_for(self._backlog[0].snapshot)
            is_fresh = self._backlog[0].fresh
            handle = self._start_worker(self._first, is_extra=True) if is_fresh else self._worker_for(self._backlog[0])
            if _load(handle) >= _MAX_QUEUED:
                return
            self._assign(self._backlog.popleft(), handle)
        # Nothing waits behind a slow task while a worker is free.
        for idle in [handle for handle in self._workers.values() if not handle.tickets and not handle.is_dismissed]:
            if idle.is_extra:
                idle.dismiss()
                continue
            busy = list(filter(_may_give_up_tasks, self._workers.values()))
            if busy and (ticket := min(busy, key=lambda handle: min(handle.tickets)).take_back()):
                self._assign(ticket, idle)

    def _worker_for(self, ticket: Ticket) -> WorkerHandle:
        is_pinned = ticket.worker is not None
        wanted = ticket.worker if is_pinned else ticket.preferred
        regular = self._regular_workers()
        for handle in regular:
            if handle.number == wanted and (is_pinned or not handle.is_far_behind):
                return handle
        return min(regular, key=_load)

    def _regular_workers(self) -> list[WorkerHandle]:
        return [handle for handle in self._workers.values() if not handle.is_extra]

    def _assign(self, ticket: Ticket, handle: WorkerHandle) -> None:
        ticket.lease = ticket.lease or self._slabs.lease(handle.number)
        handle.assign(ticket)

    def _requeue(self, tickets: Iterable[Ticket]) -> None:
        self._backlog.extendleft(sorted(tickets, key=lambda ticket: -ticket.number))

    def _start_for(self, snapshot: Snapshot) -> None:
        if self.closed:
            raise WorkerError(STOPPED)
        if not self._template:
            with uninterrupted():
                self._template = Template(self._start_method, snapshot.job)
            self._selector.register(self._template.control, selectors.EVENT_READ, self._hear_template)
            self._selector.register(self._template.sentinel, selectors.EVENT_READ, self._lose_template)
            self._preloaded = 0
        if snapshot.number > self._preloaded and self._start_method == "forkserver":
            self._template.send(("preload",), [snapshot.segments[0].fd])
            self._preloaded = snapshot.number
        if len(regular := self._regular_workers()) < self.size:
            running = {handle.number for handle in regular}
            for number in sorted(set(range(self._first, self._first + self.size)) - running):
                self._start_worker(number)

    @uninterrupted()
    def _start_worker(self, number: int, *, is_extra: bool = False) -> WorkerHandle:
        assert self._template
        handle = WorkerHandle(number, self._template, self._timeout, is_extra=is_extra)
        self._workers[handle.serial] = handle
        self._selector.register(handle.channel, selectors.EVENT_READ, lambda: self._hear_worker(handle))
        return handle

    def _hear_worker(self, handle: WorkerHandle) -> None:
        while message := handle.channel.take():
            if message[0] == "fault":
                raise WorkerError(message[1])
            _, number, start, end = message
            ticket = handle.finish(number)
            assert ticket.lease
            ticket.outcome, ticket.lease = self._slabs.reply(ticket.lease, start, end), None
            self._idle_deaths[handle.number] = 0

    def _hear_template(self) -> None:
        while self._template and (message := self._template.control.take()):
            event, serial, detail = message
            if event == "started":
                self._workers[serial].attach(detail)
            elif serial in self._workers:  # or it took so long to exit that it was given up
                self._lose_worker(self._workers[serial], detail)

    def _lose_worker(self, handle: WorkerHandle, exit_code: int) -> None:
        self._hear_worker(handle)  # it may have finished its task first
        death = handle.death(exit_code)
        if handle.deadlocked:
            return self._fork_again(death)
        if ticket := handle.tickets.pop(death.status.ticket, None):
            ticket.outcome, ticket.lease = death, None
            self._idle_deaths[handle.number] = 0
        else:
            self._count_idle_death(handle, death.cause, death.stack)
        self._remove(handle)
        self.restarts += not handle.is_dismissed
        if not handle.is_extra:
            self._start_worker(handle.number)

    def _fork_again(self, death: Death) -> None:
        """At another moment, the trainer's threads may hold no lock."""
        if self._has_deadlocked or any(map(_is_pinned, self._workers.values())):
            raise WorkerError(
                "A worker waits for ever for a lock or a thread that stayed behind at the fork of your process, "
                f'as those of JAX do. Pass start_method="forkserver".\n{death.stack}'
            )
        self._has_deadlocked = True
        self._replace_template()

    def _lose_template(self) -> None:
        for handle in self._workers.values():
            self._hear_worker(handle)
            self._count_idle_death(handle, "SIGKILL" if handle.started else "their template process died", "")
        self._replace_template()

    def _replace_template(self) -> None:
        workers = list(self._workers.values())
        for handle in workers:
            for ticket in handle.tickets.values():
                assert ticket.lease
                ticket.lease.forfeit()  # nobody can tell us when this worker has stopped writing
                ticket.lease = None
        self.restarts += len(workers)
        self._stop(grace=0)

    def _count_idle_death(self, handle: WorkerHandle, cause: str, stack: str) -> None:
        if not handle.tickets:  # it held nothing up, and may never get the task that would clear its count
            return
        number = handle.number
        self._idle_deaths[number] += 1
        if self._idle_deaths[number] >= (_MAX_IDLE_KILLS if cause == "SIGKILL" else _MAX_IDLE_DEATHS):
            raise WorkerError(
                f"Workers died {self._idle_deaths[number]} times in a row with no sample to blame ({cause}). Look at "
                "worker_init_fn, at what the dataset and steps import or do when unpickled, and at free memory."
                f"\n{stack}".rstrip()
            )

    @uninterrupted()
    def _remove(self, handle: WorkerHandle) -> None:
        del self._workers[handle.serial]
        self._unregister(handle.channel)
        handle.close()
        self._requeue(handle.tickets.values())

    def _unregister(self, source: Any) -> None:
        with contextlib.suppress(KeyError):  # Ctrl-C came before it was registered
            self._selector.unregister(source)

    @uninterrupted()
    def _stop(self, grace: float) -> None:
        template, self._template = self._template, None
        if template:
            self._unregister(template.control)
            self._unregister(template.sentinel)
            for handle in self._workers.values() if grace else ():
                handle.dismiss()
            template.stop(gently=any(handle.started for handle in self._workers.values()), grace=grace)
        for handle in list(self._workers.values()):
            self._remove(handle)


def _load(handle: WorkerHandle) -> int:
    return len(handle.tickets)


def _may_give_up_tasks(handle: WorkerHandle) -> bool:
    if _load(handle) < 2 or _is_pinned(handle):
        return False
    return handle.is_far_behind or all(ticket.preferred is None for ticket in handle.tickets.values())


def _is_pinned(handle: WorkerHandle) -> bool:
    """Then nothing is taken back: the worker might meanwhile take the next task, out of order."""
    return any(ticket.worker is not None and not ticket.cancelled for ticket in handle.tickets.values())


def _before_fork() -> None:
    """The child will share the batches that the trainer holds, and may keep them for longer."""
    for pool in list(_pools):
        pool.forfeit_lent_slabs()


os.register_at_fork(before=_before_fork)

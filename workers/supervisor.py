"""Starts a pool's workers, reads their messages, and replaces those that die or hang."""

import contextlib
import math
import selectors
import signal
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from runflat.workers.errors import WorkerError
from runflat.workers.interrupts import uninterrupted
from runflat.workers.protocol import Death, Ticket
from runflat.workers.slabs import Slabs
from runflat.workers.snapshot import Snapshot
from runflat.workers.template import Template
from runflat.workers.worker_handle import WorkerHandle

# Deaths in a row outside any task before the pool gives up. A kill from outside says less about the set-up.
_MAX_IDLE_DEATHS, _MAX_IDLE_KILLS = 3, 20
_LOOK_SECONDS = 0.25


class Supervisor:
    """A ticket that a worker has begun gets its outcome here. A lost worker's others go back to the `backlog`."""

    def __init__(self, numbers: range, timeout: float, start_method: str, slabs: Slabs, backlog: deque[Ticket]) -> None:
        self.workers: dict[int, WorkerHandle] = {}  # by serial
        self.restarts = 0
        self.interval = min(timeout / 8, _LOOK_SECONDS)  # the longest time between two checks of the clocks
        self._numbers = numbers
        self._timeout = timeout
        self._start_method = start_method
        self._slabs = slabs
        self._backlog = backlog
        self._selector = selectors.PollSelector()
        self._template: Template | None = None
        self._idle_deaths: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by number, and then by limit
        self._preloaded = 0
        self._has_deadlocked = False
        self._last_look = 0.0

    @property
    def is_busy(self) -> bool:
        return any(handle.tickets for handle in self.workers.values())

    def regular_workers(self) -> list[WorkerHandle]:
        return [handle for handle in self.workers.values() if not handle.is_extra]

    def listen(self, source: Any, callback: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, callback)

    def read_messages(self, seconds: float) -> None:
        """Wait so long for the first."""
        for key, _ in self._selector.select(seconds):
            if self._selector.get_map().get(key.fd) is key:  # an earlier event may have closed it
                key.data()

    def check_clocks(self) -> float:
        """End the workers that have overrun. Returns the seconds until the next check."""
        # Only time that the pool saw pass counts, since the whole job may have been suspended.
        now = monotonic()
        elapsed, self._last_look = min(now - self._last_look, 4 * self.interval), now
        seconds = min((handle.watch(elapsed) for handle in self.workers.values()), default=math.inf)
        for handle in list(self.workers.values()):
            if handle.cannot_exit and handle.serial in self.workers:
                self._lose_worker(handle, -signal.SIGKILL)
        return min(seconds, self.interval)

    def requeue(self, tickets: Iterable[Ticket]) -> None:
        self._backlog.extendleft(sorted(tickets, key=lambda ticket: -ticket.number))

    def dismiss_if_idle(self, grace: float) -> bool:
        """Have the workers exit, without waiting for them. Returns False if there are none, or one has a task."""
        if not self._template or self.is_busy:
            return False
        for handle in self.workers.values():
            handle.dismiss()
        self._template.send(("stop", grace))
        return True

    def start_for(self, snapshot: Snapshot) -> None:
        if not self._template:
            with uninterrupted():
                self._template = Template(self._start_method, snapshot.job)
            self.listen(self._template.control, self._read_template)
            self.listen(self._template.sentinel, self._lose_template)
            self._preloaded = 0
        if snapshot.number > self._preloaded and self._start_method == "forkserver":
            self._template.send(("preload",), [snapshot.segments[0].fd])
            self._preloaded = snapshot.number
        if len(regular := self.regular_workers()) < len(self._numbers):
            running = {handle.number for handle in regular}
            for number in sorted(set(self._numbers) - running):
                self.start_worker(number)

    @uninterrupted()
    def start_worker(self, number: int, *, is_extra: bool = False) -> WorkerHandle:
        assert self._template
        handle = WorkerHandle(number, self._template, self._timeout, is_extra=is_extra)
        self.workers[handle.serial] = handle
        self.listen(handle.channel, lambda: self._read_worker(handle))
        return handle

    def _read_worker(self, handle: WorkerHandle) -> None:
        while message := handle.channel.take():
            if message[0] == "fault":
                raise WorkerError(message[1])
            _, number, start, end = message
            ticket = handle.finish(number)
            assert ticket.lease
            ticket.outcome, ticket.lease = self._slabs.reply(ticket.lease, start, end), None
            self._idle_deaths.pop(handle.number, None)

    def _read_template(self) -> None:
        while self._template and (message := self._template.control.take()):
            event, serial, detail = message
            if event == "started":
                self.workers[serial].attach(detail)
            elif serial in self.workers:  # or it took so long to exit that it was given up
                self._lose_worker(self.workers[serial], detail)

    def _lose_worker(self, handle: WorkerHandle, exit_code: int) -> None:
        self._read_worker(handle)  # it may have finished its task first
        death = handle.death(exit_code)
        if handle.deadlocked:
            return self._fork_again(death)
        if ticket := handle.tickets.pop(death.status.ticket, None):
            ticket.outcome, ticket.lease = death, None
            self._idle_deaths.pop(handle.number, None)
        else:
            self._count_idle_death(handle, death.cause, death.stack)
        self._remove(handle)
        self.restarts += not handle.is_dismissed
        if not handle.is_extra:
            self.start_worker(handle.number)

    def _fork_again(self, death: Death) -> None:
        """At another moment, the trainer's threads may hold no lock."""
        if self._has_deadlocked or any(handle.is_pinned for handle in self.workers.values()):
            raise WorkerError(
                "A worker waits for ever for a lock or a thread that stayed behind at the fork of your process, "
                f'as those of JAX do. Pass start_method="forkserver".\n{death.stack}'
            )
        self._has_deadlocked = True
        self._replace_template()

    def _lose_template(self) -> None:
        for handle in self.workers.values():
            self._read_worker(handle)
        # It is one death for each number, however many extra workers have that number.
        for handle in {handle.number: handle for handle in self.workers.values() if handle.tickets}.values():
            self._count_idle_death(handle, "SIGKILL" if handle.started else "their template process died", "")
        self._replace_template()

    def _replace_template(self) -> None:
        workers = list(self.workers.values())
        for handle in workers:
            for ticket in handle.tickets.values():
                assert ticket.lease
                ticket.lease.forfeit()  # nobody can tell us when this worker has stopped writing
                ticket.lease = None
        self.restarts += len(workers)
        self.stop(grace=0)

    def _count_idle_death(self, handle: WorkerHandle, cause: str, stack: str) -> None:
        if not handle.tickets:  # it held nothing up, and may never get the task that would clear its count
            return
        counts, limit = self._idle_deaths[handle.number], _MAX_IDLE_KILLS if cause == "SIGKILL" else _MAX_IDLE_DEATHS
        counts[limit] += 1
        if counts[limit] >= limit:
            raise WorkerError(
                f"Workers died {limit} times in a row with no sample to blame ({cause}). Look at "
                "worker_init_fn, at what the dataset and steps import or do when unpickled, and at free memory."
                f"\n{stack}".rstrip()
            )

    @uninterrupted()
    def _remove(self, handle: WorkerHandle) -> None:
        del self.workers[handle.serial]
        self._unregister(handle.channel)
        handle.close()
        self.requeue(handle.tickets.values())

    def _unregister(self, source: Any) -> None:
        with contextlib.suppress(KeyError):  # Ctrl-C came before it was registered
            self._selector.unregister(source)

    @uninterrupted()
    def stop(self, grace: float) -> None:
        template, self._template = self._template, None
        if template:
            self._unregister(template.control)
            self._unregister(template.sentinel)
            for handle in self.workers.values() if grace else ():
                handle.dismiss()
            template.stop(gently=any(handle.started for handle in self.workers.values()), grace=grace)
        for handle in list(self.workers.values()):
            self._remove(handle)

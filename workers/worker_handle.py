"""The pool's handle on one worker process."""

import contextlib
import itertools
import math
import signal

import psutil

from runflat.workers import system
from runflat.workers.channel import Channel
from runflat.workers.errors import UNFIT_EXIT_CODE, WorkerError
from runflat.workers.interrupts import uninterrupted
from runflat.workers.progress import IDLE, STARTING, Progress, Status
from runflat.workers.protocol import Death, Ticket
from runflat.workers.template import Template

_START_SECONDS = 300.0  # imports from a cold network disk can take minutes
_WAKE_SECONDS = 2.0
_SLOW_SECONDS = 1.0
_DUMP_SECONDS = 0.1
_EXIT_SECONDS = 2.0
_serials = itertools.count()


class WorkerHandle:
    """One worker's queue, tasks and clock. A restarted worker gets a new handle with the same number."""

    def __init__(self, number: int, template: Template, timeout: float, *, is_extra: bool = False) -> None:
        self.number = number
        self.is_extra = is_extra  # it runs one task, beside the regular worker with its number
        self.is_dismissed = False
        self.serial = next(_serials)
        self.tickets: dict[int, Ticket] = {}
        # The worker's end stays open here too, so that queued tasks can be taken back.
        self.channel, self._queue = Channel.pair()
        self._timeout = timeout
        self._progress = Progress()
        self._progress.enter(STARTING)
        self._process: psutil.Process | None = None
        self._clock: tuple[int, float] | None = None  # at the last look
        self._stalled = 0.0  # for how long it has been seen to stand there
        self._may_deadlock = template.may_hold_locks
        self.deadlocked = False
        self._loaded = 0  # the snapshot of the last task that the worker finished
        self._stuck_at: Status | None = None
        template.send(("start", self.serial, number), [self._queue.fileno(), self._progress.fd])

    @property
    def started(self) -> bool:
        return self._process is not None

    def attach(self, pid: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid)

    def assign(self, ticket: Ticket) -> None:
        assert ticket.lease
        slab = ticket.lease.slab
        slab.last_worker = self.number
        size = slab.fill(ticket.request)
        if not self.tickets:
            self._clock = None
        self.tickets[ticket.number] = ticket
        # Only if the worker may need them: Linux caps the descriptors in transit over all of a user's processes.
        has_snapshot = all(each.snapshot.number == self._loaded for each in self.tickets.values())
        self.channel.send(
            (ticket.number, ticket.snapshot.number, slab.number, size),
            [slab.fd] if has_snapshot else [slab.fd, *(segment.fd for segment in ticket.snapshot.segments)],
        )

    def finish(self, number: int) -> Ticket:
        ticket = self.tickets.pop(number)
        self._loaded = ticket.snapshot.number
        return ticket

    @uninterrupted()  # or the descriptors that come back with it might stay open
    def take_back(self) -> Ticket | None:
        """The oldest task that the worker has not begun. The kernel gives it to the worker or to us, never both."""
        message = self._queue.take()
        return self.tickets.pop(message[0]) if message else None

    def watch(self, elapsed: float) -> float:
        """End the worker if it has overrun, given the seconds since the last look. Returns those until the next."""
        if self._stuck_at:
            self._stalled += elapsed
            if self._stalled >= _DUMP_SECONDS:
                self._signal(signal.SIGKILL)
            return _DUMP_SECONDS
        clock = self._progress.clock() if self.tickets else None
        self._stalled = self._stalled + elapsed if clock and clock == self._clock else 0
        self._clock = clock
        if not clock:
            return math.inf
        ticket, since = clock
        allowed = max(self._timeout, {STARTING: _START_SECONDS, IDLE: _WAKE_SECONDS}.get(ticket, 0))
        if self._may_deadlock and self._process and self._stalled >= min(allowed, _SLOW_SECONDS):
            self.deadlocked = system.is_deadlocked(self._process.pid)
        if self._stalled < allowed and not self.deadlocked:
            return allowed - self._stalled
        if ticket == STARTING and not self.deadlocked:
            raise WorkerError(
                f"A worker has not started after {allowed:g} s. Look for an import, __setstate__ or "
                "worker_init_fn that hangs; if it is only slow, set sample_timeout above that."
            )
        status = self._progress.status()
        if status.since == since:  # it did not move on while we looked
            self._stuck_at, self._stalled = status, 0
            self._signal(system.DUMP_SIGNAL)
        return 0

    @property
    def is_pinned(self) -> bool:
        """Then nothing is taken back: the worker might meanwhile take the next task, out of order."""
        return any(ticket.worker is not None and not ticket.cancelled for ticket in self.tickets.values())

    @property
    def is_far_behind(self) -> bool:
        return bool(self._stuck_at or (self._clock and self._clock[0] != STARTING and self._stalled >= _SLOW_SECONDS))

    @property
    def cannot_exit(self) -> bool:
        """It was killed, but waits in the kernel, as for a stalled file system. It will run no more code."""
        return bool(self._stuck_at) and self._stalled >= _EXIT_SECONDS

    def dismiss(self) -> None:
        """Have it exit once its present task is done."""
        while self._queue.take():
            pass
        self.channel.send(())
        self.is_dismissed = True

    def death(self, exit_code: int) -> Death:
        names = {-number.value: number.name for number in signal.Signals}
        cause = f"no progress for {self._timeout:g} s" if self._stuck_at else names.get(exit_code)
        status = self._stuck_at or self._progress.status()
        stack = self._progress.stack()
        gave_up = exit_code == UNFIT_EXIT_CODE and bool(stack)
        return Death(status, bool(self._stuck_at), cause or f"exit code {exit_code}", stack, gave_up)

    def close(self) -> None:
        self.channel.close()
        self._queue.close()

    def _signal(self, number: int) -> None:
        if self._process:
            with contextlib.suppress(psutil.NoSuchProcess):  # psutil also checks that the id is still that process's
                self._process.send_signal(number)

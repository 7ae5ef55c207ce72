"""The tasks that are with the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from runflat.errors import BatchError, FirstItemsNeeded, SparesNeeded
from runflat.execution.job import Job
from runflat.execution.task import Result, Task
from runflat.failures.diagnose import may_be_outage
from runflat.runtime.controls import Controls
from runflat.runtime.retry import Retry, Run, Steps
from runflat.sampling.items import Items
from runflat.workers import AnyPool, Death, Reply, Snapshot, Ticket, WorkerError
from runflat.workers.errors import STOPPED


class _Unreadable(BatchError):
    """Something in a reply could be pickled, but not unpickled."""


@dataclass(eq=False)
class _Entry:
    task: Task
    ticket: Ticket | None  # None once it has its result
    find_spares: Callable[[], Sequence[Any]] | None
    outages: int  # the count when the task was sent
    is_early: bool = False  # whether the pass before sent it
    retries: Steps[Result] | None = None
    result: Result | None = None


class Scheduler:
    """Sees each task through to a result."""

    def __init__(
        self,
        pool: AnyPool,
        snapshot: Snapshot,
        job: Job,
        first_items: Items,
        controls: Controls,
        on_end: Callable[[], None] | None = None,
    ) -> None:
        self.pool = pool
        self.job = job
        self.controls = controls
        self.largest_reply = 0
        self.has_needed_spares = False
        self.is_alone = True  # until another pass has tasks at the same time
        self._first_items = first_items  # of a stream
        self._snapshot: Snapshot | None = snapshot
        self._on_end = on_end
        self._entries: list[_Entry] = []  # oldest first

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def snapshot(self) -> Snapshot | None:
        return self._snapshot

    @property
    def is_active(self) -> bool:
        return self._snapshot is not None

    def add(
        self,
        task: Task,
        find_spares: Callable[[], Sequence[Any]] | None = None,
        preferred: int | None = None,
        early: Ticket | None = None,
    ) -> None:
        """`find_spares` gives the task's spares, should it come to need them. With `early`, it is already sent."""
        if self.controls.are_wanted:
            self.controls.give(task)
        ticket = early or self._submit(task, preferred=preferred)
        self._entries.append(_Entry(task, ticket, find_spares, self.controls.outages, early is not None))

    def take(self, *, ordered: bool, polls: bool = True) -> tuple[Task, Result]:
        """Wait for the oldest task, or if not `ordered` for any. `polls` is False if the pool has just had a turn."""
        while self._snapshot:
            # Listed before looking for a result, since a pass in another thread may bring one in at any moment.
            running = [each.ticket for each in self._entries if each.ticket and not _awaits_its_turn(each)]
            # Even with a result at hand, give the pool its turn: it has no thread of its own.
            if (blocks := self._ready(ordered) is None) or polls:
                self.pool.wait(running, block=blocks)
            for entry in list(self._entries):
                if entry.ticket and entry.ticket.outcome and not _awaits_its_turn(entry):
                    self._advance(entry)
            if ready := self._ready(ordered):
                if ready.ticket:
                    self._advance(ready)
                if result := ready.result:
                    self._entries.remove(ready)
                    if result.error:
                        raise result.error from result.cause or result.error.__cause__
                    return ready.task, result
        raise WorkerError(STOPPED)

    def peek(self, *, ordered: bool) -> Result | None:
        """The first result of the task that is next in turn, if it has one. That task may yet have to run again."""
        if not (entry := self._ready(ordered)) or not entry.ticket:
            return entry.result if entry else None
        reply, result = entry.ticket.outcome, self._opened(entry.ticket)
        assert isinstance(reply, Reply)
        assert isinstance(result, Result)
        entry.ticket.outcome = Reply(lambda: result, reply.size)
        return result

    def cancel(self) -> None:
        self.pool.cancel([entry.ticket for entry in self._entries if entry.ticket])
        self.release()
        self._entries = []
        if self._on_end:
            self._on_end()

    def release(self) -> None:
        """Free the memory of a scheduler whose pool is closed. The entries stay, so that `take` raises."""
        self._entries = [_Entry(entry.task, None, None, 0) for entry in self._entries]
        self._snapshot = None

    def _ready(self, ordered: bool) -> _Entry | None:
        candidates = self._entries[:1] if ordered else self._entries
        return next((entry for entry in candidates if entry.result or _awaits_its_turn(entry)), None)

    def _advance(self, entry: _Entry) -> None:
        """Its ticket has an outcome."""
        assert entry.ticket
        outcome, entry.ticket = self._opened(entry.ticket), None
        if not entry.retries and isinstance(outcome, Result):
            self.controls.learn(entry.task, outcome)
            if not (outcome.error or outcome.failures or outcome.other_failures):
                entry.result = outcome
                return
            if entry.is_early:  # what went wrong may have been mended since
                entry.is_early, entry.outages = False, self.controls.outages
                entry.ticket = self._submit(entry.task, urgent=True)
                return
        for other in self._entries:  # in the first batch, later ones may be all that has passed
            if not self.controls.known and _awaits_its_turn(other):
                self._advance(other)
        try:
            if entry.retries:
                run = entry.retries.send(outcome)
            else:
                entry.retries = self._retries(entry.task, outcome, entry.outages, entry.find_spares)
                run = next(entry.retries)
        except StopIteration as end:
            entry.result = end.value
        else:
            entry.ticket = self._submit(run.task, urgent=True, fresh=run.fresh)

    def _retries(
        self, task: Task, outcome: Result | Death, outages: int, find_spares: Callable[[], Sequence[Any]] | None
    ) -> Steps[Result]:
        retry, fresh = Retry(self.job, task, self.controls, self._run_now), False
        while (
            isinstance(outcome, Death)
            or self._amend(task, outcome)
            or (fresh := (yield from self._needs_fresh_worker(task, outcome, retry)))
        ):
            if find_spares and task.spares_on_request:
                task.spares, task.spares_on_request, self.has_needed_spares = find_spares(), False, True
            if isinstance(outcome, Death):
                yield from retry.after_death(outcome, outages)
                fresh = True
            self.controls.give(task)
            outages = self.controls.outages
            outcome = yield Run(task, fresh)
            if isinstance(outcome, Result):
                self.controls.learn(task, outcome)
        return outcome

    def _amend(self, task: Task, result: Result) -> bool:
        """Returns whether the task lacked something, and is to run again with it."""
        error = result.error
        if isinstance(error, _Unreadable):
            was_isolated, task.isolate = task.isolate, True
            result.error = BatchError(f"The batch of samples {task.references} cannot be unpickled: {error}")
            return not was_isolated
        if isinstance(error, FirstItemsNeeded):
            task.items, task.first_count = self._first_items | (task.items or {}), len(self._first_items)
        if isinstance(error, (FirstItemsNeeded, SparesNeeded)):
            return True
        in_doubt = isinstance(error, BatchError) or any(map(may_be_outage, result.failures + result.other_failures))
        self.controls.are_wanted |= in_doubt
        if in_doubt and not task.controls and self.controls.known:
            return True
        if isinstance(error, BatchError) and task.last_spares:
            task.spares, task.last_spares, task.spares_on_request = task.last_spares, (), False
            return True
        return False

    def _needs_fresh_worker(self, task: Task, result: Result, retry: Retry) -> Steps[bool]:
        """Whether the worker, and not the samples, may be the cause of the failures."""
        if not self.pool.size:
            return False
        if task.is_in_fresh_worker:
            return (yield from retry.has_spurious_shortage(result))
        if not (task.controls and self.job.runs_user_code):
            return False
        # If reads failed to the batch's end, the controls may have come from the dataset's own cache.
        last = task.seed + len(task.references) - 1
        return any(failure.seed == last and failure.kind == "read" for failure in result.failures)

    def _run_now(self, task: Task) -> Result | Death:
        ticket = self._submit(task, urgent=True, fresh=True)
        self.pool.wait([ticket])
        return self._opened(ticket)

    def _opened(self, ticket: Ticket) -> Result | Death:
        if isinstance(outcome := ticket.outcome, Death):
            return outcome
        assert outcome
        self.largest_reply = max(self.largest_reply, outcome.size)
        try:
            result: Result = outcome.open()
        except Exception as error:
            return Result(error=_Unreadable(repr(error)))
        return result

    def _submit(self, task: Task, *, urgent: bool = False, fresh: bool = False, preferred: int | None = None) -> Ticket:
        if not self._snapshot:
            raise WorkerError(STOPPED)
        task.is_in_fresh_worker, worker = fresh, task.turn.worker if task.turn else None
        return self.pool.submit(self._snapshot, task, urgent=urgent, fresh=fresh, worker=worker, preferred=preferred)


def _awaits_its_turn(entry: _Entry) -> bool:
    """A first reply is opened only when it is handed on, since its arrays hold a slab from then."""
    return entry.retries is None and entry.ticket is not None and isinstance(entry.ticket.outcome, Reply)

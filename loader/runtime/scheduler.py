"""The tasks that are with the workers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from runflat.errors import BatchError, FirstItemsNeeded, SparesNeeded
from runflat.execution.job import Job
from runflat.execution.task import Result, Task
from runflat.runtime.retry import note_death
from runflat.sampling.items import Items
from runflat.workers import AnyPool, Death, Reply, Snapshot, Ticket


class Scheduler:
    """Sees each task through to a result, by running it again as often as its worker dies."""

    def __init__(
        self, pool: AnyPool, snapshot: Snapshot, job: Job, first_items: Items, on_end: Callable[[], None] | None = None
    ) -> None:
        self.pool = pool
        self.job = job
        self.largest_reply = 0
        self._first_items = first_items  # of a stream
        self._snapshot: Snapshot | None = snapshot
        self._on_end = on_end
        self.has_needed_spares = False
        self._find_spares: dict[int, Callable[[], Sequence[Any]]] = {}  # by step
        self._tasks: list[Task] = []  # oldest first
        self._tickets: list[Ticket] = []
        self._deaths: defaultdict[tuple[int, int], list[str]] = defaultdict(list)  # causes, by task and sample

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def is_active(self) -> bool:
        return self._snapshot is not None

    def add(
        self, task: Task, find_spares: Callable[[], Sequence[Any]] | None = None, preferred: int | None = None
    ) -> None:
        """`find_spares` gives the task's spares, should it come to need them."""
        if find_spares:
            self._find_spares[task.step], task.spares_on_request = find_spares, True
        self._tickets.append(self._submit(task, urgent=False, preferred=preferred))
        self._tasks.append(task)

    def take(self, *, ordered: bool) -> tuple[Task, Result]:
        """Wait for the oldest task, or if not `ordered` for any."""
        while True:
            # Listed before looking for a result, since a pass in another thread may bring one in at any moment.
            running = [ticket for ticket in self._tickets if not isinstance(ticket.outcome, Reply)]
            # Even with a result at hand, give the pool its turn: it has no thread of its own.
            for ticket in self.pool.wait(running, block=self._ready(ordered) is None):
                if isinstance(ticket.outcome, Death):
                    self._recover(self._tickets.index(ticket), ticket.outcome)
            if (place := self._ready(ordered)) is not None and (result := self._open(place)):
                del self._tickets[place]
                task = self._tasks.pop(place)
                self._find_spares.pop(task.step, None)
                if result.error:
                    raise result.error from result.cause or result.error.__cause__
                return task, result

    def cancel(self) -> None:
        self.pool.cancel(self._tickets)
        self._tasks, self._tickets, self._snapshot = [], [], None
        if self._on_end:
            self._on_end()

    def release(self) -> None:
        """Free the memory of a scheduler whose pool is closed. The tasks stay, so that `take` raises."""
        self._tickets, self._snapshot = [], None

    def _ready(self, ordered: bool) -> int | None:
        candidates = self._tickets[:1] if ordered else self._tickets
        return next((place for place, ticket in enumerate(candidates) if isinstance(ticket.outcome, Reply)), None)

    def _open(self, place: int) -> Result | None:
        reply: Any = self._tickets[place].outcome
        task = self._tasks[place]
        self.largest_reply = max(self.largest_reply, reply.size)
        try:
            result: Result = reply.open()
        except Exception as error:  # something in it could be pickled, but not unpickled
            if task.isolate:
                raise BatchError(f"The batch of samples {task.references} cannot be unpickled: {error!r}") from error
            task.isolate = True
            self._again(place)
            return None
        if isinstance(result.error, FirstItemsNeeded):
            task.items, task.first_count = self._first_items | (task.items or {}), len(self._first_items)
            self._again(place)
            return None
        if isinstance(result.error, SparesNeeded):
            self._again(place)
            return None
        return result

    def _recover(self, place: int, death: Death) -> None:
        task = self._tasks[place]
        causes = self._deaths[task.seed, death.status.item]
        causes.append(death.cause)
        note_death(self.job, task, death, causes)
        self._again(place)

    def _again(self, place: int) -> None:
        task = self._tasks[place]
        if task.spares_on_request:
            task.spares, task.spares_on_request = self._find_spares[task.step](), False
            self.has_needed_spares = True
        self._tickets[place] = self._submit(task, urgent=True)

    def _submit(self, task: Task, *, urgent: bool, preferred: int | None = None) -> Ticket:
        assert self._snapshot
        return self.pool.submit(
            self._snapshot, task, urgent=urgent, worker=task.turn.worker if task.turn else None, preferred=preferred
        )

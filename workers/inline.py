"""A pool with no workers."""

from collections.abc import Collection, Iterable
from typing import Any

from runflat.workers.errors import WorkerUnfit
from runflat.workers.job import Handler
from runflat.workers.progress import Progress
from runflat.workers.protocol import Death, Ticket
from runflat.workers.slabs import Outbox, Reply
from runflat.workers.snapshot import Snapshot


class InlinePool:
    """Runs each task in the caller's process, when it is waited for. Nothing guards against a crash or hang."""

    size = 0
    restarts = 0
    closed = False

    def __init__(self) -> None:
        self._handler: Handler | None = None
        self._progress = Progress()

    def submit(self, snapshot: Snapshot, request: Any, **placement: object) -> Ticket:
        return Ticket(0, snapshot, request)

    def wait(self, tickets: Collection[Ticket], *, block: bool = True) -> list[Ticket]:
        if not block:
            return []
        ticket, outbox = next(iter(tickets)), Outbox()
        self._handler = self._handler or ticket.snapshot.job.start(None)
        try:
            self._handler(ticket.request, outbox, self._progress)
            ticket.outcome = Reply(lambda: outbox.packed, 0)
        except WorkerUnfit as error:
            ticket.outcome = Death(self._progress.status(), False, "it gave up", str(error), gave_up=True)
        return [ticket]

    def cancel(self, tickets: Iterable[Ticket]) -> None:
        """Nothing runs unless it is waited for."""

    def close(self) -> None:
        """There is nothing to stop."""

"""What a pool takes and what it gives back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from runflat.workers.progress import Status
from runflat.workers.slabs import Lease, Reply
from runflat.workers.snapshot import Snapshot


@dataclass(frozen=True)
class Death:
    """The worker was lost in the middle of the task."""

    status: Status
    timed_out: bool
    cause: str  # such as "SIGSEGV" or "exit code 0"
    stack: str
    gave_up: bool = False  # by raising WorkerUnfit, whose message is then in `stack`


@dataclass(eq=False)
class Ticket:
    """A submitted task."""

    number: int
    snapshot: Snapshot
    request: Any
    worker: int | None = None  # the only one that may run it
    preferred: int | None = None  # the one that runs it, unless that one falls far behind
    fresh: bool = False  # whether it gets a new worker, which runs nothing else
    outcome: Reply | Death | None = None
    cancelled: bool = False
    lease: Lease | None = None


class AnyPool(Protocol):
    """What a loader needs of a pool, wherever its tasks run. `Pool` describes each part."""

    size: int

    @property
    def restarts(self) -> int: ...

    @property
    def closed(self) -> bool: ...

    def submit(
        self,
        snapshot: Snapshot,
        request: object,
        *,
        urgent: bool = False,
        fresh: bool = False,
        worker: int | None = None,
        preferred: int | None = None,
    ) -> Ticket: ...

    def wait(self, tickets: Collection[Ticket], *, block: bool = True) -> list[Ticket]: ...

    def cancel(self, tickets: Iterable[Ticket]) -> None: ...

    def close(self) -> None: ...

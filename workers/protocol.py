"""What a pool takes and what it gives back."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from runflat.workers.progress import Progress, Status
    from runflat.workers.slabs import Lease, Outbox
    from runflat.workers.snapshot import Snapshot

# Runs one request, and ends by packing its result into the outbox. An exception from it is fatal to the pool.
Handler = Callable[[Any, "Outbox", "Progress"], None]


class Job(Protocol):
    """What all the tasks of a pass have in common."""

    def start(self, worker: int | None) -> Handler:
        """Get ready in the worker with this number, or with None in the caller's process."""

    def parts(self) -> dict[str, Any]:
        """The user's objects, by the names that a message should use."""


@dataclass(frozen=True)
class Reply:
    """A finished task. Call `open` once, when the result is handed on: its arrays may hold a slab from then."""

    open: Callable[[], Any]
    size: int


@dataclass(frozen=True)
class Death:
    """The worker was lost in the middle of the task."""

    status: "Status"
    timed_out: bool
    cause: str  # such as "SIGSEGV" or "exit code 0"
    stack: str


@dataclass(eq=False)
class Ticket:
    """A submitted task."""

    number: int
    snapshot: "Snapshot"
    request: Any
    worker: int | None = None  # the only one that may run it
    outcome: Reply | Death | None = None
    cancelled: bool = False
    lease: "Lease | None" = None


class AnyPool(Protocol):
    """What a loader needs of a pool, wherever its tasks run. `Pool` describes each part."""

    size: int
    restarts: int

    @property
    def closed(self) -> bool: ...

    def submit(
        self, snapshot: "Snapshot", request: Any, *, urgent: bool = False, worker: int | None = None
    ) -> Ticket: ...

    def wait(self, tickets: Collection[Ticket], *, block: bool = True) -> list[Ticket]: ...

    def cancel(self, tickets: Iterable[Ticket]) -> None: ...

    def close(self) -> None: ...

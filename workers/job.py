"""What a pool runs."""

from collections.abc import Callable
from typing import Any, Protocol

from runflat.workers.progress import Progress
from runflat.workers.slabs import Outbox

# Runs one request, and ends by packing its result into the outbox. An exception from it is fatal to the pool.
Handler = Callable[[Any, Outbox, Progress], None]


class Job(Protocol):
    """What all the tasks of a pass have in common."""

    def start(self, worker: int | None) -> Handler:
        """Get ready in the worker with this number, or with None in the caller's process."""

    def preparation(self) -> Callable[[], object]:
        """What a clean template can do once for all its workers. It is pickled apart from the job."""

    def parts(self) -> dict[str, object]:
        """The user's objects, by the names that a message should use."""

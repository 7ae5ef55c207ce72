"""The next epoch's first tasks, which a pass submits as its own run out.

The next pass makes its tasks as it always does. Where one is equal to a task here, and the snapshot and the files are
the same too, it takes over the ticket. Nothing else is done with a ticket until then, so nothing is counted early.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from runflat.dataset import reads_of
from runflat.execution.job import Job
from runflat.execution.task import Task
from runflat.sampling.row_groups import group_readers
from runflat.storage.urls import is_url
from runflat.workers import AnyPool, Death, Snapshot, Ticket

_STAT_SECONDS = 1.0
Versions = dict[str, tuple[int, ...] | None]


class NextEpoch:
    def __init__(self, pool: AnyPool, snapshot: Snapshot, job: Job) -> None:
        self.is_open = True  # to further tasks
        self._pool, self._snapshot, self._dataset = pool, snapshot, job.dataset
        self._mixes = job.mixes
        self._sent: deque[tuple[Task, Ticket]] = deque()
        self._versions: Versions = {}

    def __len__(self) -> int:
        return len(self._sent)

    @property
    def deaths(self) -> int:
        """Those tasks will run again, and count in their own epoch."""
        return sum(isinstance(ticket.outcome, Death) for _, ticket in self._sent.copy())

    def may_read(self, references: Iterable[Any], *, is_storage_slow: bool) -> bool:
        """Whether it is safe to read these early. A shard cannot change under its source, but a single file can.

        On slow storage, to look at those files would take as long as to read them. Partners are not known here.
        """
        if self._rows_name_files():
            return False
        if not (is_storage_slow or self._mixes):
            return True
        return all(part.end is not None for each in references for part in reads_of(self._dataset, each))

    def submit(self, task: Task, preferred: int | None, *, is_storage_slow: bool) -> None:
        if not self.may_read(task.references, is_storage_slow=is_storage_slow):
            self.is_open = False
            return
        parts = [] if is_storage_slow else [part for each in task.references for part in reads_of(self._dataset, each)]
        if (versions := _versions_of({part.file for part in parts if not is_url(part.file)})) is None:
            return self.discard()
        self._versions = versions | self._versions
        self._sent.append((task, self._pool.submit(self._snapshot, task, preferred=preferred)))

    def offer(self, snapshot: Snapshot | None) -> None:
        """A pass starts, with this snapshot."""
        self.is_open = False
        if snapshot is not self._snapshot or self._rows_name_files() or _versions_of(self._versions) != self._versions:
            self.discard()

    def claim(self, task: Task) -> Ticket | None:
        """For a pass's tasks, in their order."""
        if not self._sent or replace(self._sent[0][0], ahead=task.ahead, controls=task.controls) != task:
            self.discard()
            return None
        _, ticket = self._sent.popleft()
        return None if isinstance(ticket.outcome, Death) else ticket

    def discard(self) -> None:
        self.is_open = False
        self._pool.cancel([ticket for _, ticket in self._sent.copy()])
        self._sent.clear()
        self._versions = {}

    def _rows_name_files(self) -> bool:
        """Which files those are is known only to the worker that has read the rows."""
        return any(reader.rows.name_files for reader in group_readers(self._dataset))


def _versions_of(files: Iterable[str]) -> Versions | None:
    """None if the storage does not answer. A thread asks, since a stalled mount is for the workers to wait out."""
    if not (paths := list(files)):
        return {}
    answer: list[Versions] = []
    thread = threading.Thread(target=lambda: answer.append({path: _version(path) for path in paths}), daemon=True)
    thread.start()
    thread.join(_STAT_SECONDS)
    return answer[0] if answer else None


def _version(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

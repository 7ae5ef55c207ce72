"""An IterableDataset as PyTorch runs it: each worker reads a copy of its own, and they take turns to give a batch.

A task asks one copy for its next batch. The samples' indices are their places in that order of turns.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from runflat.execution.job import WHOLE_BATCH, Job, Result, Task
from runflat.execution.task_runner import TaskRunner
from runflat.failures import diagnose
from runflat.runtime.checkpoint import Bookmark
from runflat.runtime.iterator import BatchInfo
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import Stats, StatsRecorder
from runflat.workers import Outbox, Progress, WorkerError

if TYPE_CHECKING:
    from runflat.interop.torch.engine import Engine

_passes = itertools.count()


@dataclass
class _Turn(Task):
    pass_number: int = 0
    number: int = 0  # how many turns this copy has had in the pass


@dataclass
class _Rest(Result):
    """The copy has ended, with no further batch."""

    dropped: int = 0


def read_copies(engine: "Engine", bookmark: Bookmark, seed: int, flight: Scheduler) -> Iterator[Any]:
    """A copy cannot be resumed midway, so the bookmark stays at the epoch's start until the end."""
    epoch, size, ordered, pass_number = bookmark.stats.epoch, engine.batch_size, engine.ordered, next(_passes)
    copies = flight.pool.size or 1
    stats = engine._stats = Stats(epoch, step_seconds=dict.fromkeys(flight.job.stat_names(), 0.0))
    books = StatsRecorder(stats, engine.quarantine, engine.on_error, engine.max_failures)
    turns = [itertools.count() for _ in range(copies)]

    def ask(copy: int) -> None:
        number = next(turns[copy])
        slot = (number * copies + copy) * size
        places = list(range(slot, slot + size))
        flight.add(_Turn(epoch, seed + slot, places, worker=copy, pass_number=pass_number, number=number))

    try:
        for place in range(max(copies, engine.prefetch or 2 * copies) if flight.pool.size else 1):
            ask(place % copies)
        while flight:
            started = monotonic()
            task, result = flight.take(ordered=ordered)
            stats.wait_seconds += monotonic() - started
            if isinstance(result, _Rest):
                stats.planned += result.dropped
                stats.dropped += result.dropped
                continue
            stats.planned += result.stand_ins.count(False) + len(result.failures) + result.filtered
            books.enter(task, result, {})
            ask(task.worker or 0)
            if result.indices:
                yield (result.batch, BatchInfo(result.indices, result.stand_ins)) if engine.with_info else result.batch
        bookmark.ended = True
        books.close(stats.planned > 0)
    finally:
        flight.cancel()
        books.summarize()


class _Batch:
    """The items of one turn, as a dataset. They go by their indices, and also by their places from 0."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.size = 1

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        return self.items[index % self.size]


class CopyRunner:
    """The worker's side: reads a batch's items, and hands them to the one task function."""

    def __init__(self, job: Job, drop_last: bool) -> None:
        self._dataset = job.dataset
        self._drop_last = drop_last
        self._batch = _Batch()
        # As in the caller, seeding the steps must leave the generators as they were: the copy draws from them.
        self._run = TaskRunner(replace(job, dataset=self._batch), in_caller=True)
        self._items: Iterator[Any] = iter(())
        self._next_turn = -1, -1

    def __call__(self, turn: _Turn, outbox: Outbox, progress: Progress) -> None:
        if turn.number and (turn.pass_number, turn.number) != self._next_turn:
            message = (
                f"Worker {turn.worker} lost its place in the IterableDataset: it died, its batch could not be "
                "unpickled, or another pass over this loader began. Start a new pass, and run one at a time."
            )
            return outbox.pack(Result(error=WorkerError(message)))
        self._next_turn = turn.pass_number, turn.number + 1
        size = len(turn.references)
        try:
            items = self._read(turn, progress)
        except (Exception, SystemExit) as error:
            message = (
                "The IterableDataset raised, and an iterator cannot go on from there. Catch the error inside it, or "
                f"move the work that can fail to transform=.\n{diagnose.traceback_of(error)}"
            )
            return outbox.pack(Result(error=WorkerError(message)))
        if len(items) < size:
            self._items = iter(())
            if self._drop_last or not items:
                return outbox.pack(_Rest(dropped=len(items)))
        self._batch.items, self._batch.size = items, size
        references = turn.references[: len(items)]
        self._run(replace(turn, references=references, spares=references), outbox, progress)
        self._batch.items = []

    def _read(self, turn: _Turn, progress: Progress) -> list[Any]:
        progress.begin(WHOLE_BATCH, 0)
        if not turn.number:
            self._items = iter(self._dataset)
        items = []
        for item in itertools.islice(self._items, len(turn.references)):
            items.append(item)
            progress.begin(WHOLE_BATCH, 0)  # each item has the whole timeout
        return items

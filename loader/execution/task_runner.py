"""The task function: one batch, from references to shared memory. Workers, num_workers=0 and replay all run it.

fetch ──▶ gather rows ──▶ batch steps ──▶ collate into the slab ──▶ pack
               ▲                                                      │ on a failure
               └───────────── without the samples at fault ◀──────────┘
"""

import contextlib

from runflat.collation.shape_check import Mismatch
from runflat.errors import BatchError
from runflat.execution.batch_runner import BatchRunner
from runflat.execution.fetchers import Fetcher
from runflat.execution.isolate import Isolator
from runflat.execution.pipeline import Pipeline
from runflat.execution.replacement import RowCollector
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT, Row, SampleRunner
from runflat.execution.task import Result, Task
from runflat.failures import diagnose
from runflat.failures.failure import Failure
from runflat.transforms import ChainError
from runflat.transforms.fields import render
from runflat.workers import Outbox, Progress, WorkerError


class TaskRunner:
    def __init__(self, pipeline: Pipeline, fetcher: Fetcher, *, in_caller: bool) -> None:
        self._pipeline = pipeline
        self._fetcher = fetcher
        self._samples = SampleRunner(pipeline, in_caller=in_caller)
        self._batches = BatchRunner(self._samples)
        self._in_caller = in_caller
        self._preserves = self._samples.generators if in_caller or fetcher.draws_between_tasks else None

    def __call__(self, task: Task, outbox: Outbox, progress: Progress) -> None:
        try:
            self._fetcher.read(task, progress)
        except Exception as error:  # for the loader to raise in its turn, after the batches before it
            return outbox.pack(Result(error=error) if self._in_caller else _sendable(error, outbox))
        self._samples.begin(task, progress)
        with self._preserves.preserved() if self._preserves else contextlib.nullcontext():
            try:
                if task.replay:
                    outbox.pack(self._replay(task.replay, outbox))
                elif task.is_trial:
                    outbox.pack(self._samples.trial())
                else:
                    self._fetcher.prefetch(self._samples)
                    self._assemble(task, outbox)
            except (BatchError, ChainError) as error:
                outbox.pack(Result(error=error))
        self._fetcher.clear()

    def _assemble(self, task: Task, outbox: Outbox) -> None:
        collector, isolator = RowCollector(self._samples), Isolator(self._samples, self._batches, outbox)
        if task.isolate:
            collector.exclude(isolator.culprits(collector.gather()[0]))
        while True:
            rows, result = collector.gather()
            try:
                result.batch = self._batches.batch(rows, outbox) if rows else None
                return outbox.pack(result)
            except Mismatch as mismatch:
                failures = self._batches.mismatches(rows, mismatch)
            except (BatchError, *NOT_THE_SAMPLES_FAULT):
                raise
            except BaseException as error:
                step = self._pipeline.step(self._batches.position)
                if not (failures := isolator.culprits(rows)):
                    raise BatchError(
                        f"{step.repr} failed on the batch of samples {task.references}, and not because of some "
                        f"of them alone:\n{diagnose.traceback_of(error)}"
                    ) from error
            collector.exclude(failures)

    def _replay(self, original: Failure, outbox: Outbox) -> Result:
        row = self._samples.run(original.index, original.seed)
        if not isinstance(row, Row):
            return Result(failures=[row] if row else [])
        sample, failure = render(row.sample), None
        if original.kind == "mismatch" and not self._pipeline.batch_steps:
            batch = [sample, *self._batches.first_samples()]
            try:
                self._batches.collate(batch, outbox, len(batch))
            except Mismatch as mismatch:
                failure = self._batches.mismatches([row], mismatch).get(row.seed)
        elif original.kind == "none" or original.step.position > len(self._pipeline.steps):
            failure = Isolator(self._samples, self._batches, outbox).alone(row)
        return Result(failures=[failure]) if failure else Result(sample)


def _sendable(error: Exception, outbox: Outbox) -> Result:
    """The error of a worker's iterator keeps its type if it can be pickled, since programs catch it."""
    if isinstance(error, WorkerError):
        return Result(error=error)
    account = WorkerError(
        "The IterableDataset raised, and an iterator cannot go on from there. Catch the error inside it, or move the "
        f"work that can fail to transform=.\n{diagnose.traceback_of(error)}"
    )
    with contextlib.suppress(Exception):
        outbox.check(error)
        return Result(error=error, cause=account)
    return Result(error=account)

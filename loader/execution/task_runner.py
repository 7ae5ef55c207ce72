"""The task function: one batch, from references to shared memory. Workers, num_workers=0 and replay all run it.

fetch ──▶ gather rows ──▶ batch steps ──▶ collate into the slab ──▶ pack
               ▲                                                      │ on a failure
               └───────────── without the samples at fault ◀──────────┘
"""

import contextlib
from itertools import islice

from runflat.collation.shape_check import Mismatch
from runflat.errors import BatchError
from runflat.execution.batch_runner import BatchRunner
from runflat.execution.fetchers import Fetcher
from runflat.execution.isolate import Isolator
from runflat.execution.lookahead import Lookahead
from runflat.execution.oversize import oversized
from runflat.execution.pipeline import Pipeline
from runflat.execution.replacement import RowCollector
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT, Row, SampleRunner
from runflat.execution.task import Result, Task
from runflat.failures import diagnose
from runflat.failures.failure import Failure
from runflat.transforms import ChainError, kernels
from runflat.transforms.fields import render
from runflat.workers import Outbox, Progress, WorkerError
from runflat.workers.segment import MemoryShortage

_REPLAY_MATES = 4
_ARRAYS_HINT = "hint: the steps hand collate_fn NumPy arrays, not tensors. Call torch.as_tensor on them in collate_fn."


class TaskRunner:
    def __init__(self, pipeline: Pipeline, fetcher: Fetcher, *, in_caller: bool) -> None:
        self._pipeline = pipeline
        self._fetcher = fetcher
        self._samples = SampleRunner(pipeline, in_caller=in_caller)
        self._batches = BatchRunner(self._samples)
        self._lookahead = Lookahead(self._samples, in_caller)
        self._in_caller = in_caller
        self._preserves = self._samples.generators if in_caller or fetcher.draws_between_tasks else None

    def __call__(self, task: Task, outbox: Outbox, progress: Progress) -> None:
        if not self._in_caller:
            kernels.around_loading = progress.starting
        self._samples.context.epoch = task.epoch
        # The context is for built-in steps that the user's code calls.
        with self._samples.context.running(), self._lookahead.reading(task):
            self._run(task, outbox, progress)

    def _run(self, task: Task, outbox: Outbox, progress: Progress) -> None:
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
                    outbox.pack(self._trial(task, outbox))
                else:
                    self._fetcher.prefetch(self._samples)
                    self._assemble(task, outbox)
            except (BatchError, ChainError) as error:
                outbox.pack(Result(error=error))
        self._fetcher.clear()

    def _trial(self, task: Task, outbox: Outbox) -> Result:
        result = self._samples.trial()
        if not task.references:
            Isolator(self._samples, self._batches, outbox).check_controls()
        return result

    def _assemble(self, task: Task, outbox: Outbox) -> None:
        collector, isolator = RowCollector(self._samples), Isolator(self._samples, self._batches, outbox)
        if task.isolate:
            self._exclude(collector, isolator.culprits(collector.gather()[0]))
        rows, result = collector.gather()
        self._batches.remember(rows)
        may_try_again = bool(task.controls)
        while True:
            try:
                result.batch, result.reads_ahead = self._batch(rows, outbox), self._lookahead.is_on
                return outbox.pack(result)
            except BaseException as error:
                if _ends_the_pass(error):
                    raise
                step = self._pipeline.step(self._batches.position)
                if isinstance(error, OSError) and may_try_again:  # the storage may be back by now
                    isolator.check_controls()
                    self._exclude(collector, {})
                    may_try_again = False
                elif any(result.stand_ins) and not collector.fit:
                    self._settle_planned(collector, isolator, outbox)
                    collector.fit = isolator.fit
                elif any(result.stand_ins) or not self._exclude_culprits(error, rows, collector, isolator):
                    if isinstance(error, (BatchError, MemoryShortage)):
                        raise
                    raise BatchError(
                        f"{step.repr} failed on the batch of samples {task.references}, and not because of some "
                        f"of them alone:\n{diagnose.traceback_of(error)}{self._hint(error)}"
                    ) from error
            rows, result = collector.gather()

    def _hint(self, error: BaseException) -> str:
        pipeline = self._pipeline
        is_collating = pipeline.collate_fn and self._batches.position == pipeline.collate_position
        got_arrays = (pipeline.steps or pipeline.batch_steps) and "numpy.ndarray" in diagnose.message_of(error)
        return _ARRAYS_HINT if is_collating and got_arrays else ""

    def _settle_planned(self, collector: RowCollector, isolator: Isolator, outbox: Outbox) -> None:
        """Try the planned samples by themselves, since stand-ins have no say in who is odd."""
        self._exclude(collector, {})
        while True:
            rows = _planned(*collector.gather())
            try:
                outbox.check(self._batch(rows, outbox))
                break
            except BaseException as error:
                if _ends_the_pass(error):
                    raise
                if not self._exclude_culprits(error, rows, collector, isolator):
                    break  # the collator may need a full batch
        self._exclude(collector, {})

    def _batch(self, rows: list[Row], outbox: Outbox) -> object:
        return self._batches.batch(rows, outbox) if rows else None

    def _exclude_culprits(
        self, error: BaseException, rows: list[Row], collector: RowCollector, isolator: Isolator
    ) -> bool:
        """Returns whether there were any."""
        failures: dict[int, Failure] = {}
        if isinstance(error, Mismatch):
            failures = self._batches.mismatches(rows, error)
        elif rows and isinstance(error, (MemoryError, MemoryShortage)):
            failures = oversized(rows, self._samples, self._batches)
        if rows and not failures and not isinstance(error, (Mismatch, BatchError, MemoryShortage)):
            failures = isolator.culprits(rows)
            if not failures and not isinstance(error, MemoryError):
                self._exclude(collector, {})
                failures = isolator.misfits(_planned(*collector.gather()))
        if failures:
            self._exclude(collector, failures)
        return bool(failures)

    def _exclude(self, collector: RowCollector, failures: dict[int, Failure]) -> None:
        collector.exclude(failures)
        if self._pipeline.batch_steps or self._pipeline.collate_fn:  # which may have changed the rows in place
            collector.forget_rows()
            self._fetcher.prefetch(self._samples)

    def _replay(self, original: Failure, outbox: Outbox) -> Result:
        row = self._samples.run(original.index, original.seed)
        if not isinstance(row, Row):
            return Result(failures=[row] if row else [])
        sample, failure = render(row.sample), None
        isolator = Isolator(self._samples, self._batches, outbox)
        if original.kind == "mismatch":
            others = (each for each in self._batches.examples() if each.reference != row.reference)
            failure = isolator.beside(row, list(islice(others, _REPLAY_MATES)))
        elif original.kind == "none" or original.step.position > len(self._pipeline.steps):
            failure = isolator.alone(row)
        return Result(failures=[failure]) if failure else Result(sample)


def _planned(rows: list[Row], result: Result) -> list[Row]:
    return [row for row, stands_in in zip(rows, result.stand_ins, strict=True) if not stands_in]


def _ends_the_pass(error: BaseException) -> bool:
    """A lack of shared memory does too, but only once no sample has proved too large."""
    return isinstance(error, NOT_THE_SAMPLES_FAULT) and not isinstance(error, MemoryShortage)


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

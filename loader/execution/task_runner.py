"""The task function: one batch, from references to shared memory. Workers, num_workers=0 and replay all run it.

gather rows ──▶ batch steps ──▶ collate into the slab ──▶ pack
     ▲                                                      │ on a failure
     └───────────── without the samples at fault ◀──────────┘
"""

from runflat.collation.shape_check import Mismatch
from runflat.errors import BatchError
from runflat.execution.batch_runner import BatchRunner
from runflat.execution.isolate import Isolator
from runflat.execution.job import Job, Result, Task
from runflat.execution.replacement import RowCollector
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT, Row, SampleRunner
from runflat.failures import diagnose
from runflat.failures.failure import Failure
from runflat.transforms import ChainError
from runflat.transforms.fields import render
from runflat.workers import Outbox, Progress


class TaskRunner:
    def __init__(self, job: Job, *, in_caller: bool) -> None:
        self._job = job
        self._samples = SampleRunner(job, in_caller=in_caller)
        self._batcher = BatchRunner(self._samples)

    def __call__(self, task: Task, outbox: Outbox, progress: Progress) -> None:
        while True:
            self._samples.begin(task, progress)
            with self._samples.generators.watching() as missed:
                try:
                    if task.replay:
                        outbox.pack(self._replay(task.replay, outbox))
                    else:
                        self._assemble(task, outbox)
                except (BatchError, ChainError) as error:
                    outbox.pack(Result(error=error))
            if not missed:
                return

    def _assemble(self, task: Task, outbox: Outbox) -> None:
        gatherer, probe = RowCollector(self._samples), Isolator(self._samples, self._batcher, outbox)
        if task.probe:
            gatherer.exclude(probe.culprits(gatherer.gather()[0]))
        while True:
            rows, result = gatherer.gather()
            try:
                result.batch = self._batcher.batch(rows, outbox) if rows else None
                return outbox.pack(result)
            except Mismatch as mismatch:
                failures = self._batcher.mismatches(rows, mismatch)
            except (BatchError, *NOT_THE_SAMPLES_FAULT):
                raise
            except BaseException as error:
                step = self._job.step(self._batcher.position)
                if not (failures := probe.culprits(rows)):
                    raise BatchError(
                        f"{step.repr} failed on the batch of samples {task.references}, and not because of some "
                        f"of them alone:\n{diagnose.traceback_of(error)}"
                    ) from error
            gatherer.exclude(failures)

    def _replay(self, original: Failure, outbox: Outbox) -> Result:
        row = self._samples.run(original.index, original.seed)
        if not isinstance(row, Row):
            return Result(failures=[row] if row else [])
        sample, failure = render(row.sample), None
        if original.kind == "mismatch" and not self._job.batch_steps:
            batch = [sample, *self._batcher.first_samples()]
            try:
                self._batcher.collate(batch, outbox, len(batch))
            except Mismatch as mismatch:
                failure = self._batcher.mismatches([row], mismatch).get(row.seed)
        elif original.kind == "none" or original.step.position > len(self._job.steps):
            failure = Isolator(self._samples, self._batcher, outbox).alone(row)
        return Result(failures=[failure]) if failure else Result(sample)

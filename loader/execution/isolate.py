"""When a whole batch fails: which of its samples are the reason?"""

from typing import Any

from runflat import seeds
from runflat.collation.shape_check import Mismatch
from runflat.errors import BatchError
from runflat.execution.batch_runner import BatchRunner
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT, Row, SampleRunner
from runflat.failures.failure import Failure
from runflat.seeds import derive
from runflat.workers import Outbox

_MAX_DEATHS = 4  # with none that passes, before the step itself is blamed


class Isolator:
    """Runs the batch steps, the collation and the pickling on each sample alone."""

    def __init__(self, samples: SampleRunner, batches: BatchRunner, outbox: Outbox) -> None:
        self._samples = samples
        self._batches = batches
        self._outbox = outbox

    def culprits(self, rows: list[Row]) -> dict[int, Failure]:
        """The failures by seed. There are none if every sample passes alone, or if no sample would."""
        pipeline, task = self._samples.pipeline, self._samples.task
        died = [
            each for each in task.lost.values() if len(pipeline.steps) < each.step.position <= pipeline.collate_position
        ]
        if len(died) >= _MAX_DEATHS and not any(row.seed < died[-1].seed for row in rows):
            raise self._always_dies(died[0])
        failures = {row.seed: failure for row in rows if (failure := self._afresh(row.reference, row.seed))}
        if len(failures) < len(rows) or not (failures or died) or self._others_pass():
            return failures
        if died:
            raise self._always_dies(died[0])
        return {seed: failure for seed, failure in failures.items() if failure.kind == "decode"}

    def alone(self, row: Row) -> Failure | None:
        try:
            self._outbox.check(self._batches.batch([row], self._outbox, alone=True))
        except Mismatch as mismatch:
            return self._batches.mismatches([row], mismatch)[row.seed]
        except NOT_THE_SAMPLES_FAULT:
            raise
        except BaseException as error:
            position = self._batches.position
            return self._samples.failure(row, position, {position: row.sample}, error)
        return None

    def _afresh(self, reference: Any, seed: int) -> Failure | None:
        row = self._samples.run(reference, seed)  # the failed batch may have changed the first one in place
        return self.alone(row) if isinstance(row, Row) else row

    def _others_pass(self) -> bool:
        """With no batch-mate that passes, ask samples from elsewhere in the dataset."""
        size, barred = len(self._samples.pipeline.dataset), self._samples.task.barred
        others = [index for index in dict.fromkeys((0, size // 2, size - 1)) if index not in barred]
        outcomes = (self._samples.run(index, derive(seeds.OTHER_SAMPLES, index)) for index in others)
        return any(isinstance(outcome, Row) and self.alone(outcome) is None for outcome in outcomes)

    def _always_dies(self, example: Failure) -> BatchError:
        return BatchError(
            f"{example.step.repr} ends its worker on the batch of samples {self._samples.task.references}, and on "
            f"other samples alone too ({example.message}):\n{example.traceback}"
        )

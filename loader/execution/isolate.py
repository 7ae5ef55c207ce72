"""When a whole batch fails: which of its samples are the reason?"""

import copy
from collections import Counter
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

from runflat import seeds
from runflat.collation.shape_check import Mismatch, is_tensor, standard_of
from runflat.errors import BatchError
from runflat.execution.batch_runner import BatchRunner
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT, Row, SampleRunner
from runflat.execution.task import CONTROL
from runflat.failures.diagnose import storage_has_answered
from runflat.failures.failure import Failure
from runflat.seeds import derive
from runflat.workers import Outbox, WorkerUnfit
from runflat.workers.segment import MemoryShortage

_MAX_DEATHS = 4  # with none that passes, before the step itself is blamed
_MAX_GROUPS = 8  # with more, the samples are not odd: they all differ, or the step always fails


class Isolator:
    """Runs the batch steps, the collation and the pickling on samples alone and in pairs."""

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
        failures = {row.seed: failure for row in rows if (failure := self._confirmed(row.reference, row.seed))}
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

    def misfits(self, rows: list[Row]) -> dict[int, Failure]:
        """Those that fail only beside the others. All trials are of pairs, so that the count is never the reason."""
        groups: list[list[Row]] = []
        for row in rows:
            if group := next((group for group in groups if self.fit(group[0], row)), None):
                group.append(row)
            elif len(groups) == _MAX_GROUPS:
                return {}
            else:
                groups.append([row])
        if len(groups) < 2:
            return {}
        in_dataset: Counter[int] = Counter()
        asked = 0
        for example in self._batches.examples():
            asked += 1
            in_dataset.update(number for number, group in enumerate(groups) if self.fit(example, group[0]))
        best = standard_of(Counter(dict(enumerate(map(len, groups)))), in_dataset, asked)
        if best is None:
            return {}
        kept = groups.pop(best)
        # The step must work without them, if only at the batch's full size.
        if self._error(kept) and self._error(list(islice(cycle(kept), len(rows)))):
            return {}
        odd = (row for group in groups for row in group)
        return {row.seed: failure for row in odd if (failure := self.beside(row, kept[:1]))}

    def fit(self, first: Row, second: Row) -> bool:
        return self._error([first, second]) is None

    def beside(self, row: Row, mates: list[Row]) -> Failure | None:
        """Both first and last, since a collator may go by its first sample."""
        for rows in ([row, *mates], [*mates, row]):
            if isinstance(error := self._error(rows), Mismatch):
                return self._batches.mismatches(rows, error).get(row.seed)
            if error:
                position = self._batches.position
                failure = self._samples.failure(row, position, {position: row.sample}, error)
                return replace(failure, kind="mismatch", hint="it passes alone, but not beside the other samples.")
        return None

    def _error(self, rows: list[Row]) -> BaseException | None:
        """A trial, which leaves the rows and the counts as they were."""
        pipeline, result = self._samples.pipeline, self._samples.result
        if pipeline.batch_steps or pipeline.collate_fn:
            rows = [replace(row, sample=_copied(row.sample)) for row in rows]
        dropped_boxes = result.dropped_boxes
        try:
            self._outbox.check(self._batches.batch(rows, self._outbox))
        except MemoryShortage as error:
            return error
        except NOT_THE_SAMPLES_FAULT:
            raise
        except BaseException as error:
            return error
        finally:
            result.dropped_boxes = dropped_boxes
        return None

    def check_controls(self) -> None:
        """Raises WorkerUnfit if the batch steps or the collator meet an I/O error on every control."""
        pipeline, cause = self._samples.pipeline, None
        for control in self._samples.task.controls if pipeline.batch_steps or pipeline.collate_fn else ():
            row = self._samples.run_control(control)
            failure = self.alone(replace(row, seed=CONTROL)) if isinstance(row, Row) else row
            if not failure or failure.kind != "read" or storage_has_answered(failure):
                return
            cause = cause or failure.brief
        if cause:
            raise WorkerUnfit(cause)

    def _confirmed(self, reference: Any, seed: int) -> Failure | None:
        """An I/O error must come again, between two controls that pass."""
        if (failure := self._afresh(reference, seed)) and failure.kind == "read" and self._samples.task.controls:
            self.check_controls()
            if failure := self._afresh(reference, seed):
                self.check_controls()
        return failure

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


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    try:
        return value.clone() if is_tensor(value) else copy.deepcopy(value)  # which would copy a view's whole storage
    except Exception:
        return value

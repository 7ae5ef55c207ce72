"""From rows to a batch: the batch steps, then the collation."""

from dataclasses import replace
from time import monotonic
from typing import Any

from runflat import seeds
from runflat.collation import shape_check
from runflat.collation.shape_check import Mismatch
from runflat.collation.tree import field_at
from runflat.errors import BatchError
from runflat.execution.sample_runner import Row, SampleRunner
from runflat.execution.task import WHOLE_BATCH
from runflat.failures import diagnose
from runflat.failures.failure import Failure
from runflat.seeds import derive
from runflat.transforms import PadBoxes
from runflat.transforms.fields import render
from runflat.transforms.objects import PER_OBJECT
from runflat.workers import Outbox

_FIRST_SAMPLES, _FIRST_TRIES = 5, 32


class BatchRunner:
    def __init__(self, samples: SampleRunner) -> None:
        self._samples = samples
        self._pipeline = samples.pipeline
        self._first: tuple[int, list[Any]] | None = None  # an epoch, and the dataset's first samples in it
        self._item = WHOLE_BATCH
        self._pads_boxes = any(
            isinstance(part, PadBoxes) for step in samples.pipeline.batch_steps for part in step.parts
        )
        self.position = 0  # of the step that is running, or that raised

    def batch(self, rows: list[Row], outbox: Outbox, *, alone: bool = False) -> Any:
        """With `alone`, there is one row, and it takes the blame if this worker dies."""
        runner, pipeline = self._samples, self._pipeline
        self._item = rows[0].seed if alone else WHOLE_BATCH
        outbox.clear()
        if pipeline.batch_steps or pipeline.collate_fn:
            runner.seed(derive(runner.task.seed, seeds.BATCH_STEPS))
            runner.context.moved = True  # for all that is known
        value: Any = [row.sample for row in rows]
        for position in range(len(pipeline.steps) + 1, pipeline.collate_position + 1):
            if position == pipeline.collate_position and pipeline.batch_steps and not alone:
                runner.result.dropped_boxes += runner.context.dropped_boxes
            if self._item in runner.task.suspects:
                runner.leave_note(rows[0], position, rows[0].sample)
            self.position = position
            started = runner.progress.begin(self._item, position)
            value = (
                self._step(value) if position < pipeline.collate_position else self.collate(value, outbox, len(rows))
            )
            runner.seconds[position] += monotonic() - started
        return value

    def collate(self, samples: list[Any], outbox: Outbox, row_count: int) -> Any:
        if self._pipeline.collate_fn:
            return self._pipeline.collate_fn([render(sample) for sample in samples])
        padded = self._pads_boxes and "num_boxes" in samples[0]
        per_object = (
            () if padded or not self._pipeline.ragged_objects else (*PER_OBJECT, *self._samples.context.per_object)
        )
        try:
            return self._pipeline.collator(self._pipeline.ragged, per_object, outbox, self.first_samples).collate(
                samples
            )
        except Mismatch as mismatch:
            if len(samples) == row_count:
                raise
            raise BatchError(f"After batch_transform, {next(iter(mismatch.messages.values()))}") from None

    def first_samples(self) -> list[Any]:
        """The dataset's first good samples. Failures among them go unrecorded: each has its own turn."""
        task = self._samples.task
        if not self._first or self._first[0] != task.epoch:
            found: list[Any] = []
            for index in range(min(len(self._pipeline.dataset), _FIRST_TRIES)):
                if index not in task.barred and len(found) < _FIRST_SAMPLES:
                    outcome = self._samples.run(index, derive(seeds.FIRST_SAMPLES, index))
                    found += [outcome.sample] if isinstance(outcome, Row) else []
            self._first = task.epoch, found
            self._samples.progress.begin(self._item, self.position)
        return self._first[1]

    def mismatches(self, rows: list[Row], mismatch: Mismatch) -> dict[int, Failure]:
        """The failures by seed."""
        failures = {}
        if self._pipeline.batch_steps:
            mismatch = self._before_batch_steps(rows, mismatch)
        for number, row in enumerate(rows):
            if message := mismatch.messages.get(number):
                failure = self._samples.draft(row, self._pipeline.collate_position, row.sample)
                if mismatch.kind == "none":
                    maker = self._pipeline.step((row.none_makers or {}).get(mismatch.path, 0))
                    failure = replace(failure, step=maker, hint=diagnose.NONE_HINT)
                else:
                    failure = replace(failure, hint="if it is meant to differ, resize or pad it, or use ragged=.")
                failures[row.seed] = replace(failure, kind=mismatch.kind, message=message)
        return failures

    def _before_batch_steps(self, rows: list[Row], mismatch: Mismatch) -> Mismatch:
        """A batch step may have sorted the samples, so prefer the rows in which the field was odd already."""
        judge = shape_check.judge_nones if mismatch.kind == "none" else shape_check.judge
        try:
            judge([field_at(row.sample, mismatch.path) for row in rows], mismatch.path, self.first_samples)
        except Mismatch as earlier:
            return earlier if len(earlier.messages) == len(mismatch.messages) else mismatch
        except BatchError:  # they all differed, and the step was there to pad them
            pass
        return mismatch

    def _step(self, samples: list[Any]) -> list[Any]:
        step = self._pipeline.batch_steps[self.position - len(self._pipeline.steps) - 1]
        result = step.run_batch(samples, self._samples.context)
        if not isinstance(result, (list, tuple)) or not result:
            raise BatchError(
                f"The batch step {step.name} must return a list of samples, not {type(result).__name__}. "
                "To build the batch yourself, use collate_fn."
            )
        return list(result)

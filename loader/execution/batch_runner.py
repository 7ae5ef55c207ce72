"""From rows to a batch: the batch steps, then the collation."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from time import monotonic
from typing import Any

from runflat import seeds
from runflat.collation import shape_check
from runflat.collation.shape_check import Mismatch
from runflat.collation.tree import field_at
from runflat.errors import BatchError
from runflat.execution.sample_runner import Row, SampleRunner
from runflat.execution.steps import has_part
from runflat.execution.task import WHOLE_BATCH
from runflat.failures import diagnose
from runflat.failures.failure import Failure, identity
from runflat.seeds import derive
from runflat.transforms import PadBoxes
from runflat.transforms.fields import render
from runflat.transforms.roles import PER_OBJECT
from runflat.workers import Outbox

_EXAMPLES, _EXAMPLE_TRIES = 16, 32
_TINY_DATASET = 4  # too few samples to have a usual form


class BatchRunner:
    def __init__(self, samples: SampleRunner) -> None:
        self._samples = samples
        self._pipeline = samples.pipeline
        self._outlines: list[Any] = []
        self._outlines_of: object = None  # which epoch and bucket size, or which pass over an iterator
        self._item = WHOLE_BATCH
        self._pads_boxes = has_part(samples.pipeline.batch_steps, PadBoxes)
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
            if position < pipeline.collate_position:
                value = self._step(value)
            else:
                value = self._collate(value, outbox, len(rows), not alone and self._is_left_alone(rows))
            runner.seconds[position] += monotonic() - started
        return value

    def _is_left_alone(self, rows: list[Row]) -> bool:
        """Whether one planned sample is all there is, where more were wanted."""
        task, pipeline = self._samples.task, self._pipeline
        if len(rows) > 1 or not task.judges_alone or pipeline.batch_steps or pipeline.collate_fn:
            return False
        is_planned = 0 <= rows[0].seed - task.seed < len(task.references)
        return is_planned and (bool(task.turn) or len(pipeline.dataset) > _TINY_DATASET)

    def _collate(self, samples: list[Any], outbox: Outbox, row_count: int, is_left_alone: bool) -> Any:
        if self._pipeline.collate_fn:
            return self._pipeline.collate_fn([render(sample) for sample in samples])
        padded = self._pads_boxes and "num_boxes" in samples[0]
        per_object = (
            ()
            if padded or not self._pipeline.ragged_objects
            else (*PER_OBJECT, *self._samples.context.roles.per_object)
        )
        collator = self._pipeline.collator(self._pipeline.ragged, per_object, outbox, self.outlines, is_left_alone)
        try:
            return collator.collate(samples)
        except Mismatch as mismatch:
            if len(samples) == row_count:
                raise
            raise BatchError(f"After batch_transform, {next(iter(mismatch.messages.values()))}") from None

    def examples(self) -> Iterator[Row]:
        """Good samples from across the dataset, the same in every worker. Each failure among them has its own turn."""
        return islice(self._all_examples(), _EXAMPLES)

    def _all_examples(self) -> Iterator[Row]:
        size, task = len(self._pipeline.dataset), self._samples.task
        barred = task.barred | {identity(failure.index) for failure in task.lost.values()}
        drawn = (derive(seeds.FIRST_SAMPLES, draw) % size for draw in range(_EXAMPLE_TRIES))
        for index in range(size) if size <= _EXAMPLES else dict.fromkeys(drawn):
            if index not in barred:
                outcome = self._samples.run(index, derive(seeds.FIRST_SAMPLES, index))
                self._samples.progress.begin(self._item, self.position)
                if isinstance(outcome, Row):
                    yield outcome

    def outlines(self) -> list[Any]:
        """What the examples look like."""
        task = self._samples.task
        if not task.turn and self._outlines_of != (task.epoch, task.bucket_size):
            self._outlines = self._outlined(self.examples())
            self._outlines_of = task.epoch, task.bucket_size
        return self._outlines

    def remember(self, rows: list[Row]) -> None:
        """A worker's own iterator cannot be asked for examples, so its first samples serve."""
        if (turn := self._samples.task.turn) and not self._pipeline.collate_fn:
            if self._outlines_of != turn.pass_number:
                self._outlines, self._outlines_of = [], turn.pass_number
            self._outlines += self._outlined(rows[: _EXAMPLES - len(self._outlines)])

    def _outlined(self, rows: Iterable[Row]) -> list[Any]:
        outlines = []
        for row in rows:
            with contextlib.suppress(Exception):  # a sample may hold anything, such as a tensor with no data
                outlines.append(self._pipeline.collator.outline(row.sample))
        return outlines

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
        values = [field_at(row.sample, mismatch.path) for row in rows]
        try:
            if not shape_check.has_gaps(values, set(map(type, values)), mismatch.path, self.outlines):
                shape_check.judge(values, mismatch.path, self.outlines)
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

"""One sample, from the dataset through its steps."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import cloudpickle

from runflat import seeds
from runflat.collation.tree import Path, may_hold_none
from runflat.dataset import key_of, path_in
from runflat.errors import FirstItemsNeeded, Skip
from runflat.execution.pipeline import Pipeline
from runflat.execution.steps import decode_position, has_part, parts_of, with_pixel_work
from runflat.execution.task import CONTROL, Control, Result, Task
from runflat.failures import diagnose
from runflat.failures.failure import Failure, identity
from runflat.generators import Generators
from runflat.seeds import derive
from runflat.storage import reads
from runflat.transforms import ChainError, DecodeError
from runflat.transforms.cache import PixelCache, SeekIndexes
from runflat.transforms.compose import UserStep
from runflat.transforms.context import Context
from runflat.transforms.roles import Roles
from runflat.workers import Progress, WorkerError, WorkerUnfit

MAX_DRAWS = 64  # for one stand-in or partner
# These end the pass, whichever sample meets them.
NOT_THE_SAMPLES_FAULT = (KeyboardInterrupt, ChainError, WorkerError, FirstItemsNeeded)


@dataclass(slots=True)
class Row:
    """A sample that passed its steps."""

    reference: Any
    seed: int
    sample: Any
    path: str | None = None
    given: Any = None  # the dataset's own sample, if it names a file, and so is small
    none_makers: dict[Path, int] | None = None
    dropped_boxes: int = 0
    is_dark: bool | None = None


Outcome = Row | Failure | None  # None if a step filtered it


class SampleRunner:
    def __init__(self, pipeline: Pipeline, *, in_caller: bool) -> None:
        self.pipeline = pipeline
        self.generators = Generators(pipeline.parts()) if pipeline.runs_user_code else None
        self.most_partners = 0  # that one sample has drawn
        self._has_run = False
        indexes = SeekIndexes(pipeline.indexes.open(), pipeline.splices) if pipeline.indexes else None
        self.cache = PixelCache(pipeline.cache.open(), pipeline.cache.max_side) if pipeline.cache else None
        roles = Roles(parts_of(pipeline.steps + pipeline.batch_steps))
        # Contexts and chains go by how many steps a sample gets. A partner gets those before the one that drew it.
        self._contexts = [
            Context(pipeline.dataset, roles, indexes, cache=self.cache) for _ in range(len(pipeline.steps) + 1)
        ]
        self._in_caller = in_caller
        self._mixes = pipeline.mixes
        self._has_user_steps = has_part(pipeline.steps, UserStep)
        self._decode_position = decode_position(pipeline.steps)
        self._chains = [
            with_pixel_work(pipeline.steps[:count], pipeline.resample_position)
            for count in range(len(pipeline.steps) + 1)
        ]
        self._all = len(pipeline.steps)
        self.context = self._contexts[self._all]
        # A control runs with no cache, and up to the first step that would draw other samples.
        self._control_context = Context(pipeline.dataset, roles, indexes)
        mixers = (at for at, step in enumerate(pipeline.steps) if any(part.draws_partners for part in step.parts))
        self._unmixed = next(mixers, self._all)
        self._directory = "" if in_caller else os.getcwd()

    def begin(self, task: Task, progress: Progress) -> None:
        self.task = task
        self.progress = progress
        if self.generators:
            self.generators.look_again()
            self.generators.expect(range(task.seed, task.seed + len(task.references)))
        if self.cache:
            self.cache.hits = 0
        for context in (*self._contexts, self._control_context):
            context.epoch, context.bucket_size = task.epoch, task.bucket_size
        self.bad_partners: dict[int, Failure] = {}  # by seed
        self._catching_up: dict[int, tuple[Row, Any] | None] = {}  # a partner and its sample, by the drawing row's seed
        self.result = Result()  # of the latest gathering
        self.seconds = [0.0] * (self.pipeline.resample_position + 1)

    def run(self, reference: Any, seed: int, step_count: int | None = None) -> Outcome:
        if seed in self.task.lost:
            return self.task.lost[seed]
        count = self._all if step_count is None else step_count
        outcome = self._attempt(reference, seed, count)
        if not self._has_run and self.generators:
            self.generators.look_again()
        self._has_run = True
        return self._second_try(outcome, count) if type(outcome) is Failure else outcome

    def run_planned(self) -> list[Outcome]:
        """The task's own samples. Most tasks have no history, and for cheap samples each call counts."""
        task, attempt, count = self.task, self._attempt, self._all
        if task.lost or not self._has_run:
            return [self.run(reference, seed) for seed, reference in enumerate(task.references, task.seed)]
        outcomes: list[Outcome] = []
        for seed, reference in enumerate(task.references, task.seed):
            outcome = attempt(reference, seed, count)
            outcomes.append(self._second_try(outcome, count) if type(outcome) is Failure else outcome)
        return outcomes

    def trial(self) -> Result:
        """Makes no batch. With no samples of its own, the task runs its controls."""
        if not self.task.references:
            self._check_controls()
        outcomes = [
            self.run(reference, seed)
            for seed, reference in enumerate(self.task.references, self.task.seed)
            if identity(reference) not in self.task.barred
        ]
        return Result(failures=[each for each in outcomes if type(each) is Failure])

    def _second_try(self, failure: Failure, step_count: int) -> Outcome:
        """Where the cause may lie outside the sample, it must fail again between two controls that pass."""
        task = self.task
        if diagnose.is_shortage(failure) and not (task.is_in_fresh_worker or self._in_caller or task.turn):
            raise WorkerUnfit(failure.brief)
        if not diagnose.may_be_outage(failure) or not (task.controls or failure.kind == "read"):
            return failure
        self._check_controls()
        outcome = self._attempt(failure.index, failure.seed, step_count)
        if type(outcome) is Failure:
            self._check_controls()
        return outcome

    def _check_controls(self) -> None:
        """Raises WorkerUnfit unless one of them passes. The pool then finds out whether the worker is the reason."""
        cause = self._controls_failure()
        if cause and self.task.is_in_fresh_worker and not self._in_caller:
            os.chdir(self._directory)  # if a step has left it, another worker would fare no better
            cause = self._controls_failure()
        if cause:
            raise WorkerUnfit(cause)

    def _controls_failure(self) -> str | None:
        cause = None
        for control in self.task.controls:
            outcome = self.run_control(control)
            if (
                type(outcome) is not Failure
                or not diagnose.may_be_outage(outcome)
                or diagnose.storage_has_answered(outcome)
            ):
                return None
            if self._in_caller and diagnose.is_shortage(outcome):
                raise WorkerError(
                    f"This process can no longer load samples that passed before ({outcome.brief}). Look for code that "
                    "leaks memory or open files, or use workers, which are replaced when this happens."
                )
            if outcome.kind != "read" and not control.is_recent:  # the code may have changed since it passed
                return None
            cause = cause or outcome.brief
        return cause

    def run_control(self, control: Control) -> Outcome:
        self._control_context.epoch = control.epoch
        self.progress.begin(CONTROL, 0)
        _drop_from_page_cache(self.pipeline.key_of(control.reference))
        with reads.through(None):
            return self._attempt(control.reference, control.seed, self._unmixed, is_control=True)

    def seed(self, seed: int) -> None:
        if self.generators:
            self.generators.seed(seed)
        self.context.reset(seed)

    def draft(self, row: Row, position: int, got: Any) -> Failure:
        """A record with all but the cause."""
        key = key_of(self.pipeline.dataset, row.reference, row.path or row.sample)
        return Failure(
            row.reference,
            key,
            self.task.epoch,
            row.seed,
            self.pipeline.step(position),
            len(self.pipeline.steps),
            diagnose.describe(got) if position else {},
            boxes=diagnose.boxes_in(row.given, self.pipeline.dataset) if row.given else [],
        )

    def leave_note(self, row: Row, position: int, got: Any) -> None:
        """On a sample's second try, say all that is known before each step, since a crash leaves no chance after."""
        self.progress.note(cloudpickle.dumps(self.draft(row, position, got)))  # the index may be of any class

    def failure(self, row: Row, position: int, history: diagnose.History, error: BaseException) -> Failure:
        if self.task.replay and self._in_caller and row.seed == self.task.seed:
            raise error  # for the debugger
        if not self._in_caller and diagnose.is_cuda_after_fork(error):
            raise WorkerError(
                'A worker that was forked from your process cannot use CUDA. Pass start_method="forkserver".\n'
                + diagnose.traceback_of(error)
            )
        if isinstance(error, DecodeError) and self._decode_position:  # it may surface long after its step
            position = min(position, self._decode_position)
        return diagnose.with_error(self.draft(row, position, history.get(position)), error, self.pipeline, history)

    def _attempt(self, reference: Any, seed: int, step_count: int, is_control: bool = False) -> Outcome:
        progress, seconds = self.progress, self.seconds
        chain, context = self._chains[step_count], self._control_context if is_control else self._contexts[step_count]
        row, position, suspect = Row(reference, seed, None), 0, seed in self.task.suspects
        history: diagnose.History = {}
        started = progress.begin(CONTROL if is_control else seed, 0)
        if self.generators:
            self.generators.seed(seed)
        try:
            if suspect:
                self.leave_note(row, 0, None)
            sample = self.pipeline.dataset[self.task.original(reference) if self.task.originals else reference]
            if self._all:
                if path := path_in(sample):
                    row.path, row.given = path, sample
                context.reset(seed)
                if self._mixes:
                    context.partner = partial(self._partner, row, history, itertools.count())
            for next_position, run in chain:
                if sample is None:
                    break
                now = monotonic()
                seconds[position] += now - started
                started, position = now, next_position
                got = history.setdefault(position, sample)
                if suspect:
                    self.leave_note(row, position, got)
                progress.step(position)
                sample = run(sample, context)
        except Skip:
            return None
        except NOT_THE_SAMPLES_FAULT:
            raise
        except BaseException as error:
            return self.failure(row, position, history, error)
        finally:
            seconds[position] += monotonic() - started

        if sample is None:
            hint = "return the sample; or to leave it out on purpose, raise runflat.Skip."
            draft = self.draft(row, position, history.get(position))
            return replace(draft, kind="none", message="it returned None", hint=hint)
        row.sample, row.dropped_boxes, row.is_dark = sample, context.dropped_boxes, context.is_dark
        if self._has_user_steps and may_hold_none(sample):
            end = self.pipeline.resample_position
            history[end] = sample
            row.none_makers = diagnose.none_makers(history, end)
        return row

    def _partner(self, row: Row, history: diagnose.History, draws: Iterator[int], prepare: Callable[[Any], Any]) -> Any:
        """Another sample, through the steps so far. One that fails is booked under its own index."""
        position, task = max(at for at in history if at <= self._all), self.task
        began, booked = monotonic(), self.seconds[position]
        # In a group of steps, a partner that is catching up may draw one of its own.
        drawer, got = self._catching_up.get(row.seed) or (row, history[position])
        for draw in itertools.islice(draws, MAX_DRAWS):
            reference, seed = partner_draw(task, row.seed, draw)
            outcome = None if identity(reference) in task.barred else self.run(reference, seed, position - 1)
            if isinstance(outcome, Row):
                self._catching_up[row.seed] = outcome, outcome.sample
                try:
                    if seed in task.suspects:
                        self.leave_note(outcome, position, outcome.sample)
                    self.progress.step(position)
                    partner = prepare(outcome.sample)
                    self.most_partners = max(self.most_partners, draw + 1)
                    break
                except Skip:
                    continue
                except NOT_THE_SAMPLES_FAULT:
                    raise
                except BaseException as error:
                    outcome = self.failure(outcome, position, {position: outcome.sample}, error)
                finally:
                    self._catching_up[row.seed] = None if drawer is row else (drawer, got)
            if outcome:
                self.bad_partners[seed] = outcome
        else:
            raise RuntimeError(f"No partner passed the earlier steps in {MAX_DRAWS} draws.")
        # Back to the sample itself: its blame, its clock, and draws that owe nothing to the partner's.
        if drawer.seed in task.suspects:
            self.leave_note(drawer, position, got)
        self.seconds[position] = booked - (self.progress.begin(drawer.seed, position) - began)
        if self.generators:
            self.generators.seed(derive(seed, seeds.AFTER_PARTNER))
        return partner


def partner_draw(task: Task, drawers_seed: int, draw: int) -> tuple[Any, int]:
    """A reference, and its seed."""
    seed = derive(derive(drawers_seed, seeds.PARTNERS), draw)
    return task.spares[seed % len(task.spares)], seed


def _drop_from_page_cache(path: str | None) -> None:
    if path and hasattr(os, "posix_fadvise") and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

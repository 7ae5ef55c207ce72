"""Sees a task through to a result after something has gone wrong, and blames only a sample that is shown to be bad.

When a worker dies on a sample:

    do samples that passed before still pass? ── no ──▶ wait out the outage, and run the task again
      │ yes
    does the sample pass alone, in a fresh worker? ── no, and the others still do ──▶ it is blamed
      │ yes
    run the task again in a fresh worker. If that dies in the same place, look for the earlier sample that is the cause
"""

import contextlib
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from runflat.errors import BatchError
from runflat.execution.pipeline import Pipeline
from runflat.execution.task import CONTROL, WHOLE_BATCH, Result, Task
from runflat.failures.diagnose import is_shortage
from runflat.failures.failure import Failure
from runflat.log import logger
from runflat.runtime.controls import Controls
from runflat.workers import Death, WorkerError

_HINTS = {
    "timeout": "if the sample is only slow, raise sample_timeout.",
    "SIGKILL": "the system kills a process this way when memory runs out.",
}
_MAX_UNEXPLAINED = 12  # lost workers in one task, with no outage and nobody to blame
Value = TypeVar("Value")


class Run(NamedTuple):
    task: Task
    fresh: bool  # in a worker that has run nothing else


Steps = Generator[Run, Result | Death, Value]  # yields what to run, and is sent the outcome


class _Interrupted(Exception):
    """An outage or another death came in between, so what the trials have shown counts for nothing."""


class Retry:
    """For one task. `run_now` runs another in a fresh worker, and waits for it."""

    def __init__(self, pipeline: Pipeline, task: Task, controls: Controls, run_now: Callable[[Task], Result | Death]):
        self._pipeline = pipeline
        self._task = task
        self._controls = controls
        self._run_now = run_now
        self._causes: defaultdict[int, list[str]] = defaultdict(list)  # of the deaths on each sample, by its seed
        self._cleared: Counter[int] = Counter()  # how often each has passed alone after one
        self._unexplained = 0

    def after_death(self, death: Death, outages_before: int) -> Steps[None]:
        """Ready the task for another try. `outages_before` is the count when the run that died was sent."""
        task, seed = self._task, death.status.item
        if task.turn:
            raise WorkerError(
                f"Worker {task.turn.worker} was lost ({death.cause}), and its place in its copy of the IterableDataset "
                "with it. To survive this, use a dataset with indices; or give runflat.DataLoader a stream of paths or "
                f"bytes, and do the risky work in transform=.\n{death.stack}"
            )
        with contextlib.suppress(_Interrupted):
            self._rule_out_an_outage(death, outages_before)
            if seed == WHOLE_BATCH:
                return self._note_batch_death(death)
            self._causes[seed].append(death.cause)
            task.suspects.add(seed)
            draft = self._draft(death)
            in_batch_step = len(self._pipeline.steps) < death.status.step <= self._pipeline.collate_position
            if task.replay or in_batch_step:  # there it has run alone already
                self._blame_if_shown(death)
            elif draft.index is not None:  # of a stand-in or partner, only a second death tells which it is
                yield from self._try_alone(draft, death)

    def has_spurious_shortage(self, result: Result) -> Steps[bool]:
        """Whether a sample that ran out of memory or descriptors passes alone: those before it had used them up."""
        for failure in result.failures:
            if is_shortage(failure) and failure.step.position <= len(self._pipeline.steps):
                alone = yield self._trial_run([failure.index], failure.seed)
                if alone.gave_up if isinstance(alone, Death) else not (alone.failures or alone.error):
                    self._note_unexplained(failure.brief)
                    return True
        return False

    def _rule_out_an_outage(self, death: Death, outages_before: int) -> None:
        if self._controls.wait_out(self._run_now, self._task) or self._controls.outages != outages_before:
            self._causes.clear()
            raise _Interrupted
        if death.gave_up or death.status.item == CONTROL:
            cause = death.stack if death.gave_up else death.cause
            logger.warning(
                "runflat: a worker could no longer load samples (%s), and was replaced. If this repeats, look for "
                "code that leaks memory or open files, or changes the directory.",
                cause,
            )
            self._note_unexplained(cause)
            raise _Interrupted

    def _try_alone(self, draft: Failure, death: Death) -> Steps[None]:
        if death.timed_out:  # now, since the batch and its records may be many timeouts away
            logger.warning("runflat: sample %s, %s: %s. Trying it once more.", draft.sample, draft.place, death.cause)
        while again := (yield from self._trial([draft.index], draft.seed)):
            if again.status.item != draft.seed:  # on a partner, whose turn comes when the task runs again
                self._task.suspects.add(again.status.item)
                return self._note_unexplained(again.cause)
            self._causes[draft.seed].append(again.cause)
            if self._blame_if_shown(again):
                return
        self._cleared[draft.seed] += 1
        self._note_unexplained(death.cause)
        if self._cleared[draft.seed] > 1:
            yield from self._look_before(draft)
        elif not death.timed_out:
            logger.warning("runflat: a worker died (%s) on sample %s, which passes alone.", death.cause, draft.sample)

    def _look_before(self, victim: Failure) -> Steps[None]:
        """Bisect the samples before the victim, for the latest without which it passes."""
        task = self._task
        place = victim.seed - task.seed
        earlier = task.references[:place] if 0 <= place < len(task.references) else task.references
        dies, passes = 0, len(earlier)
        while passes - dies > 1:
            middle = (dies + passes) // 2
            has_died = yield from self._trial([*earlier[middle:], victim.index], task.seed + middle)
            dies, passes = (middle, passes) if has_died else (dies, middle)
        if not earlier or not (death := (yield from self._trial([*earlier[dies:], victim.index], task.seed + dies))):
            return
        # As many samples without it must pass, or the cause is a leak that any would add to.
        if not (yield from self._trial([victim.index, *earlier[dies + 1 :], victim.index], task.seed + dies)):
            task.lost[task.seed + dies] = replace(
                self._draft(death),
                index=earlier[dies],
                key=self._pipeline.key_of(earlier[dies]),
                seed=task.seed + dies,
                inputs={},
                boxes=[],
                kind="timeout" if death.timed_out else "crash",
                message=f"it passes, but damages its worker, which fails on sample {victim.sample} ({death.cause})",
                traceback=f"{death.cause}\n{death.stack}".strip(),
            )
            self._unexplained = 0

    def _trial(self, references: list[Any], seed: int) -> Steps[Death | None]:
        outages = self._controls.outages
        if not isinstance(outcome := (yield self._trial_run(references, seed)), Death):
            return None
        self._rule_out_an_outage(outcome, outages)
        return outcome

    def _trial_run(self, references: list[Any], seed: int) -> Run:
        self._controls.give(trial := replace(self._task, references=references, seed=seed, is_trial=True))
        return Run(trial, fresh=True)

    def _blame_if_shown(self, death: Death) -> bool:
        """Twice by one cause, as once may be the machine's. A system that is short of memory kills more often."""
        causes = self._causes[death.status.item]
        same = causes.count(death.cause)
        if same < (3 if death.cause == "SIGKILL" else 2) and len(causes) < 4:
            return False
        times = {2: "twice", 3: "three times"}.get(same, "again")
        self._task.lost[death.status.item] = replace(
            self._draft(death),
            kind="timeout" if death.timed_out else "crash",
            message=f"{death.cause}, {times}" if death.timed_out else f"the worker died {times} with {death.cause}",
            traceback=f"{death.cause}\n{death.stack}".strip(),
            hint=_HINTS.get("timeout" if death.timed_out else death.cause),
        )
        self._task.batch_deaths = min(self._task.batch_deaths, 2)
        self._unexplained = 0
        return True

    def _note_batch_death(self, death: Death) -> None:
        task = self._task
        task.batch_deaths += 1
        task.isolate = task.batch_deaths >= 2
        if task.batch_deaths >= (8 if death.cause == "SIGKILL" else 4):
            step = self._pipeline.step(max(death.status.step, len(self._pipeline.steps) + 1))
            raise BatchError(
                f"{step.repr} ended its worker {task.batch_deaths} times ({death.cause}) on the batch of samples "
                f"{task.references}, and not because of some of them alone:\n{death.stack}"
            )

    def _note_unexplained(self, cause: str) -> None:
        self._unexplained += 1
        if self._unexplained >= _MAX_UNEXPLAINED + len(self._cleared):
            raise WorkerError(
                f"Even fresh workers keep failing ({cause}) on the batch of samples {self._task.references}, and no "
                "sample is the cause. Look for a leak of memory or open files, or lower batch_size."
            )

    def _draft(self, death: Death) -> Failure:
        """The worker's note; or if it died before leaving one, what is known here."""
        task, seed = self._task, death.status.item
        with contextlib.suppress(EOFError):
            draft: Failure = pickle.loads(death.status.note)
            if draft.seed == seed:
                return draft
        place = seed - task.seed
        index = task.references[place] if 0 <= place < len(task.references) else None
        return Failure(index, None, task.epoch, seed, self._pipeline.step(death.status.step), len(self._pipeline.steps))

"""What to do with a task whose worker died."""

import contextlib
import pickle
from dataclasses import replace

from runflat.errors import BatchError
from runflat.execution.pipeline import Pipeline
from runflat.execution.task import WHOLE_BATCH, Task
from runflat.failures.failure import Failure, Kind
from runflat.log import logger
from runflat.workers import Death, WorkerError

_HINTS = {
    "timeout": "if the sample is only slow, raise sample_timeout.",
    "SIGKILL": "the system kills a process this way when memory runs out.",
}


def note_death(pipeline: Pipeline, task: Task, death: Death, causes: list[str]) -> None:
    """Ready the task for another try. `causes` are those of all the deaths on this sample in this task.

    A sample is blamed on its second death, as the first may be the machine's. After a SIGKILL it gets a third try,
    since a system that is short of memory kills again and again.
    """
    if task.turn:
        raise WorkerError(
            f"Worker {task.turn.worker} was lost ({death.cause}), and its place in its copy of the IterableDataset "
            "with it. To survive this, use a dataset with indices; or give runflat.DataLoader a stream of paths or "
            f"bytes, and do the risky work in transform=.\n{death.stack}"
        )
    seed = death.status.item
    if seed == WHOLE_BATCH:
        task.batch_deaths += 1
        task.isolate = task.batch_deaths >= 2
        if task.batch_deaths >= (8 if death.cause == "SIGKILL" else 4):
            step = pipeline.step(max(death.status.step, len(pipeline.steps) + 1))
            raise BatchError(
                f"{step.repr} ended its worker {task.batch_deaths} times ({death.cause}) on the batch of samples "
                f"{task.references}, and not because of some of them alone:\n{death.stack}"
            )
    elif len(causes) < (3 if "SIGKILL" in causes else 2):
        task.suspects.add(seed)
        if death.timed_out:  # now, since the batch and its records may be many timeouts away
            draft = _draft(pipeline, task, death)
            logger.warning("runflat: sample %s, %s: %s. Trying it once more.", draft.sample, draft.place, death.cause)
    else:
        kind: Kind = "timeout" if death.timed_out else "crash"
        times = "twice" if len(causes) == 2 or causes.count(death.cause) == 2 else "three times"
        task.lost[seed] = replace(
            _draft(pipeline, task, death),
            kind=kind,
            message=f"{death.cause}, {times}" if death.timed_out else f"the worker died {times} with {death.cause}",
            traceback=f"{death.cause}\n{death.stack}".strip(),
            hint=_HINTS.get(kind) or _HINTS.get(death.cause),
        )
        task.batch_deaths = min(task.batch_deaths, 2)


def _draft(pipeline: Pipeline, task: Task, death: Death) -> Failure:
    """The worker's note; or if it died before leaving one, what is known here."""
    seed = death.status.item
    with contextlib.suppress(EOFError):
        draft: Failure = pickle.loads(death.status.note)
        if draft.seed == seed:
            return draft
    place = seed - task.seed
    index = task.references[place] if 0 <= place < len(task.references) else None
    return Failure(index, None, task.epoch, seed, pipeline.step(death.status.step), len(pipeline.steps))

"""What to do with a task whose worker died."""

import contextlib
import pickle
from dataclasses import replace

from runflat.errors import BatchError
from runflat.execution.job import WHOLE_BATCH, Job, Task
from runflat.failures.failure import Failure
from runflat.log import logger
from runflat.workers import Death, WorkerError

_HINTS = {
    "timeout": "if the sample is only slow, raise sample_timeout.",
    "SIGKILL": "the system kills a process this way when memory runs out.",
}


def note_death(job: Job, task: Task, death: Death, causes: list[str]) -> None:
    """Ready the task for another try. `causes` are those of all the deaths on this sample in this task.

    A sample is blamed on its second death, as the first may be the machine's. After a SIGKILL it gets a third try,
    since a system that is short of memory kills again and again.
    """
    if task.worker is not None:
        raise WorkerError(
            f"Worker {task.worker} was lost ({death.cause}), and its place in its copy of the IterableDataset with "
            "it. To survive this, use a dataset with indices; or give runflat.DataLoader a stream of paths or bytes, "
            f"and do the risky work in transform=.\n{death.stack}"
        )
    seed = death.status.item
    if seed == WHOLE_BATCH:
        task.batch_deaths += 1
        task.probe = task.batch_deaths >= 2
        if task.batch_deaths >= (8 if death.cause == "SIGKILL" else 4):
            raise BatchError(
                f"{job.step(max(death.status.step, len(job.steps) + 1)).repr} ended its worker {task.batch_deaths} "
                f"times ({death.cause}) on the batch of samples {task.references}, and not because of some of them "
                f"alone:\n{death.stack}"
            )
    elif len(causes) < (3 if "SIGKILL" in causes else 2):
        task.suspects.add(seed)
        if death.timed_out:  # now, since the batch and its records may be many timeouts away
            draft = _draft(job, task, death)
            logger.warning("runflat: sample %s, %s: %s. Trying it once more.", draft.sample, draft.place, death.cause)
    else:
        kind = "timeout" if death.timed_out else "crash"
        times = "twice" if len(causes) == 2 or causes.count(death.cause) == 2 else "three times"
        task.lost[seed] = replace(
            _draft(job, task, death),
            kind=kind,
            message=f"{death.cause}, {times}" if death.timed_out else f"the worker died {times} with {death.cause}",
            traceback=f"{death.cause}\n{death.stack}".strip(),
            hint=_HINTS.get(kind) or _HINTS.get(death.cause),
        )
        task.batch_deaths = min(task.batch_deaths, 2)


def _draft(job: Job, task: Task, death: Death) -> Failure:
    """The worker's note; or if it died before leaving one, what is known here."""
    seed = death.status.item
    with contextlib.suppress(EOFError):
        draft: Failure = pickle.loads(death.status.note)
        if draft.seed == seed:
            return draft
    place = seed - task.seed
    index = task.references[place] if 0 <= place < len(task.references) else None
    return Failure(index, None, task.epoch, seed, job.step(death.status.step), len(job.steps))

"""Tells a bad sample from an outage, by running samples that have passed before."""

from collections.abc import Callable, Hashable
from time import monotonic, sleep

from runflat.dataset import key_of
from runflat.errors import Outage
from runflat.execution.pipeline import Pipeline
from runflat.execution.task import Control, Result, Task
from runflat.failures.failure import identity
from runflat.log import logger
from runflat.workers import Death

_KEPT = 3  # more than one, since a single file may have been deleted
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0


class Controls:
    """Those of one pass. It starts with the last pass's, if they still stand for the same files and steps."""

    def __init__(self, pipeline: Pipeline, timeout: float, earlier: "Controls | None" = None) -> None:
        self.parts = [part for name, part in pipeline.parts().items() if name.startswith(("dataset", "transform"))]
        self.known: list[tuple[Control, str | None]] = []  # each with its key. The one to try first comes first
        self.are_wanted = False  # by tasks, which get none until a failure has called for them
        self.outages = 0
        self.outage_seconds = 0.0
        self._dataset = pipeline.dataset  # not the pipeline, which would keep its cache after close()
        self._step_count = len(pipeline.steps)
        self._timeout = timeout
        self._batches = 0
        if earlier and list(map(id, earlier.parts)) == list(map(id, self.parts)):
            self.known = [
                (each._replace(is_recent=False), key) for each, key in earlier.known if key == self._key(each)
            ]
            self.are_wanted = earlier.are_wanted

    def learn(self, task: Task, result: Result) -> None:
        """From batches 1, 2, 4, 8 and so on, which costs next to nothing and spreads them over the data."""
        if not result.indices or task.turn:
            return
        self._batches += 1
        if self._batches & (self._batches - 1):
            return
        # The code works in this pass, so the older ones count in full too.
        self.known = [(each._replace(is_recent=True), key) for each, key in self.known]
        new: set[Hashable] = {identity(index) for index in result.indices}
        new -= {identity(each.reference) for each, _ in self.known}
        for seed, reference in enumerate(task.references, task.seed):
            if identity(reference) in new:
                new.remove(identity(reference))
                item = task.items[reference] if task.items else None
                control = Control(task.original(reference), seed, task.epoch, item)
                self.known = [(control, self._key(control)), *self.known][:_KEPT]
                if len(self.known) == _KEPT:
                    return

    def give(self, task: Task) -> None:
        task.controls = [control for control, _ in self.known]
        if task.items is not None:
            # Below 0, where no item of the stream is.
            task.controls = [each._replace(reference=-number) for number, each in enumerate(task.controls, 1)]
            task.items = task.items | {each.reference: each.item for each in task.controls if each.item}

    def wait_out(self, run: Callable[[Task], Result | Death], like: Task) -> bool:
        """Returns whether there was an outage, once it is over. `run` runs a task in a fresh worker."""
        started, pause = monotonic(), _FIRST_PAUSE
        if not (cause := self._failure(run, like)):
            return False
        self.outages += 1
        logger.warning("runflat: an outage: samples that passed before now fail (%s). Waiting for it to end.", cause)
        try:
            while cause:
                if (left := started + self._timeout - monotonic()) <= 0:
                    raise Outage(
                        f"Samples that passed before have failed for {self._timeout:g} s ({cause}). No sample is "
                        "blamed. Mend the storage and resume from state_dict(), or raise outage_timeout."
                    )
                sleep(min(pause, left))
                pause, cause = min(1.5 * pause, _LONGEST_PAUSE), self._failure(run, like)
        finally:
            self.outage_seconds += monotonic() - started
        logger.warning("runflat: the outage is over, after %.1f s.", monotonic() - started)
        return True

    def _failure(self, run: Callable[[Task], Result | Death], like: Task) -> str | None:
        if not self.known:  # nothing has ever passed, which is a wrong path and no outage
            return None
        self.give(task := Task(like.epoch, 0, [], items=None if like.items is None else {}, is_trial=True))
        task.bucket_size = like.bucket_size
        if not isinstance(death := run(task), Death):
            return None
        if death.gave_up:
            return death.stack
        self.known = [*self.known[1:], self.known[0]]  # the others were not reached
        # A crash may be the code's: if the sample passed only before this pass began, or never alone in a batch step.
        is_proven = task.controls[0].is_recent and death.status.step <= self._step_count
        return death.cause if death.timed_out or death.cause == "SIGBUS" or is_proven else None

    def _key(self, control: Control) -> str | None:
        return None if control.item else key_of(self._dataset, control.reference, None)

"""From one epoch's planned batches to the tasks that workers get."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from runflat import seeds
from runflat.config import Config
from runflat.execution.job import Job
from runflat.execution.task import Task
from runflat.failures.failure import Failure
from runflat.sampling.items import digest
from runflat.sampling.plan import Plan, PlannedBatch

_SAMPLES_AHEAD, _MAX_BATCHES_AHEAD = 192, 32  # for each worker, where reads are slow
FindSpares = Callable[[], Sequence[Any]]
Ahead = list[tuple[int, list[Any]]]


def batches_ahead(task: Task) -> int:
    return min(-(-_SAMPLES_AHEAD // max(len(task.references), 1)), _MAX_BATCHES_AHEAD)


class Tasks:
    def __init__(self, config: Config, job: Job, plan: Plan, workers: int, epoch: int, seed: int, step: int) -> None:
        """`seed` is the epoch's, and `step` the first that is needed."""
        self.feed = plan.feed(seeds.derive(seed, seeds.SHUFFLE), epoch, step, workers)
        self._config, self._workers, self._epoch, self._seed = config, workers, epoch, seed
        self._draws_others, self._mixes = job.draws_others, job.mixes
        self._prefers_workers = config.prefers_workers or (config.persistent_workers and config.ordered)
        self.bar({})

    def bar(self, bars: dict[Hashable, Failure]) -> None:
        self.bars, self._barred = bars, frozenset(bars)

    def task(self, planned: PlannedBatch, *, needs_spares: bool = False) -> tuple[Task, FindSpares | None]:
        """The task, and if it comes without its spares, what gives them."""
        spares, find_spares = planned.spares if self._draws_others else (), None
        if callable(spares):  # which reads the sampler ahead, so only once something has needed them
            spares, find_spares = (spares(), None) if self._mixes or self._barred or needs_spares else ((), spares)
        task = Task(self._epoch, self._seed + planned.slot, planned.references, spares, self._barred)
        task.step, task.turn, task.originals = planned.step, planned.turn, planned.originals
        task.bucket_size, task.last_spares = planned.bucket_size, planned.last_spares
        task.spares_on_request = find_spares is not None
        # With a batch sampler the size is 1 too, and a lone sample may be of a rare bucket.
        task.judges_alone = self._config.batch_size > 1 and (
            self._config.judges_last_sample or len(task.references) > 1
        )
        if planned.items:
            task.items = {number: planned.items[number] for number in spares or planned.references}
            # An item is barred by its content, and the task knows it by its number.
            named = {number: digest(item) for number, item in task.items.items()} if self._barred else {}
            bars = {number: self.bars[name] for number, name in named.items() if name in self._barred}
            self.bars.update(bars.items())
            task.barred = frozenset(bars)
        return task, find_spares

    def worker_for(self, task: Task, *, reads_ahead: bool) -> int | None:
        return task.step % self._workers if self._workers and (self._prefers_workers or reads_ahead) else None

    def ahead_of(self, task: Task, of_next_epoch: Callable[[int, int], Ahead]) -> Ahead:
        """The next batches of the worker that gets this one."""
        coming = self.coming(task.step, count := batches_ahead(task))
        return coming + of_next_epoch(task.step, count - len(coming)) if len(coming) < count else coming

    def coming(self, step: int, count: int) -> Ahead:
        """The seeds and references of this epoch's next batches, for the worker that gets `step` in any epoch."""
        workers = max(self._workers, 1)
        own = (each for each in self.feed.peek(count * workers) if (each.step - step) % workers == 0)
        return [(self._seed + each.slot, each.references) for each in own if not each.dropped]

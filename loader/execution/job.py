"""What workers are sent once for each pass, and what they are sent for each batch."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from runflat.cache import Storage
from runflat.collation.collate import Collator
from runflat.failures.failure import Failure, Step
from runflat.sampling.items import Items
from runflat.transforms import Transform
from runflat.workers import Segment
from runflat.workers.protocol import Handler

WHOLE_BATCH = -1  # what a worker says it is on, in place of a sample's seed


@dataclass(frozen=True)
class Job:
    dataset: Any
    steps: list[Transform]
    batch_steps: list[Transform]
    collate_fn: Callable[[list[Any]], Any] | None
    ragged: tuple[Hashable, ...]
    fill_gaps: bool
    worker_init_fn: Callable[[int], object] | None
    clean_files: Segment | None
    ragged_objects: bool = True  # whether boxes, labels and so on stay lists
    equal_steps: bool = False  # an empty batch gets one stand-in
    cache: Storage | None = None
    collator: type[Collator] = Collator

    def start(self, worker: int | None) -> Handler:
        from runflat.execution.task_runner import TaskRunner  # which imports this module

        if self.worker_init_fn and worker is not None:
            self.worker_init_fn(worker)
        return TaskRunner(self, in_caller=worker is None)

    def parts(self) -> dict[str, Any]:
        parts = {"dataset": self.dataset, "collate_fn": self.collate_fn, "worker_init_fn": self.worker_init_fn}
        for name, steps in (("transform", self.steps), ("batch_transform", self.batch_steps)):
            parts |= {f"{name}[{position}]": getattr(step, "function", step) for position, step in enumerate(steps)}
        return parts

    @property
    def draws_others(self) -> bool:
        """Whether a task may need samples besides its own, as stand-ins or as partners."""
        return self.fill_gaps or self.equal_steps or self.mixes

    @property
    def mixes(self) -> bool:
        return any(part.draws_partners for step in self.steps for part in step.parts)

    @property
    def collate_position(self) -> int:
        return len(self.steps) + len(self.batch_steps) + 1

    @property
    def resample_position(self) -> int:
        """Where the crops, resizes and flips that were put off are booked."""
        return self.collate_position + 1

    def step_names(self) -> list[str]:
        return ["dataset", *(step.name for step in self.steps + self.batch_steps), "collate", "resample"]

    def stat_names(self) -> list[str]:
        """Numbered, since a step may occur twice."""
        return [f"{at} {name}" if 0 < at < self.collate_position else name for at, name in enumerate(self.step_names())]

    def step(self, position: int) -> Step:
        steps = self.steps + self.batch_steps
        return Step(position, repr(steps[position - 1]) if 0 < position <= len(steps) else self.step_names()[position])


@dataclass
class Task:
    """One batch. A sample goes by its seed, which is the task's plus its place in the batch."""

    epoch: int
    seed: int
    references: list[Any]
    spares: Sequence[Any] = ()  # what stand-ins and partners are drawn from
    barred: frozenset[Hashable] = frozenset()
    replay: Failure | None = None
    items: Items | None = None  # from a stream
    first_count: int | None = None  # how many of the stream's first items are among them
    step: int = 0
    worker: int | None = None  # if it needs what only that worker has
    # What earlier tries of this task have shown:
    suspects: set[int] = field(default_factory=set)  # a worker died on each of these once
    lost: dict[int, Failure] = field(default_factory=dict)  # and on these twice
    batch_deaths: int = 0
    probe: bool = False  # run the batch steps on each sample alone first


@dataclass
class Result:
    batch: Any = None
    indices: list[Any] = field(default_factory=list)
    stand_ins: list[bool] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)  # of planned samples
    other_failures: list[Failure] = field(default_factory=list)  # of stand-ins and partners
    barred: list[Hashable] = field(default_factory=list)
    filtered: int = 0
    dropped_boxes: int = 0
    cache_hits: int = 0
    seconds: list[float] = field(default_factory=list)  # by step position
    error: Exception | None = None  # for the loader to raise

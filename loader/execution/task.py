"""What a worker is sent for each batch, and what it sends back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runflat.failures.failure import Failure
from runflat.sampling.items import Items
from runflat.sampling.plan import Turn

WHOLE_BATCH = -1  # what a worker says it is on, in place of a sample's seed
CONTROL = -2


class Control(NamedTuple):
    """A sample that has passed, and how."""

    reference: Any
    seed: int
    epoch: int
    item: bytes | None  # of a stream
    is_recent: bool = True  # whether that was in this pass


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
    bucket_size: tuple[int, int] | None = None  # the height and width, under Buckets with sizes
    last_spares: Sequence[Any] = ()  # in place of the spares, if the batch cannot be made with those
    judges_alone: bool = False  # whether a sample that is left alone must have the usual form
    is_trial: bool = False  # only run the samples, to see whether they pass
    is_in_fresh_worker: bool = False
    controls: Sequence[Control] = ()
    spares_on_request: bool = False
    ahead: Sequence[tuple[int, list[Any]]] = ()  # the seed and references of the worker's coming tasks
    originals: dict[Any, Any] | None = None  # what the dataset is given for a reference, if not that itself
    turn: Turn | None = None  # if a worker is to read the samples from its own iterator
    unread: int = 0  # that iterator had no item for so many references
    dropped: int = 0  # and so many items were too few for a batch
    # What earlier tries of this task have shown:
    suspects: set[int] = field(default_factory=set)  # a worker died on each of these once
    lost: dict[int, Failure] = field(default_factory=dict)  # and on these twice
    batch_deaths: int = 0
    isolate: bool = False  # run the batch steps on each sample alone first

    def original(self, reference: Any) -> Any:
        return self.originals.get(reference, reference) if self.originals and type(reference) is int else reference


@dataclass
class Result:
    batch: Any = None
    indices: list[Any] = field(default_factory=list)
    stand_ins: list[bool] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)  # of planned samples
    other_failures: list[Failure] = field(default_factory=list)  # of stand-ins and partners
    barred: list[Hashable] = field(default_factory=list)
    filtered: int = 0
    unread: int = 0
    dropped: int = 0
    dropped_boxes: int = 0
    cache_hits: int = 0
    reads_ahead: bool = False  # whether the worker has found reads slow
    are_dark: Sequence[bool] = ()  # for each 16-bit or float image
    seconds: list[float] = field(default_factory=list)  # by step position
    error: Exception | None = None  # for the loader to raise
    cause: Exception | None = None  # of that, since pickling drops it

"""What the epoch loop needs to know of any kind of data: `indexed`, `stream` or `worker_iterators`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from runflat.sampling.feed import Feed
from runflat.sampling.items import Items
from runflat.sampling.sampler_reader import SamplerDraws
from runflat.sampling.sharding import Shard

Spares = Sequence[Any] | Callable[[], Sequence[Any]]


class Turn(NamedTuple):
    """A request to one worker for the next batch of its own iterator."""

    worker: int
    pass_number: int
    number: int  # how many turns this worker has had in the pass


class PlannedBatch(NamedTuple):
    """One rank's part of one step. A step is one global batch."""

    step: int
    slot: int  # of its first sample, in the order that all ranks share
    references: list[Any]
    spares: Spares  # what stand-ins and partners are drawn from
    dropped: bool = False
    items: Items | None = None  # for a stream, what the references and spares refer to
    held: Items | None = None  # and the items that a one-time iterator keeps until this step is delivered
    recent: list[Any] | None = None  # and a few of the latest, the same on all ranks
    turn: Turn | None = None
    originals: dict[Any, Any] | None = None  # what the dataset is given for a reference, if not that itself
    bucket_size: tuple[int, int] | None = None
    last_spares: Sequence[Any] = ()  # for a rank that must take the step, if every sample of its bucket fails

    @property
    def known_by(self) -> list[Any]:
        return self.recent or self.references


@dataclass
class Plan(ABC):
    """Which samples one pass takes, in what order and batches."""

    batch_size: int
    drop_last: bool
    shard: Shard  # the part of each step that the loader takes for itself

    resumes_midway = True
    advances_epoch = True  # whether a finished pass moves the samplers on to the next epoch
    sampler_draws = cast(SamplerDraws | None, None)  # once it is open
    resumed_order = ""  # the words for it in the state that was loaded
    ranks_read_alike = False  # whether a step is known by the same samples on every rank

    @abstractmethod
    def __len__(self) -> int:
        """The steps. Raises TypeError if only running the pass can tell."""

    @abstractmethod
    def feed(self, seed: int, epoch: int, first_step: int, workers: int) -> Feed[PlannedBatch]:
        """Start the pass. Steps before `first_step` may be left out."""

    @abstractmethod
    def has_samples(self) -> bool:
        """Asked at the end of the pass."""

    @abstractmethod
    def order(self) -> tuple[str, int | None, list[str] | None]:
        """What a checkpoint must agree with: the order in words, the dataset's length, and some of its keys."""

    def dataset_checksum(self) -> int | None:
        """Of the samples' names, which a checkpoint must agree with too."""
        return None

    def check(self) -> None:  # noqa: B027
        """Refuse a pass that cannot work."""

    def spares_for(self, index: Any) -> Sequence[Any]:
        """To replay a sample whose batch is not known."""
        return ()

    def bucket_size_for(self, index: Any) -> tuple[int, int] | None:
        return None

    def open(self, draws: SamplerDraws | None, seed: int | None) -> None:  # noqa: B027
        """Before the feed: with the `draws` of a pass that is resumed, and a `seed` if the user gave the loader one."""

    def dataset_state(self) -> Any:
        """For a dataset that keeps its own place."""
        return None

    def load_dataset_state(self, state: Any) -> None:  # noqa: B027
        """From a checkpoint."""

    def sample_count(self) -> int | None:
        """This rank's, if it is known beforehand."""
        return None

    def samplers(self) -> list[Any]:
        """The user's objects that decide the order, and so may have a `set_epoch`. The outermost comes first."""
        return []

    @property
    def place(self) -> Shard:
        """Among the ranks, whoever does the sharding."""
        return self.shard

    @property
    def draws_rank(self) -> int:
        """What tells this rank's random draws from the others', where its slots do not."""
        return 0

    @property
    def equal_steps(self) -> bool:
        """Whether other ranks wait for each of this one's steps, so that no batch may go missing."""
        return self.place.world_size > 1

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.place.world_size

    @property
    def first_items(self) -> Items:
        """Samples to compare a batch with, if workers cannot fetch them."""
        return {}

    # The epoch loop reports what becomes of each batch.

    def taken(self, batch: PlannedBatch) -> None:  # noqa: B027
        """It has left the feed."""

    def finished(self, batch: PlannedBatch, unread: int) -> None:  # noqa: B027
        """A worker has made it, and found no sample for `unread` of its references."""

    def settled(self, batch: PlannedBatch) -> None:  # noqa: B027
        """It is accounted for."""

    def unsettled(self, batch: PlannedBatch) -> None:  # noqa: B027
        """Ctrl-C kept it from the training loop after all."""


def step_count(samples: int, step_size: int, drop_last: bool) -> int:
    return samples // step_size if drop_last else -(-samples // step_size)

"""The plan for an IterableDataset: each worker reads a copy of its own, and they take turns to give a batch."""

import itertools
from collections import deque
from typing import Any

from runflat.sampling.feed import Feed
from runflat.sampling.plan import Plan, PlannedBatch, Turn
from runflat.sampling.sharding import Shard

_passes = itertools.count()


class WorkerPlan(Plan):
    """A sample's index is its place in the order of turns."""

    advances_epoch = False
    is_exhausted = False  # whether a short last batch has taken the dataset to its end, and so out of this epoch

    def __init__(self, batch_size: int, drop_last: bool, dataset: Any, workers: int, prefetch: int | None) -> None:
        super().__init__(batch_size, drop_last, Shard())
        # Only the dataset knows its place, and only with no workers is that the training loop's.
        self.resumes_midway = not workers and hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")
        self._dataset = dataset
        self._prefetch = prefetch
        self._due: deque[Turn] = deque()
        self._has_samples = False

    def __len__(self) -> int:
        raise TypeError("Only the iterators can tell how many batches they give.")

    def samplers(self) -> list[Any]:
        return [self._dataset]

    def dataset_state(self) -> Any:
        return self._dataset.state_dict()

    def load_dataset_state(self, state: Any) -> None:
        if state is not None:
            self._dataset.load_state_dict(state)

    def feed(self, seed: int, epoch: int, first_step: int, workers: int) -> Feed[PlannedBatch]:
        self._copies, pass_number = workers or 1, next(_passes)
        self._first_step, self._steps = first_step, itertools.count(first_step)
        self._turns_ahead = -(-(self._prefetch or 2 * workers) // workers) if workers else 1
        turns = itertools.product(range(self._turns_ahead), range(self._copies))
        self._due.extend(Turn(worker, pass_number, number) for number, worker in turns)
        return Feed(self)

    def __iter__(self) -> "WorkerPlan":
        return self

    def __next__(self) -> PlannedBatch:
        """Not a generator, since it goes on after a StopIteration once another turn is due."""
        if not self._due:
            raise StopIteration
        turn = self._due.popleft()
        slot = (self._first_step + turn.number * self._copies + turn.worker) * self.batch_size
        return PlannedBatch(next(self._steps), slot, list(range(slot, slot + self.batch_size)), (), turn=turn)

    def finished(self, batch: PlannedBatch, unread: int) -> None:
        self.is_exhausted = self.resumes_midway and unread > 0
        self._has_samples |= unread < self.batch_size
        if batch.turn and not unread:
            self._due.append(batch.turn._replace(number=batch.turn.number + self._turns_ahead))

    def has_samples(self) -> bool:
        return self._has_samples

    def order(self) -> tuple[str, int, None]:
        return "in turn", 0, None

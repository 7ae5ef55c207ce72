"""Where a task's samples come from: the dataset, the task itself, or the worker's own iterator."""

import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from runflat.dataset import Dataset
from runflat.errors import FirstItemsNeeded
from runflat.execution.sample_runner import SampleRunner
from runflat.execution.task import WHOLE_BATCH, Task
from runflat.sampling.items import Items
from runflat.workers import Progress, WorkerError


class Fetcher:
    """Samples are looked up in `dataset` one at a time. A subclass gets them ready for each task."""

    draws_between_tasks = False  # if so, seeding the steps must leave the generators as they were

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def read(self, task: Task, progress: Progress) -> None:
        """Once for each task, with no seed set. It may take references off the task."""

    def prefetch(self, runner: SampleRunner) -> None:
        """Once for each task, where seeds may be set."""

    def clear(self) -> None:
        """After each task."""


class ItemFetcher(Fetcher):
    """For a stream, whose items come with the task."""

    def __init__(self, dataset: None) -> None:
        super().__init__(self)
        self._items: Items = {}
        self._first_count: int | None = None

    def read(self, task: Task, progress: Progress) -> None:
        self._items, self._first_count = task.items or {}, task.first_count

    def __getitem__(self, number: int) -> Any:
        return pickle.loads(self._items[number])

    def __len__(self) -> int:
        """Asked only in order to judge by the first samples, which are sent only then."""
        if self._first_count is None:
            raise FirstItemsNeeded
        return self._first_count


class IteratorFetcher(Fetcher):
    """For an IterableDataset. The items of a turn go by their indices, and also by their places from 0."""

    draws_between_tasks = True

    def __init__(self, iterable: Iterable[Any], drop_last: bool) -> None:
        self.dataset = self._batch = _Turn()
        self._iterable = iterable
        self._drop_last = drop_last
        self._iterator: Iterator[Any] = iter(())
        self._next_turn = -1, -1

    def read(self, task: Task, progress: Progress) -> None:
        assert task.turn
        worker, pass_number, number = task.turn
        if number and (pass_number, number) != self._next_turn:
            raise WorkerError(
                f"Worker {worker} lost its place in the IterableDataset: it died, its batch could not be "
                "unpickled, or another pass over this loader began. Start a new pass, and run one at a time."
            )
        self._next_turn = pass_number, number + 1
        size, items = len(task.references), []
        progress.begin(WHOLE_BATCH, 0)
        if not number:
            self._iterator = iter(self._iterable)
        for item in itertools.islice(self._iterator, size):
            items.append(item)
            progress.begin(WHOLE_BATCH, 0)  # each item has the whole timeout
        task.unread = size - len(items)
        if task.unread:
            self._iterator = iter(())
            if self._drop_last:
                task.dropped, items = len(items), []
        self._batch.items, self._batch.size = items, size
        task.references = task.spares = task.references[: len(items)]

    def clear(self) -> None:
        self._batch.items = []


class _Turn:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self.size = 1

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        return self.items[index % self.size]

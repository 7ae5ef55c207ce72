"""Datasets with `__getitems__`: one call for the batch, and one for each sample if that goes wrong."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sized
from dataclasses import replace
from time import monotonic
from typing import Any

from torch.utils.data import StackDataset, Subset

from runflat.errors import BatchError
from runflat.execution.job import WHOLE_BATCH, Job, Task
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT
from runflat.execution.seeding import derive
from runflat.execution.task_runner import TaskRunner
from runflat.failures.failure import identity
from runflat.workers import Outbox


def fetches_batches(dataset: Any) -> bool:
    """Not if `__getitems__` is only torch's loop over single samples, which are better with a seed each."""
    method = getattr(type(dataset), "__getitems__", None)
    if method is Subset.__getitems__:
        return fetches_batches(dataset.dataset)
    if method is StackDataset.__getitems__:
        parts = dataset.datasets
        return any(map(fetches_batches, parts.values() if isinstance(parts, dict) else parts))
    return callable(getattr(dataset, "__getitems__", None))


class _Fetched:
    """The dataset, with the samples of one batch at hand. Each is given once, since steps may change it."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._at_hand: defaultdict[Hashable, list[Any]] = defaultdict(list)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        at_hand = self._at_hand.get(identity(index))
        return at_hand.pop(0) if at_hand else self._dataset.__getitems__([index])[0]


class BatchedRunner(TaskRunner):
    def __init__(self, job: Job, *, in_caller: bool) -> None:
        self._fetched = _Fetched(job.dataset)
        super().__init__(replace(job, dataset=self._fetched), in_caller=in_caller)

    def _assemble(self, task: Task, outbox: Outbox) -> None:
        try:
            if not task.batch_deaths:  # or this call may be what ended the last worker
                self._fetch(task)
            super()._assemble(task, outbox)
        finally:
            self._fetched._at_hand.clear()

    def _fetch(self, task: Task) -> None:
        if not (indices := [index for index in task.references if identity(index) not in task.barred]):
            return
        started = self._samples.progress.begin(WHOLE_BATCH, 0)
        self._samples.seed(derive(task.seed, -5))
        try:
            samples = self._fetched._dataset.__getitems__(list(indices))
        except NOT_THE_SAMPLES_FAULT:
            raise
        except BaseException:  # the sample at fault will raise it again, alone
            return
        finally:
            self._samples.seconds[0] += monotonic() - started
        # A collate_fn may expect a ready-made batch, and would silently get its rows.
        has_rows = isinstance(samples, list if self._job.collate_fn else Sized) and not isinstance(samples, Mapping)
        if not has_rows or len(samples) != len(indices):
            raise BatchError(
                f"__getitems__ must return a list with a sample for each of its {len(indices)} indices, and this "
                f"{type(samples).__name__} is not one. To fetch ready-made batches, do so in __getitem__, and pass "
                "batch_size=None with sampler=BatchSampler(...)."
            )
        for index, sample in zip(indices, samples, strict=True):
            self._fetched._at_hand[identity(index)].append(sample)

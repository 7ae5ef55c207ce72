"""Datasets with `__getitems__`: one call for the batch, and if that goes wrong, one more without the bad samples."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sized
from time import monotonic
from typing import Any

from torch.utils.data import StackDataset, Subset

from runflat import seeds
from runflat.errors import BatchError
from runflat.execution.fetchers import Fetcher
from runflat.execution.sample_runner import NOT_THE_SAMPLES_FAULT, Row, SampleRunner
from runflat.execution.task import WHOLE_BATCH
from runflat.failures.failure import identity

_MAX_DEATHS = 2  # on the whole batch. After more, its samples are only fetched one by one


def fetches_batches(dataset: Any) -> bool:
    """Not if `__getitems__` is only torch's loop over single samples, which are better with a seed each."""
    method = getattr(type(dataset), "__getitems__", None)
    if method is Subset.__getitems__:
        return fetches_batches(dataset.dataset)
    if method is StackDataset.__getitems__:
        parts = dataset.datasets
        return any(map(fetches_batches, parts.values() if isinstance(parts, dict) else parts))
    return callable(getattr(dataset, "__getitems__", None))


class _Prefetched:
    """The dataset, with the samples of one batch at hand. Each is given once, since steps may change it."""

    def __init__(self, dataset: Any, at_hand: dict[Hashable, list[Any]]) -> None:
        self._dataset = dataset
        self.wrapped = [dataset]
        self._at_hand = at_hand

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: object) -> Any:
        at_hand = self._at_hand.get(identity(index))
        return at_hand.pop(0) if at_hand else self._dataset.__getitems__([index])[0]


class BatchFetcher(Fetcher):
    def __init__(self, dataset: Any) -> None:
        self._fetch = dataset.__getitems__
        self._at_hand: defaultdict[Hashable, list[Any]] = defaultdict(list)
        super().__init__(_Prefetched(dataset, self._at_hand))

    def clear(self) -> None:
        self._at_hand.clear()

    def prefetch(self, runner: SampleRunner) -> None:
        task = runner.task
        self.clear()
        wanted = {
            seed: each for seed, each in enumerate(task.references, task.seed) if identity(each) not in task.barred
        }
        # After a death, this call may be what ended the last worker.
        if (
            not task.batch_deaths and self._fetch_all(runner, list(wanted.values()))
        ) or task.batch_deaths > _MAX_DEATHS:
            return
        # The good ones are fetched together after all, since the dataset may pad them to one length.
        self._fetch_all(runner, [each for seed, each in wanted.items() if isinstance(runner.run(each, seed, 0), Row)])

    def _fetch_all(self, runner: SampleRunner, references: list[Any]) -> bool:
        """Returns whether they are at hand."""
        task = runner.task
        if not (indices := list(map(task.original, references))):
            return True
        started = runner.progress.begin(WHOLE_BATCH, 0)
        runner.seed(seeds.derive(task.seed, seeds.BATCH_FETCH))
        try:
            samples = self._fetch(list(indices))
        except NOT_THE_SAMPLES_FAULT:
            raise
        except BaseException:  # the sample at fault will raise it again, alone
            return False
        finally:
            runner.seconds[0] += monotonic() - started
        # A collate_fn may expect a ready-made batch, and would silently get its rows.
        has_rows = isinstance(samples, list if runner.pipeline.collate_fn else Sized) and not isinstance(
            samples, Mapping
        )
        if not has_rows or len(samples) != len(indices):
            raise BatchError(
                f"__getitems__ must return a list with a sample for each of its {len(indices)} indices, and this "
                f"{type(samples).__name__} is not one. To fetch ready-made batches, do so in __getitem__, and pass "
                "batch_size=None with sampler=BatchSampler(...)."
            )
        for index, sample in zip(indices, samples, strict=True):
            self._at_hand[identity(index)].append(sample)
        return True

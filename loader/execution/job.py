"""What workers are sent once for each pass."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from runflat.execution.fetchers import Fetcher
from runflat.execution.pipeline import Pipeline
from runflat.execution.task_runner import TaskRunner
from runflat.transforms import kernels
from runflat.workers.job import Handler

# At Python's 700, the collector goes through a batch's rows again and again, though built-in steps make no cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@dataclass(frozen=True, kw_only=True)
class Job(Pipeline):
    fetcher: Callable[[Any], Fetcher]  # called with the dataset, in each worker

    def start(self, worker: int | None) -> Handler:
        if worker is not None:
            kernels.load_all(self.kernel_names())
            if self.is_built_in:
                gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            self._prepare_worker(worker)
        fetcher = self.fetcher(self.dataset)
        return TaskRunner(replace(self, dataset=fetcher.dataset), fetcher, in_caller=worker is None)

    def _prepare_worker(self, number: int) -> None:
        if self.worker_init_fn:
            self.worker_init_fn(number)

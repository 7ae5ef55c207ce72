"""The fetch phase: which files a worker's coming batches will read."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from runflat.dataset import reads_of
from runflat.execution.sample_runner import SampleRunner, partner_draw
from runflat.execution.task import Task
from runflat.failures.failure import identity
from runflat.sampling.row_groups import expect_rows, group_readers
from runflat.storage import reads
from runflat.storage.reads import Part, ReadAhead


class Lookahead:
    """A read that fails or is stuck shows only when its sample asks for it, so the usual blame applies."""

    def __init__(self, samples: SampleRunner, in_caller: bool) -> None:
        self._samples = samples
        kept = samples.pipeline.kept_files.open() if samples.pipeline.kept_files else None
        self._ahead = ReadAhead(kept) if kept or hasattr(samples.pipeline.dataset, "reads") else None
        self._epoch = 0
        # That takes threads, and the caller may yet fork.
        self._loads_groups = not in_caller and bool(group_readers(samples.pipeline.dataset))

    @property
    def is_on(self) -> bool:
        return self._loads_groups or bool(self._ahead and self._ahead.is_on)

    @contextlib.contextmanager
    def reading(self, task: Task) -> Iterator[None]:
        if task.is_trial or task.replay:
            with reads.through(None):
                yield
            return
        with reads.through(self._ahead) if self._ahead else contextlib.nullcontext(), self._expecting(task):
            if self._loads_groups:
                self._expect_rows(task)
            yield

    def _expect_rows(self, task: Task) -> None:
        coming = chain(task.references, *(references for _, references in task.ahead))
        with contextlib.suppress(TypeError, IndexError, OverflowError):  # a bad index fails in its own time
            expect_rows(self._samples.pipeline.dataset, np.fromiter(map(operator.index, coming), np.int64))

    @contextlib.contextmanager
    def _expecting(self, task: Task) -> Iterator[None]:
        if not self._ahead:
            yield
            return
        if task.epoch != self._epoch:
            self._epoch = task.epoch
            self._ahead.turn_off()
        batches = (task.seed, task.references), *task.ahead
        self._ahead.expect({seed: partial(self._parts, task, seed, references) for seed, references in batches})
        try:
            yield
        finally:
            self._ahead.finish(task.seed)

    def _parts(self, task: Task, first_seed: int, references: Sequence[Any]) -> list[Part]:
        """A sample's partners follow from its seed, if the coming batches have this one's spares."""
        partners = range(self._samples.most_partners if task.spares else 0)
        wanted = [
            each
            for seed, reference in enumerate(references, first_seed)
            for each in (reference, *(partner_draw(task, seed, draw)[0] for draw in partners))
        ]
        dataset = self._samples.pipeline.dataset
        return [part for each in wanted if identity(each) not in task.barred for part in reads_of(dataset, each)]

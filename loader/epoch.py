"""One pass over the data: keeps the workers supplied, and hands on their batches."""

import os
import weakref
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from runflat.books import Books, Stats
from runflat.flight import Flight
from runflat.job import Task
from runflat.output import converter
from runflat.plan import Plan
from runflat.seeding import derive, epoch_seed
from runflat.workers import available_memory

if TYPE_CHECKING:
    from runflat.data_loader import DataLoader

_MAX_PREFETCH_BYTES = 4 << 30
_AMPLE_PREFETCH_BYTES = 16 << 20
_LARGE_BATCH_BYTES = 64 << 20
_RANK_NAMES = ("rank", "local_rank")  # in the samplers of torch, and of Paddle


class BatchInfo(NamedTuple):
    """For each row of a batch: its index in the dataset, and whether it stands in for another sample."""

    indices: list[Any]
    stand_ins: list[bool]


class Epoch(Iterator[Any]):
    """Like a generator, it is over once it has raised."""

    def __init__(self, loader: "DataLoader", number: int, plan: Plan, flight: Flight) -> None:
        self._loader = loader
        self._plan = plan
        self._flight = flight
        names = (
            f"{at} {name}" if 0 < at < flight.job.collate_position else name
            for at, name in enumerate(flight.job.step_names())
        )
        self.stats = Stats(number, plan.sample_count() or 0, step_seconds=dict.fromkeys(names, 0.0))
        self._books = Books(self.stats, loader.quarantine, loader.on_error, loader.max_failures)
        self._bars = dict(loader.quarantine.bars)  # those set during this pass hold from the next
        self._convert = converter(loader.output)
        self._restarts_before = flight.pool.restarts
        self._memory = min(_MAX_PREFETCH_BYTES, available_memory() // 4)
        # Not a method, which would make a cycle and keep an abandoned pass alive.
        self._tasks = _tasks(plan, loader.seed, self.stats, frozenset(self._bars), flight.job.draws_others)
        self._submitted = 0  # samples
        self._end = weakref.finalize(self, _end, flight, self._books, os.getpid())
        self._fill()

    def __len__(self) -> int:
        return len(self._plan)

    def __next__(self) -> Any:
        if not self._end.alive:
            raise StopIteration
        started = monotonic()
        try:
            return self._next_batch()
        except BaseException:
            self._end()
            raise
        finally:
            self.stats.restarts = self._flight.pool.restarts - self._restarts_before
            self.stats.wait_seconds += monotonic() - started

    def _next_batch(self) -> Any:
        while self._flight:
            result = self._flight.take(ordered=self._loader.ordered)
            self._books.enter(result, self._bars)
            self._fill()
            if result.indices:
                batch = self._convert(result.batch)
                return (batch, BatchInfo(result.indices, result.stand_ins)) if self._loader.with_info else batch
        self.stats.dropped = self.stats.planned - self._submitted
        self._loader._epochs.finish(self._plan)
        self._books.close(len(self._plan.dataset))
        raise StopIteration

    def _fill(self) -> None:
        depth = self._depth()
        while len(self._flight) < depth and (task := next(self._tasks, None)):
            self._flight.add(task)
            self._submitted += len(task.references)

    def _depth(self) -> int:
        """Two batches for each worker; more if they are small, and fewer if they are large or memory is short."""
        workers, size = self._flight.pool.size, self._flight.largest_reply
        if not workers or self._loader.prefetch:
            return self._loader.prefetch or 1
        if not size:
            return workers
        wanted = min(max(2 * workers, _AMPLE_PREFETCH_BYTES // size), 6 * workers)
        if size > _LARGE_BATCH_BYTES:
            wanted = workers + -(-workers // 2)
        return max(1, min(wanted, self._memory // size))


def _tasks(plan: Plan, seed: int, stats: Stats, barred: frozenset[Any], draws_others: bool) -> Iterator[Task]:
    # A sampler that shards gives every rank the same slots, so the rank must tell their draws apart.
    ranks = (getattr(sampler, name, None) for sampler in plan.samplers() for name in _RANK_NAMES)
    rank = next((rank for rank in ranks if isinstance(rank, int)), 0)
    first_seed = epoch_seed(seed, stats.epoch, rank)
    slot = 0
    for references, spares, dropped in plan.batches(derive(first_seed, -3)):
        stats.planned = max(stats.planned, slot + len(references))
        if not dropped:
            yield Task(stats.epoch, first_seed + slot, references, spares if draws_others else (), barred)
        slot += len(references)
    stats.planned = slot


def _end(flight: Flight, books: Books, pid: int) -> None:
    if os.getpid() == pid:
        flight.cancel()
        books.summarize()

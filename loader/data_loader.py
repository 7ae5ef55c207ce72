import copy
import math
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from runflat import checks
from runflat.cache import Cache, DecodingMemory
from runflat.errors import SampleError
from runflat.execution.job import Job, Task
from runflat.execution.seeding import epoch_seed
from runflat.failures.failure import FATAL_KINDS, Failure
from runflat.failures.jsonl import RecordWriter
from runflat.runtime import checkpoint
from runflat.runtime.delivery import OUTPUTS, converter
from runflat.runtime.iterator import Epoch
from runflat.runtime.pool_manager import PoolManager
from runflat.runtime.position import Passes
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import Stats
from runflat.sampling import sharding
from runflat.sampling.agreement import Agreements
from runflat.sampling.items import ItemDataset, Items
from runflat.sampling.plan import Plan
from runflat.sampling.sharding import Shard, default_workers
from runflat.sampling.stream import Reading, StreamPlan, is_stream
from runflat.transforms.arguments import one_of
from runflat.transforms.check import check_chain
from runflat.transforms.compose import Step, as_steps
from runflat.workers import DEFAULT_START_METHOD, START_METHODS


class DataLoader:
    """Batches of transformed samples, made in worker processes. Each pass over it is the next epoch.

    A sample that raises, crashes, hangs or does not fit its batch goes to `quarantine`, and the epoch goes on.
    The same seed gives the same bytes at any number of workers. docs/loader.md describes each argument.
    """

    _ragged_objects = True  # other loaders, and so the adapters, give no field name a meaning
    _insists_on_shard = True
    _first_items: Items
    _staff: PoolManager

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        *,
        transform: Step | Iterable[Step] | None = None,
        batch_transform: Step | Iterable[Step] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        ragged: str | Iterable[Hashable] = (),
        with_info: bool = False,
        shuffle: bool = False,
        shuffle_buffer: int | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        num_workers: int | None = None,
        on_error: str | None = None,
        max_failures: float = 0.05,
        sample_timeout: float | None = 60,
        quarantine_dir: str | os.PathLike[str] | None = None,
        output: str = "numpy",
        prefetch: int | None = None,
        ordered: bool = True,
        worker_init_fn: Callable[[int], object] | None = None,
        start_method: str | None = None,
        shard: tuple[int, int] | str | bool | None = None,
        cache: Cache | str | os.PathLike[str] | None = None,
    ) -> None:
        self.dataset = checks.dataset(dataset)
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.transform = transform
        self.batch_transform = batch_transform
        self.collate_fn = checks.function("collate_fn", collate_fn)
        self.ragged = (ragged,) if isinstance(ragged, str) else tuple(checks.iterable("ragged", ragged) or ())
        self.with_info = with_info
        self.shuffle = shuffle
        self.shuffle_buffer = None if shuffle_buffer is None else checks.integer("shuffle_buffer", shuffle_buffer, 1)
        self.sampler = checks.iterable("sampler", sampler)
        self.batch_sampler = checks.iterable("batch_sampler", batch_sampler)
        self.drop_last = drop_last
        self.shard = checks.shard(shard)
        self._seed_was_given = seed is not None
        self.seed = checks.integer("seed", np.random.randint(1 << 31) if seed is None else seed, 0)
        self.num_workers = checks.integer("num_workers", default_workers() if num_workers is None else num_workers, 0)
        on_error = on_error or ("replace" if drop_last or getattr(batch_sampler, "drop_last", False) else "skip")
        self.on_error = one_of("on_error", on_error, ("skip", "replace", "raise"))
        self.max_failures = checks.budget(max_failures)
        self.sample_timeout = checks.seconds("sample_timeout", sample_timeout)
        self.output = one_of("output", output, OUTPUTS)
        self.prefetch = None if prefetch is None else checks.integer("prefetch", prefetch, 1)
        self.ordered = ordered
        self.worker_init_fn = checks.function("worker_init_fn", worker_init_fn)
        self.start_method = one_of("start_method", start_method or DEFAULT_START_METHOD, START_METHODS)
        checks.exclusive("sampler", sampler, shuffle=shuffle)
        checks.exclusive("collate_fn", collate_fn, ragged=self.ragged)
        checks.exclusive(
            "batch_sampler",
            batch_sampler,
            batch_size=batch_size != 1,
            shuffle=shuffle,
            sampler=sampler is not None,
            drop_last=drop_last,
        )
        checks.order(is_stream(dataset), shuffle, shuffle_buffer, sampler is not None or batch_sampler is not None)
        self._check_shared_seed()
        self.cache = Cache.of(cache)
        self._start_afresh()
        self._job(self._plan())  # to refuse a bad chain now
        converter(output)
        if quarantine_dir is not None:
            self.quarantine = Quarantine(RecordWriter(quarantine_dir))

    def __iter__(self) -> Iterator[Any]:
        """Start the next epoch, with the dataset and steps as they are now."""
        plan = self._plan()
        self._passes.check_in_step(plan)
        flight = self._flight(self._staff, self._job(plan), self.num_workers)
        epoch = Epoch(self, self._passes.start(plan), plan, flight)
        self._stats, self._first_items = epoch.stats, flight.first_items
        return epoch

    def __len__(self) -> int:
        """The batches in an epoch. With `on_error="skip"`, one that loses all its samples is not yielded."""
        return len(self._plan())

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass, and tell the sampler if it has a `set_epoch` too."""
        self._passes.set_epoch(checks.integer("epoch", epoch, 0), self._plan())

    @property
    def epoch(self) -> int:
        """The number of the next pass. After `load_state_dict`, start the training loop from it."""
        return self._passes.upcoming(self._plan()).stats.epoch

    def state_dict(self) -> dict[str, Any]:
        """What the training loop has received so far, as plain data that JSON can hold."""
        plan = self._plan()
        return checkpoint.saved(self._passes.reached(plan), plan, self.seed, self.quarantine.bars)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the epoch that was stopped, which is nothing if it was at its last step.

        The number of workers may differ, and so may that of ranks at the same global batch size.
        """
        plan = self._plan()
        bookmark, self.seed, bars = checkpoint.loaded(state_dict, plan, self.seed if self._seed_was_given else None)
        self._passes.restore(bookmark, plan)
        self.quarantine.bar(bars)

    def stats(self) -> Stats:
        """The account of the current or last epoch, as of now."""
        return copy.deepcopy(self._stats)

    def replay(self, failure: Failure) -> Any:
        """Run a failed sample again with the same random draws, and return it if it passes now.

        It runs in this process and raises the original exception, so a debugger works. A crash or hang runs in
        a child. That, a None and a mismatch raise SampleError.
        """
        job, kept = replace(self._job(self._plan()), fill_gaps=False), self.quarantine.circumstances(failure)
        if not kept and is_stream(self.dataset):
            raise ValueError("The item is gone: a stream's failure can only be replayed by the loader that met it.")
        spares, items = kept or (range(len(self.dataset)), None)
        barred = frozenset(self.quarantine.bars)
        task = Task(
            failure.epoch, failure.seed, [failure.index], spares, barred, failure, items, suspects={failure.seed}
        )
        staff = PoolManager()
        try:
            flight = self._flight(staff, job, int(failure.kind in FATAL_KINDS))
            flight.first_items = self._first_items
            flight.add(task)
            _, result = flight.take(ordered=True)
        finally:
            staff.close()
        if result.failures:
            raise SampleError(result.failures[0])
        return result.batch

    def close(self) -> None:
        """Stop the workers and free their memory. Batches stay intact, and a new pass starts new workers."""
        self._staff.close()
        self._memory = DecodingMemory()

    def __enter__(self) -> "DataLoader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start_afresh(self) -> None:
        """All that a loader has besides its settings."""
        self.quarantine = Quarantine()
        self._passes = Passes()
        self._agreements = Agreements()
        self._stats = Stats()
        self._memory = DecodingMemory()
        self._reading: Reading | None = None
        self._first_items = {}
        self._staff = PoolManager()
        weakref.finalize(self, self._staff.close)

    def _with(self, **settings: Any) -> "DataLoader":
        """A new loader of the same kind, with some settings changed. They are not checked again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **settings)
        other._start_afresh()
        return other

    def _pass_seed(self, epoch: int, rank: int) -> int:
        return epoch_seed(self.seed, epoch, rank)

    def _check_shared_seed(self) -> None:
        if self.shard and (self.shuffle or self.shuffle_buffer) and not self._seed_was_given:
            raise ValueError("With shard, all ranks must shuffle alike. Give each the same seed=.")

    def _ranks(self) -> tuple[Shard, Shard]:
        """Asked at each pass, since torch.distributed may start late."""
        has_sampler = self.sampler is not None or self.batch_sampler is not None
        return sharding.resolved(self.shard, has_sampler, insist=self._insists_on_shard)

    def _plan(self) -> Plan | StreamPlan:
        shard, launch = self._ranks()
        if is_stream(self.dataset):
            last = self._reading
            reading = last.again() if last and last.source is self.dataset else Reading(self.dataset)
            self._reading = reading if isinstance(self.dataset, Iterator) else None
            return StreamPlan(reading, self.batch_size, self.shuffle_buffer, self.drop_last, shard)
        return Plan(
            self.dataset, self.batch_size, self.shuffle, self.sampler, self.batch_sampler, self.drop_last, shard, launch
        )

    def _job(self, plan: Plan | StreamPlan) -> Job:
        steps, batch_steps = as_steps(self.transform), as_steps(self.batch_transform)
        facts = dict(getattr(self.dataset, "sample_facts", {}))
        if getattr(self.dataset, "keypoint_pairs", None) is not None:
            facts["keypoint_pairs"] = "present"
        check_chain(steps, facts, batch_steps)
        self._memory.provide(self.cache, steps, None if is_stream(self.dataset) else self.dataset)
        return Job(
            ItemDataset() if is_stream(self.dataset) else self.dataset,
            steps,
            batch_steps,
            self.collate_fn,
            self.ragged,
            self.on_error == "replace",
            self.worker_init_fn,
            self._memory.clean_files,
            self._ragged_objects,
            plan.equal_steps,
            self._memory.storage,
        )

    def _flight(self, staff: PoolManager, job: Job, workers: int) -> Scheduler:
        return staff.flight(job, workers, self.sample_timeout or math.inf, self.start_method)

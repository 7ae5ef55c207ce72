"""All that a loader has besides its settings: its position, quarantine and workers."""

import copy
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from runflat.config import Config
from runflat.execution.fetchers import Fetcher, ItemFetcher, IteratorFetcher
from runflat.execution.job import Job
from runflat.execution.stores import Stores
from runflat.failures.failure import FATAL_KINDS, Failure
from runflat.failures.jsonl import RecordWriter
from runflat.runtime import background, checkpoint
from runflat.runtime.checkpoint import Checkpoint
from runflat.runtime.controls import Controls
from runflat.runtime.darkness import DarknessCheck
from runflat.runtime.delivery import Delivery, delivery_for
from runflat.runtime.iterator import EpochIterator
from runflat.runtime.next_epoch import NextEpoch
from runflat.runtime.planner import Planner
from runflat.runtime.pool_manager import PoolManager, PoolSettings
from runflat.runtime.position import Position
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.replay import replay_task, run_replay
from runflat.runtime.scheduler import Scheduler
from runflat.runtime.stats import Stats
from runflat.runtime.step_check import check_steps
from runflat.sampling import sharding
from runflat.sampling.computed import BucketPlan, SamplerPlan
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.items import Items
from runflat.sampling.plan import Plan
from runflat.sampling.worker_iterators import WorkerPlan
from runflat.seeds import epoch_seed
from runflat.storage import client
from runflat.transforms.compose import as_steps
from runflat.workers import CLEAN_START_METHOD, USERS_START_METHOD, AnyPool, Pool


class Engine:
    """Runs passes with the `config` that it has at the time. An adapter overrides how a plan, job or pool is made."""

    _indexed_plan = IndexedPlan
    _resumed_order = ""

    def __init__(self, config: Config, quarantine_dir: str | os.PathLike[str] | None = None, seed: int | None = None):
        self.config = config
        self.quarantine = Quarantine(None if quarantine_dir is None else RecordWriter(quarantine_dir))
        self._position = Position()
        seed = seed if config.seed is None else config.seed
        self.drawn_seed = np.random.randint(1 << 31) if seed is None else seed
        self._take_resources()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process gets workers and memory of its own."""
        shared = {name: getattr(self, name) for name in ("config", "quarantine", "drawn_seed", "_resumed_order")}
        return shared | {"_position": copy.copy(self._position)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_resources()

    def _take_resources(self) -> None:
        self._pools = PoolManager()
        self._stores = Stores()
        self._planner = Planner()
        self._darkness = DarknessCheck()
        self._first_items: Items = {}
        self._iterated: WorkerPlan | None = None  # of the latest pass
        self._controls: Controls | None = None
        self.reads_ahead = False  # whether a worker has in the latest pass
        self.has_long_steps = False  # whether the training loop's latest step was long
        weakref.finalize(self, self._pools.close)
        weakref.finalize(self, client.stop_if_idle)

    def variant(self, **changes: Any) -> "Engine":
        """A new engine of the same kind and seed, with some settings changed. Its batches stay on the CPU."""
        return type(self)(replace(self.config, **changes, device=None), seed=self.seed)

    def check(self) -> None:
        """Refuse now what a pass would refuse. Nothing is started or written."""
        self.plan().check()
        check_steps(self.config)
        self.delivery()

    def __iter__(self) -> Iterator[Any]:
        background.stop_all()  # the last pass may still be sending tasks
        plan = self._plan_for_pass()
        self._position.check_in_step(plan)
        start = self._position.upcoming(plan)
        self._planner.confirm_order(self.config, plan, start.epoch, self.seed)
        seed = self._begin(plan, start)
        job = self.job(plan)
        settings = self._pool_settings(job, self.config.num_workers)
        self._controls = Controls(job, self.config.outage_timeout or math.inf, self._controls)
        persistent = self._persists(settings.start_method)
        scheduler = self._pools.scheduler(
            job, plan.first_items, self._controls, settings, persistent=persistent, make_pool=self._make_pool
        )
        self.quarantine.open()
        current = self._position.start(plan, self.seed)
        early = self._pools.take_next_epoch(scheduler)
        batches = EpochIterator(
            self.config, plan, seed, scheduler, self._position, current, self._darkness, self, early
        )
        self._first_items = plan.first_items
        self._iterated = plan if isinstance(plan, WorkerPlan) else None
        return batches

    def is_self_contained(self, scheduler: Scheduler, plan: Plan) -> bool:
        """Whether tasks may be sent early, or by another thread: no code of the user's takes part, here or in a worker.

        The snapshot must show every change too. It does if it was pickled, and shares no memory with the trainer.
        """
        is_computed = isinstance(plan, SamplerPlan | BucketPlan) or (type(plan) is IndexedPlan and not plan.samplers())
        is_frozen = bool((snapshot := scheduler.snapshot) and snapshot.segments and not snapshot.shared)
        return is_computed and is_frozen and isinstance(scheduler.pool, Pool) and scheduler.job.is_built_in

    def next_epoch(self, scheduler: Scheduler, plan: Plan, epoch: int) -> tuple[NextEpoch, int] | None:
        """Where to send that epoch's first tasks, and its seed."""
        if (early := self._pools.next_epoch(scheduler)) is None:
            return None
        return early, self._pass_seed(epoch, plan.draws_rank)

    def delivery(self) -> Delivery:
        return delivery_for(self.config.output, self.config.device)

    def epoch_settings(self) -> object:
        """It changes when an epoch is set, here or on the sampler, or a state is loaded."""
        return self._position.epoch_settings(self.plan())

    @property
    def stats(self) -> Stats:
        return self._position.stats

    @property
    def seed(self) -> int:
        return self.drawn_seed if self.config.seed is None else self.config.seed

    @property
    def epoch(self) -> int:
        return self._position.upcoming(self.plan()).epoch

    def set_epoch(self, epoch: int) -> None:
        self._position.set_epoch(epoch, self.plan())

    def state_dict(self) -> dict[str, Any]:
        plan = self.plan()
        is_over = self._iterated is not None and self._iterated.is_exhausted
        reached = self._position.upcoming(plan) if is_over else self._position.reached(plan)
        if reached.steps_taken and reached is not self._position.loaded:
            reached = reached._replace(dataset_state=plan.dataset_state())
        return checkpoint.saved(reached, plan, self._position.seed_reached(self.seed), self.quarantine.bars)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        plan = self.plan()
        plan.resumed_order = str(state.get("order")) if isinstance(state, Mapping) else ""
        loaded, self.drawn_seed, bars = checkpoint.loaded(state, plan, self.config.seed)
        self._resumed_order = plan.resumed_order
        self._position.restore(loaded, plan)
        self._iterated = None
        background.stop_all()
        self._pools.discard_next_epoch()
        plan.load_dataset_state(loaded.dataset_state)
        self.quarantine.bar(bars)

    def replay(self, failure: Failure) -> Any:
        if self.config.read_in_workers:
            raise ValueError("A sample of an IterableDataset cannot be replayed: it has no index to be fetched by.")
        plan = self.plan()
        job, task = replace(self.job(plan), fill_gaps=False), replay_task(failure, self.config, plan, self.quarantine)
        settings = self._pool_settings(job, workers=int(failure.kind in FATAL_KINDS))
        return run_replay(task, job, self._first_items, settings)

    def close(self) -> None:
        background.stop_all()
        self._pools.close()
        client.stop()
        self._stores = Stores()

    def plan(self) -> Plan:
        """Made anew each time, since the dataset may grow and torch.distributed may start late."""
        plan = self._planner.plan(self.config, self._ranks, self._indexed_plan)
        plan.resumed_order = self._resumed_order
        return plan

    def job(self, plan: Plan) -> Job:
        config = self.config
        check_steps(self.config)
        steps = as_steps(config.transform)
        self._stores.provide(config.cache, steps, config.dataset if config.indexed else None, plan.place.world_size)
        return Job(
            config.dataset if config.indexed or config.read_in_workers else None,
            steps,
            as_steps(config.batch_transform),
            config.collate_fn,
            config.ragged,
            config.on_error == "replace",
            config.worker_init_fn,
            self._stores.indexes,
            config.ragged_objects,
            plan.equal_steps,
            self._stores.pixels,
            kept_files=self._stores.files,
            fetcher=self._fetcher(),
        )

    def _fetcher(self) -> Callable[[Any], Fetcher]:
        if self.config.read_in_workers:
            return partial(IteratorFetcher, drop_last=self.config.drop_last)
        return Fetcher if self.config.indexed else ItemFetcher

    def _ranks(self) -> tuple[sharding.Shard, sharding.Shard]:
        return sharding.resolved(self.config.shard, self.config.has_sampler, insist=True)

    def _pass_seed(self, epoch: int, rank: int) -> int:
        return epoch_seed(self.seed, epoch, rank)

    def _plan_for_pass(self) -> Plan:
        return self.plan()

    def _begin(self, plan: Plan, start: Checkpoint) -> int:
        """Open the plan, and return the seed of the pass."""
        seed = self._pass_seed(start.epoch, plan.draws_rank)
        samplers_seed = None if self.config.seed is None else epoch_seed(self.seed, start.epoch)
        plan.open(start.sampler_draws if start.steps_taken else None, samplers_seed)
        return seed

    def _start_method(self, job: Job) -> str:
        if self.config.start_method != "auto":
            return self.config.start_method
        return CLEAN_START_METHOD if job.is_built_in else USERS_START_METHOD

    def _persists(self, start_method: str) -> bool:
        return self.config.persistent_workers or start_method != "fork"

    def _pool_settings(self, job: Job, workers: int) -> PoolSettings:
        return PoolSettings(workers, self.config.sample_timeout or math.inf, self._start_method(job))

    def _make_pool(self, workers: int, timeout: float, start_method: str) -> AnyPool:
        return Pool(workers, timeout, start_method)

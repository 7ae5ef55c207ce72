"""The engine behind a PyTorch loader."""

import contextlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from runflat.execution.fetchers import Fetcher
from runflat.execution.job import Job
from runflat.interop.torch.batched import BatchFetcher, fetches_batches
from runflat.interop.torch.collate import TorchCollator
from runflat.interop.torch.config import TorchConfig, accelerate_shard_of, checked_options, config_of, is_plain_shuffle
from runflat.interop.torch.job import Globals, TorchJob
from runflat.log import logger
from runflat.runtime.checkpoint import Checkpoint
from runflat.runtime.delivery import Delivery
from runflat.runtime.engine import Engine
from runflat.runtime.scheduler import Scheduler
from runflat.sampling import sharding
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.plan import Plan
from runflat.seeds import derive
from runflat.workers import USERS_START_METHOD


class TorchPlan(IndexedPlan):
    advances_epoch = False
    keeps_index_types = True

    def declared_place(self) -> sharding.Shard | None:
        sampler = accelerate_shard_of(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return sharding.Shard(sampler.process_index, sampler.num_processes) if sampler else super().declared_place()

    @property
    def draws_rank(self) -> int:
        """Not the launcher's rank: those with the same indices, as under tensor parallelism, need the same draws."""
        return (self.declared_place() or sharding.Shard()).rank

    @property
    def equal_steps(self) -> bool:
        """Also with no sampler, as each rank may have its own dataset; and where the caller counts an endless one."""
        is_endless = self.batch_sampler is not None and not hasattr(self.batch_sampler, "__len__")
        return super().equal_steps or ((self.launch.world_size > 1 or is_endless) and self.has_samples())

    def spares(self) -> range | None:
        return range(len(self.dataset)) if is_plain_shuffle(self.sampler, self.dataset) else None


class Pinning(Delivery):
    copies = True

    def begin(self) -> None:
        """Each thread has its own current device, and pinning starts that one."""
        if accelerator := getattr(torch, "accelerator", None):
            self._use_device = partial(accelerator.set_device_index, accelerator.current_device_index())
        else:  # before torch 2.6
            self._use_device = partial(torch.cuda.set_device, torch.cuda.current_device())

    def enter_thread(self) -> None:
        torch.set_num_threads(1)  # for this thread, as in PyTorch's own
        self._use_device()

    def send(self, batch: Any) -> Any:
        return pin_memory(batch)


class TorchEngine(Engine):
    config: TorchConfig
    pins = False
    _indexed_plan = TorchPlan
    _base_seed = 0  # of the workers
    _passes_on_workers = 0  # since that was drawn
    _resumes_own_shuffle = False  # from a state in which runflat did the shuffling, in place of a RandomSampler
    _has_warned_of_shift = False

    def warn_of_shifted_rows(self) -> None:
        """Once, since a program may match the rows of a loader that keeps the order to its dataset by position."""
        config = self.config
        if self._has_warned_of_shift or not self.stats.quarantined:
            return
        if config.on_error == "skip" and not (config.shuffles or config.has_sampler or config.with_info):
            self._has_warned_of_shift = True
            logger.warning(
                "runflat: a sample was left out, so later rows no longer line up with the dataset. If you match "
                'outputs to samples by position, use `runflat run --on-error raise` or on_error="raise", or have the '
                "dataset return each sample's name."
            )

    def keep_workers(self, keep: bool) -> None:
        """Whether the next pass counts as one on the workers of the last, for which PyTorch draws no new seed."""
        self._passes_on_workers = self._passes_on_workers + 1 if keep else 0

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Lightning moves on after an epoch's last step, and has no use for an empty pass."""
        self._resumes_own_shuffle = isinstance(state, Mapping) and str(state.get("order")).startswith("shuffled")
        super().load_state_dict(state)
        with contextlib.suppress(TypeError):  # a sampler with no length
            if self._position.upcoming(plan := self.plan()).step >= len(plan) > 0:
                self._position.pass_over_loaded(plan)

    def plan(self) -> Plan:
        plan = super().plan()
        if isinstance(plan, TorchPlan):
            plan.opens_sampler_at_once = not self.config.batched
            if self._resumes_own_shuffle and is_plain_shuffle(plan.sampler, plan.dataset):
                plan.shuffle, plan.sampler = True, None
        return plan

    def job(self, plan: Plan) -> Job:
        job = replace(super().job(plan), collator=TorchCollator)
        if self.config.read_in_workers and not self.config.num_workers:  # PyTorch calls its __iter__ at once
            job = replace(job, dataset=itertools.islice(job.dataset, None))
        return TorchJob(
            **vars(job),
            workers=self.config.num_workers,
            base_seed=self._base_seed,
            script=Globals.take(),
        )

    def delivery(self) -> Delivery:
        return Pinning() if self.pins else Delivery()

    def is_self_contained(self, scheduler: Scheduler, plan: Plan) -> bool:
        """A pass's seed is drawn from the user's generator."""
        return False

    def _plan_for_pass(self) -> Plan:
        loaded = self._position.loaded
        if not (loaded and loaded.steps_taken and loaded is self._position.upcoming(self.plan())):
            self._resumes_own_shuffle = False
        return self.plan()

    def _begin(self, plan: Plan, start: Checkpoint) -> int:
        """Calls the sampler and draws from the generator in the order that PyTorch does."""
        config, is_first = self.config, not self._passes_on_workers
        if config.seed is not None or start.steps_taken:
            seed = super()._begin(plan, start if config.seed is not None else start._replace(epoch=0))
            self._base_seed = seed if is_first else self._base_seed
            return seed
        if not config.num_workers:
            plan.open(None, None)
        elif is_first and config.batch_sampler is not None:
            iter(config.batch_sampler)
        elif is_first and config.sampler is not None and not config.batched:
            iter(config.sampler)
        if is_first:
            self._base_seed = int(torch.empty((), dtype=torch.int64).random_(generator=config.generator))
        self.drawn_seed = self._base_seed if is_first else derive(self._base_seed, self._passes_on_workers)
        if config.num_workers:
            plan.open(None, None)
        return self._pass_seed(0, plan.draws_rank)  # without the epoch, so that torch.manual_seed(n) repeats a pass

    def _fetcher(self) -> Callable[[Any], Fetcher]:
        config = self.config
        fetches = config.indexed and config.batched and fetches_batches(config.dataset)
        return BatchFetcher if fetches else super()._fetcher()

    def _ranks(self) -> tuple[sharding.Shard, sharding.Shard]:
        """Frameworks add their sampler later, and PyTorch programs evaluate unsharded on purpose."""
        return sharding.resolved(self.config.shard, self.config.has_sampler, insist=False)

    def _start_method(self, job: Job) -> str:
        return USERS_START_METHOD if self.config.start_method == "auto" else self.config.start_method

    def _persists(self, start_method: str) -> bool:
        return self.config.persistent_workers


class EngineSlot:
    """A loader's runflat options and its engine. They outlive the loader where a framework rebuilds that."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = checked_options(options)
        self.engine: TorchEngine | None = None

    def __reduce__(self) -> tuple[type, tuple[Mapping[str, Any]]]:
        return EngineSlot, (self.options,)  # for a trainer that sends the loader to its ranks

    def follow(self, loader: Any) -> TorchEngine:
        config = config_of(loader, self.options)
        self.engine = self.engine or TorchEngine(config, self.options.get("quarantine_dir"), seed=0)
        self.engine.config = config
        return self.engine

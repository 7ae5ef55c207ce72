"""The engine behind a PyTorch loader."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from runflat.execution.fetchers import Fetcher
from runflat.execution.job import Job
from runflat.interop.torch.batched import BatchFetcher, fetches_batches
from runflat.interop.torch.collate import TorchCollator
from runflat.interop.torch.config import TorchConfig, config_of, dealer_of, shuffle_generator
from runflat.interop.torch.job import Globals, TorchJob
from runflat.runtime.engine import Engine
from runflat.runtime.scheduler import Scheduler
from runflat.sampling import sharding
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.items import Items
from runflat.sampling.plan import Plan
from runflat.workers import Segment


class TorchPlan(IndexedPlan):
    @property
    def place(self) -> sharding.Shard:
        dealer = dealer_of(self.sampler if self.batch_sampler is None else self.batch_sampler)
        return super().place if dealer is None else sharding.Shard(dealer.process_index, dealer.num_processes)

    @property
    def equal_steps(self) -> bool:
        """Also with no sampler: each rank may have a dataset of its own, and still wait for the others."""
        return super().equal_steps or (self.launch.world_size > 1 and self.has_samples())


class TorchEngine(Engine):
    """It outlives its loader where a framework rebuilds that, and so holds the options that PyTorch's lacks."""

    config: TorchConfig
    _indexed_plan = TorchPlan

    @classmethod
    def of(cls, loader: Any, options: Mapping[str, Any]) -> "TorchEngine":
        engine = cls(config_of(loader, options), options.get("quarantine_dir"), seed=0)
        engine.check()
        return engine

    def follow(self, loader: Any) -> "TorchEngine":
        self.config = config_of(loader, self.config.options)
        return self

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Lightning moves on after an epoch's last step, and has no use for an empty pass."""
        super().load_state_dict(state)
        with contextlib.suppress(TypeError):  # a sampler with no length
            if self._position.upcoming(plan := self.plan()).step >= len(plan) > 0:
                self.set_epoch(self.epoch + 1)

    def draw_seed(self, loader: Any) -> int:
        loaded = self._position.loaded
        if self.config.seed is not None or (loaded and loaded.steps_taken):
            return self.seed
        generator = shuffle_generator(loader)
        device = "cpu" if generator is None else generator.device
        return int(torch.randint(1 << 53, (), generator=generator, device=device))

    def start(self, seed: int) -> Iterator[Any]:
        self._drawn_seed = seed
        resumed_at_end = hasattr(self.config.batch_sampler, "skip_batches") and len(self.plan()) == 0  # by Accelerate
        return iter(() if resumed_at_end else self)

    def job(self, plan: Plan) -> Job:
        return TorchJob(
            **vars(replace(super().job(plan), collator=TorchCollator)),
            workers=self.config.num_workers,
            base_seed=self._base_seed,
            script=Globals.take(),
        )

    def _take_resources(self) -> None:
        super()._take_resources()
        self._base_seed = Segment(8)  # outside the snapshot, which would otherwise differ at each pass

    def _fetcher(self) -> Callable[[Any], Fetcher]:
        config = self.config
        return (
            BatchFetcher
            if config.indexed and config.batched and fetches_batches(config.dataset)
            else super()._fetcher()
        )

    def _ranks(self) -> tuple[sharding.Shard, sharding.Shard]:
        """Frameworks add their sampler later, and PyTorch programs evaluate unsharded on purpose."""
        return sharding.resolved(self.config.shard, self.config.has_sampler, insist=False)

    def _pass_seed(self, epoch: int, rank: int) -> int:
        # A drawn seed is new at each pass anyway. Without the epoch, torch.manual_seed(n) repeats a pass.
        seed = super()._pass_seed(0 if self.config.seed is None else epoch, rank)
        self._base_seed.write(seed.to_bytes(8, "little"), 0)
        return seed

    def _schedule(self, job: Job, first_items: Items) -> Scheduler:
        settings = self.config.num_workers, *self._pool_settings()
        return self._pools.scheduler(job, first_items, *settings, reload=not self.config.persistent)

"""The runflat loader behind a PyTorch one."""

import contextlib
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import BatchSampler, IterableDataset, RandomSampler, SequentialSampler, default_collate

from runflat import checks
from runflat.data_loader import DataLoader
from runflat.execution.job import Job
from runflat.failures.failure import Failure
from runflat.interop.alone import Alone
from runflat.interop.torch.collate import TorchCollator
from runflat.interop.torch.copies import read_copies
from runflat.interop.torch.job import Globals, TorchJob
from runflat.runtime.pool_manager import PoolManager
from runflat.runtime.scheduler import Scheduler
from runflat.sampling.plan import Plan
from runflat.sampling.sharding import Shard
from runflat.workers import DEFAULT_START_METHOD, Segment

_REFUSED = {
    "output": "batches hold torch tensors",
    "ordered": "use in_order",
    "shuffle_buffer": "shuffle inside the IterableDataset, or give it to runflat.DataLoader as a stream",
}


@dataclass(frozen=True)
class TorchPlan(Plan):
    def dealer(self) -> Any:
        """Accelerate's sampler that deals batches to the ranks, if there is one. Resuming wraps it in another."""
        sampler: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        while sampler is not None and not hasattr(sampler, "num_processes"):
            sampler = getattr(sampler, "batch_sampler", None)
        return sampler if sampler is not None and sampler.num_processes > 1 else None

    @property
    def place(self) -> Shard:
        dealer = self.dealer()
        return super().place if dealer is None else Shard(dealer.process_index, dealer.num_processes)

    @property
    def equal_steps(self) -> bool:
        """Also with no sampler: each rank may have a dataset of its own, and still wait for the others."""
        return super().equal_steps or (self.launch.world_size > 1 and self.has_samples())


class Engine(DataLoader):
    """Takes its settings from the PyTorch loader before each pass, since frameworks change them and rebuild it."""

    _insists_on_shard = False  # frameworks add their sampler later, and PyTorch programs evaluate unsharded on purpose

    def __init__(self, dataset: Any, options: dict[str, Any]) -> None:
        for name in options:
            if name in _REFUSED:
                raise TypeError(f"This DataLoader has no {name}: {_REFUSED[name]}.")
            if name not in inspect.signature(DataLoader).parameters:
                raise TypeError(f"DataLoader has no argument {name!r}, in PyTorch or in runflat.")
        self.source = dataset
        self._options = options
        self._given = {name: value for name, value in options.items() if value is not None}
        self._copies: Any = None  # the dataset, if it is iterable
        self._batched = self._persistent = False
        super().__init__(
            () if isinstance(dataset, IterableDataset) else dataset, **options | {"seed": self._given.get("seed", 0)}
        )
        self._seed_was_given = "seed" in self._given
        if self.shard and isinstance(dataset, IterableDataset):
            raise ValueError("An IterableDataset splits itself. Leave out shard, or give it to runflat.DataLoader.")

    @classmethod
    def behind(cls, loader: Any) -> "Engine":
        """That of the drop-in; or a new one, for a loader of PyTorch's own."""
        engine: Engine = getattr(loader, "_engine", None) or cls(loader.dataset, {})
        return engine.follow(loader)

    def __reduce__(self) -> Any:
        return Engine, (self.source, self._options)  # for a trainer that sends the loader to its ranks

    def follow(self, loader: Any) -> "Engine":
        iterable = isinstance(loader.dataset, IterableDataset)
        self._copies, self.dataset = (loader.dataset, ()) if iterable else (None, loader.dataset)
        self._batched, self._persistent = loader.batch_sampler is not None, loader.persistent_workers
        self._follow_samplers(loader)
        self.collate_fn = None if loader.collate_fn is default_collate else loader.collate_fn
        if not self._batched:
            self.collate_fn = Alone(loader.collate_fn)
        checks.exclusive("collate_fn", self.collate_fn, ragged=self.ragged)
        self._check_shared_seed()
        self.num_workers, self.ordered = loader.num_workers, getattr(loader, "in_order", True)
        self.worker_init_fn = loader.worker_init_fn
        asked = self._given.get("start_method") or getattr(loader, "_start_method", None)
        self.start_method = asked or DEFAULT_START_METHOD
        self.prefetch = self._given.get("prefetch") or (loader.prefetch_factor or 0) * self.num_workers or None
        if "sample_timeout" not in self._options:
            self.sample_timeout = loader.timeout or 60
        # Accelerate gathers batches from all ranks, which needs them equally long.
        full = self.drop_last or getattr(self.batch_sampler, "drop_last", False) or self._plan().dealer() is not None
        self.on_error = self._given.get("on_error") or ("replace" if full else "skip")
        return self

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Lightning moves on after an epoch's last step, and has no use for an empty pass."""
        super().load_state_dict(state_dict)
        with contextlib.suppress(TypeError):  # a sampler with no length
            if self._passes.upcoming(self._plan()).step >= len(self) > 0:
                self.set_epoch(self.epoch + 1)

    def draw_seed(self, loader: Any) -> int:
        bookmark = self._passes.bookmark
        if self._seed_was_given or (bookmark and bookmark.resuming and (bookmark.step or bookmark.ahead)):
            return self.seed
        sampler = _order(loader)[0]
        generator = sampler.generator if _is_plain_shuffle(sampler, loader.dataset) else None
        generator = loader.generator if generator is None else generator
        device = "cpu" if generator is None else generator.device
        return int(torch.randint(1 << 53, (), generator=generator, device=device))

    def __iter__(self) -> Iterator[Any]:
        if self._copies is not None:
            bookmark = self._passes.start(plan := self._plan())
            bookmark.resuming = False
            flight = self._flight(self._staff, self._job(plan), self.num_workers)
            return read_copies(self, bookmark, self._pass_seed(bookmark.stats.epoch, 0), flight)
        if hasattr(self.batch_sampler, "skip_batches") and len(self) == 0:  # Accelerate resumes at an epoch's end
            return iter(())
        return super().__iter__()

    def replay(self, failure: Failure) -> Any:
        if self._copies is not None:
            raise ValueError("A sample of an IterableDataset cannot be replayed: it has no index to be fetched by.")
        return super().replay(failure)

    def _follow_samplers(self, loader: Any) -> None:
        """Plain orders become runflat's own, which follow from the seed and know the epoch's size."""
        sampler, self.batch_size, self.drop_last = _order(loader)
        self.batch_sampler = loader.batch_sampler if sampler is None else None
        self.shuffle = _is_plain_shuffle(sampler, loader.dataset)
        in_turn = type(sampler) is SequentialSampler and sampler.data_source is loader.dataset
        self.sampler = None if self.shuffle or in_turn or self._copies is not None else sampler

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._base_seed = Segment(8)  # outside the snapshot, which would otherwise differ at each pass

    def _pass_seed(self, epoch: int, rank: int) -> int:
        # A drawn seed is new at each pass anyway. Without the epoch, torch.manual_seed(n) repeats a pass.
        seed = super()._pass_seed(epoch if self._seed_was_given else 0, rank)
        self._base_seed.write(seed.to_bytes(8, "little"), 0)
        return seed

    def _plan(self) -> TorchPlan:
        return TorchPlan(
            self.dataset,
            self.batch_size,
            self.shuffle,
            self.sampler,
            self.batch_sampler,
            self.drop_last,
            *self._ranks(),
        )

    def _job(self, plan: Any) -> Job:
        fields: dict[str, Any] = vars(super()._job(plan)) | {"collator": TorchCollator}
        if self._copies is not None:
            fields["dataset"] = self._copies
        return TorchJob(
            **fields,
            workers=self.num_workers,
            base_seed=self._base_seed,
            script=Globals.take(),
            batched=self._batched,
            drop_last=self.drop_last,
        )

    def _flight(self, staff: PoolManager, job: Job, workers: int) -> Scheduler:
        timeout = self.sample_timeout or math.inf
        return staff.flight(job, workers, timeout, self.start_method, reload=not self._persistent)


def _order(loader: Any) -> tuple[Any, int, bool]:
    """The sampler, batch size and drop_last. There is no sampler if the batches come some other way."""
    batches = loader.batch_sampler
    if batches is None:
        return loader.sampler, 1, False
    if type(batches) is BatchSampler:
        return batches.sampler, batches.batch_size, batches.drop_last
    return None, 1, False


def _is_plain_shuffle(sampler: Any, dataset: Any) -> bool:
    if type(sampler) is not RandomSampler or sampler.replacement:
        return False
    return sampler.data_source is dataset and sampler.num_samples == len(dataset)

"""The plans for runflat's own samplers. Like a plain shuffle, they are split among ranks and start at any step."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

from runflat.dataset import some_names
from runflat.log import logger
from runflat.sampling.buckets import Buckets
from runflat.sampling.feed import Feed
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.plan import PlannedBatch, Spares
from runflat.sampling.sampler import ComputedSampler, IndexSampler
from runflat.sampling.sampler_reader import SamplerDraws
from runflat.sampling.sharding import Shard
from runflat.sampling.shuffle import Slots
from runflat.seeds import derive, epoch_seed


class _ComputedPlan(IndexedPlan):
    @property
    def _computed(self) -> ComputedSampler:
        return cast(ComputedSampler, self.sampler if self.batch_sampler is None else self.batch_sampler)

    def samplers(self) -> list[Any]:
        """Until the user sets its epoch, the loader has no need to, and other loaders can share it."""
        return [] if self._computed.epoch is None else [self._computed]

    @property
    def place(self) -> Shard:
        return self.shard

    @property
    def equal_steps(self) -> bool:
        return self.shard.world_size > 1 or self.launch.world_size > 1

    @property
    def draws_rank(self) -> int:
        return 0

    def order(self) -> tuple[str, int, list[str] | None]:
        return repr(self._computed), len(self.dataset), some_names(self.dataset)

    def open(self, draws: SamplerDraws | None, seed: int | None) -> None:
        self.check()

    def check(self) -> None:
        self._computed.check(self.dataset)

    def feed(self, seed: int, epoch: int, first_step: int, workers: int) -> Feed[PlannedBatch]:
        return Feed(self._from_dataset(epoch_seed(seed, self._computed.seed), first_step))


class SamplerPlan(_ComputedPlan):
    sampler: IndexSampler

    def _length(self) -> int:
        return len(self.sampler)

    def _in_order(self, slots: Slots, seed: int) -> Slots:
        return self.sampler.at(slots, seed, self.global_batch_size)

    def _spares_of(self, step: int, seed: int) -> Spares:
        return partial(self.sampler.spares, _spares_seed(seed, step))

    def spares_for(self, index: Any) -> Sequence[Any]:
        return self.sampler.spares(0)


class BucketPlan(_ComputedPlan):
    batch_sampler: Buckets

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.batch_size, self.drop_last = self.batch_sampler.batch_size, self.batch_sampler.drop_last

    def __len__(self) -> int:
        return self.batch_sampler.step_count(self.shard)

    def sample_count(self) -> int:
        return self.batch_sampler.sample_count(self.shard)

    def spares_for(self, index: Any) -> Sequence[Any]:
        return self.batch_sampler.spares(self.batch_sampler.bucket_of(index), 0)

    def bucket_size_for(self, index: Any) -> tuple[int, int] | None:
        return self.batch_sampler.size_of(index)

    def open(self, draws: SamplerDraws | None, seed: int | None) -> None:
        super().open(draws, seed)
        if never := self.batch_sampler.never_delivered(self.shard):
            logger.warning(
                "runflat: drop_last leaves out %d samples in every epoch, as their buckets have fewer than the %d of "
                "one step. Use fewer buckets, or drop_last=False.",
                never,
                self.global_batch_size,
            )

    def _from_dataset(self, seed: int, first_step: int) -> Iterator[PlannedBatch]:
        buckets, shard, steps = self.batch_sampler, self.shard, len(self)
        others = range(len(self.dataset) if self.equal_steps else 0)
        batches = chain(buckets.batches(seed, shard, first_step), buckets.dropped(seed, shard))
        for step, (bucket, slot, indices) in enumerate(batches, first_step):
            spares = partial(buckets.spares, bucket, _spares_seed(seed, step))
            size = buckets.sizes[bucket] if buckets.sizes else None
            yield PlannedBatch(step, slot, indices, spares, step >= steps, bucket_size=size, last_spares=others)


def _spares_seed(seed: int, step: int) -> int:
    return derive(derive(seed, -1), step)

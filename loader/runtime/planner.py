"""Picks the kind of `Plan` that suits a loader's settings."""

from collections.abc import Callable

from runflat.config import Config
from runflat.sampling.agreement import Agreements
from runflat.sampling.buckets import Buckets
from runflat.sampling.computed import BucketPlan, SamplerPlan
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.plan import Plan
from runflat.sampling.row_groups import RowGroupPlan, group_readers
from runflat.sampling.sharding import Shard
from runflat.sampling.stream import StreamHistory, StreamPlan
from runflat.sampling.worker_iterators import WorkerPlan


class Planner:
    """Holds what one loader's plans have in common."""

    def __init__(self) -> None:
        self._streams = StreamHistory()
        self._agreements = Agreements()

    def plan(self, config: Config, ranks: Callable[[], tuple[Shard, Shard]], usual: type[IndexedPlan]) -> Plan:
        """`ranks` gives the loader's shard and its place in the job. `usual` is the kind for plain indexed data."""
        dataset, size, drop_last = config.dataset, config.batch_size, config.drop_last
        if config.read_in_workers:
            return WorkerPlan(size, drop_last, dataset, config.num_workers, config.prefetch)
        shard, launch = ranks()
        if not config.indexed:
            return StreamPlan(size, drop_last, shard, dataset, config.shuffle_buffer, self._streams, bool(config.shard))
        if config.shard:
            self._agreements.register(f"{type(dataset).__name__}/{len(dataset)}/{size}")
        kind = _indexed_kind(config, usual)
        return kind(size, drop_last, shard, dataset, config.shuffle, config.sampler, config.batch_sampler, launch)

    def confirm_order(self, config: Config, plan: Plan, epoch: int, seed: int) -> None:
        """With the other ranks, at the start of a pass. A stream is compared as it is read."""
        if config.indexed and (agreement := self._agreements.of(epoch, plan.shard)):
            agreement.confirm_order(config.dataset, seed if config.shuffles else None)


def _indexed_kind(config: Config, usual: type[IndexedPlan]) -> type[IndexedPlan]:
    if config.computed_sampler is not None:
        return BucketPlan if isinstance(config.batch_sampler, Buckets) else SamplerPlan
    return RowGroupPlan if usual is IndexedPlan and not config.has_sampler and group_readers(config.dataset) else usual

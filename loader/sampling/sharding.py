"""This process's place in a job of several ranks."""

import numbers
from typing import Any, Literal, NamedTuple

from runflat.sampling import launchers
from runflat.workers import usable_cpus

_MAX_DEFAULT_WORKERS = 16


class Shard(NamedTuple):
    rank: int = 0
    world_size: int = 1

    def share(self, count: int) -> range:
        """This rank's places among those of one step. A short step is split as evenly as it can be."""
        each, extra = divmod(count, self.world_size)
        start = self.rank * each + min(self.rank, extra)
        return range(start, start + each + (self.rank < extra))


def resolved(shard: Shard | Literal["auto", False] | None, has_sampler: bool, *, insist: bool) -> tuple[Shard, Shard]:
    """From the `shard` argument: the part that the loader takes for itself, and its place in the job."""
    if shard is False:
        return Shard(), Shard()
    if shard and has_sampler:
        raise ValueError("shard and a sampler would split the data twice. Leave out shard if the sampler shards.")
    launch = launched_as()
    if shard == "auto" and launchers.current().rank is None:
        raise ValueError(
            f'shard="auto" found a job of {launch.world_size} ranks, but not which of them this is. '
            "Set up torch.distributed or jax.distributed first, set RANK, or pass shard=(rank, world_size)."
        )
    if shard:
        return shard if isinstance(shard, Shard) else launch, launch
    if launch.world_size > 1 and insist and not has_sampler:
        raise ValueError(
            f"This is one of {launch.world_size} ranks, and each would get the same batches. "
            'Pass shard="auto" to split the data, or shard=False if that is intended.'
        )
    return Shard(), launch


def launched_as() -> Shard:
    """The rank is 0 where only the size is known, which is enough to keep steps equal but not to split the data."""
    launch = launchers.current()
    return Shard(launch.rank or 0, launch.size)


def checked(shard: Any) -> Shard:
    is_pair = isinstance(shard, (tuple, list)) and len(shard) == 2
    if not (is_pair and all(isinstance(each, numbers.Integral) for each in shard) and 0 <= shard[0] < shard[1]):
        raise ValueError(f'shard must be (rank, world_size) with rank below world_size, "auto" or False: {shard!r}.')
    return Shard(*map(int, shard))


def default_workers() -> int:
    """This rank's share of the CPUs."""
    launch, ranks = launchers.current(), launchers.local_ranks()
    allotted = launch.local_cpus // ranks if launch.local_cpus else _MAX_DEFAULT_WORKERS
    return max(1, min(usable_cpus(ranks, launch.rank_variables), allotted, _MAX_DEFAULT_WORKERS))

"""This process's place in a job of several ranks."""

import numbers
import os
import sys
from typing import Any, Literal, NamedTuple

from runflat.workers import usable_cpus

# Those of torchrun, of Paddle's launcher, and of srun.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_MAX_DEFAULT_WORKERS = 16
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "PADDLE_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")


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
    if shard:
        return shard if isinstance(shard, Shard) else launch, launch
    if launch.world_size > 1 and insist and not has_sampler:
        raise ValueError(
            f"This is one of {launch.world_size} ranks, and each would get the same batches. "
            'Pass shard="auto" to split the data, or shard=False if that is intended.'
        )
    return Shard(), launch


def torch_distributed() -> Any:
    """The module if it is set up, or else None."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def launched_as() -> Shard:
    """From torch.distributed if it is set up, or else from the launcher's variables."""
    if distributed := torch_distributed():
        return Shard(distributed.get_rank(), distributed.get_world_size())
    # A batch script that does not use srun has the job's task count, but is the only process.
    outside_srun = "SLURM_JOB_ID" in os.environ and not {"SLURM_STEP_ID", "SLURM_STEPID"} & os.environ.keys()
    for names in _VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdigit() and size.isdigit() and not (outside_srun and names[0] == "SLURM_PROCID"):
            return checked((int(rank), int(size)))
    return Shard()


def checked(shard: Any) -> Shard:
    is_pair = isinstance(shard, (tuple, list)) and len(shard) == 2
    if not (is_pair and all(isinstance(each, numbers.Integral) for each in shard) and 0 <= shard[0] < shard[1]):
        raise ValueError(f'shard must be (rank, world_size) with rank below world_size, "auto" or False: {shard!r}.')
    return Shard(*map(int, shard))


def local_ranks() -> int:
    """How many ranks share this machine."""
    return max(1, next((int(os.environ[name]) for name in _LOCAL_RANKS if os.environ.get(name, "").isdigit()), 1))


def default_workers() -> int:
    """This process's share of the CPUs that it may use."""
    return max(1, min(usable_cpus() // local_ranks(), _MAX_DEFAULT_WORKERS))

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from runflat import checks, data_loader
from runflat.execution.job import Job
from runflat.interop.ray.pool import Placement, RayPool
from runflat.runtime.pool_manager import PoolManager
from runflat.runtime.scheduler import Scheduler


class DataLoader(data_loader.DataLoader):
    """`runflat.DataLoader` with its `num_workers` workers on a Ray cluster, and the same bytes in each batch.

    A lost node loses no sample and blames none. Ray is first used by the first pass, and `close` gives back the
    actors, and the connection or local Ray if a loader made it. docs/ray.md describes the further arguments.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        *,
        address: str | None = None,
        workers_per_actor: int | None = None,
        actor_options: Mapping[str, Any] | None = None,
        node_timeout: float = 300,
        **arguments: Any,
    ) -> None:
        if not isinstance(address, str | None):
            raise TypeError(f'address must be a string such as "auto" or "host:6379", or None; got {address!r}.')
        if not isinstance(actor_options, Mapping | None):
            raise TypeError(f"actor_options must be a dict of Ray's options for an actor; got {actor_options!r}.")
        if arguments.get("start_method") == "fork":
            raise ValueError('start_method="fork" cannot reach another machine. Use "forkserver" or "spawn".')
        self._placement = Placement(
            address,
            None if workers_per_actor is None else checks.integer("workers_per_actor", workers_per_actor, 1),
            dict(actor_options or {}),
            checks.seconds("node_timeout", node_timeout) or math.inf,
        )
        super().__init__(dataset, batch_size, **arguments)

    def _flight(self, staff: PoolManager, job: Job, workers: int) -> Scheduler:
        if staff is not self._staff:  # a replay is for debugging here, and the cluster may have no CPU to spare
            return super()._flight(staff, job, workers)
        timeout = self.sample_timeout or math.inf
        return staff.flight(job, workers, timeout, self.start_method, make_pool=partial(RayPool, self._placement))

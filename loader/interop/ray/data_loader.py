import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from runflat import checks, data_loader
from runflat.config import Config
from runflat.dataset import Dataset, Stream
from runflat.execution.job import Job
from runflat.interop.ray.pool import Placement, RayPool
from runflat.runtime.engine import Engine
from runflat.workers import CLEAN_START_METHOD


@dataclass(frozen=True, kw_only=True)
class _RayConfig(Config):
    placement: Placement


class _RayEngine(Engine):
    config: _RayConfig

    def _start_method(self, job: Job) -> str:
        return CLEAN_START_METHOD if self.config.start_method == "auto" else self.config.start_method

    def _make_pool(self, workers: int, timeout: float, start_method: str) -> RayPool:
        return RayPool(self.config.placement, workers, timeout, start_method)


class DataLoader(data_loader.DataLoader):
    """`runflat.DataLoader` with its `num_workers` workers on a Ray cluster, and the same bytes in each batch.

    A lost node loses no sample and blames none. Ray is first used by the first pass, and `close` gives it back.

    Args:
        dataset, batch_size, **arguments: As for `runflat.DataLoader`.
        address: The cluster, as for `ray.init`. A connection that you have made is used, and left open.
        workers_per_actor: By default 4, or the smallest node's CPUs.
        actor_options: Ray's options for each actor, such as `resources` or `runtime_env`.
        node_timeout: Seconds to wait with no actor up, before WorkerError. None waits for ever.
    """

    _engine_type = _RayEngine

    def __init__(
        self,
        dataset: Dataset | Stream,
        batch_size: int = 1,
        *,
        address: str | None = None,
        workers_per_actor: int | None = None,
        actor_options: Mapping[str, Any] | None = None,
        node_timeout: float | None = 300,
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

    def _frozen_config(self) -> Config:
        return _RayConfig(**vars(super()._frozen_config()), placement=self._placement)

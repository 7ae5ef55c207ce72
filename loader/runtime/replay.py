"""Runs the sample of one failure again."""

import contextlib
from typing import Any

from runflat.config import Config
from runflat.execution.job import Job
from runflat.execution.task import Task
from runflat.failures.failure import Failure, SampleError
from runflat.runtime.controls import Controls
from runflat.runtime.pool_manager import PoolManager, PoolSettings
from runflat.runtime.quarantine import Quarantine
from runflat.sampling.items import Items
from runflat.sampling.plan import Plan


def replay_task(failure: Failure, config: Config, plan: Plan, quarantine: Quarantine) -> Task:
    kept = quarantine.circumstances(failure)
    if not kept and not config.indexed:
        raise ValueError("The item is gone: a stream's failure can only be replayed by the loader that met it.")
    spares, items = kept or (plan.spares_for(failure.index), None)
    task = Task(failure.epoch, failure.seed, [failure.index], spares, frozenset(quarantine.bars), failure, items)
    task.suspects, task.bucket_size = {failure.seed}, plan.bucket_size_for(failure.index)
    return task


def run_replay(task: Task, job: Job, first_items: Items, settings: PoolSettings) -> Any:
    """In a pool of its own, so that a pass can go on. Returns the sample if it passes."""
    with contextlib.closing(PoolManager()) as pools:
        scheduler = pools.scheduler(job, first_items, Controls(job, 0), settings, persistent=False)
        scheduler.add(task)
        _, result = scheduler.take(ordered=True)
    if result.failures:
        raise SampleError(result.failures[0])
    return result.batch

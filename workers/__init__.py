"""Runs tasks in supervised processes and returns their results through shared memory."""

from runflat.workers.errors import WorkerError
from runflat.workers.inline import InlinePool
from runflat.workers.interrupts import uninterrupted, when_dropped
from runflat.workers.object_graph import Reach, reachable
from runflat.workers.pickling import global_generators
from runflat.workers.pool import Pool
from runflat.workers.progress import Progress
from runflat.workers.protocol import AnyPool, Death, Ticket
from runflat.workers.resources import available_memory, usable_cpus
from runflat.workers.segment import Segment
from runflat.workers.slabs import Outbox, Reply
from runflat.workers.snapshot import Snapshot
from runflat.workers.system import DEFAULT_START_METHOD, StartMethod

__all__ = [
    "DEFAULT_START_METHOD",
    "AnyPool",
    "Death",
    "InlinePool",
    "Outbox",
    "Pool",
    "Progress",
    "Reach",
    "Reply",
    "Segment",
    "Snapshot",
    "StartMethod",
    "Ticket",
    "WorkerError",
    "available_memory",
    "global_generators",
    "reachable",
    "uninterrupted",
    "usable_cpus",
    "when_dropped",
]

"""Runs tasks in supervised processes and returns their results through shared memory."""

from runflat.workers.errors import WorkerError, WorkerUnfit
from runflat.workers.fingerprint import Fingerprint
from runflat.workers.inline import InlinePool
from runflat.workers.interrupts import uninterrupted, when_dropped
from runflat.workers.machine_segment import machine_segment
from runflat.workers.object_graph import Search, reachable
from runflat.workers.pickling import global_generators
from runflat.workers.pool import Pool
from runflat.workers.progress import Progress
from runflat.workers.protocol import AnyPool, Death, Ticket
from runflat.workers.resources import available_memory, usable_cpus
from runflat.workers.segment import Segment
from runflat.workers.slabs import Outbox, Reply
from runflat.workers.snapshot import Snapshot
from runflat.workers.system import CLEAN_START_METHOD, USERS_START_METHOD, StartMethod, byte_locked

__all__ = [
    "CLEAN_START_METHOD",
    "USERS_START_METHOD",
    "AnyPool",
    "Death",
    "Fingerprint",
    "InlinePool",
    "Outbox",
    "Pool",
    "Progress",
    "Reply",
    "Search",
    "Segment",
    "Snapshot",
    "StartMethod",
    "Ticket",
    "WorkerError",
    "WorkerUnfit",
    "available_memory",
    "byte_locked",
    "global_generators",
    "machine_segment",
    "reachable",
    "uninterrupted",
    "usable_cpus",
    "when_dropped",
]

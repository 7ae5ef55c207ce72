"""A fast data loader for training loops that no single sample can stop."""

from runflat import sources, transforms
from runflat.books import Stats
from runflat.cache import Cache
from runflat.data_loader import DataLoader
from runflat.epoch import BatchInfo
from runflat.errors import BatchError, EmptyEpoch, SampleError, Skip, TooManyFailures
from runflat.failure import Failure
from runflat.records import read_quarantine
from runflat.transforms import ChainError
from runflat.workers import WorkerError

__all__ = [
    "BatchError",
    "BatchInfo",
    "Cache",
    "ChainError",
    "DataLoader",
    "EmptyEpoch",
    "Failure",
    "SampleError",
    "Skip",
    "Stats",
    "TooManyFailures",
    "WorkerError",
    "read_quarantine",
    "sources",
    "transforms",
]

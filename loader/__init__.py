"""A fast data loader for training loops that no single sample can stop."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runflat import samplers as samplers
    from runflat import sources as sources
    from runflat import transforms as transforms
    from runflat.cache import Cache as Cache
    from runflat.data_loader import DataLoader as DataLoader
    from runflat.errors import BatchError as BatchError
    from runflat.errors import EmptyEpoch as EmptyEpoch
    from runflat.errors import Outage as Outage
    from runflat.errors import Skip as Skip
    from runflat.errors import TooManyFailures as TooManyFailures
    from runflat.failures.failure import Failure as Failure
    from runflat.failures.failure import SampleError as SampleError
    from runflat.failures.jsonl import read_quarantine as read_quarantine
    from runflat.runtime.iterator import BatchInfo as BatchInfo
    from runflat.runtime.stats import Stats as Stats
    from runflat.transforms import ChainError as ChainError
    from runflat.views.sheet import preview as preview
    from runflat.workers import WorkerError as WorkerError

__version__ = "0.2.0"

# Each name is imported on first use, so that a worker or `runflat --help` loads only what it needs.
_HOMES = {
    "BatchError": "errors",
    "BatchInfo": "runtime.iterator",
    "Cache": "cache",
    "ChainError": "transforms",
    "DataLoader": "data_loader",
    "EmptyEpoch": "errors",
    "Failure": "failures.failure",
    "Outage": "errors",
    "SampleError": "failures.failure",
    "Skip": "errors",
    "Stats": "runtime.stats",
    "TooManyFailures": "errors",
    "WorkerError": "workers",
    "preview": "views.sheet",
    "read_quarantine": "failures.jsonl",
    "samplers": "samplers",
    "sources": "sources",
    "transforms": "transforms",
}

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'runflat' has no attribute {name!r}")
        home = importlib.import_module(f"runflat.{_HOMES[name]}")
        globals()[name] = found = home if name == _HOMES[name] else getattr(home, name)
        return found

    def __dir__() -> list[str]:
        return __all__

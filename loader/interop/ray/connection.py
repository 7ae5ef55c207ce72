"""This process's one connection to Ray, which its loaders share."""

import logging
import os
import signal
import threading

import ray

from runflat.workers import WorkerError

_lock = threading.RLock()


class Connection:
    """The last pool to release it undoes what the first one did. A connection that the user made is left alone."""

    _current: "Connection | None" = None

    def __init__(self, address: str | None) -> None:
        self.users = 0
        self._ours = not ray.is_initialized()
        address = address or os.environ.get("RAY_ADDRESS") or "local"
        self.is_local = self._ours and address == "local"  # whether Ray was started here
        if self._ours:
            _connect(address)
        self._identity = _identity()

    @classmethod
    def acquire(cls, address: str | None) -> "Connection":
        with _lock:
            if not cls._current or not cls._current.alive:
                cls._current = cls(address)
            elif cls._current.is_local and address not in (None, "local"):
                raise WorkerError(
                    f"Cannot connect to Ray at {address!r}: a process has one connection, and another loader has "
                    "started a local Ray. Close that loader first, or give both the address."
                )
            cls._current.users += 1
            return cls._current

    @property
    def alive(self) -> bool:
        """Ask before any call to Ray, which would answer a lack of connection by starting with its own defaults."""
        return bool(ray.is_initialized()) and _identity() == self._identity

    def release(self) -> None:
        with _lock:
            self.users -= 1
            if self._ours and not self.users and self.alive:
                ray.shutdown()


def _connect(address: str) -> None:
    # A local Ray gets no CPUs to hand out, as it would start an idle process for each.
    options = {"num_cpus": 0, "include_dashboard": False} if address == "local" else {}
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.WARNING, **options)
    except BaseException as error:
        ray.shutdown()  # of what had started by then
        if not isinstance(error, Exception):
            raise
        raise WorkerError(
            f"Cannot start or reach Ray at {address!r}: {error}\nCheck the address, or call ray.init yourself "
            "before the first pass."
        ) from error
    finally:
        # Ray takes over the signal, on which trainers save a checkpoint.
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _identity() -> str:
    return str(ray.get_runtime_context().get_job_id()) + str(ray.get_runtime_context().get_node_id())

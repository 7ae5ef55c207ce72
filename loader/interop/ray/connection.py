"""This process's one connection to Ray, which its loaders share."""

import contextlib
import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from time import monotonic, sleep
from unittest import mock

import psutil
import ray

from runflat.workers import WorkerError

_EXIT_SECONDS = 5.0
_lock = threading.RLock()


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that is started in here listens on 127.0.0.1, and contacts nothing else.

    Ray has no public switch for most of this. If one of these names goes, the patch raises and nothing starts.
    """
    from ray._private import node, ray_constants, resource_and_label_spec

    with (
        mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        # Or Ray swaps 127.0.0.1 for the address that routes to a public name server. Its children read the variable.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, this process would ask three clouds' metadata servers.
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),  # the autoscaler
        # On finding a TPU, this would ask Google's.
        mock.patch.object(
            resource_and_label_spec.ResourceAndLabelSpec, "_get_current_node_accelerator", return_value=(None, 0)
        ),
    ):
        yield


class Connection:
    """The last pool to release it undoes what the first one did. A connection that the user made is left alone."""

    _current: "Connection | None" = None

    def __init__(self, address: str | None) -> None:
        self._users = 0
        self._ours = not ray.is_initialized()
        self._folder: str | None = None  # of a Ray that was started here
        self._processes: list[psutil.Process] = []
        if self._ours:
            try:
                with _keeping_sigterm():
                    self._connect(address or os.environ.get("RAY_ADDRESS") or "local")
            except BaseException:
                self._disconnect()
                raise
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
            cls._current._users += 1
            return cls._current

    @property
    def alive(self) -> bool:
        """Ask before any call to Ray, which would answer a lack of connection by starting with its own defaults."""
        return bool(ray.is_initialized()) and _identity() == self._identity

    @property
    def is_local(self) -> bool:
        return self._folder is not None

    def release(self) -> None:
        with _lock:
            self._users -= 1
            if self._ours and not self._users:
                self._disconnect(shutdown=self.alive)

    def _connect(self, address: str) -> None:
        try:
            if address != "local":
                ray.init(address, logging_level=logging.WARNING)
                return
            self._folder = tempfile.mkdtemp(prefix="runflat-ray-", dir="/tmp")  # short, as it will hold sockets
            with loopback_only():
                # No CPUs to hand out: Ray would start an idle process for each.
                ray.init(
                    "local", num_cpus=0, include_dashboard=False, logging_level=logging.WARNING, _temp_dir=self._folder
                )
            started = ray._private.worker._global_node.all_processes.values()
            self._processes = [psutil.Process(each.process.pid) for kind in started for each in kind]
        except Exception as error:
            raise WorkerError(
                f"Cannot start or reach Ray at {address!r}: {error}\nCheck the address, or call ray.init yourself "
                "before the first pass."
            ) from error

    def _disconnect(self, *, shutdown: bool = True) -> None:
        processes = list(self._processes)
        for process in self._processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes += process.children(recursive=True)
        if shutdown:
            ray.shutdown()
        _end(processes)  # Ray leaves its agents to notice, some seconds later
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _identity() -> str:
    return str(ray.get_runtime_context().get_job_id()) + str(ray.get_runtime_context().get_node_id())


def _end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # psutil also checks that the id is still that process's
            process.kill()
    deadline = monotonic() + _EXIT_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Not `wait`, which would sit out the time on an orphan that nobody reaps.
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and monotonic() < deadline:
                sleep(0.005)
            if process.ppid() == os.getpid():
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(0)


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray takes over the signal, on which trainers save a checkpoint."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

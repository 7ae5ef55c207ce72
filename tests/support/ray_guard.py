"""Keeps Ray on this machine. Tests and benchmarks must start Ray, or a loader on Ray, only under `loopback_only`.

By itself Ray listens on the network, reports its usage, and asks the clouds' metadata servers where it is running.
The benchmarks reach this file through a link.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import psutil

_EXIT_SECONDS = 5.0


@contextlib.contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that is started in here listens on 127.0.0.1, contacts nothing else, and is gone afterwards.

    Ray has no public switch for most of this. If one of these names goes, the patch raises and nothing starts.
    """
    import ray
    from ray._private import node, ray_constants, resource_and_label_spec, worker

    shutdown = ray.shutdown
    started: list[psutil.Process] = []

    def note_processes_and_shut_down() -> None:
        """Ray leaves its agents to notice, some seconds later. By then they are nobody's children."""
        for kind in worker._global_node.all_processes.values() if worker._global_node else ():
            for each in kind:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process = psutil.Process(each.process.pid)
                    started.extend([process, *process.children(recursive=True)])
        shutdown()

    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder,  # short, as it will hold sockets
        mock.patch.dict(
            os.environ, RAY_TMPDIR=folder, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        ),
        # Or Ray swaps 127.0.0.1 for the address that routes to a public name server. Its children read the variable.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, this process would ask three clouds' metadata servers.
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),  # the autoscaler
        # On finding a TPU, this would ask Google's.
        mock.patch.object(
            resource_and_label_spec.ResourceAndLabelSpec, "_get_current_node_accelerator", return_value=(None, 0)
        ),
        mock.patch.object(ray, "shutdown", note_processes_and_shut_down),
    ):
        os.environ.pop("RAY_ADDRESS", None)  # it may name a real cluster
        try:
            yield
        finally:
            ray.shutdown()
            _end(started)


def _end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # psutil also checks that the id is still that process's
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Not `wait`, which would sit out the time on an orphan that nobody reaps.
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)
            if process.ppid() == os.getpid():
                with contextlib.suppress(psutil.TimeoutExpired):
                    process.wait(0)

"""The Ray that a loader starts when it is given no cluster."""

import ipaddress
import os
import signal

import psutil
import pytest
from epochs import all_but, indices
from faulty import Numbered, wait_until
from ray_guard import loopback_only
from trainers import children, is_gone

pytestmark = pytest.mark.slow


@pytest.fixture
def ray(no_leftover_processes):
    ray = pytest.importorskip("ray")
    with loopback_only():
        yield ray


def is_loopback(address):
    return ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_local_ray_ends_with_the_last_loader(ray):
    from runflat.interop.ray import DataLoader

    handler = signal.getsignal(signal.SIGTERM)
    with DataLoader(Numbered(8), 2, num_workers=1) as loader:
        with DataLoader(Numbered(4), 2, num_workers=1) as other:
            assert indices(other) == all_but(4)
            assert indices(loader) == all_but(8)
        assert indices(loader) == all_but(8)
        started = children()

    assert not ray.is_initialized()
    wait_until(lambda: all(map(is_gone, started)))
    assert signal.getsignal(signal.SIGTERM) == handler


def test_the_guard_keeps_ray_to_loopback_and_leaves_nothing():
    ray = pytest.importorskip("ray")
    from runflat.interop.ray import DataLoader

    environment = dict(os.environ)
    with loopback_only(), DataLoader(Numbered(4), 2, num_workers=1) as loader:
        assert indices(loader) == all_but(4)
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        folder = ray._private.worker._global_node.get_temp_dir_path()
        started = children(recursive=True)
        pids = {os.getpid(), *(process.pid for process in started)}
        sockets = [each for each in psutil.net_connections() if each.pid in pids]
        assert any(each.status == psutil.CONN_LISTEN for each in sockets)
        assert all(is_loopback(address) for each in sockets for address in (each.laddr, each.raddr) if address)
        # The process that would ask the clouds' metadata servers.
        assert "dashboard" not in ray._private.worker._global_node.all_processes

    assert all(map(is_gone, started))
    assert not os.path.exists(folder)
    assert os.environ.get("RAY_USAGE_STATS_ENABLED") == environment.get("RAY_USAGE_STATS_ENABLED")

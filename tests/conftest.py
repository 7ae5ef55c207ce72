"""Fixtures for all tests. Each test is also checked for processes that it left behind."""

import contextlib
import gc
import logging
import os
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
import storage_servers

from runflat import DataLoader
from runflat.storage import client
from runflat.workers import system

os.environ["RES_OPTIONS"] = "attempts:0"  # torch.distributed would ask a name server about 127.0.0.1
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
logging.getLogger("runflat.kernels").setLevel(logging.ERROR)  # any test may be the first to need a kernel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
pytest.register_assert_rewrite("epochs", "trainers")


def descendants():
    """Most tests have none, and that is far quicker to see than to search all processes."""
    return set(psutil.Process().children(recursive=True)) if system.children(os.getpid()) else set()


@pytest.fixture(autouse=True)
def no_leftover_processes():
    before = descendants()
    yield
    client.stop()  # reading a URL outside a loader starts it, for as long as the program runs
    if descendants() - before:
        gc.collect()  # a loader that was never closed stops its workers when it is collected
    assert not descendants() - before


@pytest.fixture
def make_loader(no_leftover_processes):
    """DataLoader with a seed, and without workers unless the test asks for some. It is closed afterwards."""
    loaders = []

    def make(*arguments, **options):
        loaders.append(DataLoader(*arguments, **{"seed": 0, "num_workers": 0} | options))
        return loaders[-1]

    yield make
    for loader in loaders:
        loader.close()


@pytest.fixture(params=[0, 2], ids=["inline", "workers"])
def num_workers(request):
    return request.param


@pytest.fixture(params=["forkserver", pytest.param("spawn", marks=pytest.mark.slow), "fork"])
def start_method(request):
    return request.param


@pytest.fixture
def on_outage():
    """Takes a function to call when an outage is logged, so that no test waits by the clock."""
    handler = logging.Handler()
    handler.emit = lambda record: "an outage" in record.getMessage() and handler.action()
    logging.getLogger("runflat").addHandler(handler)
    yield lambda action: setattr(handler, "action", action)
    logging.getLogger("runflat").removeHandler(handler)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public images and annotations that RUNFLAT_DATA names."""
    if not os.environ.get("RUNFLAT_DATA"):
        pytest.skip("RUNFLAT_DATA is not set")
    return Path(os.environ["RUNFLAT_DATA"])


@pytest.fixture(scope="session")
def s3():
    """A real S3 server. Tests that use it are slow ones."""
    pytest.importorskip("obstore")
    if not storage_servers.are_installed():
        pytest.skip("it needs SeaweedFS, and nginx with its echo module")
    # Not in pytest's own folder, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, storage_servers.S3(folder, inline_bytes=4 << 20) as server:
        yield server


@pytest.fixture
def make_proxy(s3, no_leftover_processes, tmp_path_factory):
    """nginx before the S3 server, or before a folder."""
    with contextlib.ExitStack() as stack:
        yield lambda behind=s3, **options: stack.enter_context(
            storage_servers.Proxy(tmp_path_factory.mktemp("nginx"), behind, **options)
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "s3" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs every framework, so there a test that skips for want of one has failed."""
    report = yield
    if report.skipped and os.environ.get("RUNFLAT_NO_SKIPS") and "real_data" not in item.fixturenames:
        report.outcome = "failed"
    return report

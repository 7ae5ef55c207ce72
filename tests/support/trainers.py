"""Training scripts in processes of their own, and the processes below them."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import psutil
import pytest
from faulty import wait_until

PRELUDE = "from runflat import *\nfrom epochs import *\nfrom faulty import *\n"


def needs(module):
    """Skip without importing: a framework makes each later fork slow, and Ultralytics would look for the network."""
    if not find_spec(module):
        pytest.skip(f"it needs {module}")


@contextlib.contextmanager
def python(*arguments, **variables):
    """An interpreter that leads a process group, and that can import whatever the tests can."""
    with subprocess.Popen(
        [sys.executable, "-u", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def trainer(code, *arguments):
    return python("-c", PRELUDE + textwrap.dedent(code), *arguments)


def finish(process):
    """What it printed, on stdout and on stderr. Workers share those pipes, so this also waits for them."""
    out, errors = process.communicate()
    assert process.returncode == 0, out + errors
    return out, errors


def run_trainer(code, *arguments):
    with trainer(code, *arguments) as process:
        return finish(process)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def children(recursive=False):
    """Of this process, without the S3 server, which stays from the first test that needs it to the last test."""
    found = []
    for process in psutil.Process().children(recursive):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.name() != "weed")
    return found


def workers_of_this_process():
    return [worker for template in psutil.Process().children() for worker in template.children()]


def kill(pids):
    """Kill processes below this one, as the system does when memory runs out."""
    victims = [process for process in psutil.Process().children(recursive=True) if process.pid in pids]
    assert len(victims) == len(set(pids))
    for victim in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, victims)))

"""The template process: imports what the job needs, once, and forks workers on request."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import sys
from time import monotonic, sleep
from typing import Any, NamedTuple, NoReturn

import multiprocess
import multiprocess.connection

from runflat.workers import after_fork, system, worker
from runflat.workers.channel import Channel
from runflat.workers.job import Job
from runflat.workers.snapshot import Header

_REAP_SECONDS = 0.5


class Inherited(NamedTuple):
    """What a template has that is a fork of the trainer."""

    job: Job
    offsets: dict[int, int]


def python_command(call: str) -> list[str]:
    """A command that makes a call to this package in a fresh interpreter, which never runs the user's script."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; from runflat.workers import fork_server, worker; {call}"
    return [sys.executable, "-u", "-c", code, *map(str, sys.path)]


def serve(method: str, control_fd: int, lifeline: int, sentinel: int, inherited: Inherited | None = None) -> NoReturn:
    """Run as the leader of a session. All that it has started is killed on the way out."""
    try:
        system.kill_group_when_closed(lifeline)
        system.keep_descendants()
        after_fork.leave_signals_to_the_trainer()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the trainer's thread may have blocked SIGCHLD
        _ForkServer(method, Channel(control_fd), sentinel, inherited).run(lifeline)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        with contextlib.suppress(BaseException):  # a fork of the trainer must never return to its code
            _end_descendants()
        os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)


def _end_descendants() -> None:
    """Reap them too, since a container's first process may not."""
    system.kill_all_below(os.getpid())
    deadline = monotonic() + _REAP_SECONDS
    with contextlib.suppress(ChildProcessError):
        while monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                sleep(0.001)


class _ForkServer:
    def __init__(self, method: str, control: Channel, sentinel: int, inherited: Inherited | None) -> None:
        self._method = method
        self._control = control
        self._sentinel = sentinel
        self._inherited = inherited
        self._workers: dict[int, Any] = {}
        self._own_children = system.children(os.getpid())  # of imports and fork hooks, and so no worker's
        # SIGCHLD and not a pipe for each worker, which the worker's own children would hold open.
        self._exits, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, lifeline: int) -> None:
        while True:
            ready = multiprocess.connection.wait([lifeline, self._control, self._exits])
            if lifeline in ready:
                return
            if self._exits in ready:
                os.read(self._exits, 4096)
            elif not self._run_command():
                return
            self._report_exits()

    def _report_exits(self) -> None:
        dead = {serial: process for serial, process in self._workers.items() if process.exitcode is not None}
        # A living worker adopts its own orphans, so any that have come here are a dead one's.
        spared = self._own_children | {process.pid for process in self._workers.values()}
        system.kill_orphans([process.pid for process in dead.values()], spared)
        for serial, process in dead.items():
            self._control.send(("exited", serial, process.exitcode))
            self._workers.pop(serial).close()

    def _run_command(self) -> bool:
        (command, *arguments), fds = self._control.receive()
        if command == "preload":
            self._preload(fds[0])
        elif command == "start":
            self._start(*arguments, *fds)
        else:
            deadline = monotonic() + arguments[0]
            for process in self._workers.values():
                process.join(max(deadline - monotonic(), 0))
                process.kill()
            for process in self._workers.values():
                process.join()
        for fd in fds:
            os.close(fd)
        return bool(command != "stop")

    def _preload(self, snapshot_fd: int) -> None:
        before = system.children(os.getpid())
        header, _ = Header.enter(snapshot_fd)
        gc.disable()  # imports make many objects, and no garbage
        for module in header.modules:
            with contextlib.suppress(BaseException):  # a worker will meet the same error, and report it
                importlib.import_module(module)
        with contextlib.suppress(BaseException):
            pickle.loads(header.preparation)()
        gc.enable()
        self._own_children |= system.children(os.getpid()) - before

    def _start(self, serial: int, number: int, *fds: int) -> None:
        gc.freeze()  # or a worker's first collection would copy every page of imported objects
        process = multiprocess.get_context("fork").Process(target=self._become_worker, args=(number, *fds))
        process.start()
        self._workers[serial] = process
        self._control.send(("started", serial, process.pid))

    def _become_worker(self, number: int, channel_fd: int, progress_fd: int) -> None:
        system.keep_descendants()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._control.close()
        for fd in (self._sentinel, self._exits, self._wake):
            os.close(fd)
        if self._method == "spawn":
            for fd in (channel_fd, progress_fd):
                os.set_inheritable(fd, True)
            os.execv(sys.executable, python_command(f"worker.serve({number}, {channel_fd}, {progress_fd})"))
        job, offsets = self._inherited or (None, {})
        after_fork.reopen(offsets)
        # As a process of the standard library's too, whose hooks give Manager proxies and queues their own connections.
        name, arguments = f"runflat-worker-{number}", (number, channel_fd, progress_fd, job)
        multiprocessing.Process(target=worker.serve, name=name, args=arguments, daemon=False)._bootstrap()  # type: ignore[attr-defined]

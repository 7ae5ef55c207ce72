"""The pool's handle on its template process."""

import contextlib
import os
import selectors
import signal
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import psutil

from runflat.workers import after_fork, fork_server, pickling, resources, system, worker
from runflat.workers.channel import Channel
from runflat.workers.errors import WorkerError
from runflat.workers.inheritance import THREAD_VARIABLES
from runflat.workers.job import Job

_STOP_SECONDS = 1.0
_lifelines: set[int] = set()


class Template:
    """A process that forks the workers: a clean one, or a fork of the trainer. Restarts fork from it too.

    It leads a session of its own, so Ctrl-C reaches only the trainer. Two pipes carry no data, only their
    ends: the lifeline ends with the trainer and kills the group, and the sentinel ends with the template.
    """

    def __init__(self, method: str, job: Job) -> None:
        resources.allow_more_descriptors()  # before the fork, so that the workers may have as many
        self.control, far_control = Channel.pair()
        far_lifeline, self._lifeline = os.pipe()
        self.sentinel, far_sentinel = os.pipe()
        _lifelines.add(self._lifeline)
        fds = (far_control.fileno(), far_lifeline, far_sentinel)
        try:
            self._pid, self._reap = _fork_trainer(fds, job) if method == "fork" else _start_clean(fds, method)
        except BaseException as error:
            self._close_ends()  # there may be a template all the same, which this ends
            if not isinstance(error, OSError):
                raise
            advice = resources.descriptor_advice(error) or "Pass num_workers=0 to run without."
            raise WorkerError(f"Cannot start the workers: {error}. {advice}") from error
        finally:
            far_control.close()
            os.close(far_lifeline)
            os.close(far_sentinel)
        # Any lock that another thread held at that moment is locked for ever in the fork.
        self.may_hold_locks = method == "fork" and psutil.Process().num_threads() > 1

    def send(self, message: tuple[Any, ...], fds: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # if it is dead, the sentinel will say so
            self.control.send(message, fds)

    def stop(self, *, gently: bool, grace: float) -> None:
        """End the template and all below it.

        Gently, it gives its workers `grace` seconds to exit, reaps them, and leaves init no zombies.
        """
        if gently:
            self.send(("stop", grace))
            with selectors.PollSelector() as selector:
                selector.register(self.sentinel, selectors.EVENT_READ)
                selector.select(grace + _STOP_SECONDS)
        # Its id cannot have been used again, since it has not been reaped.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(self._pid, signal.SIGSTOP)  # so that it forks no more, but still holds the orphans
            system.kill_all_below(self._pid)
        for kill in (os.killpg, os.kill):  # it may not have its group yet
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            self._reap()
        self._close_ends()

    def _close_ends(self) -> None:
        _lifelines.discard(self._lifeline)
        os.close(self._lifeline)
        os.close(self.sentinel)
        self.control.close()


def _start_clean(fds: tuple[int, int, int], method: str) -> tuple[int, Callable[[], object]]:
    process = subprocess.Popen(
        fork_server.python_command(f"fork_server.serve({method!r}, *{fds})"),
        stdin=subprocess.DEVNULL,
        pass_fds=fds,
        start_new_session=True,
        env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"),
    )
    return process.pid, process.wait


def _fork_trainer(fds: tuple[int, int, int], job: Job) -> tuple[int, Callable[[], object]]:
    pickling.share_classes_with_forks()
    worker.flush_streams()  # or the workers would print it again
    offsets = after_fork.read_offsets(job)  # now, since the trainer will move them
    if pid := os.fork():
        return pid, partial(os.waitpid, pid, 0)
    try:
        os.setsid()
        pickling.trainer_ids.update({number: number for number in pickling.trainer_classes})
        fork_server.serve("fork", *fds, fork_server.Inherited(job, offsets))
    finally:
        os._exit(1)


def _drop_lifelines() -> None:
    """A fork of the trainer must not keep the workers alive after the trainer's death."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)

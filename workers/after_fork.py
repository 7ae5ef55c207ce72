"""What a worker that is forked from the trainer must not share with it: file offsets and signal handlers."""

import contextlib
import fcntl
import io
import os
import signal
import stat
from collections.abc import Iterator

from runflat.workers import system
from runflat.workers.job import Job
from runflat.workers.object_graph import reachable

# Schedulers send these to every process of a job, as a warning that is meant for the trainer.
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)


def read_offsets(job: Job) -> dict[int, int]:
    """By descriptor, of the ordinary files that are open for reading alone, or that the job holds in order to read.

    Any other may be a log, whose writers need one offset.
    """
    offsets: dict[int, int] = {}
    two_way: dict[int, int] = {}
    for fd in map(int, os.listdir("/proc/self/fd") if system.LINUX else ()):
        with contextlib.suppress(OSError):  # the listing's own descriptor, say
            access = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            if access == os.O_WRONLY or not stat.S_ISREG(os.fstat(fd).st_mode):
                continue
            if access == os.O_RDONLY:
                offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
            elif not os.readlink(f"/proc/self/fd/{fd}").startswith("/memfd:runflat"):  # to spare most jobs the search
                two_way[fd] = os.lseek(fd, 0, os.SEEK_CUR)
    return offsets | {fd: two_way[fd] for fd in (_held_for_reading(job) if two_way else ()) if fd in two_way}


def _held_for_reading(job: Job) -> Iterator[int]:
    """Text that was opened with "w+" is taken for a log. A binary file calls that mode "rb+"."""
    for _, value in reachable(job.parts()):
        if type(value) in (io.FileIO, io.BufferedRandom, io.TextIOWrapper):
            with contextlib.suppress(AttributeError, ValueError):  # it is no file on disk, or is closed
                if not value.mode.startswith(("w", "x")):
                    yield value.fileno()


def reopen(offsets: dict[int, int]) -> None:
    """Give this process offsets of its own, so that one open zip or tar file serves any number of workers."""
    for fd, offset in offsets.items():
        with contextlib.suppress(OSError):  # another thread closed it before the fork
            own = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW)
            os.lseek(own, offset, os.SEEK_SET)
            os.dup2(own, fd, inheritable=os.get_inheritable(fd))
            os.close(own)


def leave_signals_to_the_trainer() -> None:
    """A signal that the trainer handles does nothing here, where its handler might save a stale checkpoint.

    An alarm is the exception, since a step may set one. Not SIG_IGN, which a step's subprocesses would inherit.
    """
    for number in signal.valid_signals() - {signal.SIGALRM}:
        if number in _WARNINGS or callable(signal.getsignal(number)):
            signal.signal(number, _do_nothing)


def _do_nothing(*arguments: object) -> None:
    pass

"""What a worker that is forked from the trainer must not share with it: file offsets and signal handlers."""

import contextlib
import fcntl
import os
import signal
import stat

from runflat.workers import system

# Schedulers send these to every process of a job, as a warning that is meant for the trainer.
_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)


def read_offsets() -> dict[int, int]:
    """Of the ordinary files that are open for reading alone, by descriptor."""
    offsets = {}
    for fd in map(int, os.listdir("/proc/self/fd") if system.LINUX else ()):
        with contextlib.suppress(OSError):  # the listing's own descriptor, say
            if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(os.fstat(fd).st_mode):
                offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
    return offsets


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

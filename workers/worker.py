"""The worker process: takes a task, runs it, replies."""

import contextlib
import errno
import faulthandler
import os
import pickle
import resource
import sys
import traceback

from runflat.workers import after_fork, snapshot, system
from runflat.workers.channel import MAX_MESSAGE, Channel
from runflat.workers.errors import UNFIT_EXIT_CODE, WorkerError, WorkerUnfit
from runflat.workers.job import Handler, Job
from runflat.workers.progress import IDLE, STARTING, Progress
from runflat.workers.segment import MemoryShortage, Segment
from runflat.workers.slabs import SlabOutbox

_MAX_MAPPED_SLABS = 32
_SPARE_DESCRIPTORS = 8


def serve(number: int, channel_fd: int, progress_fd: int, inherited: Job | None = None) -> None:
    channel, progress = Channel(channel_fd), Progress(progress_fd)
    _dump_stack_on_crash(progress)
    faulthandler.register(system.DUMP_SIGNAL, progress.fd, all_threads=False, chain=True)  # dump, then die
    # Writing a core file would hold up the restart.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    system.keep_freed_memory()
    after_fork.leave_signals_to_the_trainer()
    try:
        return _run_tasks(number, channel, progress, inherited)
    except WorkerError as error:
        has_leaked = getattr(error.__cause__, "errno", None) == errno.EMFILE and progress.status().ticket > 0
        if has_leaked or isinstance(error, WorkerUnfit):
            os.write(progress.fd, str(error).encode(errors="replace"))
            os._exit(UNFIT_EXIT_CODE)
        channel.send(("fault", str(error)))
    except BaseException:
        text = traceback.format_exc()[-MAX_MESSAGE // 8 :]
        if progress.status().ticket == STARTING:
            channel.send(("fault", f"A worker could not load the dataset and steps or run worker_init_fn:\n{text}"))
        else:
            os.write(progress.fd, text.encode(errors="replace"))
    os._exit(1)


def _run_tasks(number: int, channel: Channel, progress: Progress, inherited: Job | None) -> None:
    slabs: dict[int, Segment] = {}
    handlers: dict[int, Handler] = {}  # at most one: that of the last snapshot
    pid, has_served = os.getpid(), False
    while True:
        progress.enter(IDLE)
        message, fds = channel.receive()
        if not message:
            return
        if handlers and (not fds or fds[0] > _open_file_limit() - _SPARE_DESCRIPTORS):  # the lowest that was free
            progress.enter(message[0])
            raise WorkerUnfit("it has nearly as many open files as it may")
        (ticket, snapshot_number, slab_number, size), (slab_fd, *snapshot_fds) = message, fds
        if snapshot_number not in handlers:
            progress.enter(STARTING)
            handlers.clear()
            job = inherited or snapshot.load(snapshot_fds)
            _use_one_thread()
            handlers[snapshot_number] = job.start(number)
            del job
            _dump_stack_on_crash(progress)
        progress.enter(ticket)
        for fd in snapshot_fds:
            os.close(fd)

        if slab_number in slabs:
            os.close(slab_fd)
            slab = slabs.pop(slab_number)
        else:
            slab = Segment(fd=slab_fd)
        slabs[slab_number] = slab  # the most recently used comes last
        if len(slabs) > _MAX_MAPPED_SLABS:
            del slabs[next(iter(slabs))]

        outbox = SlabOutbox(slab)
        try:
            handlers[snapshot_number](pickle.loads(memoryview(slab.mapping(size))[:size]), outbox, progress)
        except MemoryShortage as error:
            if has_served and getattr(error.__cause__, "errno", None) == errno.ENOMEM:  # it may have leaked
                raise WorkerUnfit(str(error)) from error
            raise
        has_served = True
        if os.getpid() != pid:  # the task forked, and the child came back here too
            os._exit(1)
        flush_streams()
        channel.send(("done", ticket, *outbox.packed))


def _open_file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def flush_streams() -> None:
    """A fork has the trainer's buffered streams, and what a step printed would be lost if it were killed."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # it may be closed, or None
            stream.flush()


def _dump_stack_on_crash(progress: Progress) -> None:
    faulthandler.disable()  # or it would not take the signals back from a library that set its own, as Paddle does
    faulthandler.enable(progress.fd, all_threads=False)


def _use_one_thread() -> None:
    """The workers are the parallelism. The template's environment says so too, but a fork of the trainer lacks it."""
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(0)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)

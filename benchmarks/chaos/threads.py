"""Threads in the trainer, as real ones have. A fork leaves them behind, with whatever they held."""

import contextlib
import io
import logging
import threading

import numpy as np

LOCK = threading.Lock()
logger = logging.getLogger("soak")
logger.propagate = False
logger.addHandler(handler := logging.StreamHandler(sink := io.StringIO()))


def log_under_lock(sample):
    """A step that needs the locks that the threads take."""
    with LOCK:
        logger.warning("")
    return sample


@contextlib.contextmanager
def busy_threads():
    done = threading.Event()

    def work():
        while not done.wait(0.002):
            logger.warning("%s", np.sort(np.ones(2000)).sum())
            sink.seek(0)

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        # With no workers, Ctrl-C can strike in the step's own logging call. Before Python 3.13 that keeps the lock.
        with contextlib.suppress(RuntimeError):  # this thread does not hold it
            while True:
                handler.release()
        for thread in threads:
            thread.join()
        sink.truncate(0)

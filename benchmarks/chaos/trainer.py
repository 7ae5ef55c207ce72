"""The process that has the loaders. It plays each scenario that the supervisor names."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import logging
import shutil
import signal
import sys
import threading
import traceback
import warnings
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from chaos import catalogue, features
from chaos.drive import play
from chaos.scenario import Scenario
from chaos.supervisor import LINGER_SECONDS, STACK_SIGNAL
from chaos.threads import busy_threads
from runflat.storage import client


class Outside:
    """Orders blows from the supervisor, and keeps Ctrl-C out of the soak's own bookkeeping."""

    def __init__(self, line):
        self.ignored_ctrl_cs = 0  # that Python raised in a finalizer, and so dropped
        self._line = line
        self._is_allowed = self._is_put_off = self._is_due = False
        signal.signal(signal.SIGINT, self._interrupt)
        sys.unraisablehook = self._note_ignored

    def aim(self, blows):
        if blows:
            with self.ctrl_c_put_off():
                self._line.send(("aim", blows))

    def calm(self):
        """Call off the blows that have not fallen yet."""
        self.forbid_ctrl_c()
        self._line.send(("calm", None))
        self._line.recv()

    def allow_ctrl_c(self):
        self._is_allowed, self._is_put_off, self._is_due = True, False, False

    def forbid_ctrl_c(self):
        self._is_allowed = False

    def ctrl_c_put_off(self):
        return self

    def __enter__(self):
        self._is_put_off = True

    def __exit__(self, *exception):
        self._is_put_off = False
        if self._is_due and not exception[0]:
            self._interrupt()

    def _interrupt(self, *_):
        self._is_due = self._is_put_off
        if self._is_allowed and not self._is_put_off:
            self._is_allowed = False
            raise KeyboardInterrupt

    def _note_ignored(self, unraisable):
        if unraisable.exc_type is KeyboardInterrupt:
            self.ignored_ctrl_cs += 1
        else:
            sys.__unraisablehook__(unraisable)


def usage():
    for thread in threading.enumerate():
        if thread.daemon:  # a stream's reader ends soon after its pass
            thread.join(LINGER_SECONDS)
            if thread.is_alive():
                faulthandler.dump_traceback()  # for the supervisor to show
    gc.collect()
    with contextlib.suppress(AttributeError):  # glibc holds on to what kept batches took, and a leak could hide there
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    return {
        "descriptors": process.num_fds(),
        "threads": threading.active_count(),
        "memory in MB": process.memory_info().rss // 10**6,
        "Python's memory blocks": sys.getallocatedblocks(),
    }


def run(scenario, folder, outside):
    counts, ignored = Counter(), outside.ignored_ctrl_cs
    folder.mkdir()
    (folder / "deaths").touch()
    with busy_threads() if scenario.has_threads else contextlib.nullcontext():
        drawn = play(scenario, folder, outside, counts)
    deaths = Counter((folder / "deaths").read_text().splitlines())
    shutil.rmtree(folder)
    counts["Ctrl-Cs that Python dropped in a finalizer"] = outside.ignored_ctrl_cs - ignored
    return {"counts": counts, "deaths": deaths, "features": drawn, "usage": usage()}


def main(line, folder, torch):
    faulthandler.register(STACK_SIGNAL)
    logging.getLogger("runflat").addHandler(logging.NullHandler())  # anything else that is printed is a fault
    importlib.import_module("runflat.transforms.kernels.__main__")  # or a scenario would print that it compiles them
    if torch:
        importlib.import_module("runflat.interop.torch")
        warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than CPUs, says PyTorch
    outside, sources = Outside(line), catalogue.open_all(folder / "corpus", storage_options=line.recv())
    client.stop()  # the reader that opened them, whose socket would count as a descriptor of the start
    gc.freeze()  # so that a collection after each scenario is quick
    line.send((usage(), features.expected(sources, torch=torch)))
    while True:
        scenario = Scenario(line.recv(), sources, torch=torch)
        try:
            line.send(("done", run(scenario, folder / "scenario", outside)))
        except BaseException:
            line.send(("broken", f"{scenario}\n{traceback.format_exc()}"))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))

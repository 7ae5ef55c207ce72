"""The world outside the trainer: it loads the machine, sends the signals, and watches for hangs and leftovers."""

import contextlib
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from chaos import corpus, storage

SILENCE_SECONDS = 90  # the trainer speaks at least once in each pass, and a pass takes about a second
START_SECONDS = 600  # it may have to compile the kernels
LINGER_SECONDS = 5
MAX_WORKER_DESCRIPTORS = 150  # a worker keeps up to 32 slabs, with two each
STACK_SIGNAL = signal.SIGUSR1
READER_SCRIPT = "storage/server.py"  # of the process that reads ahead for a worker


class Broken(Exception):
    """A promise of the loader's."""


class Supervisor(contextlib.ExitStack):
    """It signals only the processes that it started, and those below the trainer."""

    def __init__(self, load, *, torch, servers):
        super().__init__()
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="runflat-soak-")))
        self._output = folder / "output"
        self._line, theirs = multiprocessing.Pipe()
        with theirs, self._output.open("a") as output:
            options = {"pass_fds": [theirs.fileno()], "stdout": output, "stderr": output}
            self._trainer = self._start("chaos.trainer", theirs.fileno(), folder, int(torch), **options)
        corpus.write(folder / "corpus")
        self._server = self.enter_context(storage.serving(folder / "corpus", folder / "s3")) if servers else None
        self._line.send(self._server and self._server.options)
        self.first_usage, self.features = self._hear(START_SECONDS)
        self._output.write_text("")  # of what the imports had to say
        for number in range(load):
            self._start("chaos.load", number)

    def run(self, seed):
        """The trainer's figures for one scenario, with the kills added."""
        self._line.send(seed)
        blows, seen, kills = [], set(), Counter()
        while True:
            while blows and not self._line.poll(max(blows[0][0] - time.monotonic(), 0)):
                self._strike(*blows.pop(0)[1:], seen, kills)
            word, detail = self._hear(SILENCE_SECONDS)
            if word == "aim":
                blows = sorted(blows + [(time.monotonic() + delay, *blow) for delay, *blow in detail])
            elif word == "calm":
                blows = []
                self._line.send(None)
                self._look(seen)
            elif word == "broken":
                raise Broken(f"{detail}\n{self._output.read_text()}")
            else:
                break
        self._check_nothing_is_left(seen)
        detail["counts"]["templates killed"] = kills.pop("template", 0)
        detail["counts"]["readers killed"] = kills.pop("reader", 0)
        detail["counts"]["outages: server"] = kills.pop("server", 0)
        detail["deaths"].update(kills)
        return detail

    def _start(self, module, *arguments, **options):
        path = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        process = psutil.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            stdin=subprocess.PIPE,
            start_new_session=True,
            **options,
        )
        self.enter_context(process)
        self.callback(_signal, process, signal.SIGKILL)
        return process

    def _hear(self, seconds):
        if not self._line.poll(seconds):
            below = [f"{each.pid} {each.status()}" for each in self._trainer.children(recursive=True)]
            _signal(self._trainer, STACK_SIGNAL)
            time.sleep(1)
            raise Broken(f"The trainer hangs. Below it: {below}\n{self._output.read_text()}")
        try:
            return self._line.recv()
        except (EOFError, ConnectionError):
            raise Broken(f"The trainer has died.\n{self._output.read_text()}") from None

    def _strike(self, target, pick, seen, kills):
        """`pick`, from 0 to 1, chooses among the workers or readers. The server is away for that many seconds."""
        if target == "trainer":
            os.killpg(self._trainer.pid, signal.SIGINT)  # as a terminal does
            return
        if target == "server":
            self._server.stop()
            time.sleep(pick)
            self._server.start()
            kills["server"] += 1
            return
        templates, workers, readers = self._look(seen)
        if target == "reader":
            kills["reader"] += sum(_signal(each, signal.SIGKILL) for each in _picked(readers, pick))
        elif target == "template":
            killed = sum(_signal(each, signal.SIGKILL) for each in templates)
            kills.update({"template": killed, "with their template": len(workers) if killed else 0})
        else:
            victims = workers if target == "all workers" else _picked(workers, pick)
            kills["outside SIGKILL"] += sum(_signal(each, signal.SIGKILL) for each in victims)

    def _look(self, seen):
        """The living templates, workers and readers. They are noted, since an orphan is not found below the trainer."""
        templates, workers, readers = [], [], []
        for process in filter(_is_alive, self._trainer.children(recursive=True)):
            seen.add(process)
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it has just died
                if any(word.endswith(READER_SCRIPT) for word in process.cmdline()):
                    readers.append(process)
                else:
                    (templates if process.ppid() == self._trainer.pid else workers).append(process)
                if (count := process.num_fds()) > MAX_WORKER_DESCRIPTORS + self._trainer.num_fds():
                    raise Broken(f"A worker has {count} descriptors.")
        return templates, workers, readers

    def _check_nothing_is_left(self, seen):
        deadline = time.monotonic() + LINGER_SECONDS
        while left := [*filter(_is_alive, seen), *self._trainer.children()]:
            if time.monotonic() > deadline:
                raise Broken(f"Processes were left behind: {left}")
            time.sleep(0.01)
        if output := self._output.read_text():
            raise Broken(f"The trainer or a worker printed:\n{output}")


def _picked(processes, pick):
    return processes[math.floor(pick * len(processes)) :][:1]


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal(process, number):
    """Returns whether it was there. psutil checks that the id is still that process's."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        return True
    return False

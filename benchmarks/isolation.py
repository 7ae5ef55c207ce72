"""Runs a function in a fresh interpreter, so that no loader inherits another's imports, threads or memory.

This is a plain subprocess: one from `multiprocessing` would change how the loader under test starts its workers.
"""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


class MeasurementFailed(Exception):
    """The process gave no result. The message ends with what it printed."""


def in_own_process(function: Callable[..., Result], *args: object, python: str = sys.executable) -> Result:
    """Return `function(*args)`. The function must come from a module, not from the script being run."""
    with tempfile.TemporaryDirectory() as folder:
        exchange, log = Path(folder, "exchange"), Path(folder, "log")
        exchange.write_bytes(pickle.dumps((function, args)))
        # A file, not a pipe: reading a pipe would wake this process during the timing.
        with log.open("wb") as output:
            status = subprocess.call([python, __file__, exchange], stdout=output, stderr=output)
        if status != 0:
            raise MeasurementFailed(f"exit status {status}\n{log.read_text(errors='replace')[-4000:]}")
        result: Result = pickle.loads(exchange.read_bytes())
        return result


def _answer(exchange: Path) -> None:
    function, args = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(function(*args)))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))

"""Show what runflat and each installed peer do when one sample among 40 is bad.

    python benchmarks/faults.py
    python benchmarks/faults.py --loaders runflat pytorch --faults segfault hang

Each case runs in a process of its own. Loaders have two workers or threads and their default handling of errors,
though some can be told to skip exceptions. Those that can time out get the same short limit.

In "outage" no sample is bad, but every read raises OSError for half a second. In "delayed crash" the bad sample
damages its process, and the next one that is read there segfaults.
"""

import argparse
import importlib
import os
import resource
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

import report
from faulty import FAULTS, LOADERS, OWN_COLLATOR, SAMPLES, Faulty
from workloads import is_installed

SIDE_BY_SIDE = 5


def observe(loader: str, fault: str) -> str:
    seen: list[int] = []
    try:
        for batch in LOADERS[loader].build(Faulty(fault)):
            seen += [int(np.asarray(sample).max()) for sample in batch]
    except Exception as error:
        return f"raised {type(error).__name__}"
    ending = "finished" if SAMPLES - 1 in seen else "ended early in silence"
    return f"{ending} with {len(seen)} of {SAMPLES}"


def be_case(loader: str, fault: str, outcome: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    importlib.import_module(LOADERS[loader].module)
    print("ready", flush=True)
    Path(outcome).write_text(observe(loader, fault))


def run_case(loader: str, fault: str, limit: float) -> str:
    if fault == OWN_COLLATOR and not LOADERS[loader].takes_collator:
        return "takes no collator"
    with tempfile.TemporaryDirectory() as folder:
        outcome = Path(folder, "outcome")
        command = [sys.executable, Path(__file__).resolve(), "--case", loader, fault, outcome]
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        ) as process:
            assert process.stdout is not None
            try:
                # The clock starts after the imports, which take seconds.
                if b"ready\n" not in process.stdout:
                    return "could not be imported"
                status = process.wait(limit)
            except subprocess.TimeoutExpired:
                return f"{outcome.read_text()}, then hung" if outcome.exists() else "hung"
            finally:
                # The group holds only this case and its workers.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if outcome.exists():
            return outcome.read_text()
        return f"process died ({signal.Signals(-status).name if status < 0 else f'status {status}'})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    installed = [name for name, loader in LOADERS.items() if is_installed(loader.module)]
    parser.add_argument("--loaders", nargs="+", choices=installed, default=installed)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--limit", type=float, default=20, help="seconds until a case has hung (default: %(default)s)")
    parser.add_argument("--case", nargs=3, help=argparse.SUPPRESS)
    report.add_json_option(parser)
    options = parser.parse_args()
    if options.case:
        be_case(*options.case)
        return
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        cases = {case: pool.submit(run_case, *case, options.limit) for case in product(options.loaders, options.faults)}
        results = {name: {fault: cases[name, fault].result() for fault in options.faults} for name in options.loaders}
    print(report.table([["", *options.faults], *([name, *row.values()] for name, row in results.items())]))
    report.write_json(options, results)


if __name__ == "__main__":
    main()

"""Becomes Python on the user's program, so that `__main__`, the arguments, the exit code and signals are Python's own.

The work is done by startup/sitecustomize.py. It is on PYTHONPATH, so it also reaches the ranks that the program starts.
"""

import argparse
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from runflat import checks
from runflat.cli.outcome import UsageError


def run(options: argparse.Namespace) -> NoReturn:
    if not options.program:
        raise UsageError("Name the program to run, as in `runflat run train.py` or `runflat run -m train`.")
    flags = _interpreter_flags()
    if flags and (sys.flags.ignore_environment or sys.flags.no_site):
        raise UsageError("With -E, -I or -S, Python would run the program without runflat. Leave that flag out.")
    paths = str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if options.quarantine is not None:
        try:  # it becomes absolute, since the program may change its directory
            variables["RUNFLAT_RUN_QUARANTINE"] = str(checks.folder("--quarantine", options.quarantine))
        except ValueError as error:
            raise UsageError(error) from None
    if options.on_error:
        variables["RUNFLAT_RUN_ON_ERROR"] = options.on_error
    os.execve(sys.executable, [sys.executable, *flags, *["-m"] * options.module, *options.program], variables)


def _interpreter_flags() -> list[str]:
    """Those of `python FLAGS -m runflat`, such as torchrun's -u. Those of a #! line are not meant for the program."""
    flags = sys.orig_argv[1 : -len(sys.argv)]
    if not flags or not re.fullmatch(r"-\w*m", last := flags.pop()):
        return []
    return flags if last == "-m" else [*flags, last.removesuffix("m")]

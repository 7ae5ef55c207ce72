"""`runflat preview`: a sheet of samples."""

import argparse
import os

from runflat.cli import targets
from runflat.cli.outcome import CLEAN, UsageError
from runflat.cli.terminal import Terminal
from runflat.views.scenes import NothingToShow
from runflat.views.sheet import preview


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    if not options.output.lower().endswith((".png", ".jpg", ".jpeg", ".webp")):
        raise UsageError(f"The sheet's name must end in .png, .jpg or .webp, but it is {options.output}.")
    output = os.path.abspath(options.output)
    target = targets.open_target(options, masks=True)
    try:
        sheet = preview(target.engine, options.count, seed=options.seed)
    except NothingToShow as error:
        raise UsageError(str(error)) from None
    try:
        sheet.save(output)
    except OSError as error:
        raise UsageError(f"Cannot write {options.output}: {error.strerror}. Name another file with -o.") from None
    terminal.say(f"Wrote {options.output}, from {target.description}.")
    return CLEAN

"""`runflat report`: one page about a quarantine folder."""

import argparse
import os
from pathlib import Path

from runflat.cli import access
from runflat.cli.outcome import CLEAN, UsageError
from runflat.cli.terminal import Terminal
from runflat.failures.failure import Failure
from runflat.failures.jsonl import read_quarantine
from runflat.reports.commands import remembered_target
from runflat.reports.pages import report_page
from runflat.sources import paths
from runflat.storage.urls import is_url


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    folder, failures = os.path.abspath(options.folder), failures_in(options.folder)
    target = remembered_target(folder)
    if options.target:
        target = [paths.normalised(access.as_argument(options.target)), *access.given(options)]
        _allow_thumbnails(options.target)
    output = options.output or os.path.join(options.folder, "report.html")
    page = report_page(failures, folder, target, options.thumbnails)
    try:
        Path(output).write_text(page, "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}. Name another file with -o.") from None
    terminal.say(f"Wrote {output}, with {len(failures):,} failure{'' if len(failures) == 1 else 's'}.")
    return CLEAN


def _allow_thumbnails(target: str) -> None:
    """Records may come from someone else, so only those under a target that is named now are fetched."""
    try:
        if is_url(target) and paths.is_file(target):
            paths.folder_of(target)
    except (OSError, ValueError) as error:
        raise UsageError(str(error)) from None


def failures_in(folder: str) -> list[Failure]:
    try:
        failures = read_quarantine(folder)
        # A clean run leaves its folder empty. A folder full of other things is a wrong path.
        if not failures and any(
            not name.startswith((".", "failures-", "target.", "report.")) for name in os.listdir(folder)
        ):
            raise ValueError(f"{folder} has no failures-*.jsonl. Give the loader's quarantine_dir.")
    except (OSError, ValueError) as error:
        raise UsageError(str(error)) from None
    return failures

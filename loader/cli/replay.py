"""`runflat replay`: does a sample still fail?"""

import argparse
import contextlib
import os
import pdb
import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

from runflat import diagnose, variants
from runflat.cli import targets
from runflat.cli.outcome import CLEAN, FAILURES, WRONG_USE, UsageError
from runflat.cli.report import failures_in
from runflat.cli.terminal import Terminal
from runflat.data_loader import DataLoader
from runflat.errors import SampleError
from runflat.failure import FATAL_KINDS, Failure

_INNERMOST_FRAME = re.compile(r'File "(.+)", line (\d+)')
_OF_THE_DATA = ("read", "decode", "annotation")  # kinds that any chain meets
_FAILS, _PASSES, _GONE, _UNKNOWN = "still failing", "passing now", "no longer in the dataset", "not reproduced"


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    failures = _chosen(failures_in(options.folder), options.index)
    target = targets.open_target(options)
    if variants.reads_stream(target.loader):
        raise UsageError("A stream's items are gone with its run. Use runflat check, which reads it again.")
    places, tally = _Places(target.loader.dataset), Counter[str]()
    with variants.trial(target.loader) as loader:
        for failure in failures:
            if (moved := places.find(failure)) is None:
                verdict = _GONE
                terminal.say(f"sample {failure.sample} is {_GONE}.", "yellow")
            elif error := _error_of(loader, moved):
                verdict = _FAILS
                terminal.say(f"sample {failure.sample} still fails:", "bold red")
                terminal.say(_told(error, in_full=options.index is not None or len(failures) == 1), indent=2)
                if options.pdb:
                    _debug(loader, moved, error, terminal)
                    return FAILURES
            elif not target.has_own_chain and not _is_of_the_data(failure):
                verdict = _UNKNOWN
                terminal.say(
                    f"sample {failure.sample} decodes, but it failed at {failure.place}, which this target lacks. "
                    "Give your own loader, as file.py:name.",
                    "yellow",
                )
            else:
                verdict = _PASSES
                terminal.say(f"sample {failure.sample} passes now.", "green")
            tally[verdict] += 1
    terminal.say(", ".join(f"{count:,} {verdict}" for verdict, count in tally.items()) or "No failures", "bold")
    if tally[_GONE] and not places.shares_folders(failures):
        raise UsageError(f"No sample of {options.target} lies near those that failed. Is it the run's dataset?")
    return FAILURES if tally[_FAILS] else WRONG_USE if tally[_UNKNOWN] else CLEAN


def _chosen(failures: list[Failure], index: str | None) -> list[Failure]:
    if index is None:
        return failures
    names = {index, os.path.abspath(index)}
    chosen = [each for each in failures if str(each.index) == index or (each.key and each.key in names)]
    chosen = chosen or [each for each in failures if os.path.basename(each.key or "") == index]
    if not chosen:
        some = ", ".join(str(failure.index) for failure in failures[:10]) or "none"
        raise UsageError(f"No failure has the index or file {index}. The first indices there: {some}.")
    return chosen


def _is_of_the_data(failure: Failure) -> bool:
    return failure.kind in _OF_THE_DATA or failure.step.repr.startswith("Decode(")


class _Places:
    """Where a sample is now. Removing one bad file moves all the indices after it."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def find(self, failure: Failure) -> Failure | None:
        if failure.key is None or not self._has_keys:
            gone = isinstance(failure.index, int) and failure.index >= len(self._dataset)
            return None if gone else failure
        if self._key(failure.index) == failure.key:
            return failure
        found = self._by_name.get(os.path.basename(failure.key), [])
        # The dataset may have moved as a whole, so the end of the path is enough if it is clear.
        exact = [index for index in found if self._key(index) == failure.key]
        alike = [index for index in found if _ending(self._key(index)) == _ending(failure.key)]
        if not exact and (len(alike) != 1 or self._has_folder(failure.key)):
            return None
        return replace(failure, index=(exact or alike)[0])

    def shares_folders(self, failures: list[Failure]) -> bool:
        """Whether this looks like the dataset that they came from."""
        folders = {os.path.basename(folder) for folder in self._folders}
        return any(not each.key or os.path.basename(os.path.dirname(each.key)) in folders for each in failures)

    def _has_folder(self, key: str) -> bool:
        return os.path.dirname(key) in self._folders

    def _key(self, index: Any) -> str:
        return diagnose.key_of(self._dataset, index, None) or ""

    @cached_property
    def _has_keys(self) -> bool:
        return bool(self._key(0))

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index in range(len(self._dataset)):
            indices[os.path.basename(self._key(index))].append(index)
        return indices

    @cached_property
    def _folders(self) -> set[str]:
        return {os.path.dirname(self._key(index)) for index in range(len(self._dataset))}


def _ending(key: str) -> list[str]:
    return key.split(os.sep)[-2:]


def _error_of(loader: DataLoader, failure: Failure) -> BaseException | None:
    try:
        loader.replay(failure)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return error
    return None


def _told(error: BaseException, *, in_full: bool) -> str:
    if isinstance(error, SampleError):
        return error.failure.in_full() if in_full else error.failure.brief
    return diagnose.traceback_of(error).rstrip() if in_full else f"{type(error).__name__}: {diagnose.message_of(error)}"


def _debug(loader: DataLoader, failure: Failure, error: BaseException, terminal: Terminal) -> None:
    if not isinstance(error, SampleError):
        return pdb.post_mortem(error.__traceback__)
    frame = _INNERMOST_FRAME.search(error.failure.traceback) if error.failure.kind in FATAL_KINDS else None
    if not frame:
        return terminal.say("No line raised, so there is none to stop at. Put breakpoint() in the step.", "yellow")
    # A crash leaves nothing to look at, so run it here, and stop just before that line.
    terminal.say(f"Stopping before line {frame[2]} of {frame[1]}. The {failure.kind} would end this process too.")
    debugger = pdb.Pdb()
    debugger.set_break(debugger.canonic(frame[1]), int(frame[2]))
    debugger.cmdqueue.append("continue")
    with contextlib.suppress(Exception):  # it has been shown
        debugger.runcall(loader.replay, replace(failure, kind="error"))

"""`runflat replay`: does a sample still fail?"""

import argparse
import contextlib
import os
import pdb
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from runflat.cli import targets
from runflat.cli.locator import SampleLocator, Unsure
from runflat.cli.outcome import CLEAN, FAILURES, WRONG_USE, UsageError
from runflat.cli.report import failures_in
from runflat.cli.terminal import Terminal
from runflat.failures import diagnose
from runflat.failures.failure import FATAL_KINDS, Failure, SampleError, identity, printable
from runflat.runtime.engine import Engine
from runflat.views import variants

_INNERMOST_FRAME = re.compile(r'File "(.+)", line (\d+)')
_FAILS, _PASSES, _GONE, _UNKNOWN = "still failing", "passing now", "no longer in the dataset", "not reproduced"


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    recorded = failures_in(options.folder)
    failures = _chosen(recorded, options.index)
    target = targets.open_target(options, whole=True)
    if not target.engine.config.indexed:
        raise UsageError("A stream's items are gone with its run. Use runflat check, which reads it again.")
    locator, tally = SampleLocator(target.engine.config.dataset), Counter[str]()
    timeout = options.timeout or target.engine.config.sample_timeout
    with contextlib.closing(variants.trial(target.engine, sample_timeout=timeout)) as engine:
        engine.quarantine.bar(_bars(recorded, locator))
        for failure in failures:
            name, verdict = f"sample {failure.sample}", _UNKNOWN
            try:
                now = locator.find(failure)
            except Unsure as doubt:
                terminal.say(f"{name} {printable(str(doubt))}", "yellow")
                tally[_UNKNOWN] += 1
                continue
            if now and now.key != failure.key:
                name = f"{name}, now {now.sample},"
            if now is None:
                verdict = _GONE
                terminal.say(f"{name} is {_GONE}.", "yellow")
            elif error := _error_of(engine, now):
                verdict = _FAILS
                terminal.say(f"{name} still fails:", "bold red")
                terminal.say(_told(error, in_full=options.index is not None or len(failures) == 1), indent=2)
                if options.pdb:
                    _debug(engine, now, error, terminal)
                    return FAILURES
            elif not target.has_own_chain and not _is_of_the_data(failure):
                terminal.say(
                    f"{name} decodes, but it failed at {printable(failure.place)}, which this target lacks. "
                    "Give your own loader, as file.py:name.",
                    "yellow",
                )
            else:
                verdict = _PASSES
                terminal.say(f"{name} passes now.", "green")
            tally[verdict] += 1
    if tally[_PASSES] and not locator.has_keys:
        terminal.say("This dataset goes by index alone. If samples were added or removed, run runflat check.", "yellow")
    terminal.say(", ".join(f"{count:,} {verdict}" for verdict, count in tally.items()) or "No failures", "bold")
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


def _bars(failures: list[Failure], locator: SampleLocator) -> dict[Hashable, Failure]:
    """Replay runs other samples too, as partners or to compare shapes. One that crashes would end this process."""
    bars = {}
    for failure in failures:
        with contextlib.suppress(Unsure):
            if failure.kind in FATAL_KINDS and (now := locator.find(failure)):
                bars[identity(now.index)] = now
    return bars


def _is_of_the_data(failure: Failure) -> bool:
    """Whether any chain would meet it."""
    return failure.step.repr.startswith("Decode(") or (
        failure.kind in ("decode", "annotation") or (failure.kind == "read" and not failure.step.position)
    )


def _error_of(engine: Engine, failure: Failure) -> BaseException | None:
    try:
        engine.replay(failure)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return error
    return None


def _told(error: BaseException, *, in_full: bool) -> str:
    if isinstance(error, SampleError):
        return error.failure.in_full() if in_full else error.failure.brief
    brief = f"{type(error).__name__}: {diagnose.message_of(error)}"
    return diagnose.traceback_of(error).rstrip() if in_full else printable(brief)


def _debug(engine: Engine, failure: Failure, error: BaseException, terminal: Terminal) -> None:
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
        debugger.runcall(engine.replay, replace(failure, kind="error"))

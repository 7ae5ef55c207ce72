"""`runflat check`: every sample through the chain."""

import argparse
import contextlib
import os
from pathlib import Path
from typing import Any

from runflat.cli import access, findings, targets
from runflat.cli.census import Census, Describe
from runflat.cli.datasets import Opened
from runflat.cli.outcome import CLEAN, FAILURES, INTERRUPTED, UsageError
from runflat.cli.terminal import Terminal
from runflat.data_loader import DataLoader
from runflat.errors import EmptyEpoch, TooManyFailures
from runflat.failures import jsonl
from runflat.failures.failure import Failure, by_cause, printable
from runflat.log import progress_bar, quiet
from runflat.reports.commands import command, remember_target
from runflat.runtime.engine import Engine
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.stats import Stats
from runflat.storage.urls import is_url
from runflat.views import variants

_EXAMPLES = 10
_RECORDS = "failures-check.jsonl"


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    kind = targets.kind_of(options)
    if options.chain_only and kind == "dataset":
        raise UsageError(f"{options.target} has no chain of its own. Leave out --chain-only, or give file.py:name.")
    folder = _folder_for_records(options) if options.quarantine else None
    arguments = targets.as_arguments(options) + ([f"--timeout={options.timeout:f}"] if options.timeout else [])
    if kind == "ppdet":
        targets.check_config(options)
        terminal.say("The config's chain is sound.", "green")
    with quiet() as warnings:
        needs_data = kind != "ppdet" or not options.chain_only
        target = targets.open_target(options, _describing, whole=True) if needs_data else None
    if folder and target and target.opened:
        _refuse_class_folder(options, folder, target.opened)
    notes = list(dict.fromkeys(warnings))
    for note in notes:
        terminal.say(f"note: {printable(note)}", "yellow")
    if target is None or options.chain_only:
        if target:
            terminal.say("The chain is sound.", "green")
        terminal.json({"target": options.target, "clean": True, "notes": notes})
        return CLEAN

    terminal.say(f"Checking {target.description}", "bold")
    changes = variants.every_sample(target.engine.config) | {"with_info": bool(target.opened)}
    given = {"num_workers": options.workers, "sample_timeout": options.timeout}
    engine = variants.trial(target.engine, **changes | {name: value for name, value in given.items() if value})
    if folder:
        engine.quarantine = _start_records(folder, arguments)
    census = Census(engine.config.dataset) if target.opened else None
    with contextlib.closing(engine):
        finished = _run_through(engine, census)
    found = {}
    if target.opened and census:
        with quiet():
            found = findings.findings(targets.request_of(options), target.opened, census, options.ignore)
        findings.show(terminal, found)
    whole = not found or findings.is_whole(found)
    stats, causes = engine.stats, by_cause(sorted(engine.quarantine, key=_place))
    report = _report_command(options, folder) if folder else None
    _print(terminal, stats, causes, report, finished, whole)
    terminal.json(
        {
            "target": options.target,
            "clean": finished and whole and not causes,
            "finished": finished,
            "samples": stats.planned,
            "passed": stats.delivered,
            "failed": stats.quarantined,
            "filtered": stats.filtered,
            "notes": notes,
            **found,
            "causes": [{"cause": failures[0].cause_in_words, "count": len(failures)} for failures in causes],
            "failures": [jsonl.as_record(failure) for failures in causes for failure in failures],
        }
    )
    return INTERRUPTED if not finished else FAILURES if causes or not whole else CLEAN


def _describing(source: Any, for_decode: dict[str, Any]) -> DataLoader:
    step = Describe(**{name: for_decode[name] for name in ("value_range", "max_pixels") if name in for_decode})
    return DataLoader(source, 32, transform=step, collate_fn=list, seed=0, shard=False)


def _place(failure: Failure) -> int:
    return failure.index if isinstance(failure.index, int) else 0


def _refuse_class_folder(options: argparse.Namespace, folder: Path, opened: Opened) -> None:
    if opened.parts[0].layout == "folder" and folder.resolve().is_relative_to(Path(options.target).resolve()):
        raise UsageError(f"In the dataset, {options.quarantine} would count as a class. Name a folder outside it.")


def _folder_for_records(options: argparse.Namespace) -> Path:
    folder = Path(os.path.abspath(options.quarantine))
    if any(path.name != _RECORDS for path in folder.glob("failures-*.jsonl")):
        raise UsageError(
            f"{options.quarantine} holds the failures of a training run, which would mix with these. "
            "Name another folder; or to try those again, use runflat replay."
        )
    return folder


def _start_records(folder: Path, arguments: list[str]) -> Quarantine:
    try:
        writer = jsonl.RecordWriter(folder, _RECORDS)
        writer.open()
        remember_target(str(folder), arguments)
    except (OSError, ValueError) as error:
        raise UsageError(str(error).replace("quarantine_dir", "--quarantine")) from None
    return Quarantine(writer)


def _run_through(engine: Engine, census: Census | None) -> bool:
    """Returns whether it got to the end. After Ctrl-C, what was found so far is still worth printing."""
    with quiet(), progress_bar(desc="checking", unit=" samples", disable=None) as bar:
        try:
            for batch in engine:
                if census:
                    census.add(batch[1].indices, batch[0])
                stats = engine.stats
                bar.total = stats.planned
                bar.set_postfix(failed=stats.quarantined, refresh=False)
                bar.update(stats.delivered + stats.quarantined + stats.filtered - bar.n)
        except TooManyFailures:  # with no budget, it means that every sample failed
            pass
        except KeyboardInterrupt:
            return False
    if not engine.stats.planned:
        raise EmptyEpoch("There are no samples to check.")
    return True


def _report_command(options: argparse.Namespace, folder: Path) -> str:
    """A report fetches thumbnails only from a target that its own command names."""
    remote = ["--target", access.as_argument(options.target), *access.given(options)] if is_url(options.target) else []
    return command("report", str(folder), *remote)


def _print(
    terminal: Terminal, stats: Stats, causes: list[list[Failure]], report: str | None, finished: bool, whole: bool
) -> None:
    for first, *others in causes:
        terminal.say()
        terminal.say(f"{1 + len(others):,} x {first.cause_in_words}", "bold red")
        terminal.say(str(first), indent=2)
        for failure in others[: _EXAMPLES - 1]:
            terminal.say(f"sample {failure.sample}: {failure.brief}", indent=2)
        if others[_EXAMPLES - 1 :]:
            terminal.say(f"and {len(others) + 1 - _EXAMPLES:,} more", "dim", indent=2)
    done = stats.delivered + stats.quarantined + stats.filtered
    counts = f"{stats.delivered:,} passed, {stats.quarantined:,} failed"
    counts += f", {stats.filtered:,} filtered" if stats.filtered else ""
    terminal.say()
    scope = f"{done:,} sample{'' if done == 1 else 's'}"
    scope = scope if finished else f"Stopped after {scope}"
    rest = "" if whole else " Some annotations were not read."
    terminal.say(f"{scope}: {counts}.{rest}", "bold green" if finished and whole and not causes else "bold")
    if causes and report:
        terminal.say(f"To see them: {report}")
    elif causes:
        terminal.say("To keep them all for report and replay, add --quarantine DIR.", "dim")

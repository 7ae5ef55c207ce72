"""`runflat check`: every sample through the chain."""

import argparse
import os
from typing import Any

from tqdm import tqdm

from runflat import records, variants
from runflat.books import Stats
from runflat.cli import targets
from runflat.cli.outcome import CLEAN, FAILURES, INTERRUPTED, UsageError
from runflat.cli.terminal import Terminal
from runflat.data_loader import DataLoader
from runflat.errors import EmptyEpoch, TooManyFailures
from runflat.failure import Failure, by_cause
from runflat.log import quiet
from runflat.quarantine import Quarantine
from runflat.transforms import Decode, Resize
from runflat.views.commands import command, remember_target

_EXAMPLES = 10


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    is_config = targets.check_config(options)
    if is_config:
        terminal.say("The config's chain is sound.", "green")
    with quiet() as notes:
        target = None if is_config and options.chain_only else targets.open_target(options, _decoding)
    if target is None or options.chain_only:
        if not is_config:
            terminal.say("The chain is sound.", "green")
        terminal.json({"target": options.target, "clean": True, "notes": notes})
        return CLEAN
    terminal.say(f"Checking {target.description}", "bold")
    for note in notes:
        terminal.say(f"note: {note}", "yellow")

    with _checker(target.loader, options) as loader:
        finished = _run_through(loader)
    stats, causes = loader.stats(), by_cause(loader.quarantine)
    _print(terminal, stats, causes, options)
    terminal.json(
        {
            "target": options.target,
            "clean": finished and not causes,
            "finished": finished,
            "samples": stats.planned,
            "passed": stats.delivered,
            "failed": stats.quarantined,
            "filtered": stats.filtered,
            "notes": notes,
            "causes": [{"cause": failures[0].cause_in_words, "count": len(failures)} for failures in causes],
            "failures": [records.as_record(failure) for failures in causes for failure in failures],
        }
    )
    return INTERRUPTED if not finished else FAILURES if causes else CLEAN


def _decoding(source: Any) -> DataLoader:
    """A JPEG's data is read to its end in any case, so a small grey picture finds the same damage sooner."""
    return DataLoader(source, 32, transform=[Decode("L"), Resize((32, 32))], shard=False)


def _checker(loader: DataLoader, options: argparse.Namespace) -> DataLoader:
    checker = variants.every_sample(loader)
    checker.num_workers = options.workers or checker.num_workers
    checker.sample_timeout = options.timeout or checker.sample_timeout
    if options.quarantine:
        try:
            checker.quarantine = Quarantine(records.RecordWriter(options.quarantine))
            remember_target(options.quarantine, targets.as_arguments(options))
        except (OSError, ValueError) as error:
            raise UsageError(str(error).replace("quarantine_dir", "--quarantine")) from None
    return checker


def _run_through(loader: DataLoader) -> bool:
    """Returns whether it got to the end. After Ctrl-C, what was found so far is still worth printing."""
    with quiet(), tqdm(desc="checking", unit=" samples", disable=None, leave=False) as bar:
        try:
            for _ in loader:
                stats = loader.stats()
                bar.total = stats.planned
                bar.set_postfix(failed=stats.quarantined, refresh=False)
                bar.update(stats.delivered + stats.quarantined + stats.filtered - bar.n)
        except TooManyFailures:  # with no budget, it means that every sample failed
            pass
        except KeyboardInterrupt:
            return False
    if not loader.stats().planned:
        raise EmptyEpoch("There are no samples to check.")
    return True


def _print(terminal: Terminal, stats: Stats, causes: list[list[Failure]], options: argparse.Namespace) -> None:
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
    scope = f"{done:,} samples" if done == stats.planned else f"Stopped after {done:,} of {stats.planned:,} samples"
    terminal.say(f"{scope}: {counts}.", "bold" if causes else "bold green")
    if causes and options.quarantine:
        terminal.say(f"To see them: {command('report', os.path.abspath(options.quarantine))}")
    elif causes:
        terminal.say("To keep them all for report and replay, add --quarantine DIR.", "dim")

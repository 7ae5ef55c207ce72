"""`runflat bench`: how fast a loader is, and where its time goes."""

import argparse
import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from time import monotonic
from typing import Any

import psutil

from runflat import transforms as T
from runflat import variants
from runflat.books import Stats
from runflat.cli import targets
from runflat.cli.advice import Timing, advice
from runflat.cli.outcome import CLEAN
from runflat.cli.terminal import Terminal
from runflat.data_loader import DataLoader
from runflat.errors import EmptyEpoch
from runflat.ranks import default_workers
from runflat.transforms.compose import as_steps

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    target = targets.open_target(options, _usual_recipe)
    loader, cpus = target.loader, default_workers()
    terminal.say(f"Timing {target.description}", "bold")
    if not target.has_own_chain:
        terminal.say(f"with a usual chain: {', '.join(step.name for step in as_steps(loader.transform))}", "dim")
    doubling = [1 << power for power in range(cpus.bit_length())]
    counts = sorted(set(options.workers or [*doubling, cpus, 2 * cpus, loader.num_workers]))
    timings = [_measure(loader, workers, options.seconds) for workers in counts]
    # With more workers than CPUs, a step's time includes waiting for one.
    clearest = max(timings, key=lambda timing: (timing.workers <= cpus, timing.samples_per_s))
    changes = advice(loader, timings, clearest, cpus)

    terminal.say()
    terminal.table(
        ["workers", "samples/s", "ms a batch", "first batch, s"],
        (
            [str(each.workers), f"{each.samples_per_s:,.0f}", f"{each.batch_ms:,.1f}", f"{each.first_batch_s:.2f}"]
            for each in timings
        ),
    )
    terminal.say()
    total = sum(clearest.step_us.values())
    terminal.table(
        ["step", "us a sample", "share"],
        ([name, f"{taken:,.0f}", f"{taken / total:.0%}"] for name, taken in clearest.step_us.items()),
    )
    terminal.say()
    terminal.say("What to change", "bold")
    for change in changes:
        terminal.say(f"- {change}")
    terminal.json({"target": options.target, "timings": list(map(asdict, timings)), "advice": changes})
    return CLEAN


def _usual_recipe(source: Any) -> DataLoader:
    has_places = not {"boxes", "mask"}.isdisjoint(source.sample_facts)
    fit = [T.Letterbox(640)] if has_places else [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    steps = [T.Decode(), *fit, T.Normalize(_MEAN, _STD), T.ToCHW()]
    return DataLoader(source, 16 if has_places else 64, shuffle=True, transform=steps, shard=False)


def _measure(original: DataLoader, workers: int, seconds: float) -> Timing:
    """The clock starts once every worker has had the time to deliver a batch."""
    with variants.trial(original, num_workers=workers, cache=original.cache) as loader:
        started, batches = monotonic(), _endless(loader)
        before = next(batches)
        first_batch_s = monotonic() - started
        for _ in range(workers):
            before = next(batches)
        started, cpu_before, count = monotonic(), _cpu_seconds(), 0
        # Batches come in bursts, one from each worker, so only whole rounds are timed.
        while not count or monotonic() - started < seconds or count % max(workers, 1):
            after, count = next(batches), count + 1
        elapsed, cpu = monotonic() - started, _cpu_seconds() - cpu_before
        batches.close()
    samples = max(after["samples"] - before["samples"], 1)
    return Timing(
        workers,
        samples / elapsed,
        1e3 * elapsed / count,
        first_batch_s,
        cpu / elapsed,
        (after["cache hits"] - before["cache hits"]) / samples,
        {name: 1e6 * (after[name] - before[name]) / samples for name in loader.stats().step_seconds},
    )


def _endless(loader: DataLoader) -> Any:
    """For each batch, epoch after epoch, the totals so far."""
    earlier: Counter[str] = Counter()
    while True:
        totals = None
        for _ in loader:
            yield (totals := Counter({name: earlier[name] + value for name, value in _totals(loader.stats())}))
        if totals is None:
            raise EmptyEpoch("The loader gave no further batch, so there is nothing to time.")
        earlier = totals


def _totals(stats: Stats) -> Iterator[tuple[str, Any]]:
    yield from (("samples", stats.delivered + stats.stand_ins), ("cache hits", stats.cache_hits))
    yield from stats.step_seconds.items()


def _cpu_seconds() -> float:
    total, process = 0.0, psutil.Process()
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:2])
    return total

"""`runflat bench`: how fast a loader is, and where its time goes."""

import argparse
import contextlib
import itertools
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

import psutil

from runflat import transforms as T
from runflat.cli import targets
from runflat.cli.advice import Timing, advice
from runflat.cli.outcome import CLEAN, UsageError
from runflat.cli.terminal import Terminal
from runflat.data_loader import DataLoader
from runflat.errors import EmptyEpoch
from runflat.runtime.engine import Engine
from runflat.runtime.stats import Stats
from runflat.sampling.sharding import default_workers
from runflat.sampling.stream import is_read_once
from runflat.transforms.compose import as_steps
from runflat.views import variants

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CACHED_SAMPLES = 256


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    target = targets.open_target(options, _usual_recipe)
    engine, config, cpus = target.engine, target.engine.config, default_workers()
    if is_read_once(config.dataset):
        raise UsageError("An iterator can be read only once. Give a function that returns one.")
    terminal.say(f"Timing {target.description}", "bold")
    if not target.has_own_chain:
        terminal.say(f"with a usual chain: {', '.join(step.name for step in as_steps(config.transform))}", "dim")
    doubling = [1 << power for power in range(cpus.bit_length())]
    counts = sorted(set(options.workers or [*doubling, cpus, 2 * cpus, config.num_workers]))
    # Without the cache, which would be fuller for some counts than for others.
    timings = [_measure(variants.trial(engine, num_workers=workers), options.seconds) for workers in counts]
    # With more workers than CPUs, a step's time includes waiting for one.
    clearest = max(timings, key=lambda timing: (timing.workers <= cpus, timing.samples_per_s))
    cached = _from_cache(engine, clearest.workers, options.seconds)
    changes = advice(engine, timings, clearest, cached, cpus)

    if config.cache:
        terminal.say("without its cache, as in the first epoch", "dim")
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
    timed = {"timings": list(map(asdict, timings)), "cached": cached and asdict(cached)}
    terminal.json({"target": options.target, **timed, "advice": changes})
    return CLEAN


def _usual_recipe(source: Any, for_decode: dict[str, Any]) -> DataLoader:
    has_places = not {"boxes", "mask"}.isdisjoint(source.sample_facts)
    fit = [T.Letterbox(640)] if has_places else [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    steps = [T.Decode(**for_decode), *fit, T.Normalize(_MEAN, _STD), T.ToCHW()]
    return DataLoader(source, 16 if has_places else 64, shuffle=True, transform=steps, seed=0, shard=False)


def _from_cache(engine: Engine, workers: int, seconds: float) -> Timing | None:
    """The same few batches again and again, once a cache in memory has them."""
    config = engine.config
    settings = variants.at_random(config, 1)
    if not config.cache or not settings.get("shuffle"):
        return None
    size = len(config.dataset)
    few = range(0, size, -(-size // _CACHED_SAMPLES))
    settings |= {"shuffle": False, "sampler": few, "drop_last": False}
    trial = variants.trial(engine, num_workers=workers, cache=replace(config.cache, folder=None), **settings)
    for _ in trial:
        pass
    trial.config = replace(trial.config, sampler=itertools.cycle(few))
    return _measure(trial, seconds)


def _measure(engine: Engine, seconds: float) -> Timing:
    """The clock starts once every worker has had the time to deliver a batch."""
    workers = engine.config.num_workers
    with contextlib.closing(engine):
        started, batches = monotonic(), _endless(engine)
        before = next(batches)
        first_batch_s = monotonic() - started
        for _ in range(workers):
            before = next(batches)
        psutil.cpu_percent()  # the next call gives the mean since this one
        started, cpu_before, count = monotonic(), _cpu_seconds(), 0
        # Batches come in bursts, one from each worker, so only whole rounds are timed.
        while not count or monotonic() - started < seconds or count % max(workers, 1):
            after, count = next(batches), count + 1
        elapsed, cpu = monotonic() - started, _cpu_seconds() - cpu_before
        machine_load = psutil.cpu_percent() / 100
        batches.close()
    samples = max(after["samples"] - before["samples"], 1)
    return Timing(
        workers,
        samples / elapsed,
        1e3 * elapsed / count,
        first_batch_s,
        cpu / elapsed,
        machine_load,
        {name: 1e6 * (after[name] - before[name]) / samples for name in engine.stats.step_seconds},
    )


def _endless(engine: Engine) -> Generator[Counter[str], None, None]:
    """For each batch, epoch after epoch, the totals so far."""
    earlier: Counter[str] = Counter()
    while True:
        totals = None
        for _ in engine:
            yield (totals := Counter({name: earlier[name] + value for name, value in _totals(engine.stats)}))
        if totals is None:
            raise EmptyEpoch("The loader gave no further batch, so there is nothing to time.")
        earlier = totals


def _totals(stats: Stats) -> Iterator[tuple[str, Any]]:
    yield "samples", stats.delivered + stats.stand_ins
    yield from stats.step_seconds.items()


def _cpu_seconds() -> float:
    total, process = 0.0, psutil.Process()
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:2])
    return total

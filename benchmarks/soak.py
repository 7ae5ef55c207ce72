"""Put the loader through random scenarios of faults, kills, Ctrl-Cs, breaks and resumes, on a loaded machine.

    python benchmarks/soak.py --samples 5000000 --deaths 5000 --seed 0
    python benchmarks/soak.py --scenario 1000017

It runs until it has reached all its counts, and stops at the first scenario that breaks a promise. With the same
packages installed, a scenario's seed fixes its data, settings, faults and stops. Just where a signal lands is up to the
machine, so a rare failure may take several runs of its scenario.
"""

import argparse
import importlib.util
import itertools
import json
import math
import sys
import time
from collections import Counter
from pathlib import Path

from chaos import corpus, storage
from chaos.supervisor import Broken, Supervisor

SCENARIOS_PER_SEED = 1_000_000
PROGRESS_SECONDS = 15
# Allocators and lazy imports settle during the first scenarios. From then on, the trainer may grow by this much.
WARM_UP_SCENARIOS = 40
MAX_GROWTH = {"memory in MB": 32, "Python's memory blocks": 25_000}


def main():
    arguments = parse_arguments()
    seeds = arguments.scenario or itertools.count(arguments.seed * SCENARIOS_PER_SEED)
    counts, deaths, problem = Counter(), Counter(), None
    started = shown = time.monotonic()
    torch = not arguments.no_torch and bool(importlib.util.find_spec("torch"))
    servers = not arguments.no_servers and storage.is_installed()
    extras = {"torch": torch, "URLs (SeaweedFS, nginx and obstore)": servers, "Parquet (pyarrow)": corpus.HAS_PYARROW}
    for name, is_there in extras.items():
        print(f"{name}: {'in the draw' if is_there else 'NOT in the draw: not installed, or turned off'}", flush=True)
    with Supervisor(arguments.load, torch=torch, servers=servers) as supervisor:
        features = Counter(dict.fromkeys(supervisor.features, 0))
        usage = dict.fromkeys(("start", "warm", "end"), supervisor.first_usage)
        for seed in seeds:
            try:
                outcome = supervisor.run(seed)
                counts.update(outcome["counts"], scenarios=1)
                deaths.update(outcome["deaths"])
                features.update(outcome["features"])
                usage["end"] = outcome["usage"]
                if counts["scenarios"] <= WARM_UP_SCENARIOS:
                    usage["warm"] = outcome["usage"]
                check_growth(usage)
            except Broken as error:
                problem = f"Scenario {seed} failed. Run it again with --scenario {seed}.\n{error}"
                break
            now = time.monotonic()
            if now - shown > PROGRESS_SECONDS:
                shown = now
                print(f"{now - started:4.0f} s: {progress(counts, deaths, usage['end'])}", flush=True)
            is_enough = counts["samples"] >= arguments.samples and deaths.total() >= arguments.deaths
            is_enough &= sum(count for name, count in counts.items() if name.startswith("outages")) >= arguments.outages
            if (is_enough and not arguments.scenario) or now - started > 60 * arguments.minutes:
                break
    figures = {
        "seed": arguments.seed,
        "seconds": round(time.monotonic() - started),
        **dict(sorted(counts.items())),
        "worker deaths": deaths.total(),
        "worker deaths by cause": dict(deaths.most_common()),
        **{f"trainer's {name}": {moment: usage[moment][name] for moment in usage} for name in usage["end"]},
    }
    for name, value in figures.items():
        print(f"{name}: {in_words(value)}")
    print("scenarios with", *(f"  {name}: {count:,}" for name, count in sorted(features.items())), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps(figures | {"scenarios with": features, "problem": problem}, indent=2))
    sys.exit(problem)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=200_000, help="to deliver, not counting the reference runs")
    parser.add_argument("--deaths", type=int, default=200, help="of workers")
    parser.add_argument("--outages", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no scenario after this long")
    parser.add_argument("--scenario", type=int, nargs="+", help="run just these")
    parser.add_argument("--load", type=int, default=2, help="processes that take the CPUs in bursts")
    parser.add_argument("--no-torch", action="store_true", help="give numpy batches even if torch is installed")
    parser.add_argument("--no-servers", action="store_true", help="draw no URLs even if the servers are installed")
    parser.add_argument("--json", type=Path, help="also write the figures there")
    return parser.parse_args()


def check_growth(usage):
    start, warm, end = usage.values()
    if end["descriptors"] > start["descriptors"] or end["threads"] > start["threads"]:
        raise Broken(f"Something was left open: {start} at the start, and {end} now.")
    if any(end[name] > warm[name] + limit for name, limit in MAX_GROWTH.items()):
        raise Broken(f"The trainer has grown: {warm} when warm, and {end} now.")


def progress(counts, deaths, usage):
    shown = {name: counts[name] for name in ("scenarios", "samples", "Ctrl-Cs", "resumes")}
    return in_words(shown | {"deaths": deaths.total()} | usage)


def in_words(value):
    return ", ".join(f"{name} {each:,}" for name, each in value.items()) if isinstance(value, dict) else f"{value:,}"


if __name__ == "__main__":
    main()

"""Compare runflat with whichever other data loaders are installed, on the same work.

    python benchmarks/compare.py                      # everything, on generated JPEGs
    python benchmarks/compare.py --data photos --workloads imagenet --loaders runflat pytorch --json results.json
    python benchmarks/compare.py --data photos --workloads cached --epochs 10

The loaders take turns, each in a fresh process, for several rounds. A figure is the median of the rounds, with the
lowest and highest in brackets. Use a machine that is otherwise idle, with as many cores as workers: a loader's
training process can use any cores beyond those.

`make peers` installs runflat and all the peers apart from the project: run this with `.venv-peers/bin/python`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import report
import workloads
from isolation import MeasurementFailed, in_own_process
from measure import Measurement, measure
from photos import Photos, add_data_option
from report import Spread
from workloads import Workload

LABELS = {
    "samples_per_s": ("steady state, samples/s", ",.0f"),
    "runflat_ratio": ("runflat's speed / this", ".2f"),
    "whole_run_s": ("whole run, s", ".2f"),
    "whole_run_ratio": ("runflat's speed / this", ".2f"),
    "first_batch_s": ("first batch, s", ".2f"),
    "first_epoch_s": ("first epoch, s", ".2f"),
    "cpu_us_per_sample": ("all CPU, us/sample", ",.1f"),
    "system_percent": ("  of which system, %", ".0f"),
    "own_cpu_ms_per_batch": ("trainer's CPU, ms/batch", ".2f"),
    "worker_private_mb": ("worker's private MB", ",.0f"),
    "total_memory_mb": ("total PSS, MB", ",.0f"),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--workloads", nargs="+", choices=workloads.names(), default=workloads.names())
    parser.add_argument("--loaders", nargs="+", default=[""], help="names, or how they begin (default: all installed)")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--epochs", type=int, default=4, help="in each round, the first included (default: %(default)s)"
    )
    parser.add_argument("--images", type=int, default=2048, help="files in an epoch (default: %(default)s)")
    report.add_json_option(parser)
    options = parser.parse_args()
    if options.workers < 1 or options.rounds < 1 or options.epochs < 2:
        parser.error("a comparison needs at least 1 worker, 1 round and 2 epochs")
    if options.images < 1 or options.images % 64:
        parser.error("--images must be a positive multiple of 64, so that every loader makes whole batches")
    return options


def choose_loaders(workload: Workload, wanted: list[str]) -> list[str]:
    chosen = []
    for name, loader in workload.loaders.items():
        if not name.startswith(tuple(wanted)):
            continue
        if loader.installed():
            chosen.append(name)
        else:
            print(f"{name} is not installed")
    return chosen


def run_rounds(workload: Workload, loaders: list[str], options: argparse.Namespace) -> dict[str, list[Measurement]]:
    """A loader that fails is reported and left out, and the others go on."""
    rounds: dict[str, list[Measurement]] = {name: [] for name in loaders}
    for number in range(options.rounds):
        # Every other round runs backwards, so that a machine whose speed drifts favours nobody.
        for name in list(rounds)[:: -1 if number % 2 else 1]:
            try:
                result = in_own_process(measure, workload, name, options.workers, options.epochs)
            except MeasurementFailed as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                del rounds[name]
            else:
                print(f"  round {number + 1}, {name}: {result.samples_per_s:,.0f} samples/s", file=sys.stderr)
                rounds[name].append(result)
    return rounds


def summarise(rounds: dict[str, list[Measurement]]) -> dict[str, dict[str, Spread]]:
    figures = {name: report.summarise(results) for name, results in rounds.items()}
    if "runflat" in rounds:
        for peer in rounds.keys() - {"runflat"}:
            # Round by round, since neighbours in time met the same conditions.
            pairs = list(zip(rounds["runflat"], rounds[peer], strict=True))
            figures[peer]["runflat_ratio"] = Spread.of([ours.samples_per_s / its.samples_per_s for ours, its in pairs])
            figures[peer]["whole_run_ratio"] = Spread.of([its.whole_run_s / ours.whole_run_s for ours, its in pairs])
    return figures


def main() -> None:
    options = parse_options()
    results = {}
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        photos = Photos(options.data, Path(scratch), options.images)
        for name in dict.fromkeys(options.workloads):
            workload = workloads.prepare(name, photos)
            print(f"\n{name}: {workload.title}")
            print(
                f"{workload.samples:,} samples an epoch, batch {workload.batch_size}, {options.workers} workers",
                flush=True,
            )
            loaders = choose_loaders(workload, options.loaders)
            rounds = run_rounds(workload, loaders, options)
            failures += len(loaders) - len(rounds)
            if rounds:
                results[name] = summarise(rounds)
                print(report.figure_table(results[name], LABELS), flush=True)
    report.write_json(options, results)
    if failures or not results:
        raise SystemExit("Some loaders failed: see above." if failures else "No installed loader matches the options.")


if __name__ == "__main__":
    main()

"""Measure how much of its time a training loop waits for batches, when epochs are short.

    python benchmarks/waiting.py [--data photos] [--json results.json]

It runs the ImageNet recipe. A step is a sleep, as it is for the CPU while a GPU works. The time counts from the run's
first batch, and all that is not a step is waiting, `iter(loader)` included. PyTorch's loader is measured too if
torchvision is installed. A figure is the median of the rounds, with the lowest and highest in brackets.
"""

import argparse
import tempfile
from pathlib import Path

import report
from isolation import in_own_process
from photos import Photos, add_data_option
from recipe import BATCH_SIZE
from waiting_probes import LOADERS, Waiting, measure_waiting
from workloads import is_installed

LABELS = {
    "percent": ("waiting, % of the time", ".2f"),
    "later_percent": ("the same, from the second epoch on", ".2f"),
    "epoch_start_ms": ("for a later epoch's first batch, ms", ".1f"),
    "step_ms": ("for any other batch, ms", ".2f"),
    "first_batch_s": ("the run's first batch, s", ".2f"),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=list(LOADERS), help="default: all")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=20, help="in an epoch (default: %(default)s)")
    parser.add_argument("--step-ms", type=float, default=50, help="default: %(default)s")
    report.add_json_option(parser)
    options = parser.parse_args()
    if min(options.workers, options.rounds) < 1 or min(options.epochs, options.steps) < 2 or options.step_ms < 0:
        parser.error("this needs at least 1 worker, 1 round, 2 epochs and 2 steps, which take 0 ms or more")
    return options


def main() -> None:
    options = parse_options()
    rounds: dict[str, list[Waiting]] = {name: [] for name in options.loaders if is_installed(LOADERS[name][1])}
    if missing := [name for name in options.loaders if name not in rounds]:
        print(f"Left out, as torchvision is not installed: {', '.join(missing)}", end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Photos(options.data, Path(scratch), options.steps * BATCH_SIZE).folder
        settings = folder, options.workers, options.epochs, options.step_ms / 1e3
        for _ in range(options.rounds):
            for name, results in rounds.items():
                results.append(in_own_process(measure_waiting, name, *settings))
    figures = {name: report.summarise(results) for name, results in rounds.items()}
    print(report.figure_table(figures, LABELS))
    report.write_json(options, figures)


if __name__ == "__main__":
    main()

"""Measure what runflat costs apart from its speed: starting, restarting a killed worker, memory, and growth.

    python benchmarks/overheads.py [--data photos] [--json results.json]

It runs the ImageNet recipe on a plain dataset and, if torch is installed, on one whose module imports torch. The time
to the first batch leaves out the training process's imports and the building of the dataset, but not the workers'
imports. A figure is the median of the rounds, with the lowest and highest in brackets.
"""

import argparse
import importlib.util
import tempfile
from dataclasses import asdict
from pathlib import Path

import report
from isolation import in_own_process
from photos import Photos, add_data_option
from probes import Growth, measure_growth, measure_overheads

LABELS = {
    "first_batch_s": ("first batch, s", ".3f"),
    "restart_s": ("kill to the new worker's first sample, s", ".3f"),
    "restart_to_batch_s": ("kill to its first batch, s", ".3f"),
    "worker_private_mb": ("worker's private MB", ".0f"),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=20, help="over which to look for growth (default: %(default)s)")
    parser.add_argument("--images", type=int, default=2048, help="files in an epoch (default: %(default)s)")
    report.add_json_option(parser)
    options = parser.parse_args()
    if min(options.workers, options.rounds, options.images) < 1 or options.epochs < 3:
        parser.error("this needs at least 1 worker, 1 round, 1 image and 3 epochs")
    return options


def growth_table(growth: Growth) -> str:
    # Buffers are still being made in the first epoch, so growth counts from the second.
    rows = [["", "epoch 1", "epoch 2", f"epoch {len(growth.descriptors)}", "highest", "growth since epoch 2"]]
    for label, values, style in (
        ("total PSS, MB", growth.total_memory_mb, ".1f"),
        ("descriptors", growth.descriptors, "d"),
    ):
        figures = (values[0], values[1], values[-1], max(values), values[-1] - values[1])
        rows.append([label, *(format(figure, style) for figure in figures)])
    return report.table(rows)


def main() -> None:
    options = parse_options()
    dataset_modules = {"plain dataset": "probes"}
    if importlib.util.find_spec("torch"):
        dataset_modules["dataset that needs torch"] = "probes_torch"

    with tempfile.TemporaryDirectory() as scratch:
        folder = Photos(options.data, Path(scratch), options.images).folder
        figures = {}
        for name, module in dataset_modules.items():
            rounds = [in_own_process(measure_overheads, module, folder, options.workers) for _ in range(options.rounds)]
            figures[name] = report.summarise(rounds)
        print(report.figure_table(figures, LABELS), end="\n\n", flush=True)
        growth = in_own_process(measure_growth, folder, options.workers, options.epochs)
        print(growth_table(growth))
    report.write_json(options, {**figures, "growth": asdict(growth)})


if __name__ == "__main__":
    main()

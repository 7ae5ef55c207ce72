"""What the drop-in costs beside PyTorch's loader, apart from its steady speed. It needs torchvision.

    python benchmarks/drop_in.py [--data photos] [--json results.json]

The loaders take turns, each in a fresh process, with two workers that do not persist. A figure is the median of the
rounds, with the lowest and highest in brackets.
"""

import argparse
import tempfile
from pathlib import Path

import report
from drop_in_probes import first_batches, huge_list, no_workers
from isolation import in_own_process
from photos import Photos, add_data_option

LABELS = {
    "first_s": ("ImageFolder: first batch, s", ".3f"),
    "later_s": ("  in later epochs, s", ".3f"),
    "epochs_s": ("10 million strings: three short epochs, s", ".3f"),
    "worker_mb": ("  a worker's private MB", ".0f"),
    "total_mb": ("  total PSS, MB", ".0f"),
    "cifar_per_s": ("no workers: CIFAR10 with ToTensor, samples/s", ",.0f"),
    "free_per_s": ("  8 x 8 arrays that cost nothing, samples/s", ",.0f"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_data_option(parser)
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    report.add_json_option(parser)
    options = parser.parse_args()
    figures: dict[str, dict[str, report.Spread]] = {"runflat": {}, "pytorch": {}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Photos(options.data, Path(scratch), 256).folder
        for probe, arguments in ((first_batches, [folder]), (huge_list, []), (no_workers, [])):
            rounds = [
                {name: in_own_process(probe, name, *arguments) for name in figures} for _ in range(options.rounds)
            ]
            for name in figures:
                figures[name] |= report.summarise([each[name] for each in rounds])
    print(report.figure_table(figures, LABELS))
    report.write_json(options, figures)


if __name__ == "__main__":
    main()

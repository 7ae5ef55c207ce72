"""Measure what a large index costs: in each worker, before the first batch, and to open a COCO file.

    python benchmarks/indexes.py [--json results.json]

The data is generated: a folder of ImageNet's size beside a small one, and a file with as many polygons as COCO's
training set. The time to the first batch leaves out the building of the index, and no image is decoded. A figure is
the median of the rounds, with the lowest and highest in brackets.
"""

import argparse
import tempfile
from pathlib import Path

import report
from index_probes import FILES_PER_CLASS, measure_opening, measure_start, write_coco, write_folder
from isolation import in_own_process
from usage import MB

LABELS = {
    "index_s": ("building the index, s", ".2f"),
    "first_batch_s": ("first batch, s", ".3f"),
    "worker_private_mb": ("worker's private MB", ".1f"),
    "open_s": ("opening, s", ".1f"),
    "peak_mb": ("peak MB", ".0f"),
}
READERS = ("runflat", "runflat with masks", "pycocotools")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=1_300_000, help="default: %(default)s")
    parser.add_argument("--annotations", type=int, default=860_000, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    report.add_json_option(parser)
    options = parser.parse_args()
    if min(options.files, options.annotations, options.workers, options.rounds) < 1:
        parser.error("this needs at least 1 file, 1 annotation, 1 worker and 1 round")
    return options


def main() -> None:
    options = parse_options()
    rounds = range(options.rounds)
    with tempfile.TemporaryDirectory() as scratch:
        starts = {}
        for name, files in (("small", FILES_PER_CLASS), ("large", options.files)):
            folder = write_folder(Path(scratch, name), files)
            figures = [in_own_process(measure_start, folder, options.workers) for _ in rounds]
            starts[f"{files:,} files"] = report.summarise(figures)
        print(report.figure_table(starts, LABELS), end="\n\n", flush=True)

        path = write_coco(Path(scratch), options.annotations)
        print(f"{options.annotations:,} annotations, {path.stat().st_size / MB:.0f} MB", flush=True)
        openings = {
            name: report.summarise([in_own_process(measure_opening, name, path) for _ in rounds]) for name in READERS
        }
        print(report.figure_table(openings, LABELS))
    report.write_json(options, starts | openings)


if __name__ == "__main__":
    main()

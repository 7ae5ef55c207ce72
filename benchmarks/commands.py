"""Times the command line: --help, check against Pillow in two processes, and a report of many failures.

Each is a whole process, start-up included, and each figure is the median of the rounds.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from photos import Photos, add_data_option
from report import add_json_option, table, write_json
from runflat import DataLoader, TooManyFailures, read_quarantine
from runflat import transforms as T
from runflat.failures.jsonl import RecordWriter
from runflat.log import quiet
from runflat.sources import ImageFolder, Subset

RUNFLAT = [sys.executable, "-m", "runflat"]
PILLOW = """
import multiprocessing, pathlib, sys
from PIL import Image

def load(path):
    with Image.open(path) as image:
        image.load()

with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(load, sorted(pathlib.Path(sys.argv[1]).glob("*/*.jpg")), 32)
"""


def refuse(sample: dict[str, object]) -> None:
    raise ValueError(f"{sample['path']} has the wrong colours")


def write_failures(images: Path, folder: Path, count: int) -> None:
    """Real records with their tracebacks, for files that can be shown, under as many names as it takes."""
    dataset = ImageFolder(images)
    some = Subset(dataset, range(min(len(dataset), 1000)))
    loader = DataLoader(some, 64, transform=[T.Decode(), refuse], max_failures=1.0, quarantine_dir=folder / "real")
    with loader, quiet(), suppress(TooManyFailures):
        list(loader)
    real, writer = read_quarantine(folder / "real"), RecordWriter(folder)
    for index in range(count):
        failure = real[index % len(real)]
        key = failure.key if index < len(real) else f"{failure.key}.{index}.jpg"
        texts = {name: getattr(failure, name).replace(failure.key, key) for name in ("message", "traceback")}
        writer.write(replace(failure, index=index, key=key, **texts))


def seconds(command: list[object]) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--images", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--failures", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--keep", type=Path, help="write the report here")
    add_json_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        images, records = Photos(options.data, Path(scratch), options.images).folder, Path(scratch, "quarantine")
        write_failures(images, records, options.failures)
        commands: dict[str, list[object]] = {
            "runflat --help": [*RUNFLAT, "--help"],
            f"runflat check, {options.images:,} files": [*RUNFLAT, "check", images, "--workers", 2],
            "Pillow's load() of them, in two processes": [sys.executable, "-c", PILLOW, images],
            f"runflat report, {options.failures:,} failures": [
                *RUNFLAT,
                *("report", records, "-o", options.keep or Path(scratch, "report.html")),
            ],
        }
        rounds = [{name: seconds(command) for name, command in commands.items()} for _ in range(options.rounds)]
    results = {name: statistics.median(each[name] for each in rounds) for name in commands}
    print(table([["", "seconds"], *([name, f"{taken:.2f}"] for name, taken in results.items())]))
    write_json(options, results)


if __name__ == "__main__":
    main()

"""Time and peak memory at a usual size and at ten times the dataset, the batch or the pixels of an image.

No ratio should be much above 10. A larger batch is the same work for an epoch, so there time should stay near 1.
"""

import argparse
import logging
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from each_source import VOC_OBJECT, write_sources
from photos import photo_like
from report import add_json_option, table, write_json
from runflat import DataLoader, sources
from runflat import transforms as T
from usage import MB, total_memory_mb

FACTOR = 10
FRAMES = 10  # in each video
STEPS = [T.Decode(), T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.Normalize(0.5, 0.25), T.ToCHW()]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def opening(open_source: Callable[[], Any]) -> Cost:
    """Memory is what Python and numpy allocate, in a second run, since tracing is slow."""
    started = time.perf_counter()
    open_source()
    seconds = time.perf_counter() - started
    tracemalloc.start()
    open_source()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Cost(seconds, peak / MB)


def epoch(dataset: Any, batch_size: int, **options: Any) -> Cost:
    """Memory is what all processes take beyond what this one had. It is slow to read, so the next epoch is timed."""
    before = peak = total_memory_mb()
    with DataLoader(dataset, batch_size, shuffle=True, seed=0, num_workers=2, **options) as loader:
        for step, _ in enumerate(loader):
            if step % (len(loader) // 10 + 1) == 0:
                peak = max(peak, total_memory_mb())
        started = time.perf_counter()
        for _ in loader:
            pass
        return Cost(time.perf_counter() - started, peak - before)


def fail_sometimes(number: int) -> int:
    if number % 100 == 0:
        raise ValueError("one in a hundred")
    return number


def write_videos(root: Path, count: int) -> Path:
    """VOC files whose names repeat in every folder."""
    for number in range(count):
        for folder, suffix in (("frames", "jpg"), ("xml", "xml")):
            path = root / folder / f"video{number // FRAMES}" / f"{number % FRAMES}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"<annotation>{VOC_OBJECT.format(0)}</annotation>")
    return root


def write_photo(path: Path, scale: int) -> Path:
    photo_like((round(500 * scale**0.5), round(375 * scale**0.5)), np.random.default_rng(0)).save(path, quality=90)
    return path


def costs(scratch: Path, samples: int, scale: int) -> Iterator[tuple[str, Cost]]:
    usual = write_photo(scratch / "usual.jpg", 1)
    yield "dataset: epoch of JPEGs", epoch([{"image": usual}] * 320 * scale, 64, transform=STEPS)
    yield "dataset: epoch of numbers, 1% bad", epoch(range(20_000 * scale), 64, transform=fail_sometimes)
    yield "batch: epoch of JPEGs", epoch([{"image": usual}] * 1920, 32 * scale, transform=STEPS)
    yield "batch: epoch of numbers, 1% bad", epoch(range(100_000), 256 * scale, transform=fail_sometimes)
    for suffix in ("jpg", "png"):
        photos = [{"image": write_photo(scratch / f"photo.{suffix}", scale)}] * 64
        yield f"pixels: {suffix}, cropped to 224", epoch(photos, 8, transform=STEPS)
        yield f"pixels: {suffix}, whole", epoch(photos, 8, transform=[T.Decode(), *STEPS[2:]])
    for name, open_source in write_sources(scratch / "sources", samples * scale):
        yield f"dataset: open {name}", opening(open_source)
    videos = write_videos(scratch / "videos", samples * scale)
    yield "dataset: open VOC of videos", opening(partial(sources.VOC, videos))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=1000, help="in a source of usual size (default: %(default)s)")
    add_json_option(parser)
    options = parser.parse_args()
    logging.disable()
    results: dict[str, list[Cost]] = {}
    for scale in (1, FACTOR):
        with tempfile.TemporaryDirectory() as scratch:
            for name, cost in costs(Path(scratch), options.samples, scale):
                results.setdefault(name, []).append(cost)
    rows = [["ten times the", "seconds", "then", "ratio", "MB", "then", "ratio"]]
    for name, (usual, larger) in results.items():
        times = f"{usual.seconds:.3f}", f"{larger.seconds:.3f}", f"{larger.seconds / usual.seconds:.1f}"
        memory = f"{usual.megabytes:.1f}", f"{larger.megabytes:.1f}", f"{larger.megabytes / usual.megabytes:.1f}"
        rows.append([name, *times, *memory])
    print(table(rows))
    write_json(options, results)


if __name__ == "__main__":
    main()

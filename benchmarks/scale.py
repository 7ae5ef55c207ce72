"""What resuming costs, and what the plan costs each rank of a very large job.

python benchmarks/scale.py
"""

import argparse
import statistics
import time
import tracemalloc
from functools import partial

from runflat import DataLoader
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.sharding import Shard


def first_batch_seconds(samples: int, batch_size: int, done: float) -> float:
    """From building the loader to its first batch, when this share of the epoch has been done already."""
    started = time.perf_counter()
    with DataLoader(range(samples), batch_size, shuffle=True, seed=0, num_workers=2) as loader:
        if done:
            loader.load_state_dict(loader.state_dict() | {"step": int(done * len(loader))})
        next(iter(loader))
        return time.perf_counter() - started


def whole_epoch(samples: int, batch_size: int, shard: Shard) -> tuple[float, int]:
    """The seconds and steps of one rank's plan. Ranks do not communicate, so one process can stand for any."""
    started = time.perf_counter()
    feed = IndexedPlan(batch_size, False, shard, range(samples), True, None, None, shard).feed(0, 0, 0, 0)
    steps = sum(1 for _ in iter(partial(feed.take, wait=True), None))
    return time.perf_counter() - started, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--resume-samples", type=int, default=10**7, help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=10**9, help="default: %(default)s")
    parser.add_argument("--ranks", type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    options = parser.parse_args()

    print(f"first batch of {options.resume_samples:,} samples, median of 5")
    for name, done in (("fresh", 0.0), ("resumed at 90%", 0.9)):
        seconds = [first_batch_seconds(options.resume_samples, options.batch_size, done) for _ in range(5)]
        print(f"  {name}: {statistics.median(seconds):.3f} s")

    print(f"one epoch's plan of {options.samples:,} samples on {options.ranks:,} ranks")
    for rank in (0, options.ranks // 2, options.ranks - 1):
        arguments = options.samples, options.batch_size, Shard(rank, options.ranks)
        elapsed, steps = whole_epoch(*arguments)
        tracemalloc.start()  # in a second run, since tracing is slow
        whole_epoch(*arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  rank {rank}: {steps:,} steps in {elapsed:.2f} s, peak {peak / 1e6:.2f} MB")


if __name__ == "__main__":
    main()

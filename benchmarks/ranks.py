"""How often `cache="memory"` has an image that another rank of the machine decoded."""

import argparse
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from photos import Photos, add_data_option
from runflat import DataLoader, sources
from runflat import transforms as T

EPOCHS = 2


def hits_of(folder: Path, rank: int, ranks: int, barrier: threading.Barrier) -> list[int]:
    """For each epoch."""
    steps, hits = [T.Decode(), T.RandomResizedCrop(224)], []
    options = {"shard": (rank, ranks), "shuffle": True, "seed": 0, "num_workers": 1}
    with DataLoader(sources.ImageFolder(folder), 16, transform=steps, cache="memory", **options) as loader:
        for _ in range(EPOCHS):
            for _ in loader:
                pass
            hits.append(loader.stats().cache_hits)
            barrier.wait(300)  # as ranks that exchange gradients do
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--images", type=int, default=1024, help="in an epoch")
    parser.add_argument("--ranks", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.Manager() as manager:
        folder, barrier = Photos(options.data, Path(scratch), options.images).folder, manager.Barrier(options.ranks)
        with ProcessPoolExecutor(options.ranks) as pool:
            ranks = [pool.submit(hits_of, folder, rank, options.ranks, barrier) for rank in range(options.ranks)]
            for epoch, hits in enumerate(zip(*(rank.result() for rank in ranks), strict=True), 1):
                print(f"epoch {epoch}, {options.ranks} ranks: {sum(hits) / options.images:.1%} hits")


if __name__ == "__main__":
    main()

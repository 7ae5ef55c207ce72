"""What ranks share: the hits of `cache="memory"`, or with --shards, the bytes and requests of remote tar shards."""

import argparse
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from photos import Photos, add_data_option
from runflat import DataLoader, sources
from runflat import transforms as T
from storage_servers import S3, Proxy
from workloads.shards import write_shards

EPOCHS = 2
SHARDS_BATCH_SIZE = 32


def hits_of(folder: Path, rank: int, ranks: int, barrier: threading.Barrier) -> list[int]:
    """For each epoch."""
    steps, hits = [T.Decode(), T.RandomResizedCrop(224)], []
    options = {"shard": (rank, ranks), "shuffle": True, "seed": 0, "num_workers": 1}
    with DataLoader(sources.ImageFolder(folder), 16, transform=steps, cache="memory", **options) as loader:
        for _ in range(EPOCHS):
            for _ in loader:
                barrier.wait(300)  # as ranks that exchange gradients do
            hits.append(loader.stats().cache_hits)
    return hits


def show_hits(photos: Photos, ranks: int, manager: Any) -> None:
    barrier = manager.Barrier(ranks)
    with ProcessPoolExecutor(ranks) as pool:
        running = [pool.submit(hits_of, photos.folder, rank, ranks, barrier) for rank in range(ranks)]
        for epoch, hits in enumerate(zip(*(rank.result() for rank in running), strict=True), 1):
            print(f"epoch {epoch}, {ranks} ranks: {sum(hits) / photos.per_epoch:.1%} hits")


def read_shards(url: str, options: dict[str, str], rank: int, ranks: int, barrier: threading.Barrier) -> int:
    """It waits while the requests of each stage are counted. Returns how many samples came."""

    def pause() -> None:
        barrier.wait(300)
        barrier.wait(300)

    for _ in ("scanning", "from the index"):
        source = sources.TarShards(url, storage_options=options, index_dir=f"{url}-indexes")
        pause()
    samples = 0
    with DataLoader(source, SHARDS_BATCH_SIZE, shard=(rank, ranks), shuffle=True, seed=0, num_workers=1) as loader:
        for _ in range(EPOCHS):
            samples += sum(len(batch["label"]) for batch in loader)
            pause()
    return samples


def show_traffic(photos: Photos, ranks: int, manager: Any) -> None:
    folder, barrier = write_shards(photos.epoch, photos.scratch / "shards"), manager.Barrier(ranks + 1)
    size = sum(shard.stat().st_size for shard in folder.iterdir())
    print(f"{ranks} ranks, batches of {SHARDS_BATCH_SIZE}, {photos.per_epoch} samples in {size / 1e6:.0f} MB of shards")
    (photos.scratch / "s3").mkdir()
    with (
        S3(photos.scratch / "s3") as s3,
        Proxy(photos.scratch / "nginx", s3) as proxy,
        ProcessPoolExecutor(ranks) as pool,
    ):
        url = s3.upload(folder, below="train")
        running = [pool.submit(read_shards, url, proxy.options, rank, ranks, barrier) for rank in range(ranks)]
        for stage in ("first opening", "second opening", *(f"epoch {epoch + 1}" for epoch in range(EPOCHS))):
            barrier.wait(300)
            requests = proxy.requests()
            reads = [sent for method, _, sent, path in requests if method == "GET" and path.endswith(".tar")]
            others = len(requests) - len(reads)
            print(f"{stage}: {sum(reads) / size:.3f} of their size in {len(reads)} reads; {others} other requests")
            barrier.wait(300)
        print(f"{sum(rank.result() for rank in running) // EPOCHS} samples came in each epoch")
        print("An epoch's reads include those for the start of the next, so the first has more than its own.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--images", type=int, default=1024, help="in an epoch")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--shards", action="store_true", help="needs SeaweedFS and nginx, which it starts on loopback")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, multiprocessing.Manager() as manager:
        show = show_traffic if options.shards else show_hits
        show(Photos(options.data, Path(scratch), options.images), options.ranks, manager)


if __name__ == "__main__":
    main()

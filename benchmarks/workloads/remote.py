"""The ImageNet training recipe from an S3 server, with 30 ms added to each request.

The server is SeaweedFS behind nginx, and both take their CPU time from the loader's cores. `remote_light` takes less.
"""

import atexit
import shutil
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import storage_servers
from isolation import in_own_process
from photos import Photos, labelled_paths
from recipe import BATCH_SIZE, pytorch
from setups import pytorch_loader, runflat_loader
from storage_servers import KEY, S3, SECRET, Proxy
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload, imagenet, is_installed, shards

LATENCY = 0.03
BUCKET = "public"  # webdataset reads plain URLs


@dataclass(frozen=True)
class Place:
    options: dict[str, str]
    scratch: Path
    records: list[tuple[str, int]]


def prepare(photos: Photos, from_mirror: bool = False) -> Workload:
    title = f"from S3 with {LATENCY * 1000:.0f} ms of latency: decode, random resized crop, flip, normalise"
    if not (storage_servers.are_installed() and is_installed("obstore")):
        print("This needs runflat[remote], SeaweedFS's weed, and nginx with its echo module.")
        return Workload.of_crops(photos, title, {})
    scratch = Path(tempfile.mkdtemp(dir=photos.scratch))
    bucket = scratch / "mirror" / BUCKET
    files = shutil.copytree(photos.folder, bucket / "files")
    tars = shards.write_shards(sorted(files.glob("*/*.jpg")), bucket / "shards")
    if is_installed("litdata"):
        in_own_process(write_chunks, labelled_paths(files), bucket / "chunks")

    (server := S3(scratch)).start()
    atexit.register(server.stop)
    server.upload(bucket, BUCKET)
    (proxy := Proxy(scratch / "nginx", server, LATENCY, mirror=bucket.parent if from_mirror else None)).start()
    atexit.register(proxy.stop)

    records = [(str(Path(path).relative_to(bucket.parent)), label) for path, label in labelled_paths(files)]
    place = Place(proxy.options, scratch, records)
    urls = [f"{proxy.endpoint}/{BUCKET}/shards/{tar.name}" for tar in sorted(tars.iterdir())]
    v2 = "torchvision.transforms.v2"
    loaders = {
        "runflat": Loader(with_files, place, RUNFLAT_MODULES),
        "runflat-shards": Loader(with_shards, place, RUNFLAT_MODULES),
        "runflat-local": Loader(imagenet.with_runflat, files, RUNFLAT_MODULES),
        "litdata": Loader(with_litdata, place, ("litdata", v2)),
        "webdataset": Loader(shards.with_webdataset, urls, ("webdataset", v2)),
        "pytorch-fsspec": Loader(with_fsspec, place, ("s3fs", v2)),
    }
    return Workload.of_crops(photos, title, loaders)


def with_files(place: Place, workers: int) -> Batches:
    from runflat.sources import ImageFolder

    source = ImageFolder(f"s3://{BUCKET}/files", storage_options=place.options)
    return runflat_loader(source, workers, batch_size=BATCH_SIZE, transform=imagenet.runflat_steps())


def with_shards(place: Place, workers: int) -> Batches:
    from runflat.sources import TarShards

    pattern = f"s3://{BUCKET}/shards/{{000000..{shards.SHARDS - 1:06}}}.tar"
    source = TarShards(pattern, storage_options=place.options, index_dir=place.scratch / "indexes")
    return runflat_loader(source, workers, batch_size=BATCH_SIZE, transform=imagenet.runflat_steps())


def write_chunks(records: list[tuple[str, int]], folder: Path) -> None:
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes="16MB")  # as large as the shards
    for number, (path, label) in enumerate(records):
        cache[number] = Path(path).read_bytes(), label
    cache.done()
    cache.merge()


def with_litdata(place: Place, workers: int) -> Batches:
    """As by default, it keeps the chunks on the local disk, so that later epochs need no network."""
    import litdata
    import torch

    torch.set_num_threads(1)
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for that
    dataset = litdata.StreamingDataset(
        f"s3://{BUCKET}/chunks",
        cache_dir=tempfile.mkdtemp(dir=place.scratch),
        shuffle=True,
        transform=partial(_prepared, pytorch.v2_steps()),
        storage_options={
            "endpoint_url": place.options["endpoint"],
            "aws_access_key_id": KEY,
            "aws_secret_access_key": SECRET,
            "region_name": place.options["region"],
        },
    )
    loader: Batches = litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, num_workers=workers)
    return loader


def _prepared(steps: Any, sample: tuple[bytes, int]) -> tuple[Any, int]:
    import torch

    return steps(torch.frombuffer(bytearray(sample[0]), dtype=torch.uint8)), sample[1]


@dataclass
class _FsspecDataset:
    """It fetches a batch's files at once, which is the best that PyTorch's loader allows."""

    place: Place
    steps: Any

    def __len__(self) -> int:
        return len(self.place.records)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Any]:
        import fsspec

        endpoint, pool = self.place.options["endpoint"], {"max_pool_connections": BATCH_SIZE}
        system = fsspec.filesystem("s3", key=KEY, secret=SECRET, endpoint_url=endpoint, config_kwargs=pool)
        records = [self.place.records[index] for index in indices]
        files = system.cat([path for path, _ in records])
        return [_prepared(self.steps, (files[path], label)) for path, label in records]


def with_fsspec(place: Place, workers: int) -> Batches:
    return pytorch_loader(_FsspecDataset(place, pytorch.v2_steps()), workers, batch_size=BATCH_SIZE)

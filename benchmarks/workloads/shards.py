"""The ImageNet training recipe from WebDataset tar shards, and from the same photos as files."""

import io
import shutil
import tarfile
from functools import partial
from pathlib import Path

from photos import CLASSES, Photos
from setups import runflat_loader
from workloads import RUNFLAT_MODULES, Batches, Loader, Workload, imagenet
from workloads.imagenet import BATCH_SIZE, MEAN, SIZE, STD

SHARDS = 16  # webdataset gives each worker whole shards, and this divides evenly among the usual numbers
SHUFFLE_BUFFER = 1000


def prepare(photos: Photos) -> Workload:
    folder = write_shards(photos.epoch, photos.scratch / "shards")
    paths = sorted(map(str, folder.glob("*.tar")))
    # Copies, as in the shards: links to a few files would stay in the processor's cache.
    files = shutil.copytree(photos.folder, photos.scratch / "copies")
    return Workload.of_crops(
        photos,
        "from tar shards: decode, random resized crop, flip, normalise",
        loaders={
            "runflat": Loader(with_runflat, folder, RUNFLAT_MODULES),
            "runflat-files": Loader(imagenet.with_runflat, files, RUNFLAT_MODULES),
            "webdataset-pillow": Loader(partial(with_webdataset, pillow=True), paths, ("webdataset", "torchvision")),
            "webdataset-v2": Loader(with_webdataset, paths, ("webdataset", "torchvision.transforms.v2")),
        },
    )


def write_shards(files: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:06}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for position in range(shard * len(files) // SHARDS, (shard + 1) * len(files) // SHARDS):
                for suffix, data in (("cls", b"%d" % (position % CLASSES)), ("jpg", files[position].read_bytes())):
                    member = tarfile.TarInfo(f"{position:08}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return folder


def with_runflat(folder: Path, workers: int) -> Batches:
    """Only the first round scans the shards, as only a user's first run does."""
    from runflat.sources import TarShards

    source = TarShards(folder, index_dir=folder.with_name("shard-indexes"))
    return runflat_loader(source, workers, batch_size=BATCH_SIZE, transform=imagenet.runflat_steps())


def with_webdataset(shards: list[str], workers: int, pillow: bool = False) -> Batches:
    """Shuffled while still encoded, decoded by torchvision, uint8 until after the resize, batched in the workers.

    With `pillow`, it decodes and resizes as webdataset's own examples do.
    """
    import torch
    import webdataset
    from torchvision import io
    from torchvision.transforms import v2

    def decode(data: bytes) -> torch.Tensor:
        return io.decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8), mode="RGB")

    steps = [
        v2.RandomResizedCrop(SIZE, antialias=True),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    if pillow:
        steps = [partial(webdataset.imagehandler("pil"), "jpg"), *steps[:2], v2.PILToTensor(), *steps[2:]]
    dataset = (
        webdataset.WebDataset(shards, shardshuffle=SHARDS, empty_check=False)
        .shuffle(SHUFFLE_BUFFER)
        .to_tuple("jpg", "cls")
        .map_tuple(v2.Compose(steps if pillow else [decode, *steps]), int)
    )
    torch.set_num_threads(1)
    # PyTorch's collate stacks straight into shared memory, which saves a copy over webdataset's `batched`.
    loader: Batches = torch.utils.data.DataLoader(dataset, BATCH_SIZE, num_workers=workers, persistent_workers=True)
    return loader

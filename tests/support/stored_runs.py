"""Runs on generated data, and a script that stores what a release makes of them.

With a release installed, `python tests/support/stored_runs.py tests/stored/VERSION` writes that release's files, and
`expected.json` with what it went on to give. The files of a release are never written again.
"""

import ctypes
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import runflat
from runflat import transforms as T
from runflat.sources import TarShards

SIZE, CRASHES, RAISES = 30, 2, 3
IMAGES = ("0.png", "1.png", "2.jpg")


def draw(sample):
    if sample["index"] == CRASHES:
        ctypes.string_at(0)
    if sample["index"] == RAISES:
        raise ValueError("a bad sample")
    return {**sample, "draw": random.randrange(1000) + 1000 * np.random.randint(1000)}


def items():
    return ({"index": index} for index in range(SIZE))


def native(dataset=None, **options):
    options = {"seed": 7, "num_workers": 1, "max_failures": 10, "transform": draw} | options
    return runflat.DataLoader(dataset or list(items()), 4, **options)


def drop_in(dataset=None, **options):
    import torch

    from runflat.interop.torch import DataLoader

    torch.manual_seed(5)
    return DataLoader(dataset or list(items()), 4, shuffle=dataset is None, num_workers=1, transform=draw, **options)


def iterable():
    import torch

    class Items(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (item for item in items() if item["index"] != CRASHES)

    return drop_in(Items(), seed=7)


LOADERS = {
    "shuffled": lambda: native(shuffle=True),
    "stand-ins": lambda: native(shuffle=True, drop_last=True),
    "sampler": lambda: native(sampler=range(SIZE - 1, -1, -1)),
    "rank": lambda: native(shuffle=True, shard=(1, 2)),
    "stream": lambda: native(items, shuffle_buffer=5),
    "drop-in": drop_in,
    "drop-in with a seed": lambda: drop_in(seed=7),
    "drop-in on an iterable": iterable,
}


def plain(batches):
    return [{name: column.tolist() for name, column in batch.items()} for batch in batches]


def stop_midway(make):
    """The state after two batches of the second epoch, and the pass that another loader resumes from it."""
    with make() as loader:
        list(loader)
        batches = iter(loader)
        next(batches), next(batches)
        state = loader.state_dict()
    with make() as loader:
        loader.load_state_dict(state)
        return state, plain(loader)


def cached(folder, images):
    """Images as bytes, which the cache knows wherever they lie."""
    data = [{"image": (images / name).read_bytes()} for name in IMAGES]
    return runflat.DataLoader(data, transform=T.Decode(), cache=folder, num_workers=0)


def shard_contents(shards):
    return [[sample["label"], len(sample["image"]), os.path.basename(sample["path"])] for sample in shards]


def write_data(folder):
    (folder / "images/cat").mkdir(parents=True)
    rng = np.random.default_rng(0)
    with tarfile.open(folder / "shard.tar", "w", format=tarfile.USTAR_FORMAT) as shard:
        for number, name in enumerate(IMAGES):
            path = folder / "images/cat" / name
            Image.fromarray(rng.integers(0, 256, (8, 8 + number, 3), np.uint8)).save(path)
            Path("label").write_text(str(number))
            shard.add(path, name, filter=_anonymous)
            shard.add("label", f"{number}.cls", filter=_anonymous)
    (folder / "images/cat/3.jpg").write_bytes(b"")


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def write(folder):
    write_data(folder)
    expected = {"rest": {}}
    states = {}
    for name, make in LOADERS.items():
        states[name], expected["rest"][name] = stop_midway(make)
    (folder / "states.json").write_text(json.dumps(states, indent=1) + "\n")

    with native(quarantine_dir=folder / "quarantine") as loader:
        list(loader), list(loader)
    subprocess.run([sys.executable, "-m", "runflat", "check", folder / "images", "--quarantine", folder / "checked"])
    # Nothing is to name this machine's folders.
    for path in [*folder.glob("quarantine/*"), *folder.glob("checked/*")]:
        text = path.read_text().replace(str(folder), "/data").replace(os.path.dirname(__file__), "/project")
        path.write_text(text.replace(runflat.__path__[0], "runflat").replace(sys.base_prefix, "/python"))

    with cached("cache", folder / "images/cat") as loader:
        expected["pixels"] = [batch["image"].tobytes().hex() for batch in loader]
    sparse = ["--sparse", "--owner=0", "--group=0", "--numeric-owner"]  # the table is 270 MB of holes
    subprocess.run(["tar", *sparse, "-czf", folder / "cache.tar.gz", "cache"], check=True)

    expected["shard"] = shard_contents(TarShards(folder / "shard.tar", index_dir="indexes"))
    (index,) = Path("indexes").iterdir()
    (folder / "shard.index").write_bytes(index.read_bytes())
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    destination = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write(destination)

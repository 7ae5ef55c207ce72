"""Times each way of using the loader against PyTorch's DataLoader on the same work, with tiny and with large samples.

The samples cost almost nothing to make, so what is left is the cost of the interface itself. Each figure is the best
of three epochs after a first one, with two workers unless the row says otherwise. Both loaders keep their workers
between epochs, since these epochs are so short that starting workers would take most of the time.
"""

import argparse
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import runflat
from report import add_json_option, table, write_json
from runflat.interop.torch import DataLoader as DropIn

# The shape of a uint8 sample, the samples in an epoch, and the batch size.
SCALES = {"tiny": ((8, 8, 3), 16_384, 128), "large": ((720, 1280, 3), 192, 8)}


@dataclass
class Pictures:
    image: NDArray[Any]
    length: int
    form: str = "tuple"

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        if self.form == "record":
            return {"image": self.image, "name": f"{index}.jpg", "meta": {"id": index, "weight": 0.5}}
        if self.form == "ragged":
            return {"image": self.image, "boxes": np.zeros((index % 9, 4), np.float32)}
        return (torch.from_numpy(self.image) if self.form == "tensor" else self.image), index


class Streamed(torch.utils.data.IterableDataset[Any]):
    """It splits itself among PyTorch's workers, as PyTorch needs."""

    def __init__(self, pictures: Pictures) -> None:
        self.pictures = pictures

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        start, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        return map(self.pictures.__getitem__, range(start, len(self.pictures), stride))


def stacked(samples: list[Any]) -> Any:
    return torch.from_numpy(np.stack([image for image, _ in samples]))


def with_lists(samples: list[Any]) -> Any:
    images = torch.utils.data.default_collate([sample["image"] for sample in samples])
    return images, [sample["boxes"] for sample in samples]


def unchanged(sample: Any) -> Any:
    return sample


@dataclass
class Case:
    name: str
    form: str = "tuple"
    both: dict[str, Any] = field(default_factory=dict)
    ours: dict[str, Any] = field(default_factory=dict)
    theirs: dict[str, Any] = field(default_factory=dict)
    streams: bool = False
    loader: Any = runflat.DataLoader


def cases(length: int) -> list[Case]:
    order = list(range(length))[::-1]
    return [
        Case("shuffled", both={"shuffle": True}),
        Case("nested records", "record"),
        Case("ragged boxes", "ragged", theirs={"collate_fn": with_lists}),
        Case("tensors", "tensor", ours={"output": "torch"}),
        Case("a step of your own", ours={"transform": unchanged}),
        Case("collate_fn", both={"collate_fn": stacked}),
        Case("sampler", both={"sampler": order}),
        Case("drop_last", both={"drop_last": True, "sampler": order}),
        Case("ordered=False", ours={"ordered": False}, theirs={"in_order": False}),
        Case("batch_size=1", both={"batch_size": 1, "sampler": order[:1024]}),
        Case("num_workers=0", both={"num_workers": 0, "persistent_workers": False}),
        Case("a stream", streams=True),
        Case("the drop-in", "tensor", loader=DropIn),
        Case("the drop-in, IterableDataset", streams=True, loader=DropIn),
    ]


def epoch_seconds(loader: Iterable[Any]) -> float:
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        for _batch in loader:
            pass
        seconds.append(time.perf_counter() - started)
    return min(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the rows whose names contain this")
    add_json_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    results = {}
    for scale, (shape, length, batch_size) in SCALES.items():
        rows = [[f"{scale}, samples/s", "runflat", "PyTorch", "ratio"]]
        for case in (case for case in cases(length) if options.only in case.name):
            pictures = Pictures(np.ones(shape, np.uint8), length, case.form)
            dataset: Any = Streamed(pictures) if case.streams else pictures
            shared = {"batch_size": batch_size, "num_workers": 2, "persistent_workers": True} | case.both
            count = len(shared.get("sampler", pictures))
            ours = count / epoch_seconds(case.loader(dataset, **shared, **case.ours))
            peer = torch.utils.data.DataLoader(dataset, **shared, **case.theirs)
            theirs = count / epoch_seconds(peer)
            results[f"{case.name}, {scale}"] = {"runflat": ours, "pytorch": theirs}
            rows.append([case.name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"])
        print(table(rows), end="\n\n", flush=True)
    write_json(options, results)


if __name__ == "__main__":
    main()

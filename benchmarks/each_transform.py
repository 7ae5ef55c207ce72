"""Times each built-in transform alone against the same operation in torchvision v2 and albumentations.

Each library has one thread and a uint8 image in memory, and must return pixels of its own in contiguous memory.
Torchvision gets the faster of its two layouts. The figures are CPU time, the best of several interleaved rounds.
"""

import argparse
import ctypes
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import tv_tensors
from torchvision.transforms import v2

from photos import photo_like
from report import add_json_option, table, write_json
from runflat import transforms as T

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

SIZES = ((224, 224), (1000, 1333))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BOXES = np.array([[0.1, 0.1, 0.5, 0.6], [0.3, 0.2, 0.9, 0.9], [0.6, 0.5, 0.8, 0.7], [0.05, 0.6, 0.4, 0.95]], np.float32)
LIBRARIES = ("runflat", "torchvision", "albumentations")
ROUND_SECONDS = 0.01
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
AREA = "albumentations has no antialiased bilinear filter, so it shrinks with OpenCV's area filter"
ONE_CROP = "albumentations has another rule for the crop, so it is left out"
ONE_BATCH = "for each image of a batch of four"
Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    name: str
    runflat: Any
    torchvision: Any = None
    albumentations: Any = None
    note: str = ""
    form: str = "image"  # or "boxes", or "batch"
    draws: int = 1  # the fewest calls in a round, where the cost depends on what is drawn


def cases(height: int, width: int) -> Iterator[Case]:
    yield from _resizes(height, width)
    yield from _moves(height, width)
    yield from _appearance()
    as_float = v2.ToDtype(torch.float32, scale=True)
    normalize = v2.Compose([as_float, v2.Normalize(MEAN, STD, inplace=True)])
    yield Case("Normalize", T.Normalize(MEAN, STD), normalize, A.Normalize(MEAN, STD))
    yield Case("ToCHW", T.ToCHW(), _planes, _transposed, "the peers' own steps give views, so they transpose and copy")
    for name in ("MixUp", "CutMix"):
        ours, theirs = getattr(T, name)(num_classes=10), getattr(v2, name)(num_classes=10)
        if name == "MixUp":
            note = f"{ONE_BATCH}; torchvision blends only floats, so it converts first"
            yield Case(name, ours, v2.Compose([as_float, theirs]), note=note, form="batch")
        else:
            yield Case(name, ours, theirs, note=ONE_BATCH, form="batch", draws=8)


def _resizes(height: int, width: int) -> Iterator[Case]:
    small, large, short = (height * 3 // 5, width * 3 // 5), (height * 8 // 7, width * 8 // 7), height * 3 // 5
    area = {"interpolation": cv2.INTER_AREA}
    yield Case("Resize, smaller", T.Resize(small), v2.Resize(small), A.Resize(*small, **area), AREA)
    yield Case("Resize, larger", T.Resize(large), v2.Resize(large), A.Resize(*large))
    yield Case(
        "Resize, nearest",
        T.Resize(small, "nearest"),
        v2.Resize(small, v2.InterpolationMode.NEAREST_EXACT),
        A.Resize(*small, interpolation=cv2.INTER_NEAREST_EXACT),
    )
    yield Case(
        "RandomShortestSize",
        T.RandomShortestSize([short]),
        v2.RandomShortestSize([short]),
        A.SmallestMaxSize([short], **area),
        AREA,
    )
    share = {"scale": (0.5, 0.6)}  # a narrow range, so that the libraries' draws cost alike
    yield Case(
        "RandomResizedCrop",
        T.RandomResizedCrop(small, **share),
        v2.RandomResizedCrop(small, **share),
        A.RandomResizedCrop(small, **share, **area),
        AREA,
        draws=4,
    )
    fitted = A.Sequential([A.LongestMaxSize(short, **area), A.PadIfNeeded(short, short, fill=114)], p=1)
    yield Case("Letterbox", T.Letterbox(short), None, fitted, AREA)


def _moves(height: int, width: int) -> Iterator[Case]:
    part = height * 7 // 8, width * 7 // 8
    yield Case("CenterCrop", T.CenterCrop(part), v2.CenterCrop(part), A.CenterCrop(*part))
    yield Case("RandomCrop", T.RandomCrop(part), v2.RandomCrop(part), A.RandomCrop(*part))
    sanitized = v2.Compose([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()])
    yield Case("RandomIoUCrop", T.RandomIoUCrop(), sanitized, note=ONE_CROP, form="boxes", draws=32)
    yield Case("Pad", T.Pad(16), v2.Pad(16), A.Pad(16))
    yield Case(
        "Pad, reflect",
        T.Pad(16, padding_mode="reflect"),
        v2.Pad(16, padding_mode="reflect"),
        A.Pad(16, border_mode=cv2.BORDER_REFLECT_101),
    )
    zoom = {"side_range": (1.5, 1.5), "p": 1}
    yield Case("RandomZoomOut", T.RandomZoomOut(**zoom), v2.RandomZoomOut(**zoom))
    yield Case("RandomHorizontalFlip", T.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1), A.HorizontalFlip(p=1))
    yield Case("RandomVerticalFlip", T.RandomVerticalFlip(1), v2.RandomVerticalFlip(1), A.VerticalFlip(p=1))
    for name, code in (("nearest", cv2.INTER_NEAREST), ("bilinear", cv2.INTER_LINEAR)):
        mode, turn, shift, scale = v2.InterpolationMode(name), (20, 25), (0.02, 0.02), (1.0, 1.1)
        yield Case(
            f"RandomRotation, {name}",
            T.RandomRotation(turn, name),
            v2.RandomRotation(turn, mode),
            A.Rotate(turn, code, p=1),
        )
        yield Case(
            f"RandomAffine, {name}",
            T.RandomAffine(turn, shift, scale, interpolation=name),
            v2.RandomAffine(turn, shift, scale, interpolation=mode),
            A.Affine(scale, (-0.02, 0.02), rotate=turn, interpolation=code, keep_ratio=True, p=1),
        )


def _appearance() -> Iterator[Case]:
    jitter = 0.4, 0.4, 0.4, 0.1
    yield Case("ColorJitter", T.ColorJitter(*jitter), v2.ColorJitter(*jitter), A.ColorJitter(*jitter, p=1))
    yield Case("RandomPhotometricDistort", T.RandomPhotometricDistort(p=1), v2.RandomPhotometricDistort(p=1))
    yield Case("RandomGrayscale", T.RandomGrayscale(1), v2.RandomGrayscale(1), A.ToGray(p=1))
    yield Case("RandomSolarize", T.RandomSolarize(128, 1), v2.RandomSolarize(128, 1), A.Solarize(p=1))
    yield Case("RandAugment", T.RandAugment(), v2.RandAugment(), draws=14)
    yield Case("TrivialAugmentWide", T.TrivialAugmentWide(), v2.TrivialAugmentWide(), draws=28)
    sigma = 1.5, 2.0
    yield Case("GaussianBlur", T.GaussianBlur(9, sigma), v2.GaussianBlur(9, sigma), A.GaussianBlur((9, 9), sigma, p=1))
    share = 0.1, 0.2
    yield Case("RandomErasing", T.RandomErasing(1, share), v2.RandomErasing(1, share), A.Erasing(share, p=1), draws=4)


def _planes(image: torch.Tensor) -> torch.Tensor:
    return image.contiguous()


def _transposed(image: NDArray[Any]) -> dict[str, Any]:
    return {"image": image.transpose(2, 0, 1)}


def calls(case: Case, image: NDArray[Any]) -> Iterator[tuple[str, Call]]:
    """The ways in which each library can do the case."""
    boxes, labels = BOXES * np.tile(image.shape[1::-1], 2).astype(np.float32), np.arange(len(BOXES))
    if case.form == "batch":
        batch = [{"image": image.copy(), "label": label} for label in labels]
        yield "runflat", lambda: [case.runflat(sample, batch[at - 1]) for at, sample in enumerate(batch)]
    else:
        sample = {"image": image, "boxes": boxes, "labels": labels} if case.form == "boxes" else image
        yield "runflat", lambda: case.runflat(sample)
    if case.torchvision:
        interleaved = torch.from_numpy(image).permute(2, 0, 1)
        for tensor in (interleaved,) if case.torchvision is _planes else (interleaved, interleaved.contiguous()):
            yield "torchvision", _torchvision_call(case, tensor, torch.from_numpy(boxes), torch.from_numpy(labels))
    if case.albumentations:
        yield "albumentations", lambda: _own_array(case.albumentations(image=image)["image"], image)


def _torchvision_call(case: Case, image: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor) -> Call:
    if case.form == "batch":
        layout = torch.contiguous_format if image.is_contiguous() else torch.channels_last
        batch = torch.stack([image] * len(labels)).contiguous(memory_format=layout)
        return lambda: case.torchvision(batch, labels)
    if case.form == "boxes":
        boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:])
        sample = {"image": image, "boxes": boxes, "labels": labels}
        return lambda: _own_tensor(case.torchvision(sample)["image"], image)
    return lambda: _own_tensor(case.torchvision(image), image)


def _own_tensor(result: torch.Tensor, given: torch.Tensor) -> torch.Tensor:
    return result.clone() if result.untyped_storage().data_ptr() == given.untyped_storage().data_ptr() else result


def _own_array(result: NDArray[Any], given: NDArray[Any]) -> NDArray[Any]:
    return result.copy() if np.may_share_memory(result, given) else np.ascontiguousarray(result)


def measure(case: Case, image: NDArray[Any], seconds: float) -> dict[str, float]:
    """Microseconds for each image, by library."""
    ways = [(library, call, _timed(call, 1)) for library, call in calls(case, image)]
    best: dict[str, float] = {}
    deadline, rounds = time.process_time() + seconds, 0
    while rounds < 3 or time.process_time() < deadline:
        for at, (library, call, latest) in enumerate(ways):
            if rounds and latest > 3 * min(best.values()):  # too far behind to be worth the time
                continue
            taken = _timed(call, max(case.draws, int(ROUND_SECONDS / latest)))
            ways[at] = library, call, min(latest, taken)
            best[library] = min(best.get(library, taken), taken)
        rounds += 1
    images = len(BOXES) if case.form == "batch" else 1
    return {library: 1e6 * taken / images for library, taken in best.items()}


def _timed(call: Call, count: int) -> float:
    np.random.seed(0)  # the best round should not be the one with the cheapest draws
    torch.manual_seed(0)
    started = time.process_time()
    for _ in range(count):
        call()
    return max(time.process_time() - started, 1e-6) / count


def ratio(times: dict[str, float]) -> float:
    return min(taken for library, taken in times.items() if library != "runflat") / times["runflat"]


def keep_freed_memory() -> None:
    """Otherwise glibc may unmap each large result, and whichever library that hits pays for the page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="the transforms whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=0.3, help="of CPU time for each row")
    add_json_option(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    keep_freed_memory()
    results: dict[str, dict[str, dict[str, float]]] = {}
    notes: dict[str, int] = {}
    for height, width in SIZES:
        image = np.array(photo_like((width, height), np.random.default_rng(0)))
        size = f"{width} x {height}"
        rows, results[size] = [[f"{size}, microseconds", *LIBRARIES, "times the faster peer"]], {}
        for case in cases(height, width):
            if any(part in case.name for part in options.only):
                times = results[size][case.name] = measure(case, image, options.seconds)
                mark = f" [{notes.setdefault(case.note, len(notes) + 1)}]" if case.note else ""
                cells = [f"{times[library]:.1f}" if library in times else "-" for library in LIBRARIES]
                rows.append([case.name + mark, *cells, f"{ratio(times):.2f}"])
        mean = statistics.geometric_mean(map(ratio, results[size].values()))
        print(table([*rows, ["geometric mean", "", "", "", f"{mean:.2f}"]]), end="\n\n", flush=True)
    for note, number in notes.items():
        print(f"[{number}] {note}")
    write_json(options, results)


if __name__ == "__main__":
    main()

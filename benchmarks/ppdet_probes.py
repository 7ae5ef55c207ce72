"""What ppdet_agreement.py and ppdet_speed.py find out about a reader, in the process that runs it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ppdet_readers import Batch, Reader, paddledet_config, with_paddledet
from usage import cpu_seconds

Build = Callable[[Reader], Iterator[Batch]]
WARM_UP = 12  # batches


@dataclass
class Speed:
    samples_per_s: float
    cpu_ms: float  # for a sample, in all processes


def speed(build: Build, reader: Reader, seconds: float) -> Speed:
    batches = build(reader)
    for _ in islice(batches, WARM_UP):
        pass
    samples, cpu, started = 0, sum(cpu_seconds()), time.perf_counter()
    while (taken := time.perf_counter() - started) < seconds:
        samples += next(batches)["image"].shape[0]
    return Speed(samples / taken, 1000 * (sum(cpu_seconds()) - cpu) / samples)


def observe(build: Build, reader: Reader, images: int, samples: int) -> dict[str, list[Any]]:
    """Both readers of a config, since importing Paddle takes as long as either."""
    return {
        "Eval": first_batches(build, reader._replace(mode="Eval", keys={"drop_last": False}), images),
        "Train": summaries(build, reader._replace(mode="Train", keys={"batch_size": 1}), samples),
    }


def observe_paddledet(reader: Reader, images: int, samples: int) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    return observe(with_paddledet, reader, images, samples), operators(reader.config)


def operators(path: Path) -> dict[str, dict[str, Any]]:
    """The arguments of each operator in the Train and Eval readers, as PaddleDetection reads the config."""
    config, chains = paddledet_config(path), {"Train": {}, "Eval": {}}
    for mode, chain in chains.items():
        for key in ("sample_transforms", "batch_transforms"):
            for entry in config[f"{mode}Reader"].get(key, ()):
                chain.update(entry)
    return chains


def first_batches(build: Build, reader: Reader, samples: int) -> list[Batch]:
    kept: list[Batch] = []
    batches = build(reader)
    while sum(len(batch["image"]) for batch in kept) < samples:
        kept.append(_as_arrays(next(batches)))
    return kept


def summaries(build: Build, reader: Reader, samples: int) -> list[tuple[dict[str, Any], Batch]]:
    """The form of each batch, which is one sample, and its values. Large fields are cut down to a few figures."""
    return [(form(batch), _summary(batch)) for batch in map(_as_arrays, islice(build(reader), samples))]


def form(value: Any) -> Any:
    """The same nesting, with a dtype and a shape for each array."""
    if isinstance(value, dict):
        return {key: form(each) for key, each in value.items()}
    return [form(each) for each in value] if isinstance(value, list) else (value.dtype.name, value.shape)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: (_polygons if key == "gt_poly" else _as_arrays)(each) for key, each in value.items()}
    return [_as_arrays(each) for each in value] if isinstance(value, (list, tuple)) else np.array(value)


def _polygons(images: Any) -> list[Any]:
    """As the mask head converts them."""
    return [[[np.asarray(polygon, np.float64) for polygon in shape] for shape in shapes] for shapes in images]


def _summary(batch: Batch) -> Batch:
    image, boxes = batch["image"][0], batch["gt_bbox"][0]
    some = image[:, ::5, ::5].reshape(3, -1)
    figures = {"height": image.shape[1], "width": image.shape[2], "boxes": boxes[boxes.any(1)]}
    figures |= dict(zip(("red", "green", "blue"), some.mean(1).tolist(), strict=True))
    figures |= {"contrast": float(some.mean(0).std()), "saturation": float(np.ptp(some, axis=0).mean())}
    if "gt_poly" in batch:
        points = np.concatenate([polygon for shape in batch["gt_poly"][0] for polygon in shape]).reshape(-1, 2)
        figures |= {"points": len(points), "point x": float(points[:, 0].mean()), "point y": float(points[:, 1].mean())}
    for key in batch.keys() - {"image", "gt_bbox", "gt_poly", "im_id", "curr_iter", "curr_epoch"}:
        figures[key] = float(np.sum(batch[key][0], dtype=np.float64))
    return figures

"""From a loader's timings to what would make it faster."""

from collections.abc import Iterator
from dataclasses import dataclass

from runflat import transforms as T
from runflat.data_loader import DataLoader
from runflat.stream import is_stream
from runflat.transforms.compose import UserStep, as_steps

_WORTH_IT = 1.15  # a smaller gain may be noise
_LARGE_SHARE = 0.25
_SHRINKING = (T.RandomResizedCrop, T.RandomCrop, T.CenterCrop, T.Resize, T.Letterbox)


@dataclass(frozen=True)
class Timing:
    workers: int
    samples_per_s: float
    batch_ms: float
    first_batch_s: float
    busy_cpus: float  # of the workers and the training process together
    cached_share: float
    step_us: dict[str, float]  # for one sample


def advice(loader: DataLoader, timings: list[Timing], clearest: Timing, cpus: int) -> list[str]:
    best = max(timings, key=lambda timing: timing.samples_per_s)
    return [
        *_about_workers(loader, timings, best, cpus),
        *_about_steps(loader, clearest),
        f"At best a batch takes {best.batch_ms:,.1f} ms. If your training step takes longer than that and leaves the "
        "CPUs free, the loader is not why the GPU waits: stats().wait_seconds tells in a real run.",
    ]


def _about_workers(loader: DataLoader, timings: list[Timing], best: Timing, cpus: int) -> Iterator[str]:
    own = next((timing for timing in timings if timing.workers == loader.num_workers), None)
    if own and best.samples_per_s > _WORTH_IT * own.samples_per_s:
        gain = best.samples_per_s / own.samples_per_s
        yield f"Set num_workers={best.workers}: that is {gain:.1f} times as fast as with {own.workers}."
    in_steps = best.samples_per_s * sum(best.step_us.values()) / 1e6  # how many workers are in some step
    if best.busy_cpus < 0.6 * min(in_steps, cpus):
        yield (
            "The workers mostly wait, and do not compute: for a disk, a network or a lock. Try still more workers, "
            "a local copy of the data, or TarShards in place of many small files."
        )
    elif best.workers and in_steps < 0.5 * min(best.workers, cpus):
        reads = "Your process reads the stream, so let it give paths or bytes, and do the work in transform=."
        yield "The workers are mostly idle. " + (reads if is_stream(loader.dataset) else "Raise batch_size.")
    elif best.busy_cpus > 0.85 * cpus:
        yield f"All {cpus} CPUs are busy, so more workers cannot help. More CPUs would, or less work for each sample."


def _about_steps(loader: DataLoader, timing: Timing) -> Iterator[str]:
    steps, total = as_steps(loader.transform), sum(timing.step_us.values())
    for position, (name, taken) in enumerate(timing.step_us.items()):
        if taken < _LARGE_SHARE * total:
            continue
        step, takes = (
            steps[position - 1] if 0 < position <= len(steps) else None,
            f"takes {taken / total:.0%} of the time",
        )
        if step and any(isinstance(part, T.Decode) for part in step.parts):
            if not loader.cache:
                yield f'Decoding {takes}. With cache="memory" or a cache folder, only the first epoch decodes.'
            elif timing.cached_share < 0.9:
                yield (
                    f"Decoding {takes}, with {timing.cached_share:.0%} of images from the cache so far. If that stays "
                    "low after an epoch, give Cache a larger budget or a max_side."
                )
        elif isinstance(step, UserStep):
            shrinks = next((later for later in steps[position:] if isinstance(later, _SHRINKING)), None)
            mend = f"Move it after {shrinks.name}, where it gets fewer pixels" if shrinks else "Profile it"
            yield f"Your step {step.name} {takes}. {mend}, or use a built-in step."
        elif name == "dataset":
            yield (
                f"The dataset's __getitem__ {takes}. If it decodes or transforms, let it give the path, and move that "
                "work to Decode and the built-in steps, which touch the pixels once and can use a cache."
            )
        elif name == "collate" and loader.collate_fn:
            yield f"collate_fn {takes}. The default collation, with PadBatch or ragged=, needs no further copy."
        elif name == "collate" and any(isinstance(each, T.Normalize) for each in steps):
            yield f"Writing the batch {takes}. As uint8 it is a quarter of the size: normalise on the GPU."
        elif name == "resample":
            yield f"Resizing {takes}. Keep the images smaller, as with Cache(max_side=...)."
        elif step:
            yield f"{step.name} {takes}. It costs less after a crop or resize, on fewer pixels."

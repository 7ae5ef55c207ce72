"""From a loader's timings to what would make it faster."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from runflat import transforms as T
from runflat.execution.steps import has_part
from runflat.runtime.engine import Engine
from runflat.transforms.compose import UserStep, as_steps
from runflat.views.variants import decode

_WORTH_IT = 1.15  # a smaller gain may be noise
_LARGE_SHARE = 0.25
_SHORT_EPOCH = 8  # batches for each worker
_SHRINKING = (T.RandomResizedCrop, T.RandomCrop, T.CenterCrop, T.Resize, T.Letterbox)


@dataclass(frozen=True)
class Timing:
    workers: int
    samples_per_s: float
    batch_ms: float
    first_batch_s: float
    busy_cpus: float  # of the workers and the training process together
    machine_load: float  # the share of all CPUs that any program used
    step_us: dict[str, float]  # for one sample


def advice(engine: Engine, timings: list[Timing], clearest: Timing, cached: Timing | None, cpus: int) -> list[str]:
    best = max(timings, key=lambda timing: timing.samples_per_s)
    changes = [*_about_workers(engine, timings, best, cpus), *_about_steps(engine, clearest)]
    if cached:
        changes.append(
            f"From the cache it gives {cached.samples_per_s:,.0f} samples/s, with num_workers={cached.workers}. "
            "If stats().cache_hits stays low after the first epoch, give Cache a larger budget or a max_side."
        )
    return [
        *changes,
        f"At best a batch takes {best.batch_ms:,.1f} ms. If your training step takes longer than that and leaves the "
        "CPUs free, the loader is not why the GPU waits: stats().wait_seconds tells in a real run.",
    ]


def _about_workers(engine: Engine, timings: list[Timing], best: Timing, cpus: int) -> Iterator[str]:
    own = next((timing for timing in timings if timing.workers == engine.config.num_workers), None)
    if own and best.samples_per_s > _WORTH_IT * own.samples_per_s:
        gain = best.samples_per_s / own.samples_per_s
        change = f"Set num_workers={best.workers}: that is {gain:.1f} times as fast as with {own.workers}."
        has_copies = engine.config.read_in_workers
        yield change + (" The IterableDataset must split itself, or each would repeat it." if has_copies else "")
    in_steps = best.samples_per_s * sum(best.step_us.values()) / 1e6  # how many workers are in some step
    held_up = best.busy_cpus < 0.6 * min(in_steps, cpus)
    if held_up and best.machine_load > 0.85:
        yield "Other programs take much of the CPUs, so these figures are too low. Stop them, and measure again."
    elif held_up:
        yield (
            "The workers mostly wait, and do not compute: for a disk, a network or a lock. Try still more workers, "
            "a local copy of the data, or TarShards in place of many small files."
        )
    elif best.workers and in_steps < 0.5 * min(best.workers, cpus):
        is_stream = not engine.config.indexed and not engine.config.read_in_workers
        reads = "Your process reads the stream, so let it give paths or bytes, and do the work in transform=."
        yield "The workers are mostly idle. " + (reads if is_stream else _why_idle(engine, best))
    elif best.busy_cpus > 0.85 * cpus:
        yield f"All {cpus} CPUs are busy, so more workers cannot help. More CPUs would, or less work for each sample."


def _why_idle(engine: Engine, timing: Timing) -> str:
    with contextlib.suppress(TypeError):  # a sampler with no length
        if 0 < len(engine.plan()) < _SHORT_EPOCH * timing.workers:
            return "An epoch is so short that they wait for the next. Measure on more data."
    return "Their batches take less time to make than to hand over. Raise batch_size."


def _about_steps(engine: Engine, timing: Timing) -> Iterator[str]:
    steps, total = as_steps(engine.config.transform), sum(timing.step_us.values())
    for position, (name, taken) in enumerate(timing.step_us.items()):
        if taken <= _LARGE_SHARE * total:
            continue
        step = steps[position - 1] if 0 < position <= len(steps) else None
        shrinks = next((later for later in steps[position:] if isinstance(later, _SHRINKING)), None)
        takes = f"takes {taken / total:.0%} of the time"
        if step and has_part([step], T.Decode):
            if not engine.config.cache:
                yield f'Decoding {takes}. With cache="memory" or a cache folder, only the first epoch decodes.'
        elif getattr(step, "function", None) is decode:  # the command's own
            yield f"Decoding {takes}. Time a loader with your steps, to see what can be changed."
        elif isinstance(step, UserStep):
            mend = f"If it works on pixels, move it after {shrinks.name}" if shrinks else "Profile it"
            yield f"Your step {step.name} {takes}. {mend}, or use a built-in step."
        elif name == "dataset":
            yield (
                f"The dataset's __getitem__ {takes}. If it decodes or transforms, let it give the path, and move that "
                "work to Decode and the built-in steps, which touch the pixels once and can use a cache."
            )
        elif name == "collate" and engine.config.collate_fn:
            yield f"collate_fn {takes}. The default collation, with PadBatch or ragged=, needs no further copy."
        elif name == "collate" and any(isinstance(each, T.Normalize) for each in steps):
            yield f"Writing the batch {takes}. As uint8 it is a quarter of the size: normalise on the GPU."
        elif name == "resample":
            yield f"Resizing {takes}. Keep the images smaller, as with Cache(max_side=...)."
        elif step and shrinks:
            yield f"{step.name} {takes}. It would cost less after {shrinks.name}, on fewer pixels."
        elif step:
            yield f"{step.name} {takes}. Use it on fewer samples, or a cheaper step."

"""When there is no memory for a batch: is that the fault of a sample, or of the batch's size?"""

import math
import statistics
from dataclasses import replace
from itertools import islice
from typing import Any

from runflat.collation.tree import children
from runflat.execution.batch_runner import BatchRunner
from runflat.execution.sample_runner import Row, SampleRunner
from runflat.failures.failure import Failure
from runflat.transforms.render.clip import LAZY

_FAR_LARGER = 8  # times the usual size
_ENOUGH = 5  # samples to tell the usual size by


def oversized(rows: list[Row], samples: SampleRunner, batches: BatchRunner) -> dict[int, Failure]:
    """The failures by seed: samples that are far larger than usual, if they make up most of the batch."""
    step = samples.pipeline.step(batches.position)
    sizes = [_size(row.sample) for row in rows]
    others = [_size(row.sample) for row in islice(batches.examples(), _ENOUGH if len(rows) < _ENOUGH else 0)]
    usual = statistics.median_low(sizes + others)
    huge = [(row, size) for row, size in zip(rows, sizes, strict=True) if size > _FAR_LARGER * usual]
    if 2 * sum(size for _, size in huge) <= sum(sizes):
        return {}
    return {
        row.seed: replace(
            samples.draft(row, 0, None),  # without its range of values, which would take reading it all
            step=step,
            error_type="MemoryError",
            message=f"there is no memory for its {size / 1e6:,.1f} MB. Other samples take {usual / 1e6:,.1f} MB.",
            hint="crop or resize it before it is collated.",
        )
        for row, size in huge
    }


def _size(value: Any) -> int:
    if type(value) in LAZY:
        return int(math.prod(value.shape) * value.dtype.itemsize)
    if isinstance(value, (str, bytes)):
        return len(value)
    if (parts := children(value)) is not None:
        return sum(map(_size, parts.values()))
    size = getattr(value, "nbytes", None)
    return size if isinstance(size, int) else 8

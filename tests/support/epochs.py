"""Running an epoch, and reading what came of it."""

import numpy as np


def indices(batches):
    return [int(index) for batch in batches for index in batch["index"]]


def all_but(size, *missing):
    return [index for index in range(size) if index not in missing]


def blamed(loader):
    return sorted((failure.index, failure.kind) for failure in loader.quarantine)


def as_bytes(batches):
    """Batches of arrays, in a form that compares exactly."""
    return [{name: (array.dtype, array.shape, array.tobytes()) for name, array in batch.items()} for batch in batches]


def is_intact(batch):
    """For a batch of `faulty.Numbered`."""
    return all((np.asarray(row) == int(index)).all() for index, row in zip(batch["index"], batch["x"], strict=True))


def run_epoch(loader):
    """The batches of one pass, after which the books must balance."""
    batches = list(loader)
    stats = loader.stats()
    assert stats.planned == stats.delivered + stats.quarantined + stats.filtered + stats.dropped
    return batches

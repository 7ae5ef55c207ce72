"""Errors that blame no sample, and `Skip`."""


class Skip(Exception):
    """Raise this in a step or in `__getitem__` to leave the sample out on purpose. It is no failure."""


class TooManyFailures(RuntimeError):
    """More samples failed in one epoch than `max_failures` allows."""


class BatchError(RuntimeError):
    """A batch could not be put together, and no single sample is the reason."""


class EmptyEpoch(RuntimeError):
    """An epoch delivered nothing, though the dataset has samples."""


class Outage(RuntimeError):
    """Samples that had passed have kept failing for `outage_timeout` seconds. A checkpoint resumes at that batch."""


class FirstItemsNeeded(BatchError):
    """From a task to its loader, and never to the user: send this task again with the stream's first items."""


class SparesNeeded(BatchError):
    """Likewise: send this task again with samples that may stand in."""

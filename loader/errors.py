from runflat.failures.failure import Failure


class Skip(Exception):
    """Raise this in a step or in `__getitem__` to leave the sample out on purpose. It is no failure."""


class SampleError(RuntimeError):
    """One sample failed, under `on_error="raise"` or in `replay`."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.in_full()


class TooManyFailures(RuntimeError):
    """More samples failed in one epoch than `max_failures` allows."""


class BatchError(RuntimeError):
    """A batch could not be put together, and no single sample is the reason."""


class EmptyEpoch(RuntimeError):
    """An epoch delivered nothing, though the dataset has samples."""


class FirstItemsNeeded(BatchError):
    """From a task to its loader, and never to the user: send this task again with the stream's first items."""

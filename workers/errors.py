"""The error of this package."""


class WorkerError(RuntimeError):
    """A fault of the set-up or the machine, for which no sample is to blame."""

"""The errors of this package."""


class WorkerError(RuntimeError):
    """A fault of the set-up or the machine, for which no sample is to blame."""


class WorkerUnfit(WorkerError):
    """From a task to its pool: this worker cannot go on, though another may."""


STOPPED = "The workers of this pass were stopped. Start a new pass."
UNFIT_EXIT_CODE = 86

"""How a command ends."""

CLEAN, FAILURES, WRONG_USE = 0, 1, 2
INTERRUPTED, PIPE_CLOSED = 130, 141  # what a shell gives for SIGINT and SIGPIPE


class UsageError(Exception):
    """The command cannot do its work as it was called. That says nothing about the samples."""

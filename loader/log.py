"""The `runflat` logger. Its warnings show with no set-up."""

import contextlib
import logging
from collections.abc import Iterator

logger = logging.getLogger("runflat")


@contextlib.contextmanager
def quiet() -> Iterator[list[str]]:
    """Collects the warnings in place of showing them, for a caller that says it in its own way."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            messages.append(record.getMessage().removeprefix("runflat: "))
        return record.levelno > logging.WARNING

    logger.addFilter(collect)
    try:
        yield messages
    finally:
        logger.removeFilter(collect)

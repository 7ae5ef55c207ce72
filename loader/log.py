"""The `runflat` logger, whose warnings show with no set-up, and progress bars."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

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


def progress_bar(items: Any = None, **options: Any) -> Any:
    """tqdm's, without its lock between processes, which would fix the start method and may start a process."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        _lock = threading.RLock()

    return Bar(items, leave=False, **options)

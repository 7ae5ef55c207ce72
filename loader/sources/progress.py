"""Showing progress while a source goes through many files."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from runflat.log import progress_bar

Item = TypeVar("Item")
_BAR_DELAY = 1.0  # seconds before a progress bar appears


def progress(items: Iterable[Item], unit: str) -> Iterable[Item]:
    """The items, with a bar if there is a terminal and they take long."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    bar: Iterable[Item] = progress_bar(items, desc="runflat: indexing", unit=f" {unit}", delay=_BAR_DELAY)
    return bar

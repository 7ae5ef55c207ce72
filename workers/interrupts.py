"""Ctrl-C can strike between any two lines of Python. These keep it out of the places where it would do harm."""

import contextlib
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the end of a short block. It takes microseconds, which is too long for every batch."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught.pop())


def when_dropped(owner: object, builtin: Callable[[Any], object], argument: object) -> "weakref.ref[Any]":
    """Call `builtin(argument)` when the owner goes, provided that the result of this function is still kept.

    No Python code runs for it. In a finalizer written in Python, Ctrl-C would stop the work and then be ignored.
    """
    return weakref.ref(owner, partial(next, map(builtin, [argument])))  # the callback's own argument is next's default

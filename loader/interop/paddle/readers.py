"""The decorators that run in the caller's process."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from runflat import checks
from runflat.sampling.feed import ThreadedFeed

Reader = Callable[[], Iterable[Any]]
_ENDED = object()


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Return a reader of `func(*items)`, with one item from each of `readers`. It ends with the shortest."""
    # Not `map`, which would take a StopIteration from `func` for the end.
    return lambda: (func(*items) for items in zip(*(reader() for reader in readers), strict=False))


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Return a reader that shuffles each block of `buf_size` items of `reader`, using the `random` module."""
    blocks = batch(reader, checks.integer("buf_size", buf_size, 1))

    def shuffled() -> Iterator[Any]:
        for block in blocks():
            random.shuffle(block)
            yield from block

    return shuffled


def chain(*readers: Reader) -> Reader:
    """Return a reader of all the items of `readers`, one reader after another."""
    return lambda: itertools.chain(*(reader() for reader in readers))


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Return a reader of flat tuples with an item from each of `readers`: `(1, 2)` and `3` give `(1, 2, 3)`.

    If their lengths differ it raises ComposeNotAligned, or with `check_alignment=False` ends with the shortest.
    """

    def composed() -> Iterator[tuple[Any, ...]]:
        for step, items in enumerate(itertools.zip_longest(*(reader() for reader in readers), fillvalue=_ENDED)):
            if ended := [number for number, item in enumerate(items) if item is _ENDED]:
                if check_alignment:
                    raise ComposeNotAligned(
                        f"Reader {ended[0]} ended after {step} items, but another has more. "
                        "Pass check_alignment=False to stop there."
                    )
                return
            yield tuple(part for item in items for part in (item if isinstance(item, tuple) else [item]))

    return composed


def buffered(reader: Reader, size: int) -> Reader:
    """Return a reader that reads up to `size` items of `reader` ahead, in a thread. An error arrives in its turn."""
    checks.integer("size", size, 1)

    def ahead() -> Iterator[Any]:
        feed = ThreadedFeed(([item] for item in reader()), size)  # in a list, since None is the feed's end
        try:
            while boxed := feed.take(wait=True):
                yield boxed[0]
        finally:
            feed.stop()
        if feed.error:
            raise feed.error

    return ahead


def firstn(reader: Reader, n: int) -> Reader:
    """Return a reader of the first `n` items of `reader`."""
    return lambda: itertools.islice(reader(), n)


def cache(reader: Reader) -> Reader:
    """Read all of `reader` into memory now, and return a reader that gives those items at each pass."""
    return tuple(reader()).__iter__


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Return a reader of lists of `batch_size` items of `reader`. `drop_last` leaves out a shorter last list."""
    checks.integer("batch_size", batch_size, 1)

    def batches() -> Iterator[list[Any]]:
        items = iter(reader())
        while len(found := list(itertools.islice(items, batch_size))) >= (batch_size if drop_last else 1):
            yield found

    return batches

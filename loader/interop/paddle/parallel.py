"""The decorators that run in worker processes."""

import contextlib
import itertools
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from runflat import checks
from runflat.data_loader import DataLoader
from runflat.errors import SampleError
from runflat.failures import diagnose
from runflat.interop.paddle.readers import Reader
from runflat.workers import WorkerError, pickling

_MAX_CHUNK = 16  # items that travel together
_ENDLESS = 1 << 40


class MappedReader:
    """A reader whose `loader` has the quarantine and the stats."""

    def __init__(self, loader: DataLoader, is_copy: bool = False) -> None:
        self.loader = loader
        self._is_copy = is_copy

    def __call__(self) -> Iterator[Any]:
        if self._is_copy:  # each pass of multiprocess_reader makes one, and all would repeat the draws of epoch 0
            self.loader.set_epoch(np.random.randint(1 << 31))
        return itertools.chain.from_iterable(self.loader)

    def __reduce__(self) -> Any:
        loader = self.loader._with()  # without its workers
        loader.quarantine = self.loader.quarantine
        return MappedReader, (loader, True)


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False, **more: Any
) -> MappedReader:
    """Map in `process_num` processes. An item on which the mapper fails is quarantined, and the pass goes on.

    Further arguments, such as `quarantine_dir` or `seed`, are DataLoader's.
    """
    workers = checks.integer("process_num", process_num, 0)
    chunk = min(max(checks.integer("buffer_size", buffer_size, 1) // (2 * workers or 1), 1), _MAX_CHUNK)
    more.setdefault("shard", False)  # in Paddle, each rank's reader is its own affair
    return MappedReader(
        DataLoader(reader, chunk, transform=mapper, collate_fn=list, num_workers=workers, ordered=order, **more)
    )


def multiprocess_reader(readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000) -> Reader:
    """Run each reader in a process of its own. They take turns item by item, or without `use_pipe` in runs.

    If a reader raises or its process dies, so does the pass: nobody can say what it had yet to give.
    """
    if not readers:
        raise ValueError("readers must be a list of at least one reader.")
    chunk = min(max(checks.integer("queue_size", queue_size, 1) // (6 * len(readers)), 1), 4 * _MAX_CHUNK)

    def merged() -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            settings: Any = {"collate_fn": list, "num_workers": 1, "on_error": "raise", "sample_timeout": None}
            loaders = [
                stack.enter_context(DataLoader(_Chunks(reader, chunk), shard=False, **settings)) for reader in readers
            ]
            turns = deque(_items(number, iter(loader)) for number, loader in enumerate(loaders))
            while turns:
                items = turns.popleft()
                for count, item in enumerate(items, 1):
                    yield item
                    if use_pipe or count == chunk:
                        turns.append(items)
                        break

    return merged


class _Chunks:
    """A reader as a dataset, which one worker reads in order. A chunk is pickled items, and how the reader ended."""

    def __init__(self, reader: Reader, size: int) -> None:
        self._reader = reader
        self._size = size
        self._items: Iterator[Any] | None = None
        self._number = -1
        self._chunk: tuple[list[Any], str | None] = [], None

    def __len__(self) -> int:
        return _ENDLESS

    def __getitem__(self, number: int) -> tuple[list[Any], str | None]:
        if number > self._number + 1:  # this worker replaces one that had the reader
            return [], "its process died."
        if number > self._number:
            items: list[Any] = []
            try:
                if self._items is None:
                    self._items = iter(self._reader())
                # Each at once, since a reader may fill the same buffer again.
                items.extend(map(pickling.dumps, itertools.islice(self._items, self._size)))
                self._chunk = items, None if len(items) == self._size else ""
            except Exception as error:
                self._chunk = items, f"it raised:\n{diagnose.traceback_of(error)}"
            self._number = number
        return self._chunk


def _items(number: int, batches: Iterator[Any]) -> Iterator[Any]:
    try:
        for [(items, ending)] in batches:
            yield from map(pickle.loads, items)
            if ending == "":
                return
            if ending:
                raise WorkerError(f"Reader {number} did not finish, since {ending}")
    except SampleError as error:
        raise WorkerError(f"Reader {number} did not finish, since its process died:\n{error}") from None

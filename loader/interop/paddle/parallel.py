"""The decorators that run in worker processes."""

import contextlib
import itertools
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from runflat import checks
from runflat.config import Config
from runflat.data_loader import DataLoader
from runflat.failures import diagnose
from runflat.generators import Generators
from runflat.interop.paddle.readers import Reader
from runflat.runtime.engine import Engine
from runflat.workers import WorkerError, pickling

_MAX_CHUNK = 16  # items that travel together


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
        return MappedReader, (self.loader, True)


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False, **more: Any
) -> MappedReader:
    """Apply `mapper` to the items of `reader` in `process_num` processes, about `buffer_size` items ahead.

    An item on which the mapper fails is quarantined, and the pass goes on. With `order`, items keep their order.
    Further arguments, such as `quarantine_dir` or `seed`, are DataLoader's.
    """
    workers = checks.integer("process_num", process_num, 0)
    chunk = min(max(checks.integer("buffer_size", buffer_size, 1) // (2 * workers or 1), 1), _MAX_CHUNK)
    more.setdefault("shard", False)  # in Paddle, each rank's reader is its own affair
    return MappedReader(
        DataLoader(reader, chunk, transform=mapper, collate_fn=list, num_workers=workers, ordered=order, **more)
    )


def multiprocess_reader(readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000) -> Reader:
    """Run each of the `readers` in a process of its own, about `queue_size` items ahead in all.

    They take turns item by item, or without `use_pipe` in runs.
    If a reader raises or its process dies, so does the pass: nobody can say what it had yet to give.
    """
    if not readers:
        raise ValueError("readers must be a list of at least one reader.")
    chunk = min(max(checks.integer("queue_size", queue_size, 1) // (6 * len(readers)), 1), 4 * _MAX_CHUNK)

    def merged() -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            turns = deque(stack.enter_context(_in_a_worker(*each, chunk)) for each in enumerate(readers))
            while turns:
                items = turns.popleft()
                for count, item in enumerate(items, 1):
                    yield item
                    if use_pipe or count == chunk:
                        turns.append(items)
                        break

    return merged


@contextlib.contextmanager
def _in_a_worker(number: int, reader: Reader, chunk: int) -> Iterator[Iterator[Any]]:
    chunks = _Chunks(reader, chunk, np.random.randint(1 << 31))
    config = Config(chunks, collate_fn=list, num_workers=1, sample_timeout=None, prefetch=6, read_in_workers=True)
    with contextlib.closing(Engine(config, seed=0)) as engine:
        yield _items(number, iter(engine))


@dataclass
class _Chunks:
    """Each is pickled items, and the traceback if the reader then raised."""

    reader: Reader
    size: int
    seed: int

    def __iter__(self) -> Iterator[tuple[list[bytes], str]]:
        Generators({"reader": self.reader}).seed(self.seed)
        items: list[bytes] = []
        try:
            for item in self.reader():
                items.append(pickling.dumps(item))  # at once, since a reader may fill the same buffer again
                if len(items) == self.size:
                    yield items, ""
                    items = []
        except (Exception, SystemExit) as error:
            yield items, diagnose.traceback_of(error)
        else:
            yield items, ""


def _items(number: int, batches: Iterator[Any]) -> Iterator[Any]:
    try:
        for [(items, raised)] in batches:
            yield from map(pickle.loads, items)
            if raised:
                break
    except WorkerError as error:
        raise WorkerError(f"Reader {number} did not finish, since its process died.") from error
    if raised:
        raise WorkerError(f"Reader {number} did not finish, since it raised:\n{raised}")

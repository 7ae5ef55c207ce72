"""The actor: an ordinary pool on some node. Jobs, tasks and batches pass through it still pickled."""

import asyncio
import os
import pickle
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np
import ray
from numpy.typing import NDArray

from runflat.workers import Death, Pool, Reply, Snapshot, Ticket, WorkerError


class Task(NamedTuple):
    """A task on its way to a host."""

    number: int
    snapshot: int
    snapshot_ref: ray.ObjectRef  # a host fetches it only if it lacks that snapshot
    request: bytes
    urgent: bool
    fresh: bool


class Packed(NamedTuple):
    """A result on its way back."""

    data: bytes
    buffers: Sequence[NDArray[np.uint8]] = ()


class Answer(NamedTuple):
    outcome: Packed | Death | WorkerError | None  # None if the task was cancelled
    restarts: int  # of this host's workers, so far


class Host:
    """Calls arrive on Ray's event loop, and queue callbacks for the one thread that uses the pool."""

    def __init__(self, size: int, timeout: float, start_method: str, first: int) -> None:
        self._pool = Pool(size, timeout, start_method, first=first, unpickle=Packed)
        self._callbacks: deque[Callable[[], object]] = deque()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._pool.listen(self._wakeup_reader, self._on_wakeup)
        self._wakeup = Ticket(0, None, None)  # type: ignore[arg-type]  # gets an outcome, to end the pool's wait
        self._tickets: dict[int, Ticket] = {}
        self._answers: dict[int, Future[Answer]] = {}
        self._snapshots: weakref.WeakValueDictionary[int, Snapshot] = weakref.WeakValueDictionary()
        self._last_snapshot: Snapshot | None = None  # kept from one pass to the next
        self._fault: Future[Answer] = Future()
        self._faulted: asyncio.Future[Answer] | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    async def ready(self) -> None:
        """Returns once Ray has placed the actor."""

    async def run(self, task: Task) -> Answer:
        answer = self._answers[task.number] = Future()
        self._post(partial(self._submit, task))
        self._faulted = self._faulted or asyncio.wrap_future(self._fault)
        done, _ = await asyncio.wait([asyncio.wrap_future(answer), self._faulted], return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()

    async def cancel(self, numbers: list[int]) -> None:
        self._post(partial(self._cancel, numbers))

    async def close(self) -> None:
        self._post(self._pool.close)
        await asyncio.wrap_future(self._fault)  # which the closed pool raises

    def _post(self, callback: Callable[[], object]) -> None:
        if not self._fault.done():
            self._callbacks.append(callback)
            os.write(self._wakeup_writer, b"!")

    def _on_wakeup(self) -> None:
        os.read(self._wakeup_reader, 1 << 16)
        self._wakeup.outcome = Reply(lambda: None, 0)

    def _serve(self) -> None:
        try:
            while True:
                self._pool.wait([self._wakeup, *self._tickets.values()])
                self._wakeup.outcome = None
                for number in [number for number, ticket in self._tickets.items() if ticket.outcome]:
                    self._answer(number)
                while self._callbacks:
                    self._callbacks.popleft()()
        except BaseException as error:
            text = str(error) if isinstance(error, WorkerError) else traceback.format_exc()
            self._fault.set_result(Answer(WorkerError(f"On {os.uname().nodename}: {text}"), self._pool.restarts))

    def _submit(self, task: Task) -> None:
        snapshot = self._snapshots.get(task.snapshot) or task.snapshot_ref.future().result().unpack()
        self._snapshots[task.snapshot] = self._last_snapshot = snapshot
        self._tickets[task.number] = self._pool.submit(
            snapshot, _Pickled(task.request), urgent=task.urgent, fresh=task.fresh
        )

    def _cancel(self, numbers: list[int]) -> None:
        for number in self._tickets.keys() & numbers:
            self._pool.cancel([self._tickets[number]])
            self._answer(number)

    def _answer(self, number: int) -> None:
        outcome = self._tickets.pop(number).outcome
        opened = outcome.open() if isinstance(outcome, Reply) else outcome
        self._answers.pop(number).set_result(Answer(opened, self._pool.restarts))


class _Pickled:
    """Turns into the object that was pickled, when it is itself pickled and loaded."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[object, ...]:
        return pickle.loads, (self._data,)

"""A pool whose workers are on a Ray cluster.

    trainer                            some node
    RayPool ── task, as a call ──────▶ Host (an actor) ── Pool ── template ── workers
            ── snapshot, once ───────▶   │
            ◀── batch or Death ──────────┘  (through Ray's object store)

Like `Pool`, it has no thread, and acts only inside `submit` and `wait`.
"""

import contextlib
import itertools
import os
import pickle
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import NamedTuple, TypeVar

import ray
from ray.actor import ActorHandle

from runflat.interop.ray.connection import Connection
from runflat.interop.ray.host import Answer, Host, Packed, Task
from runflat.log import logger
from runflat.workers import Reply, Snapshot, Ticket, WorkerError, pickling
from runflat.workers.remote_snapshot import RemoteSnapshot

_WORKERS_PER_ACTOR = 4  # about what one actor can ship the batches of
_MAX_LOSSES = 5  # of actors with the same task, or in a row while starting
_CLOSE_SECONDS = 5.0
Value = TypeVar("Value")


class Placement(NamedTuple):
    address: str | None
    workers_per_actor: int | None
    actor_options: dict[str, object]
    node_timeout: float


@dataclass(eq=False)
class _Actor:
    workers: range
    handle: ActorHandle
    starting: ray.ObjectRef | None  # the call that returns once it is placed; then None
    failed_starts: int
    calls: dict[ray.ObjectRef, Ticket] = field(default_factory=dict)
    restarts: int = 0


class RayPool:
    """Spreads tasks over the actors that are up. A lost actor's tasks go to the others, and it is placed again."""

    def __init__(self, placement: Placement, size: int, timeout: float, start_method: str) -> None:
        self.size = size
        self.restarts = 0
        self._placement = placement
        self._settings = timeout, start_method
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._backlog: deque[tuple[Ticket, bool]] = deque()  # and whether it is urgent
        self._actors: list[_Actor] = []
        self._snapshot_refs: weakref.WeakKeyDictionary[Snapshot, ray.ObjectRef] = weakref.WeakKeyDictionary()
        self._last_put: dict[int, ray.ObjectRef] = {}  # at most one, by the snapshot's remote number
        self._losses: Counter[int] = Counter()  # by ticket
        self._some_cancelled = False
        self._connection = Connection.acquire(placement.address)
        self._owner: int | None = os.getpid()
        self._locked(self._place_all)

    @property
    def closed(self) -> bool:
        return self._owner != os.getpid() or not self._connection.alive

    def submit(
        self,
        snapshot: Snapshot,
        request: object,
        *,
        urgent: bool = False,
        fresh: bool = False,
        worker: int | None = None,
        preferred: int | None = None,
    ) -> Ticket:
        assert worker is None, "a task must be free to move to another node"
        ticket = Ticket(next(self._numbers), snapshot, b"".join(pickling.dump_in_parts(request)), fresh=fresh)
        self._locked(self._submit, ticket, urgent)
        return ticket

    def wait(self, tickets: Collection[Ticket], *, block: bool = True) -> list[Ticket]:
        return self._locked(self._wait, tickets, block)

    def cancel(self, tickets: Iterable[Ticket]) -> None:
        """Only sets flags, so a finalizer may call it in any thread."""
        for ticket in tickets:
            ticket.cancelled = self._some_cancelled = True

    def close(self) -> None:
        with self._lock if self._owner == os.getpid() else contextlib.nullcontext():
            if self._owner != os.getpid():
                return
            actors, self._actors, self._owner = self._actors, [], None
            self._backlog.clear()
            self._snapshot_refs.clear()
            self._last_put.clear()
            try:
                if self._connection.alive:
                    # Gently first, so that each reaps its workers.
                    calls = [actor.handle.close.remote() for actor in actors if actor.starting is None]
                    ray.wait(calls, num_returns=len(calls), timeout=_CLOSE_SECONDS)
                    for actor in actors:
                        ray.kill(actor.handle)
            finally:
                self._connection.release()

    def _locked(self, action: Callable[..., Value], *arguments: object) -> Value:
        """Not a context manager, on the way into which Ctrl-C would keep the lock."""
        with contextlib.nullcontext() if self.closed else self._lock:  # in a fork it may be held for ever
            if self.closed:
                raise WorkerError("The workers of this pass were stopped, or Ray was shut down. Start a new pass.")
            try:
                return action(*arguments)
            except BaseException:
                self.close()  # Ctrl-C can strike between any two lines
                raise

    def _submit(self, ticket: Ticket, urgent: bool) -> None:
        if (snapshot := ticket.snapshot) not in self._snapshot_refs:
            if snapshot.remote_number not in self._last_put:
                self._last_put = {snapshot.remote_number: ray.put(RemoteSnapshot.of(snapshot))}
            self._snapshot_refs[snapshot] = self._last_put[snapshot.remote_number]
        self._backlog.insert(0 if urgent else len(self._backlog), (ticket, urgent))
        self._dispatch()

    def _wait(self, tickets: Collection[Ticket], block: bool) -> list[Ticket]:
        last_up = monotonic()
        while True:
            self._poll()
            self._dispatch()
            finished = [ticket for ticket in tickets if ticket.outcome]
            if finished or not block:
                return finished
            some_up = any(actor.starting is None for actor in self._actors)
            left = last_up + self._placement.node_timeout - monotonic()
            if not some_up and left <= 0:
                raise WorkerError(self._no_node())
            ray.wait(list(self._awaited()), timeout=None if some_up else min(left, 3600))
            if some_up:
                last_up = monotonic()

    def _place_all(self) -> None:
        cpus = (int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
        share = self._placement.workers_per_actor or min([_WORKERS_PER_ACTOR, *filter(None, cpus)])
        for first in range(0, self.size, share):
            self._place(range(self.size)[first : first + share], 0)

    def _place(self, workers: range, failed_starts: int) -> None:
        options = {
            "num_cpus": 0 if self._connection.is_local else len(workers),  # locally, loaders share the CPUs
            "scheduling_strategy": "SPREAD",
            **self._placement.actor_options,
            "max_restarts": 0,  # Ray must not hide a loss
            "max_task_retries": 0,
        }
        handle = ray.remote(**options)(Host).remote(len(workers), *self._settings, workers.start)
        self._actors.append(_Actor(workers, handle, handle.ready.remote(), failed_starts))

    def _dispatch(self) -> None:
        if self._some_cancelled:
            self._some_cancelled = False
            for actor in self._actors:
                if numbers := [ticket.number for ticket in actor.calls.values() if ticket.cancelled]:
                    actor.handle.cancel.remote(numbers)
        up = [actor for actor in self._actors if actor.starting is None]
        while up and self._backlog:
            ticket, urgent = self._backlog.popleft()
            if not ticket.cancelled:
                actor = min(up, key=lambda actor: (len(actor.calls) + 1) / len(actor.workers))
                snapshot_ref = self._snapshot_refs[ticket.snapshot]
                task = Task(
                    ticket.number, ticket.snapshot.remote_number, snapshot_ref, ticket.request, urgent, ticket.fresh
                )
                actor.calls[actor.handle.run.remote(task)] = ticket

    def _awaited(self) -> dict[ray.ObjectRef, _Actor]:
        return {call: actor for actor in self._actors for call in (actor.starting, *actor.calls) if call is not None}

    def _poll(self) -> None:
        awaited = self._awaited()
        for call in ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0]:
            if (actor := awaited[call]) not in self._actors:
                continue
            try:
                answer = ray.get(call)
            except ray.exceptions.RayError as error:
                self._lose(actor, error)
                continue
            if answer is None:
                actor.starting, actor.failed_starts = None, 0
            else:
                self._record(actor, actor.calls.pop(call), answer)

    def _record(self, actor: _Actor, ticket: Ticket, answer: Answer) -> None:
        outcome = answer.outcome
        if isinstance(outcome, WorkerError):
            raise outcome
        self.restarts += max(0, answer.restarts - actor.restarts)
        actor.restarts = max(actor.restarts, answer.restarts)
        if not isinstance(outcome, Packed):
            ticket.outcome = outcome
        elif not ticket.cancelled:
            buffers = [buffer.copy() for buffer in outcome.buffers]  # the store is read-only, and may not last
            size = len(outcome.data) + sum(map(len, buffers))
            ticket.outcome = Reply(partial(pickle.loads, outcome.data, buffers=buffers), size)

    def _lose(self, actor: _Actor, error: Exception) -> None:
        errors = ray.exceptions
        lost = isinstance(error, errors.RayActorError | errors.ObjectLostError | errors.OutOfMemoryError)
        if not lost or getattr(error, "actor_init_failed", False):
            raise WorkerError(
                f"Ray cannot run the workers. Check actor_options, and that every node has runflat.\n{error}"
            ) from error
        tickets = [ticket for ticket in actor.calls.values() if not ticket.cancelled]
        self._losses.update(ticket.number for ticket in tickets)
        failed_starts = actor.failed_starts + (actor.starting is not None)
        if max([failed_starts, *(self._losses[ticket.number] for ticket in tickets)]) >= _MAX_LOSSES:
            raise WorkerError(
                f"Ray lost {_MAX_LOSSES} actors in a row at the same point. Look at the nodes' free memory, and lower "
                f"batch_size, prefetch or workers_per_actor.\n{error}"
            ) from error
        logger.warning("runflat: lost a Ray actor (%s). Its %d batches run again.", type(error).__name__, len(tickets))
        self._backlog.extendleft((ticket, True) for ticket in reversed(tickets))
        self.restarts += len(actor.workers)
        self._actors.remove(actor)
        ray.kill(actor.handle)  # it may only be out of reach, and must not keep its CPUs
        self._place(actor.workers, failed_starts)

    def _no_node(self) -> str:
        return (
            f"No Ray node has had room for workers for {self._placement.node_timeout:g} s. An actor needs a CPU for "
            f"each of its {min(len(actor.workers) for actor in self._actors)} workers, and actor_options is "
            f"{self._placement.actor_options}; free are {ray.available_resources()}. Add a node, close other "
            "loaders, lower workers_per_actor or raise node_timeout."
        )

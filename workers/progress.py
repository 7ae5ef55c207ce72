"""What a worker is doing, kept where the pool can read it after the worker has died or stuck."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

from runflat.workers.segment import Segment

IDLE, STARTING = 0, -1  # in place of a ticket's number
_TICKET, _SINCE, _ITEM, _STEP, _NOTE_SIZE = range(5)
_NOTE_AT, _STACK_AT = 64, 1 << 16
_MAX_STACK = 1 << 14


@dataclass(frozen=True)
class Status:
    ticket: int
    since: float
    item: int
    step: int
    note: bytes


class Progress:
    """A task's way to say where it is. Items and steps are numbers of the task's choosing, below 2**53.

    The file holds the numbers, then the note, then whatever faulthandler writes.
    """

    def __init__(self, fd: int | None = None) -> None:
        self._segment = Segment(_STACK_AT, fd=fd)
        self.fd = self._segment.fd
        os.lseek(self.fd, _STACK_AT, os.SEEK_SET)
        self._memory = memoryview(self._segment.mapping())
        self._cell = self._memory[:_NOTE_AT].cast("d")

    def enter(self, ticket: int) -> None:
        self.begin(-1, -1)
        self._cell[_TICKET] = ticket

    def begin(self, item: int, step: int) -> float:
        """Start an item's clock, and return the time."""
        cell = self._cell
        cell[_SINCE] = now = monotonic()
        cell[_ITEM] = item
        cell[_STEP] = step
        return now

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """For set-up that falls within an item, and is not its fault. The item's clock then starts again."""
        before = self.status()
        self.enter(STARTING)
        try:
            yield
        finally:
            self.begin(before.item, before.step)
            self._cell[_TICKET] = before.ticket

    def step(self, step: int) -> None:
        self._cell[_STEP] = step

    def note(self, note: bytes) -> None:
        """Leave a message to be found if this process dies."""
        self._cell[_NOTE_SIZE] = 0  # so that half a note is never read
        if len(note) <= _STACK_AT - _NOTE_AT:
            self._memory[_NOTE_AT : _NOTE_AT + len(note)] = note
            self._cell[_NOTE_SIZE] = len(note)

    def clock(self) -> tuple[int, float]:
        """The ticket in hand, and when its current item began."""
        return int(self._cell[_TICKET]), self._cell[_SINCE]

    def status(self) -> Status:
        ticket, since, item, step, size = self._cell[: _NOTE_SIZE + 1].tolist()
        return Status(int(ticket), since, int(item), int(step), bytes(self._memory[_NOTE_AT : _NOTE_AT + int(size)]))

    def stack(self) -> str:
        """What faulthandler wrote, down to the worker's own loop."""
        dump = os.pread(self.fd, _MAX_STACK, _STACK_AT).decode(errors="replace")
        return re.split(r"\n.* \d+ in _run_tasks\n", dump)[0].strip()

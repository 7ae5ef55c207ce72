from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from runflat.failure import FATAL_KINDS, Failure, identity
from runflat.records import RecordWriter


class Quarantine(Sequence[Failure]):
    """The failures so far, oldest first: one for each sample and cause, from the last epoch in which it failed."""

    def __init__(self, writer: RecordWriter | None = None) -> None:
        self.bars: dict[Hashable, Failure] = {}  # samples that are not tried again
        self._failures: list[Failure] = []
        self._places: dict[Hashable, int] = {}
        self._writer = writer

    def add(self, failure: Failure) -> bool:
        """Returns whether this is news. A sample may be drawn, and fail, many times in one epoch."""
        place = self._places.setdefault((identity(failure.index), failure.cause), len(self._failures))
        if place == len(self._failures):
            self._failures.append(failure)
        elif (earlier := self._failures[place]).epoch == failure.epoch:
            return False
        else:
            failure = self._failures[place] = replace(failure, count=earlier.count + 1)
        if failure.kind in FATAL_KINDS:
            self.bars[identity(failure.index)] = failure
        if self._writer:
            self._writer.write(failure)
        return True

    def clear(self) -> None:
        """Forget the failures and lift the bars, from the next pass on. Records on disk stay."""
        self.bars.clear()
        self._failures.clear()
        self._places.clear()

    def __len__(self) -> int:
        return len(self._failures)

    def __getitem__(self, position: Any) -> Any:
        return self._failures[position]

    def __iter__(self) -> Iterator[Failure]:
        return iter(list(self._failures))

    def __repr__(self) -> str:
        return "\n".join([f"{len(self)} in quarantine", *map(str, self._failures[:20])])

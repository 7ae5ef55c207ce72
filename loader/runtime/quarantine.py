"""The failures of one loader, and the samples that it leaves out for a while."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from runflat.execution.task import Result, Task
from runflat.failures.failure import FATAL_KINDS, Failure, identity
from runflat.failures.jsonl import RecordWriter
from runflat.sampling.items import Items, digest

_MAX_KEPT_BYTES = 256 << 20


class Circumstances(NamedTuple):
    spares: Sequence[Any]
    items: Items | None

    @property
    def size(self) -> int:
        return sum(map(len, self.items.values())) if self.items else 8 * len(self.spares) * (type(self.spares) is list)


class Quarantine(Sequence[Failure]):
    """The failures so far, oldest first: one for each sample and cause, from the last epoch in which it failed."""

    def __init__(self, writer: RecordWriter | None = None) -> None:
        self.bars: dict[Hashable, Failure] = {}  # samples that crashed or hung when they were last tried
        self._passes_to_skip: dict[Hashable, int] = {}
        self._in_a_row: dict[Hashable, int] = {}  # how often each has failed since it last passed
        self._failures: list[Failure] = []
        self._places: dict[Hashable, int] = {}
        self._kept: dict[int, Circumstances] = {}  # by place
        self._kept_bytes = 0
        self._writer = writer
        self.has_hinted_at_key = False

    def open(self) -> None:
        if self._writer:
            self._writer.open()

    def add(self, failure: Failure, task: Task) -> bool:
        """Returns whether this is news. A sample may be drawn, and fail, many times in one epoch."""
        name = _name(failure.index, task)
        place = self._places.setdefault((name, failure.cause), len(self._failures))
        if place == len(self._failures):
            self._failures.append(failure)
        elif (earlier := self._failures[place]).epoch == failure.epoch:
            self._bar(name, earlier, is_news=False)
            return False
        else:
            failure = self._failures[place] = replace(failure, count=earlier.count + 1)
        self._bar(name, failure, is_news=True)
        self._keep_for_replay(place, failure, task)
        if self._writer:
            self._writer.write(failure)
        return True

    def holding(self, *, is_guarded: bool) -> dict[Hashable, Failure]:
        """The bars that will hold in the next pass. With no workers, all do: a crash would end the trainer."""
        return {
            name: each for name, each in self.bars.copy().items() if self._passes_to_skip.get(name) or not is_guarded
        }

    def start_pass(self, *, is_guarded: bool) -> dict[Hashable, Failure]:
        """The bars that hold in this pass."""
        holding = self.holding(is_guarded=is_guarded)
        self._passes_to_skip = {name: passes - 1 for name, passes in self._passes_to_skip.items() if passes > 1}
        return holding

    def lift_bars(self, task: Task, result: Result) -> None:
        """Of the samples that have passed in this batch."""
        for index in result.indices if self.bars else ():
            self.bars.pop(name := _name(index, task), None)
            self._in_a_row.pop(name, None)

    def _bar(self, name: Hashable, failure: Failure, *, is_news: bool) -> None:
        """It is tried in the next pass, since an outage can be partial. After each further failure the wait doubles."""
        if failure.kind in FATAL_KINDS:
            count = self._in_a_row[name] = max(self._in_a_row.get(name, 0) + is_news, 1)
            self.bars[name], self._passes_to_skip[name] = failure, 2 ** (count - 1) - 1

    def bar(self, bars: Mapping[Hashable, Failure]) -> None:
        """Take on those of a checkpoint. Each is tried again in the next pass."""
        for name, failure in bars.items():
            self.bars.setdefault(name, failure)
            self._in_a_row.setdefault(name, failure.count)
            self._passes_to_skip.pop(name, None)
            if self._places.setdefault((name, failure.cause), len(self._failures)) == len(self._failures):
                self._failures.append(failure)

    def circumstances(self, failure: Failure) -> Circumstances | None:
        """What `replay` needs besides the record, if the failure is one of this loader's."""
        return next((kept for place, kept in self._kept.items() if self._failures[place].seed == failure.seed), None)

    def _keep_for_replay(self, place: int, failure: Failure, task: Task) -> None:
        earlier = self._kept.pop(place, None)
        self._kept_bytes -= earlier.size if earlier else 0
        items = task.items and {number: task.items[number] for number in (failure.index, *task.spares)}
        if self._kept_bytes < _MAX_KEPT_BYTES:
            self._kept[place] = Circumstances(task.spares, items)
            self._kept_bytes += self._kept[place].size

    def clear(self) -> None:
        """Forget the failures and lift the bars, from the next pass on. Records on disk stay."""
        self.bars.clear()
        self._passes_to_skip.clear()
        self._in_a_row.clear()
        self._failures.clear()
        self._places.clear()
        self._kept.clear()
        self._kept_bytes = 0

    def __len__(self) -> int:
        return len(self._failures)

    def __getitem__(self, position: Any) -> Any:
        return self._failures[position]

    def __iter__(self) -> Iterator[Failure]:
        return iter(list(self._failures))

    def _repr_html_(self) -> str:
        from runflat.reports.pages import quarantine_html  # here, since Jinja is slow to import

        return quarantine_html(self)

    def __repr__(self) -> str:
        return "\n".join([f"{len(self)} in quarantine", *map(str, self._failures[:20])])


def _name(index: Any, task: Task) -> Hashable:
    """A stream's item goes by its content, since its place may change."""
    return identity(index) if task.items is None else digest(task.items[index])

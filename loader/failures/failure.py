"""The record of one failed sample."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from runflat.storage.urls import redacted

Kind = Literal["read", "decode", "annotation", "error", "none", "mismatch", "crash", "timeout"]
FATAL_KINDS = ("crash", "timeout")  # those that cost a worker


class Step(NamedTuple):
    """Position 0 is the dataset. The transforms count from 1, then come the batch steps and the collation."""

    position: int
    repr: str


@dataclass(frozen=True)
class Failure:
    """Why a sample was quarantined. It is plain data, and `str` of it reads well.

    Attributes:
        index, key: Its index in the dataset or place in a stream, and its file or record where that is known.
        epoch, count: The last epoch in which it failed, and in how many it did.
        seed: The sample's own, with which `replay` repeats its draws.
        step, chain_length: The step that failed, and the number of steps in `transform`.
        inputs: For each field that the step got: its type, dtype, shape and range.
        kind, error_type, message, traceback: What went wrong. A crash or hang has the worker's stack.
        hint: The way out, for a known cause.
        boxes: As the dataset gave them: the corners, then the class.
    """

    index: Any
    key: str | None
    epoch: int
    seed: int
    step: Step
    chain_length: int
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    kind: Kind = "error"
    error_type: str | None = None
    message: str = ""
    traceback: str = ""
    hint: str | None = None
    count: int = 1
    boxes: list[list[Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in ("key", "message", "traceback"):  # a URL may have a login or a signature
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, redacted(text))

    @property
    def cause(self) -> tuple[str, int, str | None]:
        """Equal for failures that probably have one remedy."""
        return self.kind, self.step.position, self.error_type

    @property
    def cause_in_words(self) -> str:
        """The kind and the step, as a heading for a group of failures."""
        error_type = f" ({self.error_type})" if self.kind == "error" else ""
        return printable(f"{self.kind} at {self.step.repr}{error_type}")

    @property
    def brief(self) -> str:
        """The message, on one line."""
        return printable(self.message if self.kind != "error" else f"{self.error_type}: {self.message}")

    @property
    def inputs_in_words(self) -> str:
        """`inputs`, on one line."""
        return "; ".join(f"{name}: {in_words(facts)}" for name, facts in self.inputs.items())

    @property
    def sample(self) -> str:
        """The index and the key, on one line."""
        return printable(f"{self.index!r}" + (f" ({self.key})" if self.key else ""))

    @property
    def place(self) -> str:
        """The step and its place in the chain."""
        position, name = self.step
        return f"step {position} of {self.chain_length}, {name}" if 0 < position <= self.chain_length else name

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.error_type or self.kind}: {self.message}"]
        if self.inputs:
            lines.append(f"it got {self.inputs_in_words}")
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n  ".join([f"sample {self.sample}, epoch {self.epoch}", *map(printable, lines)])

    def in_full(self) -> str:
        """As `str` gives it, followed by the traceback."""
        return "\n".join([str(self), *map(printable, self.traceback.splitlines())])


class SampleError(RuntimeError):
    """One sample failed, under `on_error="raise"` or in `replay`. The attribute `failure` is its record."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.in_full()


def checked(failure: Failure) -> Failure:
    """For one that was read from a file. Raises ValueError unless it can be printed, grouped and drawn."""
    counts = (failure.epoch, failure.seed, failure.step.position, failure.chain_length, failure.count)
    texts = (failure.step.repr, failure.kind, failure.message, failure.traceback)
    try:
        if (
            all(type(count) is int for count in counts)
            and all(isinstance(text, str) for text in texts)
            and all(isinstance(text, str | None) for text in (failure.key, failure.error_type, failure.hint))
            and all(len(box) == 5 and all(map(math.isfinite, box[:4])) for box in failure.boxes)
            and all(map(in_words, failure.inputs.values()))
        ):
            return failure
    except (TypeError, KeyError, AttributeError, OverflowError):
        pass
    raise ValueError("a failure has a value of the wrong type")


def by_cause(failures: Iterable[Failure]) -> list[list[Failure]]:
    """The commonest cause first. They may be from several chains, so steps go by name and not by position."""
    groups: dict[str, list[Failure]] = {}
    for failure in failures:
        groups.setdefault(failure.cause_in_words, []).append(failure)
    return sorted(groups.values(), key=len, reverse=True)


def in_words(facts: dict[str, Any]) -> str:
    words = f"{facts['dtype']} {tuple(facts['shape'])}" if "dtype" in facts else str(facts["type"])
    if "range" in facts:
        low, high = facts["range"]
        words += f", {low:.3g} to {high:.3g}"
    return words + (" and NaN or infinity" if facts.get("finite") is False else "")


def printable(text: str) -> str:
    """Escapes what could upset a terminal or a log file: control characters, and the undecodable bytes of a name."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def identity(index: object) -> Hashable:
    """A sampler may give any key, a list included."""
    return index if type(index) in (int, str) else repr(index)

"""Seeds the generators that users' code draws from."""

import contextlib
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from runflat.seeds import derive
from runflat.workers import Reach, global_generators

_TRIAL_SAMPLES = 32


class _Stream(NamedTuple):
    salt: int
    seed: Callable[[int], object]
    state: Callable[[], Any]  # comparable with ==
    restore: Callable[[Any], object]


class Generators:
    """Seeds the global generators, and those that the dataset and steps own, before each sample.

    Seeding takes longer than a small sample does, so a generator that the first samples leave alone is put to
    rest. If a later task draws from it after all, `watching` says so, and the task runs again with it seeded.
    """

    def __init__(self, roots: dict[str, Any], *, restore: bool) -> None:
        self._roots = roots
        self._restore = restore
        self._is_first_task = True
        self._all: list[_Stream] = []
        self._find()

    def _find(self) -> bool:
        """Returns whether there are new generators, in which case the trial starts again."""
        self._had_torch = "torch" in sys.modules
        self._reach = Reach(global_generators() | self._roots)
        found = [stream for path, value in self._reach.objects if (stream := _stream(path, value))]
        if {stream.salt for stream in found} <= {stream.salt for stream in self._all}:
            return False
        self._all, self._seeded, self._on_trial = found, list(found), list(found)
        self._trial_states: list[Any] = []
        self._trials_left = _TRIAL_SAMPLES
        return True

    def seed(self, seed: int) -> None:
        if self._on_trial:
            self._judge()
        for stream in self._seeded:
            stream.seed(derive(seed, stream.salt))
        if self._on_trial:
            self._trial_states = [stream.state() for stream in self._on_trial]

    def _judge(self) -> None:
        """Take off trial the generators that were drawn from since they were seeded."""
        if self._trial_states:
            pairs = zip(self._on_trial, self._trial_states, strict=True)
            self._on_trial = [stream for stream, state in pairs if stream.state() == state]
            self._trial_states = []
            self._trials_left -= 1

    @contextlib.contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Around a task. Afterwards, the list is not empty if an unseeded generator was drawn from."""
        if self._trials_left <= 0 and self._on_trial:
            self._seeded = [stream for stream in self._seeded if stream not in self._on_trial]
            self._on_trial = []
        before = [(each, each.state()) for each in self._all if self._restore or each not in self._seeded]
        missed: list[str] = []
        untouched: list[_Stream] = []
        try:
            yield missed
            self._judge()
            for stream, state in before:
                if stream not in self._seeded and stream.state() != state:
                    self._seeded.append(stream)
                    missed.append("a generator at rest")
            untouched = [stream for stream, _ in before if stream not in self._seeded]
            has_new_torch = not self._had_torch and "torch" in sys.modules
            if (self._is_first_task or has_new_torch or self._reach.has_changed()) and self._find():
                missed.append("a generator that a step made or imported on first use")
            self._is_first_task = False
        finally:
            if self._restore:
                try:
                    _restore(before, untouched)
                except KeyboardInterrupt:  # in the middle of it
                    _restore(before, untouched)
                    raise


def _restore(states: list[tuple[_Stream, Any]], untouched: list[_Stream]) -> None:
    for stream, state in states:
        if stream not in untouched:
            stream.restore(state)


def _stream(path: str, value: Any) -> _Stream | None:
    salt, kind = zlib.crc32(path.encode(errors="replace")), type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _Stream(salt, value.seed, value.getstate, value.setstate)
    if issubclass(kind, np.random.RandomState):
        return _Stream(
            salt,
            lambda seed: value.seed(seed & 0xFFFFFFFF),
            lambda: pickle.dumps(value.get_state(legacy=False)),
            lambda state: value.set_state(pickle.loads(state)),
        )
    if issubclass(kind, np.random.Generator):
        bits = value.bit_generator
        return _Stream(
            salt,
            lambda seed: setattr(bits, "state", type(bits)(seed).state),
            lambda: pickle.dumps(bits.state),
            lambda state: setattr(bits, "state", pickle.loads(state)),
        )
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.Generator) and value.device.type == "cpu":
        return _Stream(
            salt,
            value.manual_seed,
            lambda: value.get_state().numpy().tobytes(),
            lambda state: value.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
        )
    return None

"""The random generators that users' code draws from: the global ones, and those that its objects hold."""

import base64
import contextlib
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from runflat.seeds import derive, derive_all
from runflat.workers import Search, global_generators

_WORTH_EXPECTING = 16
States = Mapping[str, Any]  # by path, as plain data that JSON can hold


class _Generator(NamedTuple):
    seed: Callable[[int], object]
    state: Callable[[], Any]
    restore: Callable[[Any], object]  # from what `state` gave, as it was or as plain data
    mask: int = (1 << 64) - 1  # of the seeds that it takes


class Generators:
    """Those that can be reached from `roots`, other than through `skip`."""

    def __init__(self, roots: dict[str, Any], skip: Iterable[object] = ()) -> None:
        self._search = Search(roots, skip)
        self._expected: dict[int, list[int]] = {}
        self._find()

    def look_again(self) -> None:
        """Code may make a generator, or import torch, on first use."""
        if self._search.has_changed() or ("torch" in sys.modules and "torch" not in self._found):
            self._find()

    def expect(self, seeds: range) -> None:
        """Work out at once what these seeds will give each generator."""
        if len(seeds) >= _WORTH_EXPECTING:
            derived = derive_all(seeds, self._salts) & np.array(self._masks, np.uint64)
            self._expected = dict(zip(seeds, derived.tolist(), strict=True))

    def seed(self, seed: int) -> None:
        derived = self._expected.get(seed)
        derived = derived or [derive(seed, salt) & mask for salt, mask in zip(self._salts, self._masks, strict=True)]
        for seed_one, value in zip(self._seeders, derived):  # noqa: B905, since strict= takes as long as a seed
            seed_one(value)
        for each in self._pythons:
            each.gauss_next = None

    def states(self) -> States:
        return {path: _plain(state) for path, state in self._native_states().items()}

    def restore(self, states: States) -> None:
        for path in states.keys() & self._found.keys():
            self._found[path].restore(states[path])

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Leaves them as they were."""
        states = self._native_states()
        try:
            yield
        finally:
            try:
                self.restore(states)
            except KeyboardInterrupt:  # in the middle of it
                self.restore(states)
                raise

    def _native_states(self) -> States:
        return {path: generator.state() for path, generator in self._found.items()}

    def _find(self) -> None:
        kinds = random.Random, np.random.RandomState, np.random.Generator, *_torch_kinds()
        found = self._search.find(global_generators(), kinds)
        self._found = {path: generator for path, value in found if (generator := _generator(value))}
        self._salts = [zlib.crc32(path.encode(errors="replace")) for path in self._found]
        self._seeders = [each.seed for each in self._found.values()]
        self._masks = [each.mask for each in self._found.values()]
        self._pythons: list[Any] = [value for _, value in found if type(value) is random.Random]
        self._expected = {}


def _torch_kinds() -> list[type]:
    return [sys.modules["torch"].Generator] if "torch" in sys.modules else []


def _generator(value: Any) -> _Generator | None:
    """None for one that cannot be seeded, or that is on a GPU."""
    if isinstance(value, random.SystemRandom):
        return None
    if isinstance(value, random.Random):
        return _Generator(
            super(random.Random, value).seed if type(value) is random.Random else value.seed,  # which skips some Python
            value.getstate,
            lambda state: value.setstate((state[0], tuple(state[1]), state[2])),
        )
    if isinstance(value, np.random.RandomState):
        return _Generator(value.seed, lambda: _plain(value.get_state(legacy=False)), value.set_state, 0xFFFFFFFF)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _Generator(
            lambda seed: setattr(bits, "state", type(bits)(seed).state),
            lambda: bits.state,
            lambda state: setattr(bits, "state", state),
        )
    if value.device.type != "cpu":
        return None
    return _Generator(value.manual_seed, value.get_state, lambda state: value.set_state(_as_tensor(state)))


def _as_tensor(state: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8) if type(state) is str else state


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _plain(part) for name, part in state.items()}
    if isinstance(state, tuple):
        return [list(part) if isinstance(part, tuple) else part for part in state]
    if hasattr(state, "numpy"):  # a tensor
        return base64.b64encode(state.numpy()).decode()
    return state.tolist() if isinstance(state, np.ndarray) else state

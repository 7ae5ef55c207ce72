"""A loader's settings, checked and frozen. Each pass takes them afresh."""

import numbers
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Literal, ParamSpec, get_args

from runflat import checks
from runflat.cache import Cache
from runflat.dataset import is_indexed
from runflat.sampling import sharding
from runflat.sampling.buckets import Buckets
from runflat.sampling.sampler import ComputedSampler, IndexSampler
from runflat.transforms.arguments import one_of
from runflat.transforms.compose import Step
from runflat.workers import StartMethod

OnError = Literal["skip", "replace", "raise"]
Output = Literal["numpy", "torch", "paddle", "jax"]
Steps = Step | Iterable[Step] | None
Check = Callable[[str, Any], Any]
Arguments = ParamSpec("Arguments")

_TO_DEVICE = 'pass output="torch" and device="cuda", which pins each batch and moves it'
# PyTorch's arguments that the native loader lacks.
_INSTEAD = {
    "pin_memory": _TO_DEVICE,
    "pin_memory_device": _TO_DEVICE,
    "prefetch_factor": "pass prefetch=, which counts the batches of all workers together",
    "generator": "pass seed=, an integer",
    "timeout": "pass sample_timeout=, the seconds for one sample",
    "multiprocessing_context": "pass start_method=",
    "in_order": "pass ordered=",
}


@dataclass(frozen=True)
class Config:
    """`DataLoader` describes the options."""

    dataset: Any
    batch_size: int = 1
    transform: Steps = None
    batch_transform: Steps = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    ragged: tuple[Hashable, ...] = ()
    with_info: bool = False
    shuffle: bool = False
    shuffle_buffer: int | None = None
    sampler: Iterable[Any] | None = None
    batch_sampler: Iterable[Iterable[Any]] | None = None
    drop_last: bool = False
    seed: int | None = None
    num_workers: int = 0
    on_error: OnError = "skip"
    max_failures: float = 0.05
    sample_timeout: float | None = 60
    outage_timeout: float | None = 1800
    output: Output = "numpy"
    device: Any = None
    prefetch: int | None = None
    ordered: bool = True
    worker_init_fn: Callable[[int], object] | None = None
    start_method: StartMethod = "auto"
    persistent_workers: bool = False
    shard: sharding.Shard | Literal["auto", False] | None = None
    cache: Cache | None = None
    # For adapters:
    ragged_objects: bool = True  # whether boxes, labels and so on stay lists. Other loaders give no name a meaning
    read_in_workers: bool = False  # whether each worker iterates over its own copy of the dataset
    prefers_workers: bool = False  # whether batch k goes to worker k mod n, also without `persistent_workers`
    judges_last_sample: bool = True  # whether a last batch of one must have the usual form. PyTorch takes any
    may_be_empty: bool = False  # whether an epoch may deliver nothing, if nothing failed

    def __post_init__(self) -> None:
        for name, check in CHECKS.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))
        if isinstance(self.sampler, Buckets):
            raise ValueError("Buckets gives whole batches. Pass it as batch_sampler=, and leave out batch_size.")
        if isinstance(self.batch_sampler, IndexSampler):
            raise ValueError(f"{type(self.batch_sampler).__name__} gives single indices. Pass it as sampler=.")
        checks.exclusive("sampler", self.sampler, shuffle=self.shuffle)
        checks.exclusive("collate_fn", self.collate_fn, ragged=self.ragged)
        checks.exclusive(
            "batch_sampler",
            self.batch_sampler,
            batch_size=self.batch_size != 1,
            shuffle=self.shuffle,
            sampler=self.sampler is not None,
            drop_last=self.drop_last,
        )
        if not self.indexed and (self.shuffle or self.has_sampler or self.computed_sampler is not None):
            raise ValueError("A stream has no indices to shuffle or sample. Use shuffle_buffer=1000, say.")
        if self.shuffle_buffer and self.indexed:
            raise ValueError("shuffle_buffer is for streams. This dataset has indices, so use shuffle=True.")
        if self.shard and self.shuffles and self.seed is None:
            raise ValueError("With shard, all ranks must shuffle alike. Give each the same seed=.")

    @property
    def indexed(self) -> bool:
        return is_indexed(self.dataset)

    @property
    def shuffles(self) -> bool:
        """Whether the loader's seed decides the order."""
        computed = self.computed_sampler
        return bool(self.shuffle or self.shuffle_buffer or (computed is not None and computed.shuffle))

    @property
    def computed_sampler(self) -> ComputedSampler | None:
        """One of `runflat.samplers`, whose order the loader works out and shards, as it does a shuffle."""
        return next((each for each in (self.sampler, self.batch_sampler) if isinstance(each, ComputedSampler)), None)

    @property
    def has_sampler(self) -> bool:
        """Whether it has any other sampler, which must be read, and does its own sharding."""
        return (self.sampler is not None or self.batch_sampler is not None) and self.computed_sampler is None


def default_on_error(drop_last: bool, batch_sampler: object) -> OnError:
    """Whoever drops the last batch counts on full ones."""
    return "replace" if drop_last or getattr(batch_sampler, "drop_last", False) else "skip"


def naming_replacements(init: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """A decorator, since `**options` would hide other wrong names from type checkers."""

    @wraps(init)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        if problems := [f"{name}: {_INSTEAD[name]}." for name in keywords if name in _INSTEAD]:
            heading = "runflat.DataLoader lacks these arguments, which runflat.interop.torch.DataLoader takes:"
            raise TypeError("\n  ".join([heading, *problems]))
        init(*arguments, **keywords)

    return checked


def _dataset(name: str, value: object) -> object:
    is_stream = isinstance(value, Iterable) or callable(value)
    if isinstance(value, (str, bytes, type)) or not (is_indexed(value) or is_stream):
        raise TypeError(
            f"{name} must have __len__ and __getitem__, or be an iterable of samples or a function that returns one, "
            f"not {type(value).__name__}. For a folder of images, use runflat.sources.ImageFolder(path)."
        )
    return value


def _budget(name: str, value: object) -> float:
    if isinstance(value, numbers.Integral):
        return checks.integer(name, value, 0)
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be a share from 0.0 to 1.0, or an integer count, not {value!r}.")
    return float(value)


def _shard(name: str, value: object) -> object:
    is_word = value is None or value is False or (isinstance(value, str) and value == "auto")
    return value if is_word else sharding.checked(value)


def _optional_integer(least: int) -> Check:
    return lambda name, value: None if value is None else checks.integer(name, value, least)


# For one option at a time. How they go together is checked when a Config is made.
CHECKS: dict[str, Check] = {
    "dataset": _dataset,
    "batch_size": partial(checks.integer, least=1),
    "collate_fn": checks.function,
    "ragged": lambda name, value: (value,) if isinstance(value, str) else tuple(checks.iterable(name, value) or ()),
    "shuffle_buffer": _optional_integer(1),
    "sampler": checks.iterable,
    "batch_sampler": checks.iterable,
    "seed": _optional_integer(0),
    "num_workers": lambda name, value: sharding.default_workers() if value is None else checks.integer(name, value, 0),
    "on_error": lambda name, value: one_of(name, value, get_args(OnError)),
    "max_failures": _budget,
    "sample_timeout": checks.seconds,
    "outage_timeout": checks.seconds,
    "output": lambda name, value: one_of(name, value, get_args(Output)),
    "prefetch": _optional_integer(1),
    "worker_init_fn": checks.function,
    "start_method": lambda name, value: one_of(name, value or "auto", get_args(StartMethod)),
    "shard": _shard,
    "cache": lambda name, value: Cache.of(value),
}

"""The public loader. `runtime/engine.py` does the work."""

import copy
import inspect
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from runflat import checks
from runflat.cache import Cache
from runflat.config import CHECKS, Config, OnError, Output, Steps, default_on_error, naming_replacements
from runflat.dataset import Dataset, Stream
from runflat.failures.failure import Failure
from runflat.runtime.engine import Engine
from runflat.runtime.quarantine import Quarantine
from runflat.runtime.stats import Stats
from runflat.workers import StartMethod

Self = TypeVar("Self", bound="BaseLoader")


class BaseLoader:
    """The methods that runflat's loader and the drop-in for PyTorch's have in common."""

    _engine: Engine

    def current_engine(self) -> Engine:
        """For runflat's own tools: what runs this loader, with its settings as they are now."""
        raise NotImplementedError

    @property
    def quarantine(self) -> Quarantine:
        """The samples that have failed so far, as a sequence of `Failure`."""
        return self._engine.quarantine

    @property
    def epoch(self) -> int:
        """The number of the next pass. After `load_state_dict`, start the training loop from it."""
        return self.current_engine().epoch

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the number of the next pass, and tell the sampler if it has a `set_epoch` too."""
        self.current_engine().set_epoch(checks.integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """What the training loop has received so far, as plain data that JSON can hold."""
        return self.current_engine().state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the epoch in which `state_dict` was taken.

        The number of workers may differ, and so may that of ranks at the same global batch size. After an epoch's
        last step that rest is empty, and the drop-in for PyTorch goes on to the next epoch instead.
        """
        self.current_engine().load_state_dict(state_dict)

    def stats(self) -> Stats:
        """The counts and timings of the current or last epoch, as of now."""
        return copy.deepcopy(self._engine.stats)

    def replay(self, failure: Failure) -> Any:
        """Run the sample of a `failure` again with the same random draws, and return it if it passes now.

        It runs in this process and raises the original exception, so a debugger works. A crash or hang runs in
        a child. That, a None and a mismatch raise SampleError.
        """
        return self.current_engine().replay(failure)

    def close(self) -> None:
        """Stop the workers and free their memory. Batches stay intact, and a new pass starts new workers."""
        self._engine.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class DataLoader(BaseLoader):
    """Batches of transformed samples, made in worker processes. Each pass over it is the next epoch.

    A sample that raises, crashes, hangs or does not fit its batch goes to `quarantine`, and the epoch goes on.
    The arguments, except `quarantine_dir`, are also attributes. Assigning one holds from the next pass, and leaves
    the others as they are.

        loader = DataLoader(ImageFolder("train"), 64, shuffle=True, transform=[T.Decode(), T.RandomResizedCrop(224)])

    Args:
        dataset: Anything with `__len__` and `__getitem__`; or a stream: an iterable, or a function that returns one.
        batch_size: Samples in a batch, for one rank.
        transform: A step or a list of steps. A step is any function that takes a sample and returns one.
        batch_transform: Steps that take and return the list of a batch's good samples.
        collate_fn: Builds the batch from that list. By default, each field is stacked.
        ragged: Fields to leave as a list, by name, tuple position or dotted path.
        with_info: Yield `(batch, info)`, where `info` is a `BatchInfo`.
        shuffle: Take the samples in a new random order in each epoch.
        shuffle_buffer: For a stream, draw each item at random from this many.
        sampler, batch_sampler: Give the indices, or a list of them for each batch, as in PyTorch. Those of
            `runflat.samplers` follow `seed` and `shard`.
        drop_last: Leave out a last batch that is short.
        seed: Decides the order and all draws, at any number of workers. By default it is drawn from `numpy.random`.
        num_workers: By default one for each usable CPU, up to 16. With 0, nothing guards against a crash or hang.
        on_error: "skip" shortens the batch, "replace" fills the gap with another sample, and "raise" raises
            SampleError. The default is "replace" with `drop_last`, and otherwise "skip".
        max_failures: Raise TooManyFailures above this share of an epoch, or if it is an integer, this count.
        sample_timeout: Seconds for one sample, and for each batch step. None means no limit.
        outage_timeout: Seconds to wait while samples that passed before fail too, before Outage is raised.
        quarantine_dir: A folder to write the failures to, for `read_quarantine` and `runflat report`.
        output: The framework whose tensors the batches hold. They are not copied.
        device: With "torch" or "jax", where to put the tensors: a device, or one of JAX's shardings. A thread copies
            each batch while your loop works on the one before.
        prefetch: How many batches are made ahead. The default depends on their size.
        ordered: With False, batches come as they finish.
        worker_init_fn: Called with the worker's number each time that a worker loads the dataset.
        start_method: With "auto" on Linux, workers are forked from your process if they run any code of yours. Pass
            "forkserver" for steps that use CUDA or JAX.
        persistent_workers: Keep forked workers from pass to pass, until an attribute of the dataset or steps changes.
        shard: This rank's part of the data: "auto", `(rank, world_size)`, or False for all of it.
        cache: Where to keep decoded images and remote files: "memory", a folder or a `Cache`.
    """

    _engine_type = Engine

    @naming_replacements
    def __init__(
        self,
        dataset: Dataset | Stream,
        batch_size: int = 1,
        *,
        transform: Steps = None,
        batch_transform: Steps = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        ragged: str | Iterable[Hashable] = (),
        with_info: bool = False,
        shuffle: bool = False,
        shuffle_buffer: int | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        num_workers: int | None = None,
        on_error: OnError | None = None,
        max_failures: float = 0.05,
        sample_timeout: float | None = 60,
        outage_timeout: float | None = 1800,
        quarantine_dir: str | os.PathLike[str] | None = None,
        output: Output = "numpy",
        device: Any = None,
        prefetch: int | None = None,
        ordered: bool = True,
        worker_init_fn: Callable[[int], object] | None = None,
        start_method: StartMethod = "auto",
        persistent_workers: bool = False,
        shard: tuple[int, int] | Literal["auto", False] | None = None,
        cache: Cache | str | os.PathLike[str] | None = None,
    ) -> None:
        self.dataset: Any = dataset
        self.batch_size = batch_size
        self.transform = transform
        self.batch_transform = batch_transform
        self.collate_fn = collate_fn
        self.ragged = ragged
        self.with_info = with_info
        self.shuffle = shuffle
        self.shuffle_buffer = shuffle_buffer
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self.drop_last = drop_last
        self.seed = seed
        self.num_workers: int = CHECKS["num_workers"]("num_workers", num_workers)
        self.on_error = on_error or default_on_error(drop_last, batch_sampler)
        self.max_failures = max_failures
        self.sample_timeout = sample_timeout
        self.outage_timeout = outage_timeout
        self.output = output
        self.device = device
        self.prefetch = prefetch
        self.ordered = ordered
        self.worker_init_fn = worker_init_fn
        self.start_method = start_method
        self.persistent_workers = persistent_workers
        self.shard = shard
        self.cache = cache
        self._engine = self._engine_type(self._frozen_config(), quarantine_dir)
        self._engine.check()

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, CHECKS[name](name, value) if name in CHECKS else value)

    def __copy__(self) -> "DataLoader":
        other = object.__new__(type(self))
        vars(other).update(vars(self), _engine=copy.copy(self._engine))
        return other

    def __iter__(self) -> Iterator[Any]:
        """Start the next epoch, with the dataset and steps as they are now."""
        return iter(self.current_engine())

    def __len__(self) -> int:
        """The batches in an epoch. With `on_error="skip"`, one that loses all its samples is not yielded."""
        return len(self.current_engine().plan())

    @property
    def seed(self) -> int:
        """The seed that was given, drawn, or loaded with a state."""
        return self._engine.seed if self._given_seed is None else self._given_seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._given_seed = seed

    def current_engine(self) -> Engine:
        self._engine.config = self._frozen_config()
        return self._engine

    def _frozen_config(self) -> Config:
        return Config(**{name: getattr(self, name) for name in _ATTRIBUTES}, seed=self._given_seed)


OPTIONS = tuple(inspect.signature(DataLoader).parameters)
_ATTRIBUTES = [name for name in OPTIONS if name not in ("seed", "quarantine_dir")]

"""Batches of samples that are alike."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from runflat import checks
from runflat.sampling.sampler import SPARES, ComputedSampler, checksum, finite_numbers, grouped, refuse_any, uniform
from runflat.sampling.sharding import Shard
from runflat.sampling.shuffle import CHUNK, Slots, shuffled, shuffled_in_groups
from runflat.seeds import derive
from runflat.transforms.arguments import Size, size_pair

_ALONE = Shard()


class BucketBatch(NamedTuple):
    """One rank's part of a step."""

    bucket: int
    slot: int  # of its first sample, counted bucket after bucket
    indices: list[int]


class Buckets(ComputedSampler):
    """A batch sampler: each batch is from one bucket, and each sample comes once in an epoch.

    In a step, all ranks take from the same bucket. A bucket's last step may be short.

    Args:
        keys: One for each sample of the dataset. Equal integers, names or rows, such as (height, width), make a bucket.
        batch_size: Samples in a batch, for one rank.
        boundaries: Rising numbers, each of which starts a new bucket: [10, 20] groups keys below 10, from 10, and from
            20.
        sizes: The (height, width) of each bucket, for `ResizeToBucket`. The keys are then aspect ratios, width over
            height, and each sample goes to the size with the nearest ratio.
        drop_last: Leave out each bucket's last step if it is short.
        shuffle: With False, the buckets come in the order of their keys, and their samples in the dataset's.
        seed: For use outside runflat's loaders. Those combine it with their own.
    """

    def __init__(
        self,
        keys: ArrayLike,
        batch_size: int,
        *,
        boundaries: ArrayLike | None = None,
        sizes: Sequence[Size] | None = None,
        drop_last: bool = False,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        checks.exclusive("sizes", sizes, boundaries=boundaries is not None)
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.drop_last, self.shuffle = bool(drop_last), bool(shuffle)
        self.sizes = None if sizes is None else _by_ratio(sizes)
        if self.sizes:
            buckets = _nearest(keys, self.sizes)
        else:
            buckets = _equal(keys) if boundaries is None else _between(keys, boundaries)
        self._members, self._counts = grouped(buckets)
        self._starts = self._counts.cumsum() - self._counts
        self._buckets = buckets.astype(np.min_scalar_type(len(self._counts)))
        self._checksum = checksum(self._buckets)
        super().__init__(len(buckets), seed)

    def __len__(self) -> int:
        return self.step_count(_ALONE)

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self.batches(self._next_seed(), _ALONE, 0):
            yield batch.indices

    def bucket_of(self, index: int) -> int:
        """The number of the bucket that has the sample at this `index`."""
        return int(self._buckets[index])

    def size_of(self, index: int) -> tuple[int, int] | None:
        """The (height, width) for the sample at this `index`, if there are `sizes`."""
        return self.sizes[self.bucket_of(index)] if self.sizes else None

    def step_count(self, shard: Shard) -> int:
        return int(self._steps(shard).sum())

    def sample_count(self, shard: Shard) -> int:
        """This rank's, with those that `drop_last` leaves out."""
        steps, rests = np.divmod(self._counts, self.batch_size * shard.world_size)
        return int(steps.sum()) * self.batch_size + sum(len(shard.share(rest)) for rest in rests.tolist())

    def never_delivered(self, shard: Shard) -> int:
        """How many samples are in buckets that have no step."""
        return int(self._counts[self._steps(shard) == 0].sum())

    def batches(self, seed: int, shard: Shard, first_step: int) -> Iterator[BucketBatch]:
        """This rank's, in the epoch that has this seed."""
        steps, total, at_once = self._steps(shard), self.step_count(shard), max(1, CHUNK // self.batch_size)
        ends = steps.cumsum()
        for start in range(first_step, total, at_once):
            numbers = np.arange(start, min(start + at_once, total))
            numbers = shuffled(numbers, total, derive(seed, 0)) if self.shuffle else numbers
            buckets = ends.searchsorted(numbers, "right")
            yield from self._batches(buckets, numbers - (ends - steps)[buckets], seed, shard)

    def dropped(self, seed: int, shard: Shard) -> Iterator[BucketBatch]:
        """This rank's part of the steps that `drop_last` leaves out."""
        steps = self._steps(shard)
        buckets = np.flatnonzero(steps * self.batch_size * shard.world_size < self._counts)
        return self._batches(buckets, steps[buckets], seed, shard)

    def spares(self, bucket: int, seed: int) -> list[int]:
        """What stand-ins and partners are drawn from."""
        members = self._members[self._starts[bucket] :][: self._counts[bucket]]
        if len(members) > SPARES:
            members = members[(uniform(np.arange(SPARES), seed) * len(members)).astype(np.int64)]
        return list(members.tolist())

    def _steps(self, shard: Shard) -> Slots:
        """For each bucket."""
        stride = self.batch_size * shard.world_size
        return self._counts // stride if self.drop_last else -(-self._counts // stride)

    def _batches(self, buckets: Slots, numbers: Slots, seed: int, shard: Shard) -> Iterator[BucketBatch]:
        """`numbers` says which of its bucket's steps each one is."""
        stride = self.batch_size * shard.world_size
        shares = list(map(shard.share, np.minimum(stride, self._counts[buckets] - numbers * stride).tolist()))
        lengths = np.array([len(share) for share in shares], np.int64)
        firsts = numbers * stride + np.array([share.start for share in shares], np.int64)
        offsets, owners = lengths.cumsum() - lengths, buckets.repeat(lengths)
        places = np.arange(len(owners)) + (firsts - offsets).repeat(lengths)
        if self.shuffle:
            places = shuffled_in_groups(places, self._counts[owners], owners, derive(seed, 1))
        indices = self._members[self._starts[owners] + places].tolist()
        columns = buckets, self._starts[buckets] + firsts, offsets, offsets + lengths
        for bucket, slot, start, end in zip(*(column.tolist() for column in columns), strict=True):
            yield BucketBatch(bucket, slot, indices[start:end])

    def _settings(self) -> str:
        sizes = self.sizes and checksum(np.array(self.sizes, np.int64))
        return f"keys={self._checksum}, sizes={sizes}, shuffle={self.shuffle}"


def _equal(keys: ArrayLike) -> Slots:
    values: Any = np.asarray(keys)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"keys must be a list with one key for each sample, but its shape is {values.shape}.")
    if values.dtype.kind == "f":
        is_whole = (np.isfinite(values) & (values == values.round())).reshape(len(values), -1).all(axis=1)
        refuse_any("keys", values, ~is_whole, "Keys that are not whole numbers need boundaries= or sizes= to group by.")
    if values.dtype == object:  # as pandas holds text
        values = values.astype(str)
    return np.asarray(np.unique(values, return_inverse=True, axis=0 if values.ndim > 1 else None)[1].ravel())


def _between(keys: ArrayLike, boundaries: ArrayLike) -> Slots:
    limits = finite_numbers("boundaries", boundaries)
    refuse_any("boundaries", limits, np.diff(limits, prepend=-np.inf) <= 0, "Each must be above the one before.")
    return limits.searchsorted(finite_numbers("keys", keys), "right")


def _by_ratio(sizes: Sequence[Size]) -> list[tuple[int, int]]:
    by_ratio: dict[float, tuple[int, int]] = {}
    for size in np.asarray(sizes, object).tolist():
        height, width = pair = size_pair(size)
        if (other := by_ratio.setdefault(width / height, pair)) != pair:
            raise ValueError(
                f"The sizes {other} and {pair} have the same aspect ratio, so one would get no samples. "
                "Give a list of (height, width) with one size for each ratio."
            )
    if not by_ratio:
        raise ValueError("sizes is empty. Give a list of (height, width), or leave it out.")
    return [by_ratio[ratio] for ratio in sorted(by_ratio)]


def _nearest(keys: ArrayLike, sizes: list[tuple[int, int]]) -> Slots:
    """On a log scale, which is the size that crops the least."""
    ratios, own = finite_numbers("keys", keys), np.array([width / height for height, width in sizes])
    refuse_any("keys", ratios, ratios <= 0, "With sizes, each key is an image's width divided by its height.")
    return np.asarray(np.sqrt(own[:-1] * own[1:]).searchsorted(ratios, "right"))

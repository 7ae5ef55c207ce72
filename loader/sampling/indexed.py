"""The plan for a dataset with indices: in turn, shuffled, or as a sampler says."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from runflat.dataset import Dataset, Runs, shuffle_block_of, some_names
from runflat.sampling.feed import Feed
from runflat.sampling.names import checksum_of_names
from runflat.sampling.plan import Plan, PlannedBatch, Spares, step_count
from runflat.sampling.sampler_reader import SamplerDraws, SamplerReader
from runflat.sampling.sharding import Shard
from runflat.sampling.shuffle import CHUNK, Slots, shuffled, shuffled_in_blocks, shuffled_in_runs

# What the samplers of torch, Paddle and Megatron call their rank, and the number of ranks.
_RANK_NAMES = (("rank", "num_replicas"), ("local_rank", "nranks"), ("data_parallel_rank", "data_parallel_size"))


@dataclass
class IndexedPlan(Plan):
    dataset: Dataset
    shuffle: bool
    sampler: Iterable[Any] | None
    batch_sampler: Iterable[Iterable[Any]] | None
    launch: Shard  # for a sampler that does not say which rank it serves

    keeps_index_types = False
    opens_sampler_at_once = False  # and not for the first batch

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        samples = len(self.dataset if self.sampler is None else self.sampler)  # type: ignore[arg-type]
        return step_count(samples, self.batch_size * self.shard.world_size, self.drop_last)

    def sample_count(self) -> int | None:
        source: Any = self.dataset if self.sampler is None else self.sampler
        if self.batch_sampler is not None or not hasattr(source, "__len__"):
            return None
        steps, rest = divmod(len(source), self.batch_size * self.shard.world_size)
        return steps * self.batch_size + len(self.shard.share(rest))

    def has_samples(self) -> bool:
        return len(self.dataset) > 0

    def declared_place(self) -> Shard | None:
        """Among the ranks, if a sampler says so."""
        for sampler in self.samplers():
            for names in _RANK_NAMES:
                rank, count = getattr(sampler, names[0], None), getattr(sampler, names[1], None)
                if isinstance(rank, int) or isinstance(count, int):
                    return Shard(rank or 0, count or self.launch.world_size)
        return None

    @property
    def place(self) -> Shard:
        return self.declared_place() or (self.launch if self.samplers() else self.shard)

    def spares(self) -> range | None:
        """All that a sampler can give, if that is known."""
        return None

    def spares_for(self, index: Any) -> Sequence[Any]:
        return range(len(self.dataset))

    @property
    def draws_rank(self) -> int:
        """A sampler that shards gives every rank the same slots, so the rank must tell their draws apart."""
        return self.place.rank if self.samplers() else 0

    @property
    def global_batch_size(self) -> int:
        size = self.batch_size if self.batch_sampler is None else getattr(self.batch_sampler, "batch_size", None)
        return int(size or 0) * self.place.world_size

    def order(self) -> tuple[str, int, list[str] | None]:
        block = self._block()
        kind = "runs" if isinstance(block, Runs) else "blocks"
        own = "in turn" if not self.shuffle else f"shuffled in {kind} of {block}" if block else "shuffled"
        words = type(self.samplers()[-1]).__name__ if self.samplers() else own
        return words, len(self.dataset), some_names(self.dataset)

    def dataset_checksum(self) -> int | None:
        return checksum_of_names(self.dataset) if hasattr(self.dataset, "key") else None

    def samplers(self) -> list[Any]:
        found = (self.batch_sampler, getattr(self.batch_sampler, "sampler", None), self.sampler)
        return [sampler for sampler in found if sampler is not None]

    def open(self, draws: SamplerDraws | None, seed: int | None) -> None:
        if self.samplers():
            # On several ranks, one that does not say its rank may count on how the user seeded each.
            seeded = seed is not None and (self.launch.world_size == 1 or self.declared_place() is not None)
            self._reader = SamplerReader(
                self._open_samplers, self.samplers()[0], self.dataset, draws or SamplerDraws(seeded, []), seed or 0
            )
            self.sampler_draws = self._reader.draws

    def _open_samplers(self) -> Iterator[Iterable[Any]]:
        if self.sampler is None:
            batches: Iterable[Iterable[Any]] = self.samplers()[0]
            return iter(batches)
        indices = iter(self.sampler) if self.opens_sampler_at_once else chain.from_iterable([self.sampler])
        return iter(lambda: list(islice(indices, self.batch_size)), [])

    def feed(self, seed: int, epoch: int, first_step: int, workers: int) -> Feed[PlannedBatch]:
        return Feed(self._from_samplers() if self.samplers() else self._from_dataset(seed, first_step))

    def _from_dataset(self, seed: int, first_step: int) -> Iterator[PlannedBatch]:
        length, stride = self._length(), self.batch_size * self.shard.world_size
        steps = range(first_step, -(-length // stride))
        at_once = max(1, CHUNK // self.batch_size)
        for chunk in (steps[start : start + at_once] for start in range(0, len(steps), at_once)):
            counts = [min(stride, length - step * stride) for step in chunk]
            shares = [self.shard.share(count) for count in counts]
            starts = [step * stride + share.start for step, share in zip(chunk, shares, strict=True)]
            # Only the epoch's last share can be short.
            slots = np.add.outer(starts, np.arange(self.batch_size)).ravel()[: sum(map(len, shares))]
            indices = iter(self._in_order(slots, seed).tolist())
            for step, start, share, count in zip(chunk, starts, shares, counts, strict=True):
                references = list(islice(indices, len(share)))
                spares = self._spares_of(step, seed)
                yield PlannedBatch(step, start, references, spares, self.drop_last and count < stride)

    def _length(self) -> int:
        return len(self.dataset)

    def _spares_of(self, step: int, seed: int) -> Spares:
        return range(len(self.dataset))

    def _in_order(self, slots: Slots, seed: int) -> Slots:
        if not self.shuffle:
            return slots
        size, block = len(self.dataset), self._block()
        if isinstance(block, Runs):
            return shuffled_in_runs(slots, size, seed, block, self.global_batch_size)
        return shuffled_in_blocks(slots, size, seed, block) if block else shuffled(slots, size, seed)

    def _block(self) -> int | None:
        """Release 0.1.0 shuffled tar shards in blocks, and a run that began so goes on so."""
        block, earlier = (
            shuffle_block_of(self.dataset),
            re.fullmatch(r"shuffled in blocks of (\d+)", self.resumed_order),
        )
        return int(earlier[1]) if earlier and isinstance(block, Runs) else block

    def _from_samplers(self) -> Iterator[PlannedBatch]:
        step = slot = 0
        everything = self.spares()
        for indices, originals, nearby in self._reader:
            if indices or (self.equal_steps and nearby()):  # an empty one is a step too
                dropped = self.drop_last and len(indices) < self.batch_size
                originals = originals if self.keeps_index_types else None
                yield PlannedBatch(step, slot, indices, everything or nearby, dropped, originals=originals)
                step, slot = step + 1, slot + len(indices)

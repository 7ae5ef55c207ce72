"""The order for sources whose rows can only be read a whole group at a time, as Parquet's.

The groups are shuffled and put end to end, with the rows shuffled within each. That sequence is cut into lanes, and
each step takes the next few rows of every lane. So a batch mixes many groups, and a rank reads only its own lanes.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from runflat.dataset import is_ours, shuffle_block_of
from runflat.sampling.feed import Feed
from runflat.sampling.indexed import IndexedPlan
from runflat.sampling.plan import PlannedBatch
from runflat.sampling.shuffle import Slots, shuffled, shuffled_in_groups
from runflat.seeds import derive

# The groups in use at one time may take this much for each sample of a step, or else this much for the first lanes.
_BYTES_PER_SAMPLE = 2 << 20
_FIRST_LANES, _BYTES_OF_FIRST_LANES = 32, 1 << 30
_SPARES = 1024


class Groups(NamedTuple):
    rows: Slots  # how many each has
    sizes: Slots  # in bytes
    members: Slots | None = None  # the indices, group by group, unless they are in that order anyway


def group_readers(dataset: Any) -> list[Any]:
    """Those of all the sources in it."""
    if is_ours(dataset) and hasattr(dataset, "group_reader"):
        return [dataset.group_reader]
    return [reader for part in _parts(dataset) for reader in group_readers(part)]


def expect_rows(dataset: Any, indices: Slots) -> None:
    """Tell the sources which of their rows are needed next, the most urgent first."""
    if is_ours(dataset) and hasattr(dataset, "group_reader"):
        dataset.group_reader.expect(indices)
    elif _is_subset(dataset):
        expect_rows(dataset.dataset, np.array([dataset.indices[index] for index in indices.tolist()], np.int64))
    else:
        for part in _parts(dataset):
            expect_rows(part, indices[(indices >= 0) & (indices < len(part))])
            indices = indices - len(part)


class RowGroupPlan(IndexedPlan):
    """With no sampler. Stand-ins and partners come from the batch's own groups, since any other costs a read."""

    def order(self) -> tuple[str, int, list[str] | None]:
        words, *rest = super().order()
        if self.shuffle:
            words = f"shuffled by {len(self._groups.rows)} row groups, {self._lanes} at a time"
        return words, *rest  # type: ignore[return-value]

    def feed(self, seed: int, epoch: int, first_step: int, workers: int) -> Feed[PlannedBatch]:
        rows, sizes, _ = self._groups
        lanes = -(-self._lanes // self.shard.world_size) if self.shuffle else 1
        under_way = 2 * max(workers, 1) * self.batch_size * sizes.sum() / max(rows.sum(), 1)
        for reader in group_readers(self.dataset):
            reader.make_room(int(lanes * self._usual_size + under_way))
        # In the sequence that the lanes are cut from: the groups, and where each starts.
        self._sequence = shuffled(np.arange(len(rows)), len(rows), derive(seed, 0))
        self._places = _starts(rows[self._sequence])
        return super().feed(seed, epoch, first_step, workers)

    def _from_dataset(self, seed: int, first_step: int) -> Iterator[PlannedBatch]:
        for batch in super()._from_dataset(seed, first_step):
            spares = partial(self._beside, batch.references, derive(derive(seed, 2), batch.slot))
            yield batch._replace(spares=spares if batch.references else batch.spares, last_spares=range(self._length()))

    def _in_order(self, slots: Slots, seed: int) -> Slots:
        if not self.shuffle:
            return slots
        places = _in_lanes(slots, len(self.dataset), self.global_batch_size, self._lanes)
        turns = self._places.searchsorted(places, "right") - 1
        groups = self._sequence[turns]
        rows = shuffled_in_groups(places - self._places[turns], self._groups.rows[groups], groups, derive(seed, 1))
        return self._indices(groups, rows)

    def _beside(self, indices: list[int], seed: int) -> list[int]:
        places = np.array(indices) if self._groups.members is None else self._places_of_members[indices]
        groups = np.resize(self._starts.searchsorted(places, "right") - 1, max(_SPARES, len(indices)))
        rows = np.random.RandomState(seed % 2**32).randint(self._groups.rows[groups])
        spares: list[int] = self._indices(groups, rows).tolist()
        return spares

    def _indices(self, groups: Slots, rows: Slots) -> Slots:
        places: Slots = self._starts[groups] + rows
        return places if self._groups.members is None else self._groups.members[places]

    @cached_property
    def _groups(self) -> Groups:
        return _groups_of(self.dataset)

    @cached_property
    def _starts(self) -> Slots:
        return _starts(self._groups.rows)

    @cached_property
    def _places_of_members(self) -> Slots:
        return np.argsort(_members(self._groups))

    @cached_property
    def _usual_size(self) -> int:
        """Of the group that a random row lies in."""
        rows, sizes, _ = self._groups
        return max(sum(map(int.__mul__, rows.tolist(), sizes.tolist())) // max(int(rows.sum()), 1), 1)

    @property
    def _lanes(self) -> int:
        """A power of two, which the usual numbers of ranks divide; or one for each sample of a step."""
        step, size = self.global_batch_size, self._usual_size
        most = max(step * _BYTES_PER_SAMPLE // size, min(_FIRST_LANES, _BYTES_OF_FIRST_LANES // size), 1)
        return min(step, 1 << (most.bit_length() - 1))


def _in_lanes(slots: Slots, size: int, step_size: int, lanes: int) -> Slots:
    """The places in the sequence. The lanes share each step evenly, the short last one too."""
    full_steps, rest = divmod(size, step_size)
    steps, columns = np.divmod(slots, step_size)
    edges, last_edges = (np.arange(lanes + 1) * count // lanes for count in (step_size, rest))
    is_full = steps < full_steps
    lane = np.where(is_full, edges.searchsorted(columns, "right"), last_edges.searchsorted(columns, "right")) - 1
    within = steps * np.diff(edges)[lane] + columns - np.where(is_full, edges[lane], last_edges[lane])
    return np.asarray(full_steps * edges[lane] + last_edges[lane] + within)


def _groups_of(dataset: Any) -> Groups:
    if not group_readers(dataset):  # it is joined to one that has groups
        count, rest = divmod(len(dataset), block := shuffle_block_of(dataset) or 1)
        return Groups(np.append(np.full(count, block), rest), np.zeros(count + 1, np.int64))
    if not (parts := [_groups_of(part) for part in _parts(dataset)]):
        return Groups(np.diff(dataset.group_reader.starts), dataset.group_reader.sizes)
    if _is_subset(dataset):
        whole, places = parts[0], np.asarray(dataset.indices, np.int64) % max(len(dataset.dataset), 1)
        places = places if whole.members is None else np.argsort(whole.members)[places]
        groups = _starts(whole.rows).searchsorted(places, "right") - 1
        return Groups(np.bincount(groups, minlength=len(whole.rows)), whole.sizes, np.argsort(groups, kind="stable"))
    joined = Groups(np.concatenate([part.rows for part in parts]), np.concatenate([part.sizes for part in parts]))
    if all(part.members is None for part in parts):
        return joined
    offsets = _starts(np.array([part.rows.sum() for part in parts]))
    members = [_members(part) + offset for part, offset in zip(parts, offsets, strict=False)]
    return joined._replace(members=np.concatenate(members))


def _members(groups: Groups) -> Slots:
    return np.arange(groups.rows.sum()) if groups.members is None else groups.members


def _starts(counts: Slots) -> Slots:
    return np.concatenate([[0], counts.cumsum()])


def _parts(dataset: Any) -> list[Any]:
    if _is_subset(dataset):
        return [dataset.dataset]
    return list(dataset.datasets) if _is_wrapper(dataset, "Chain", "Concat", "ConcatDataset") else []


def _is_subset(dataset: object) -> bool:
    return _is_wrapper(dataset, "Subset")


def _is_wrapper(dataset: object, *names: str) -> bool:
    """Ours or PyTorch's. A subclass may give its indices another meaning."""
    kind = type(dataset)
    return kind.__name__ in names and (is_ours(dataset) or kind.__module__ == "torch.utils.data.dataset")

"""What a training loop saw of an epoch, and whether that is right."""

import zlib
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from chaos.supervisor import Broken

COLUMNS = ("planned", "delivered", "quarantined", "filtered", "dropped", "stand_ins", "dropped_boxes")


class Batch(NamedTuple):
    indices: list[int]
    stand_ins: list[bool]
    checksum: int


@dataclass
class Seen:
    """One rank's epoch, over all the passes that it took."""

    batches: list[Batch] = field(default_factory=list)
    books: dict[str, int] | None = None  # if it was taken to its end
    stopped_by: int | None = None  # the index in a SampleError

    def add(self, batch, info):
        if "id" in batch:
            require(batch["id"].tolist() == info.indices, f"The rows are {batch['id']}, but info says {info.indices}.")
        self.batches.append(Batch(info.indices, info.stand_ins, checksum(batch)))

    def finish(self, stats):
        self.books = {name: getattr(stats, name) for name in COLUMNS}

    def planned_rows(self):
        rows = (zip(batch.indices, batch.stand_ins, strict=True) for batch in self.batches)
        return [index for batch in rows for index, stands_in in batch if not stands_in]


def require(condition, problem):
    if not condition:
        raise Broken(problem)


def checksum(value, running=0):
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    if isinstance(value, str):
        return zlib.crc32(value.encode(), running)
    if isinstance(value, list):
        for part in value:
            running = checksum(part, running)
        return running
    array = np.asarray(value, order="C")
    return zlib.crc32(array, zlib.crc32(f"{array.dtype.str}{array.shape}".encode(), running))


def check_against_reference(seen, reference, *, ordered):
    is_whole = seen.books or seen.stopped_by is not None
    if ordered:
        ours, theirs = seen.batches, reference.batches[: None if is_whole else len(seen.batches)]
    else:
        ours, theirs = (
            sorted(seen.batches),
            sorted(each for each in reference.batches if is_whole or each in seen.batches),
        )
    for number, (our, their) in enumerate(zip(ours, theirs, strict=False)):
        require(our == their, f"Batch {number} is\n  {our}, and without workers\n  {their}.")
    require(len(ours) == len(theirs), f"There were {len(ours)} batches, and without workers {len(theirs)}.")
    if is_whole:
        ends = [(each.books, each.stopped_by) for each in (seen, reference)]
        require(ends[0] == ends[1], f"It ended with {ends[0]}, and without workers with {ends[1]}.")


def check_blame(scenario, failures, *, with_workers):
    deserved = scenario.deserved()
    for failure in failures:
        kinds = deserved.get(failure.index, set())
        if failure.index == scenario.culprit:
            kinds = kinds | {"crash"}
        if scenario.outage == "half" and failure.index % 2 and not failure.epoch:
            kinds = kinds | {"read"}
        if not with_workers and kinds & {"crash", "timeout"}:
            kinds = kinds | {"error"}
        require(failure.kind in kinds, f"Wrongly blamed, since it deserves {kinds or 'nothing'}: {failure.in_full()}")


def check_each_sample(scenario, planned, ranks, blamed):
    """By the scenario alone, in case the reference is wrong in the same way.

    `planned` says how often each index is due, and `ranks` has what each saw.
    """
    rows = Counter(index for seen in ranks for index in seen.planned_rows())
    require(rows <= planned, f"Delivered more often than planned: {(rows - planned).most_common(3)}")
    skipped = {index for index, fault in scenario.faults.items() if fault.name == "skip"}
    # An odd shape is right in a batch of its own.
    bad = skipped | {index for index, kinds in scenario.deserved().items() if kinds != {"mismatch"}}
    arrived = {index for seen in ranks for batch in seen.batches for index in batch.indices}
    require(not arrived & bad, f"Bad samples were delivered: {arrived & bad}")
    if not all(seen.books for seen in ranks):
        return
    missing = [index for index in (planned - rows).elements() if index not in skipped and index not in blamed]
    dropped = scenario.size % (scenario.options["batch_size"] * scenario.ranks) * scenario.options["drop_last"]
    require(len(missing) <= dropped, f"Lost without a word: {sorted(missing)[:50]}")
    for books in (seen.books for seen in ranks):
        columns = books["delivered"] + books["quarantined"] + books["filtered"] + books["dropped"]
        require(books["planned"] == columns, f"The books do not balance: {books}")
    if scenario.form != "iterator":  # each pass over which has its own books
        total = sum((Counter(seen.books) for seen in ranks), Counter())
        expected = {"planned": scenario.size, "delivered": rows.total(), "dropped": dropped}
        require(all(total[name] == count for name, count in expected.items()), f"Booked {total}, not {expected}.")
    require(len({len(seen.batches) for seen in ranks}) == 1, "The ranks took different numbers of steps.")

"""Rows by index. The first worker to want a row group fetches and decodes it, for all the workers of its rank."""

import contextlib
import os
import pickle
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runflat.log import logger
from runflat.shared_rows import SharedRows
from runflat.sources.packed import PackedBytes
from runflat.sources.parquet_file import File, parts_of, rows_of, spans_of, unchanged
from runflat.storage import reads
from runflat.storage.changes import told_from_an_outage
from runflat.storage.reads import Part
from runflat.storage.urls import Url
from runflat.transforms.errors import DecodeError

_LEAST_MEMORY = 512 << 20
_ROW_OVERHEAD = 200  # its entry, and what pickle adds
_ROOM = 2.5  # times what is in use: the next groups come before the old ones are done with
_AHEAD = 0.8  # the share of the memory that reading ahead may fill
_REMOTE_THREADS = 8
_PAUSE = 0.001
_WASTEFUL = 20  # rows decoded for each one used


class _Activity:
    """One process's part in a reader. It is kept apart, so that no pickle or fork takes it along."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.loading: set[int] = set()
        self.wanted: deque[int] = deque()
        self.threads = 0
        self.failed_files: set[int] = set()
        self.rows_used = self.rows_loaded = self.bytes_loaded = 0
        self.has_warned = False


_activities: "weakref.WeakKeyDictionary[GroupReader, _Activity]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_activities.clear)


class GroupReader:
    def __init__(
        self, files: Sequence[File], groups: Sequence[tuple[int, int, int, int]], columns: list[str], memory: int | None
    ) -> None:
        """Each group comes as its file's number, its own number there, its rows and its bytes."""
        self.files = [file._replace(footer=b"") for file in files]
        self._footers = PackedBytes(file.footer for file in files)
        self._file_of, self._number, rows, self.sizes = np.array(groups, np.int64).T.copy()
        self.starts = np.concatenate([[0], rows.cumsum()])
        self._columns = columns
        self._needs = self.sizes + rows * _ROW_OVERHEAD
        self._is_fixed = memory is not None
        self._least = max(memory or _LEAST_MEMORY, int(_ROOM * self._needs.max()))
        self.rows = SharedRows(len(groups))

    def place(self, index: int) -> tuple[int, int]:
        """The number of the row's file, and its own number there."""
        file = self._file_of.item(self._group_of(index))
        return file, index - self.starts.item(self._file_of.searchsorted(file))

    def file_of_each_row(self) -> NDArray[np.int64]:
        return np.repeat(self._file_of, np.diff(self.starts))

    def row(self, index: int) -> dict[str, Any]:
        group = self._group_of(index)
        if damage := self.files[self._file_of[group]].damage:
            raise DecodeError(damage)
        data: bytes | None
        if reads.are_direct():  # the loader wants to know whether the storage answers, and another worker may be stuck
            with told_from_an_outage(self.files[self._file_of[group]].path, (file.path for file in self.files)):
                self._probe(group)
            data = self._held(group, index) or self._load(group, index, None)
        else:
            self._activity.rows_used += 1
            while not (data := self._held(group, index) or self._load_unless_claimed(group, index, reads.kept_files())):
                time.sleep(_PAUSE)
        if isinstance(row := pickle.loads(data), DecodeError):
            raise row
        return dict(row)

    def row_at_hand(self, index: int) -> dict[str, Any] | None:
        """If it takes no read."""
        row = (data := self._held(self._group_of(index), index)) and pickle.loads(data)
        return row if isinstance(row, dict) else None

    def column(self, name: str, group_count: int | None = None) -> Iterator[tuple[int, Any]]:
        """The file's number and the value for every row, which is None in a damaged group."""
        groups = range(len(self.sizes))[:group_count]
        parts = [self._parts(group, [name]) for group in groups]
        contents = reads.read_all(part for each in parts for part in each)
        for group in groups:
            file, values = self._file(group), [None] * (self.starts[group + 1] - self.starts[group])
            fetched = {part.start: unchanged(file, part, next(contents)()) for part in parts[group]}
            with contextlib.suppress(DecodeError):
                if not file.damage:
                    pieces = rows_of(file, self._number.item(group), [name], fetched)
                    values = [row.get(name) if isinstance(row, dict) else None for rows in pieces for row in rows]
            yield from ((self._file_of.item(group), value) for value in values)

    def make_room(self, in_use: int) -> None:
        """For an order that has so many bytes in use at one time."""
        if not self._is_fixed:
            self.rows.grow(int(_ROOM * in_use))

    def expect(self, indices: NDArray[np.int64]) -> None:
        """In a worker: load these rows' groups in the background. An error shows when a sample asks for its row."""
        groups = self.starts.searchsorted(indices[(indices >= 0) & (indices < self.starts[-1])], "right") - 1
        groups, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
        room = _AHEAD * max(self.rows.capacity, self._least)
        if self._needs[groups].sum() > room:  # with scattered rows, groups would push each other out unused
            groups, firsts = groups[counts > 1], firsts[counts > 1]
        groups = groups[firsts.argsort()]
        groups = groups[self._needs[groups].cumsum() <= room].tolist()
        wanted, activity = [group for group in groups if not self._held(group, self.starts.item(group))], self._activity
        most = _REMOTE_THREADS if any(isinstance(self.files[self._file_of[each]].path, Url) for each in wanted) else 2
        with activity.lock:
            activity.wanted = deque(wanted)
            while activity.threads < min(most, len(wanted)):
                threading.Thread(target=self._load_wanted, args=(activity, reads.kept_files()), daemon=True).start()
                activity.threads += 1

    def _load_wanted(self, activity: _Activity, kept: reads.Kept | None) -> None:
        while True:
            with activity.lock:
                if not activity.wanted:
                    activity.threads -= 1
                    return
                group = activity.wanted.popleft()
            with contextlib.suppress(Exception):
                self._load_unless_claimed(group, self.starts.item(group), kept)

    def _load_unless_claimed(self, group: int, index: int, kept: reads.Kept | None) -> bytes | None:
        activity = self._activity
        with activity.lock:
            if group in activity.loading:
                return None
            activity.loading.add(group)
        try:
            with self.rows.claim(group) as is_ours:
                return (self._held(group, index) or self._load(group, index, kept)) if is_ours else None
        finally:
            with activity.lock:
                activity.loading.discard(group)

    def _load(self, group: int, index: int, kept: reads.Kept | None) -> bytes:
        """Returns the row at this index, which may not stay in memory for long enough to be looked up."""
        file, first, end = self._file(group), self.starts.item(group), self.starts.item(group + 1)
        fetched, found = self._fetch(group, kept), b""

        def pieces() -> Iterator[list[bytes]]:
            nonlocal found
            at = first
            for rows in rows_of(file, self._number.item(group), self._columns, fetched):
                pickles = [pickle.dumps(row) for row in rows]
                found = pickles[index - at] if at <= index < at + len(rows) else found
                at += len(rows)
                yield pickles

        self.rows.grow(self._least)
        try:
            self.rows.put(group, first, pieces())
        except DecodeError as error:  # it is kept too, or each of the rows would fetch the group again
            found = pickle.dumps(error)
            self.rows.put(group, first, [[found] * (end - first)])
        self._note_load(group)
        return found

    def _fetch(self, group: int, kept: reads.Kept | None) -> dict[int, bytes]:
        file, number, failed = self._file(group), self._file_of.item(group), self._activity.failed_files
        if number in failed:  # each row of a replaced file will come here
            self._probe(group)
            failed.discard(number)
        parts = self._parts(group, self._columns)
        try:
            contents = zip(parts, reads.read_all(parts, kept), strict=True)
            return {part.start: unchanged(file, part, content()) for part, content in contents}
        except OSError:
            failed.add(number)
            raise

    def _probe(self, group: int) -> None:
        file = self.files[self._file_of[group]]
        with reads.through(None):
            unchanged(file, part := Part(file.path, 0, 4), reads.read(part))

    def _note_load(self, group: int) -> None:
        activity = self._activity
        activity.rows_loaded += self.starts.item(group + 1) - self.starts.item(group)
        activity.bytes_loaded += self.sizes.item(group)
        is_wasteful = activity.rows_loaded > _WASTEFUL * activity.rows_used
        if is_wasteful and activity.bytes_loaded > 2 * self.rows.capacity and not activity.has_warned:
            activity.has_warned = True
            logger.warning(
                "runflat: rows of %s are asked for in a scattered order, and each costs its whole row group. Give the "
                "source to runflat.DataLoader with shuffle=True and no sampler, or keep it all with memory=%d.",
                self.files[0].path,
                self._needs.sum(),
            )

    def _held(self, group: int, index: int) -> bytes | None:
        return self.rows.get(group, index - self.starts.item(group), index)

    def _parts(self, group: int, columns: list[str]) -> list[Part]:
        file = self._file(group)
        return [] if file.damage else parts_of(file, spans_of(file, self._number.item(group), columns))

    def _file(self, group: int) -> File:
        number = int(self._file_of[group])
        return self.files[number]._replace(footer=self._footers.raw(number))

    def _group_of(self, index: int) -> int:
        return int(self.starts.searchsorted(index, "right")) - 1

    @property
    def _activity(self) -> _Activity:
        return _activities.get(self) or _activities.setdefault(self, _Activity())

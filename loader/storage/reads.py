"""The one way in which samples read files, and the reading ahead that a loader puts behind it."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from time import monotonic
from typing import Protocol

from runflat.storage import client, server
from runflat.storage.client import Call
from runflat.storage.parts import Content as Content
from runflat.storage.parts import Part as Part
from runflat.storage.parts import Stamp
from runflat.storage.urls import Url, is_url, redacted

MAX_BYTES_AHEAD = 128 << 20  # for each worker
_MAX_GAP, _MAX_REQUEST = 64 << 10, 16 << 20  # of parts that are read as one
# A read from the page cache takes far less, unless the worker loses its core. That is rare several times in a row.
_SLOW_SECONDS, _SECONDS_PER_BYTE, _SLOW_IN_A_ROW = 1e-3, 1e-9, 4


class Kept(Protocol):
    """A cache of remote files. `transforms/kept_files.py` describes each part."""

    def stamp(self, part: Part) -> Stamp | None: ...

    def tag(self, part: Part) -> server.Tag | None: ...

    def is_at_hand(self, part: Part) -> bool: ...

    def note_decoded(self, url: Url) -> None: ...

    def get(self, part: Part) -> Content | None: ...

    def add(self, part: Part, content: Content) -> Content: ...


def read(part: Part) -> Content:
    ahead = _active.get()
    return ahead.read(part) if ahead else _read_now(part)


def kept_files() -> Kept | None:
    """Those that serve the reads of this moment."""
    ahead = _active.get()
    return ahead.kept if ahead else None


def are_direct() -> bool:
    """Whether the loader is testing the storage, so that a source's own cache must not answer for it."""
    return _active.get(False) is None


def read_all(parts: Iterable[Part], kept: Kept | None = None) -> Iterator[Callable[[], Content]]:
    """For many files at once, outside a loader. Each function gives a part's content, or raises its error."""
    ahead, parts = ReadAhead(kept), list(parts)
    ahead.expect({None: lambda: parts})
    for part in parts:
        yield lambda part=part: ahead.read(part)  # type: ignore[misc]


def _call(part: Part, tag: server.Tag | None) -> Call:
    """With the `tag` of what is kept, no data comes unless the file has changed."""
    return Call("read_if_changed", *part[:3], tag) if tag else Call("read", *part[:3])


def _read_now(part: Part, tag: server.Tag | None = None) -> Content:
    if isinstance(part.file, Url):
        facts, data = _call(part, tag).result()
        return Content(data, *facts)
    try:
        facts, data = server.read(part.file, part.start, part.end)
    except OSError:
        if is_url(part.file):
            raise ValueError(
                f"{redacted(part.file)} is a URL in a plain string, which is never fetched. Pass urls=True to the "
                "source, or in a dataset of your own, give it as runflat.sources.Url(url)."
            ) from None
        raise
    return Content(data, *facts)


class _Request:
    """Neighbouring parts of one file."""

    __slots__ = ("call", "part", "tag", "unread")

    def __init__(self, part: Part, tag: server.Tag | None) -> None:
        self.part, self.tag = part, tag
        self.call: Call | None = None
        self.unread = 0  # how many of its parts


class ReadAhead:
    """Reads what the coming batches will need, once reads have proved slow. A step never sees the difference."""

    def __init__(self, kept: Kept | None = None) -> None:
        self.kept = kept
        self.is_on = self._has_read_urls = False
        self._slow_in_a_row = 0
        self._bytes, self._count = 0, 0  # of the reads so far, for the size of a usual one
        self._expected: Mapping[Hashable, Callable[[], list[Part]]] = {}
        self._batches: dict[Hashable, dict[Hashable, _Request]] = {}
        self._waiting: deque[_Request] = deque()
        self._started = 0  # how many parts are on their way, or have come and are not read yet

    def expect(self, batches: Mapping[Hashable, Callable[[], list[Part]]]) -> None:
        """The current batch comes first. What was read for any other than these is dropped."""
        self._expected = batches
        if self.is_on:
            self._plan()

    def finish(self, batch: Hashable) -> None:
        self._batches.pop(batch, None)
        self._expected = {}  # which refer to the caller, and in a cycle would keep its cache after close()

    def turn_off(self) -> None:
        """Until reads are slow again: by now local files may be in the page cache."""
        self.is_on, self._slow_in_a_row = self._has_read_urls, 0

    def read(self, part: Part) -> Content:
        if not (self.kept and isinstance(part.file, Url)):
            return self._fetch(part)
        if content := self.kept.get(part):
            return content
        content = self.kept.add(part, self._fetch(part, self._tag_to_check(part)))
        # With no data, what is kept is still good, unless the disk has damaged it.
        return content if content.data else self.kept.get(part) or self.kept.add(part, _read_now(part))

    def _tag_to_check(self, part: Part) -> server.Tag | None:
        return self.kept.tag(part) if self.kept and isinstance(part.file, Url) and not self.kept.stamp(part) else None

    def _is_at_hand(self, part: Part) -> bool:
        return bool(self.kept and isinstance(part.file, Url) and self.kept.is_at_hand(part))

    def _fetch(self, part: Part, tag: server.Tag | None = None) -> Content:
        if self.is_on and (content := self._read_ahead(part)):
            return content
        started = monotonic()
        content = _read_now(part, tag)
        is_slow = monotonic() - started > _SLOW_SECONDS + len(content.data) * _SECONDS_PER_BYTE
        if is_slow or isinstance(part.file, Url):
            self._note_slow(part, content)
        else:
            self._slow_in_a_row = 0
        return content

    def _note_slow(self, part: Part, content: Content) -> None:
        self._slow_in_a_row += 1
        self._bytes, self._count = self._bytes + _length(part, content.size), self._count + 1
        self._has_read_urls |= isinstance(part.file, Url)
        if not self.is_on and (self._slow_in_a_row >= _SLOW_IN_A_ROW or self._has_read_urls):
            self.is_on = True
            self._plan(after=part)

    def _read_ahead(self, part: Part) -> Content | None:
        if not (request := self._batches.get(next(iter(self._expected), None), {}).pop(_key(part), None)):
            return None
        if request.call is None:  # it is needed now, whatever the limit says
            request.call = _call(request.part, request.tag)
            self._started += request.unread
        call, start = request.call, part.start - request.part.start
        request.unread, self._started = request.unread - 1, self._started - 1
        facts, data = call.result()
        data = data if part.end is None else data[start : start + part.end - part.start]
        self._bytes, self._count = self._bytes + _length(part, facts[0]), self._count + 1
        self._start_more()
        return Content(data, *facts)

    def _plan(self, after: Part | None = None) -> None:
        """`after` is where the current batch has got to."""
        batches = {}
        for name, parts_of in self._expected.items():
            if (requests := self._batches.get(name)) is None:
                parts = parts_of()
                parts = parts[parts.index(after) + 1 :] if after and after in parts else parts
                requests = _merged([part for part in parts if not self._is_at_hand(part)], self._tag_to_check)
            batches[name], after = requests, None
        self._batches = batches
        every = dict.fromkeys(request for requests in batches.values() for request in requests.values())
        self._waiting = deque(request for request in every if not request.call)
        self._started = sum(request.unread for request in every if request.call)
        self._start_more()

    def _start_more(self) -> None:
        calls, limit = [], MAX_BYTES_AHEAD * self._count / max(self._bytes, 1)
        while self._waiting and self._started < limit:
            if (request := self._waiting.popleft()).call is None:
                request.call = _call(request.part, request.tag)
                self._started += request.unread
                calls.append(request.call)
        if calls:
            client.start(calls)


def _length(part: Part, size: int) -> int:
    return size if part.end is None else part.end - part.start


def _merged(parts: list[Part], tag_of: Callable[[Part], server.Tag | None]) -> dict[Hashable, _Request]:
    """The request for each part, in the order of the parts."""
    requests: dict[Hashable, _Request] = {}
    last: _Request | None = None
    for part in sorted(parts, key=lambda part: (part.file, part.start)):
        if (key := _key(part)) in requests or (is_url(part.file) and not isinstance(part.file, Url)):
            continue
        tag = tag_of(part)
        if last and last.tag == tag and _continues(last.part, part):
            last.part = last.part._replace(end=max(last.part.end or 0, part.end or 0))
        else:
            last = _Request(part, tag)
        last.unread += 1
        requests[key] = last
    return {key: requests[key] for key in map(_key, parts) if key in requests}


def _continues(first: Part, second: Part) -> bool:
    if first.end is None or second.end is None or _key(Part(first.file)) != _key(Part(second.file)):
        return False
    return second.start - first.end <= _MAX_GAP and second.end - first.start <= _MAX_REQUEST


def _key(part: Part) -> Hashable:
    """Two URLs with the same text may differ in their query or their server."""
    return part, getattr(part.file, "access", None)


_active: ContextVar[ReadAhead | None] = ContextVar("runflat.read_ahead", default=None)


@contextlib.contextmanager
def through(ahead: ReadAhead | None) -> Iterator[None]:
    """With None, reads go to the storage itself."""
    token = _active.set(ahead)
    try:
        yield
    finally:
        _active.reset(token)


def read_file(file: str | bytes | os.PathLike[str]) -> bytes:
    return read(Part(file if isinstance(file, str) else os.fsdecode(file))).data

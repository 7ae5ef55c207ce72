"""What readers ask of paths, be they local, URLs, or inside a zip file.

A path is plain text with no secret in it. While a source is `opening`, `absolute` notes how each place that the user
named is reached, and the rest is answered for what lies within those. Anything else looks as if it did not exist.
"""

import contextlib
import errno
import functools
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from runflat.sources.listings import Folder, Listings
from runflat.sources.storage import Storage, is_web, is_within, origin_of
from runflat.sources.storage import normalised as normalised
from runflat.sources.zips import Archive
from runflat.storage import reads
from runflat.storage.reads import Part
from runflat.storage.urls import StorageOptions, Url, is_url, path_or_url, redacted

PathLike = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])
_ZIP = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_MAX_KEPT_BYTES = 512 << 20  # of annotation files, which `sources.open` reads several times


class _Session:
    def __init__(self, storage: Storage) -> None:
        self.storage, self.listings = storage, Listings(storage)
        self.is_plain = not storage.urls  # whether all that may be read is on a disk
        self.reached: set[str] = set()
        self.expected: dict[tuple[str, int | None], Callable[[], reads.Content]] = {}
        self.kept: dict[tuple[str, int | None], bytes] = {}
        self.kept_bytes = 0
        self.unreadable: dict[str, str] = {}  # and why
        self.outage: OSError | None = None

    def refusal(self, path: str) -> str:
        return self.storage.refusal(path, self.reached)

    def is_above(self, path: str) -> bool:
        return any(is_within(root, [path]) for root in self.storage.roots)

    def part(self, path: str, limit: int | None) -> Part:
        part = self.storage.part(path)
        is_cut = limit and part.end is None and (self.listings.size(path) or 0) > limit
        return part._replace(end=limit) if is_cut else part


_session: ContextVar[_Session | None] = ContextVar("runflat.opening", default=None)


@contextlib.contextmanager
def opening(storage_options: StorageOptions | None = None, urls: bool = False) -> Iterator[Storage]:
    """Within another, and with no arguments of its own, it goes on with that one's places and listings."""
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise ValueError(f"storage_options must be a dict, not {type(storage_options).__name__}.")
    outer = _session.get() if storage_options is None and not urls else None
    token = _session.set(session := outer or _Session(Storage(storage_options, urls)))
    try:
        yield session.storage
        if session.outage:  # a reader took it for one bad file, and so may have other classes or fewer samples
            raise session.outage
    except Exception as error:  # it may quote a line of an annotation file
        error.args = tuple(redacted(each) if isinstance(each, str) else each for each in error.args)
        raise
    finally:
        _session.reset(token)


def opens(function: Function) -> Function:
    """Run it within `opening`, with its keyword arguments `storage_options` and `urls`."""

    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        with opening(named.get("storage_options"), named.get("urls", False)):
            return function(*arguments, **named)

    return cast(Function, run)


def storage() -> Storage:
    """For a source to keep. Its `file(path)` is the local path or the Url."""
    return _current().storage


def absolute(given: PathLike) -> str:
    """Of a place that the user named. Sources keep absolute paths, so that a change of directory does no harm."""
    session, file = _current(), path_or_url(given)
    known = session.storage
    if not is_url(file):
        file = os.path.abspath(os.path.expanduser(file))
    elif _session.get() is None:
        raise ValueError(f"{redacted(file)} is a URL, and only a local path can be given here.")
    elif not isinstance(file, Url) and file in known.roots:
        return file
    else:
        is_beside = not (isinstance(file, Url) or is_web(file)) and origin_of(file) in map(origin_of, known.roots)
        url = Url(known.file(file)) if is_beside else Url(file, None if isinstance(file, Url) else known.options)
        file = url.beside(normalised(url))
    path = known.add_root(file)
    session.is_plain &= not known.is_remote
    for top in (path[: match.end()] for match in _ZIP.finditer(path) if _session.get()):
        session.reached.add(top)
        if not known.member(top) and is_file(top):
            known.archives[top] = archive = Archive(known.file(top), size(top))
            session.listings.add(top, archive.entries())
            session.is_plain = False
    return path


def folder_of(file: str) -> str:
    """That of a file which the user named, as the root of the paths in it."""
    known = storage()
    return known.add_root(Url(known.file(file)).beside(parent(file)) if is_url(file) else parent(file))


def reach(path: str) -> str:
    """Let a reader look at a place that it found beside the root by itself, and that no annotation named."""
    _current().reached.add(path)
    return path


def written(text: str) -> str:
    """The path for a URL in an annotation file."""
    return storage().path_of(text) if is_url(text) else text


def refusal(path: str) -> str:
    """Why the source may not read this, or nothing."""
    session = _current()
    return session.refusal(path) or session.unreadable.get(normalised(path), "")


def join(path: str, *names: str) -> str:
    for name in names:
        if not path or name[:1] == "/" or ("://" in name and is_url(name)):
            path = name
        else:
            path += name if path[-1] == "/" else "/" + name
    return path


def is_absolute(path: str) -> bool:
    return path.startswith("/") or is_url(path)


def parent(path: str) -> str:
    """That of a bucket is the bucket."""
    return path if path == origin_of(path) else os.path.dirname(path)


def relative(path: str, start: str) -> str:
    """A path of another bucket stays as it is."""
    return os.path.relpath(path, start) if origin_of(path) == origin_of(start) else path


def common(paths: Sequence[str]) -> str:
    """Empty for those of several buckets."""
    origin, *others = set(map(origin_of, paths))
    return "" if others else normalised(origin + os.path.commonpath([path[len(origin) :] or "/" for path in paths]))


def is_on_disk(path: str) -> bool:
    """Whether the functions of `os` can be asked about it."""
    return _asked(path) is None


def is_file(path: str) -> bool:
    if not (session := _asked(path)):
        return os.path.isfile(path)
    if session.refusal(path := normalised(path)) or path in session.unreadable:
        return False
    try:
        return session.listings.size(path) is not None
    except OSError as error:
        # A file that an annotation names costs only its sample, unless the dataset's own storage is down.
        roots = session.storage.roots
        if path in roots or (is_within(path, roots) and not isinstance(error, PermissionError)):
            raise
        session.unreadable[path] = f"{error}."
        return False


def is_folder(path: str) -> bool:
    if not (session := _asked(path)):
        return os.path.isdir(path)
    path = normalised(path)
    return session.is_above(path) if session.refusal(path) else session.listings.is_folder(path)


def exists(path: str) -> bool:
    return os.path.exists(path) if is_on_disk(path) else is_folder(path) or is_file(path)


def can_list(folder: str) -> bool:
    if not (session := _asked(folder)):
        return os.path.isdir(folder) and os.access(folder, os.R_OK)
    folder = normalised(folder)
    return any(listing(folder)) if session.refusal(folder) else session.listings.can_list(folder)


def size(file: str) -> int:
    if not (session := _asked(file)):
        return os.path.getsize(file)
    if not is_file(file):
        raise FileNotFoundError(f"{file} is not a file.")
    return session.listings.size(normalised(file)) or 0


def listing(folder: str) -> Folder:
    """Of a folder that is not on a disk. Above the roots, it has what can be seen, and elsewhere nothing."""
    session, folder = _current(), normalised(folder)
    if not session.refusal(folder):
        return session.listings.folder(folder)
    with contextlib.suppress(PermissionError):
        if session.is_above(folder) and is_url(folder) and not is_web(folder):
            return session.listings.folder(folder, peeks=False)
    return Folder({}, set())


def list_ahead(folder: str) -> None:
    """Say that all below a folder will be asked for. A bucket gives that in far fewer requests."""
    if (session := _asked(folder)) and not session.refusal(folder):
        session.listings.list_all(normalised(folder))


def read(file: str, limit: int | None = None) -> bytes:
    """All of it, or its first `limit` bytes."""
    if not (session := _asked(file)):
        with open(file, "rb", buffering=0) as opened:
            return opened.read(limit) if limit else opened.readall()
    if refused := session.refusal(file):
        raise PermissionError(refused)
    file = normalised(file)
    key = file, (part := session.part(file, limit)).end
    if (data := session.kept.get(key)) is None:
        if session.outage:
            raise session.outage
        try:
            content = fetch() if (fetch := session.expected.pop(key, None)) else reads.read(part)
        except OSError as error:
            session.outage = error if error.errno == errno.EIO else None
            raise
        data = session.storage.unpacked(file, content)
        if session.kept_bytes + len(data) <= _MAX_KEPT_BYTES:
            session.kept[key], session.kept_bytes = data, session.kept_bytes + len(data)
    return data[:limit]


def holds(file: str, pattern: bytes) -> bool:
    if not is_on_disk(file):
        return bool(re.search(pattern, read(file)))
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.search(pattern, content))


def read_ahead(files: Iterable[str], limit: int | None = None) -> None:
    """Say which files `read` will be asked for next, so that remote ones are fetched together."""
    if (session := _current()).is_plain:
        return
    parts = {}
    for file in map(normalised, filter(is_url, files)):
        with contextlib.suppress(OSError):  # `read` will say so
            if not session.refusal(file) and (file, (part := session.part(file, limit)).end) not in session.kept:
                parts[file, part.end] = part
    session.expected = dict(zip(parts, reads.read_all(parts.values()), strict=True))


def _current() -> _Session:
    return _session.get() or _Session(Storage())


def _asked(path: str) -> _Session | None:
    """None where the disk has the answer."""
    session = _session.get()
    if session is None or (session.is_plain and "://" not in path):
        return None
    return session if is_url(path) or session.refusal(path) or session.storage.member(path) else None

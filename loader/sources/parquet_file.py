"""One Parquet file: its footer, and the rows of a row group. pyarrow only decodes here, and starts no thread."""

import bisect
import contextlib
import errno
import functools
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from runflat.storage import client, reads
from runflat.storage.changes import FileChanged
from runflat.storage.reads import Content, Part
from runflat.storage.server import read as read_local
from runflat.storage.urls import Url
from runflat.transforms.errors import DecodeError

MAX_FOOTER_BYTES = 64 << 20
MAX_GROUP_BYTES = 2 << 30  # of the columns that are read, stored or decoded
MAX_GROUP_ROWS = 1 << 22
_MAGIC, _TRAILER = b"PAR1", 8
_TAIL = 64 << 10  # holds most footers
_USUAL_PIECE, _LARGEST_PIECE = 1 << 20, 1 << 30  # the bytes that are decoded at once; few stay in the CPU's cache
_REQUEST_BYTES = 16 << 20
_COPY_AGAIN = "Copy or write the file again."

Span = tuple[int, int]


class File(NamedTuple):
    path: str  # or a Url
    size: int
    version: str
    footer: bytes = b""
    damage: str = ""  # why it has no footer

    @property
    def metadata(self) -> Any:
        return _parsed(self.footer)


def arrow() -> Any:
    if "pyarrow" not in sys.modules:  # its allocator would start a thread, in a process that may fork
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError('Parquet files need pyarrow. Run: pip install "runflat[parquet]"') from error
    return pyarrow


def open_files(paths: Sequence[str]) -> list[File]:
    """Reads all footers at once. Trouble with the storage raises, since each rank might meet it at another file."""
    calls: dict[str, client.Call] = {path: client.Call("stat", path) for path in paths if isinstance(path, Url)}
    if calls:
        client.start(calls.values())
    files = [File(path, *(calls[path].result() if path in calls else read_local(path, 0, 0))[0]) for path in paths]
    files = _with_tails(files, [min(file.size, _TAIL) for file in files])
    lengths = [_footer_length(file) for file in files]
    return [_checked(file, length) for file, length in zip(_with_tails(files, lengths), lengths, strict=True)]


def _with_tails(files: list[File], lengths: list[int]) -> list[File]:
    pairs = enumerate(zip(files, lengths, strict=True))
    wanted = {
        at: Part(file.path, file.size - length, file.size) for at, (file, length) in pairs if length > len(file.footer)
    }
    files = list(files)
    for (at, part), content in zip(wanted.items(), reads.read_all(wanted.values()), strict=True):
        files[at] = files[at]._replace(footer=unchanged(files[at], part, content()))
    return files


def _footer_length(file: File) -> int:
    """With the trailer. 0 if the file does not end as it should."""
    length = int.from_bytes(file.footer[-_TRAILER:-4], "little") + _TRAILER
    if not file.footer.endswith(_MAGIC) or length > file.size:
        return 0
    if length > MAX_FOOTER_BYTES:
        raise ValueError(f"{file.path} has a footer of more than {MAX_FOOTER_BYTES >> 20} MiB. Write smaller files.")
    return length


def _checked(file: File, length: int) -> File:
    if length:
        return file._replace(footer=file.footer[-length:])
    cause = f"is cut short, encrypted or no Parquet file. {_COPY_AGAIN}"
    if file.footer.startswith(b"version https://git-lfs"):
        cause = "is only a Git LFS pointer. Run: git lfs pull"
    return file._replace(footer=b"", damage=f"{file.path} {cause}")


@functools.lru_cache(64)
def _parsed(footer: bytes) -> Any:
    return arrow().parquet.read_metadata(arrow().BufferReader(_MAGIC + footer))


@contextlib.contextmanager
def decoding(what: str) -> Iterator[None]:
    """Around pyarrow, which raises OSError for bad data too. That would be taken for trouble with the storage."""
    try:
        yield
    except (OSError, ValueError, OverflowError, arrow().ArrowException) as error:
        if isinstance(error, (DecodeError, MemoryError)):
            raise
        cause = ascii(str(error).strip().partition("\n")[0][:200])[1:-1].rstrip(".")
        raise DecodeError(f"{what} is damaged: {cause}. {_COPY_AGAIN}") from None


def size_of(file: File, group: int, columns: Sequence[str]) -> int:
    chunks = _chunks(file, group, columns)
    return sum(max(chunk.total_uncompressed_size, chunk.total_compressed_size, 0) for chunk in chunks)


def spans_of(file: File, group: int, columns: Sequence[str]) -> list[Span]:
    """Where the group's columns lie, within the file whatever the footer says."""
    spans: list[Span] = []
    for start, size in sorted(map(_place, _chunks(file, group, columns))):
        start, end = max(start, 0), min(start + size, file.size)
        if spans and start <= spans[-1][1] + _TAIL:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        elif start < end:
            spans.append((start, end))
    return spans


def _chunks(file: File, group: int, columns: Sequence[str]) -> list[Any]:
    """The footer's entries for the leaves of these columns. None, if one is damaged: decoding will say how.

    pyarrow aborts the process when it is asked for such an entry, while its reader only raises. So the reader goes
    first, as far as its first read.
    """
    metadata, nothing = file.metadata, _Fetched({}, file.size)
    with contextlib.suppress(DecodeError), decoding(file.path):
        leaves = _leaves(metadata, columns)
        next(_reader(file, nothing).iter_batches(1, [group], leaves, use_threads=False), None)
    return list(map(metadata.row_group(group).column, leaves)) if nothing.was_read else []


def _leaves(metadata: Any, columns: Sequence[str]) -> list[int]:
    prefixes = tuple(f"{column}." for column in columns)
    return [at for at, leaf in enumerate(metadata.schema) if f"{leaf.path}.".startswith(prefixes)]


def _reader(file: File, source: "_Fetched") -> Any:
    """With a buffer, it reads a page at a time."""
    options = {"pre_buffer": False, "buffer_size": _TAIL, "page_checksum_verification": True}
    return arrow().parquet.ParquetFile(source, metadata=file.metadata, **options).reader


def _place(chunk: Any) -> Span:
    starts = (chunk.data_page_offset, chunk.dictionary_page_offset or 0)
    return min((start for start in starts if start > 0), default=0), chunk.total_compressed_size


def parts_of(file: File, spans: Iterable[Span]) -> list[Part]:
    """Several requests are quicker than one long one."""
    step = _REQUEST_BYTES if isinstance(file.path, Url) else _LARGEST_PIECE
    return [
        Part(file.path, at, min(at + step, end), (file.size, file.version))
        for start, end in spans
        for at in range(start, end, step)
    ]


def unchanged(file: File, part: Part, content: Content) -> bytes:
    if (content.size, content.version, part.start + len(content.data)) != (file.size, file.version, part.end):
        cause = "It has changed since its footer was read. Make the Parquet source again to read the new"
        raise FileChanged(errno.ESTALE, cause, str(file.path))
    return content.data


def rows_of(file: File, group: int, columns: Sequence[str], fetched: dict[int, bytes]) -> Iterator[list[Any]]:
    """A few at a time. A row is a dict, or the DecodeError that it gave. `fetched` has the bytes by their offsets."""
    what, facts = f"Row group {group} of {file.path}", file.metadata.row_group(group)
    with decoding(what):
        reader, leaves = _reader(file, _Fetched(fetched, file.size)), _leaves(file.metadata, columns)
        # Through a dictionary, each row may be as large as the whole group is in the file.
        at_once = max(min(_USUAL_PIECE * facts.num_rows, _LARGEST_PIECE) // max(size_of(file, group, columns), 1), 1)
        count = size = 0
        for batch in reader.iter_batches(at_once, [group], leaves, use_threads=False):
            count, size = count + len(batch), size + batch.nbytes
            if size > MAX_GROUP_BYTES:
                raise DecodeError(too_large(file, group))
            if count > facts.num_rows:
                break
            yield _as_python(batch, what)
        if count != facts.num_rows:
            raise ValueError(f"it does not have the {facts.num_rows} rows that the footer says")


def too_large(file: File, group: int) -> str:
    return (
        f"Row group {group} of {file.path} has more than {MAX_GROUP_BYTES >> 30} GiB or {MAX_GROUP_ROWS:,} rows, and "
        "no row can be read without its group. Write smaller groups, as with row_group_size=100."
    )


def _as_python(batch: Any, what: str) -> list[Any]:
    try:
        with decoding(f"A value in {what[0].lower()}{what[1:]}"):
            return list(batch.to_pylist())
    except DecodeError as error:  # such as text that is not UTF-8
        return [error] if len(batch) == 1 else [_as_python(batch.slice(at, 1), what)[0] for at in range(len(batch))]


class _Fetched(io.RawIOBase):
    """A file of which only some parts are there."""

    def __init__(self, parts: dict[int, bytes], size: int) -> None:
        self._parts, self._starts, self._size, self._at = parts, sorted(parts), size, 0
        self.was_read = False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read_buffer(self, size: int) -> bytes | memoryview:
        """pyarrow prefers this to `read`, and takes the result with no copy."""
        found, self.was_read = [], True
        while size > 0 and (number := bisect.bisect_right(self._starts, self._at)):
            start = self._starts[number - 1]
            if not (data := memoryview(self._parts[start])[self._at - start :][:size]):
                break
            found.append(data)
            self._at, size = self._at + len(data), size - len(data)
        return found[0] if len(found) == 1 else b"".join(found)

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))

"""Reads the headers of a tar shard, groups its members into samples, and finds its way past damage."""

import contextlib
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from runflat.sources.label_sets import NO_LABEL
from runflat.sources.text import decode_text

BLOCK = tarfile.BLOCKSIZE
LABEL_SUFFIX = "cls"
_MAX_LABEL = 1 << 16  # bytes: a 0 or 1 for each of 20,000 classes fits
_MAX_HEADER = 1 << 20  # a long name, or extended attributes
# tarfile trusts what a header says, so a bad one makes it raise more than its own errors.
_BAD_HEADER = (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError)
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18", b"PK\x03\x04")
# The key ends at the first dot of the file's name. Hidden files, such as the ._ twins of macOS, have none.
_KEY_AND_SUFFIX = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
_METADATA = re.compile(r"__[^/]*__($|/)")


class File(Protocol):
    @property
    def name(self) -> str: ...

    def tell(self) -> int: ...

    def seek(self, position: int, /) -> int: ...

    def read(self, count: int, /) -> bytes: ...


@dataclass
class Listing:
    """The samples of one shard. A part that cannot be read counts as one, so that it has a place in the plan."""

    keys: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # the text of each .cls, or ""
    # For each suffix, rows of: sample, offset of the data, its size, CRC-32 of the header before it.
    members: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    lost: dict[int, str] = field(default_factory=dict)

    def add(self, key: str) -> None:
        self.keys.append(key)
        self.labels.append("")

    def lose(self, offset: int, cause: str) -> None:
        self.lost[len(self.keys)] = cause
        self.add(f"offset {offset}")


class _Headers:
    """The file as tarfile gets it, which would allocate, or seek to, whatever size a header claims."""

    def __init__(self, file: File, size: int) -> None:
        self._file, self._size = file, size
        self.tell = file.tell

    def seek(self, position: int) -> int:
        return self._file.seek(min(max(position, 0), self._size))

    def read(self, count: int) -> bytes:
        if not 0 <= count <= _MAX_HEADER:
            raise tarfile.ReadError("the header is too long")
        return self._file.read(count)


def scan(file: File, size: int) -> Listing:
    listing, rows = Listing(), defaultdict[str, list[int]](list)
    key, suffixes = None, set[str]()
    for member in _members(file, size, listing):
        match = _KEY_AND_SUFFIX.fullmatch(member.name)
        if not match or not member.isreg() or member.issparse() or _METADATA.match(member.name):
            continue
        suffix = match[2].lower()
        if match[1] != key or suffix in suffixes or len(listing.keys) - 1 in listing.lost:
            key, suffixes = match[1], set()
            listing.add(key)
        suffixes.add(suffix)
        file.seek(member.offset_data - BLOCK)
        rows[suffix] += len(listing.keys) - 1, member.offset_data, member.size, zlib.crc32(file.read(BLOCK))
        if suffix == LABEL_SUFFIX:
            fits = member.size <= _MAX_LABEL  # the start of a longer one would pass for a whole label
            listing.labels[-1] = decode_text(file.read(member.size), "replace").strip() if fits else NO_LABEL
    listing.members = {suffix: np.array(values, np.int64).reshape(-1, 4) for suffix, values in rows.items()}
    return listing


def _members(file: File, size: int, listing: Listing) -> Iterator[tarfile.TarInfo]:
    """The members that are whole. What lies between them and is not goes into the listing as lost."""
    headers: Any = _Headers(file, size)
    position = archive_start = 0
    while True:
        file.seek(position)
        # At a bad header tarfile may raise, or stop as if at the end. What follows tells which it was.
        with contextlib.suppress(*_BAD_HEADER), tarfile.TarFile(fileobj=headers, encoding="utf-8") as tar:
            while (member := tar.next()) and member.size >= 0 and tar.offset > position:
                if (tar.offset if member.issparse() else member.offset_data + member.size) > size:
                    cause = f"is cut short at {size} bytes: all from offset {member.offset} ({member.name}) is lost"
                    listing.lose(member.offset, cause)
                    return
                position = tar.offset
                yield member
        file.seek(position)
        if position == 0 and file.read(8).startswith(_COMPRESSED):
            raise ValueError(
                f"{file.name} is compressed, so a sample cannot be read without all those before it. Decompress the "
                "shards to plain .tar files, as with gunzip. Images will take hardly more room."
            )
        following, blank = _next_header(file, position)
        if following is None:
            break
        if blank and following in _archive_ends(archive_start, position):  # another follows, as after cat a.tar b.tar
            archive_start = following
        else:
            listing.lose(position, f"is damaged: the {following - position} bytes from offset {position} are lost")
        position = following
    rest = size - position
    # A tar ends in two empty blocks, and fills up its last record. More zeros are a download that never came.
    if rest < BLOCK:
        listing.lose(position, f"is cut short at {size} bytes: whatever followed offset {min(position, size)} is lost")
    elif not blank or rest >= 2 * BLOCK + max(tarfile.RECORDSIZE, size & -size):
        listing.lose(position, f"is damaged, cut short or no tar file: all from offset {position} is lost")


def _archive_ends(start: int, members_end: int) -> tuple[int, int]:
    """Where an archive stops: after two empty blocks, or where most writers then fill up the record."""
    end = members_end + 2 * BLOCK
    return end, end + (start - end) % tarfile.RECORDSIZE


def _next_header(file: File, bad: int) -> tuple[int | None, bool]:
    """The offset of the first sound header after this one, and whether there were only zeros on the way."""
    file.seek(position := bad)
    blank = True
    while block := file.read(BLOCK):
        if position > bad and block.startswith(b"ustar", 257):
            with contextlib.suppress(tarfile.HeaderError):
                tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
                return position, blank
        blank = blank and block.count(0) == len(block)
        position += BLOCK
    return None, blank

"""Files inside a zip file. Its directory is read once, and each member is then one read of a range."""

import bisect
import errno
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from runflat.sources.packed import PackedStrings
from runflat.storage import reads
from runflat.storage.changes import FileChanged
from runflat.storage.reads import Part

MAX_MEMBER_BYTES = 2 << 30
_HEADER = struct.Struct("<4s22xHH")  # before a member's data: a signature, and the lengths of two fields that follow
_MAX_HEADER = _HEADER.size + 2 * 65_535
_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_AGAIN = "Unpack it, or zip it again with plain `zip -r`"


class Archive:
    def __init__(self, file: str, size: int) -> None:
        """`file` is a path or a Url."""
        self._file, self._size = file, size
        try:
            with zipfile.ZipFile(_Ranges(file, size)) as opened:
                members = opened.infolist()
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            raise ValueError(f"{file} cannot be read as a zip file: {error}. Download or make it again.") from None
        named = dict(sorted({_name(member): member for member in members}.items()))  # as unzip, the last of a name
        self._names = PackedStrings(named)
        self._starts = np.unique([size, *(member.header_offset for member in members)])
        facts = [
            (each.header_offset, each.compress_size, each.file_size, each.CRC, each.compress_type, each.flag_bits)
            for each in named.values()
        ]
        self._facts = np.array(facts, np.uint64)

    def entries(self) -> Iterator[tuple[str, int]]:
        """Each name with its size. A folder's name ends in a slash."""
        return ((self._names[row], self._facts.item(row, 2)) for row in range(len(self._names)))

    def part(self, name: str) -> Part:
        start, packed_size, *_ = self._member(name)
        following = self._starts.item(min(int(self._starts.searchsorted(start, "right")), len(self._starts) - 1))
        return Part(self._file, start, min(following, start + _MAX_HEADER + packed_size))

    def unpacked(self, name: str, content: reads.Content) -> bytes:
        """From the content of its `part`."""
        _, packed_size, size, checksum, method, _ = self._member(name)
        data = None
        if content.size == self._size and len(content.data) >= _HEADER.size:
            signature, *lengths = _HEADER.unpack_from(content.data)
            start = _HEADER.size + sum(lengths)
            if signature == b"PK\3\4":
                data = content.data[start : start + packed_size]
        if data and method == zipfile.ZIP_DEFLATED:
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1)
            except zlib.error:
                data = None
        if data is None or len(data) != size or zlib.crc32(data) != checksum:
            cause = "The zip file is damaged, or has changed since it was opened"
            raise FileChanged(errno.EBADMSG, cause, f"{self._file}/{name}")
        return data

    def _member(self, name: str) -> list[int]:
        names: Any = self._names
        row = bisect.bisect_left(names, name)
        if row == len(names) or names[row] != name:
            raise self._error(errno.ENOENT, "No such file in the zip file", name)
        facts: list[int] = self._facts[row].tolist()
        _, packed_size, size, _, method, flags = facts
        if flags & _ENCRYPTED:
            raise self._error(errno.ENOTSUP, f"It is encrypted. {_AGAIN}", name)
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            kind = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}.get(method, f"method {method}")
            raise self._error(errno.ENOTSUP, f"It is compressed with {kind}, and not with Deflate. {_AGAIN}", name)
        if max(size, packed_size) > MAX_MEMBER_BYTES:
            raise self._error(errno.EFBIG, f"It has more than {MAX_MEMBER_BYTES >> 30} GiB. Unpack the zip file", name)
        return facts

    def _error(self, number: int, text: str, name: str) -> OSError:
        return OSError(number, text, f"{self._file}/{name}")


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and PowerShell writes backslashes."""
    is_decoded = member.flag_bits & _NAME_IS_UTF8 or member.filename != member.orig_filename
    name = member.filename if is_decoded else os.fsdecode(member.filename.encode("cp437"))
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


class _Ranges(io.RawIOBase):
    """What `zipfile` needs of a file."""

    def __init__(self, file: str, size: int) -> None:
        self._file, self._size, self._place = file, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if (place := offset + (0, self._place, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "The offset is before the start", str(self._file))
        self._place = place
        return place

    def read(self, size: int = -1, /) -> bytes:
        end = self._size if size < 0 else min(self._place + size, self._size)
        data = reads.read(Part(self._file, self._place, end)).data if end > self._place else b""
        self._place += len(data)
        return data

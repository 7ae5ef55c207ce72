"""What a read asks for, and what it gives."""

from typing import NamedTuple

Stamp = tuple[int, str]  # a file's size and version
NO_VERSION = "1970-01-01T00:00:00+00:00"  # from a web server that gives neither an ETag nor a time


class Part(NamedTuple):
    """A file, or its bytes from `start` up to `end`."""

    file: str  # a path or a Url
    start: int = 0
    end: int | None = None
    stamp: Stamp | None = None  # as its source found it on opening, so that a cache need not ask again


class Content(NamedTuple):
    data: bytes  # short if the file is
    size: int  # of the whole file
    version: str  # an object's ETag, or the time of a file's last change

    @property
    def stamp(self) -> Stamp:
        return self.size, self.version

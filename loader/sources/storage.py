"""From the paths of a source to the files that it may read. Paths are plain text, and hold no secret."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable

from runflat.sources.zips import Archive
from runflat.storage import reads
from runflat.storage.reads import Part
from runflat.storage.urls import StorageOptions, Url, is_url, redacted
from runflat.transforms.errors import AnnotationError

SAYS_WHERE = re.compile(r"(aws_|azure_|google_)?(storage_)?(endpoint(_url)?|region|account_name)", re.IGNORECASE)


class Storage:
    """A source keeps this, and takes it along to its workers."""

    def __init__(self, options: StorageOptions | None = None, urls: bool = False) -> None:
        self.options, self.urls = options, urls
        self.roots: dict[str, str] = {}  # each place that the user named, as itself or as its Url
        self.archives: dict[str, Archive] = {}
        self.is_remote = False  # whether any root is
        self._written: dict[str, tuple[str, str]] = {}  # the origin and path of each URL that has a login or query

    def add_root(self, file: str) -> str:
        self.roots[str(file)] = file
        self.is_remote |= isinstance(file, Url)
        return str(file)

    def path_of(self, written: str) -> str:
        """For a URL in an annotation file. One that will be refused stays as it is."""
        if not (self.urls or self.is_remote):
            return written
        path, origin = normalised(str(url := Url(written))), url.access.origin
        if is_within(path, self.roots):  # its own login is dropped, since that could lead to another host
            origin = origin_of(path) + "".join(origin.partition("?")[1:])
        elif not self.urls:
            return written
        if origin != origin_of(path) and self._written.setdefault(path, (origin, path)) != (origin, path):
            name = f"{path}#{hashlib.sha256(origin.encode(errors='replace')).hexdigest()[:16]}"
            self._written[name] = origin, path  # only the query tells these files apart
            return name
        return path

    def shown(self, path: str) -> str:
        """A URL that is refused still has its login and query."""
        return redacted(path) if "://" in path and self.refusal(path) else path

    def refusal(self, path: str, also: Iterable[str] = ()) -> str:
        """Why this path may not be read. Empty if it may, or lies within one of `also`."""
        is_local = not is_url(path)
        if not self.is_remote if is_local else self.urls:
            return ""
        if is_within(normalised(path), (*self.roots, *also)):
            return ""
        if is_local:
            return f"{path} is a local file, which a remote dataset may not name. Pass its folder as the root."
        return f"{redacted(path)} is a URL outside the dataset's root. If you trust its annotations, pass urls=True."

    def file(self, path: str) -> str:
        """The path itself, or its Url. Whether it may be read is not asked here."""
        if not is_url(path):
            return path
        if written := self._written.get(path):
            return self._foreign(*written)
        path = normalised(path)
        origin = origin_of(path)
        near = [url for url in self.roots.values() if isinstance(url, Url) and origin_of(url) == origin]
        if not near:
            return self._foreign(origin, path)
        return max(near, key=lambda url: (is_within(path, [url]), len(url))).beside(path)

    def _foreign(self, origin: str, path: str) -> Url:
        """The options are those of the roots. Only where all of those are local, they are for the URLs in them."""
        options = self.options
        if self.is_remote and not is_within(path, self.roots):
            same_kind = any(root.startswith(path.partition(":")[0] + ":") for root in self.roots)
            where = {name: value for name, value in (options or {}).items() if SAYS_WHERE.fullmatch(name)}
            options = {} if is_web(path) else {"skip_signature": True} | (where if same_kind else {})
        return Url(origin, options).beside(path)

    def member(self, path: str) -> tuple[Archive, str] | None:
        """The zip file that has this path, and its name there."""
        if self.archives:
            path = normalised(path)
            for top, archive in self.archives.items():
                if is_within(path, [top]):
                    return archive, path[len(top) + 1 :]
        return None

    def part(self, path: str) -> Part:
        """What `read` will ask the storage for."""
        member = self.member(path)
        return member[0].part(member[1]) if member else Part(self.file(path))

    def unpacked(self, path: str, content: reads.Content) -> bytes:
        member = self.member(path)
        return member[0].unpacked(member[1], content) if member else content.data

    def read(self, path: str) -> bytes:
        return self.unpacked(path, reads.read(self.part(path)))

    def for_sample(self, path: str) -> str | bytes:
        """What `Decode` takes: a local path, a Url, or the bytes of a zip file's member."""
        if path[:1] == "/" and not (self.is_remote or self.archives):
            return path
        if refusal := self.refusal(path):
            raise AnnotationError(refusal)
        return self.read(path) if self.member(path) else self.file(path)


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def origin_of(path: str) -> str:
    """As in s3://bucket. Empty for a local path."""
    return "/".join(path.split("/", 3)[:3]) if is_url(path) else ""


def normalised(path: str) -> str:
    """`..` never leaves a URL's bucket or host."""
    if not (origin := origin_of(path)):
        return os.path.normpath(path)
    return origin + posixpath.normpath("/" + path[len(origin) :].lstrip("/")).rstrip("/")


def is_within(path: str, places: Iterable[str]) -> bool:
    """Whether it is one of them, or lies below one."""
    return any(path == place or path.startswith(place.removesuffix("/") + "/") for place in places)

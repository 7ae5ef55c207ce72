"""What is known of the folders in buckets and zip files while a dataset is opened. Each is listed once."""

import errno
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runflat.sources.progress import progress
from runflat.sources.storage import Storage, is_web, origin_of
from runflat.storage import objects, reads
from runflat.storage.urls import Url

_PAGE = 1000
_FEW_FOLDERS = 16  # that are listed one by one, where the folder that holds them is known
_FEW_MISSES = 4  # in one folder, before it is listed
_OFTEN_EMPTY = (".txt", ".json", ".xml")


class Folder(NamedTuple):
    files: dict[str, int]  # with their sizes
    folders: set[str]


class Listings:
    """Paths are normalised."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._known: dict[str, Folder] = {}
        self._begun: dict[str, Iterator[objects.Entry]] = {}  # listings at any depth, from their start
        self._sizes: dict[str, int | None] = {}
        self._misses = Counter[str]()

    def add(self, top: str, entries: Iterable[tuple[str, int]]) -> None:
        """All that a folder holds at any depth, by the paths from it. A folder's name may end in a slash."""
        tree = {"": Folder({}, set())}
        for path, size in entries:
            inner, _, name = path.rpartition("/")
            missing = inner
            while missing not in tree:
                tree[missing] = Folder({}, set())
                missing = missing.rpartition("/")[0]
            if name:
                tree[inner].files[name] = size
        for inner in filter(None, tree):
            above, _, name = inner.rpartition("/")
            tree[above].folders.add(name)
            tree[above].files.pop(name, None)  # the empty object with which a console marks a folder
        self._known |= {f"{top}/{inner}".removesuffix("/"): folder for inner, folder in tree.items()}

    def size(self, path: str) -> int | None:
        """None unless it is a file."""
        above, _, name = path.rpartition("/")
        if path == origin_of(path) or path in self._known or self._is_absent(above):
            return None
        if above not in self._known and self._misses[above] == _FEW_MISSES and self.can_list(above):
            self.folder(above)
        if above in self._known:
            return self._known[above].files.get(name)
        if path not in self._sizes:
            self._sizes[path] = _size_of(self._url(path))
            self._misses[above] += self._sizes[path] is None
        return self._sizes[path]

    def is_folder(self, path: str) -> bool:
        """A bucket has no empty folders, unless an object marks them. On the web, only the name can tell."""
        above, _, name = path.rpartition("/")
        if self._is_absent(path):
            return False
        if above in self._known:
            return True
        if path in self._known:
            return any(self._known[path])
        if "." in name and self.size(path) is not None:  # which needs no right to list
            return False
        if is_web(path):
            return path == origin_of(path) or not os.path.splitext(name)[1][1:].isalpha()
        return self._begin(path) is not None or any(self._known[path])

    def can_list(self, path: str) -> bool:
        try:
            return (not is_web(path) or path in self._known) and (any(self.folder(path)) or self.is_folder(path))
        except PermissionError:
            return False

    def folder(self, path: str, peeks: bool = True) -> Folder:
        """With `peeks`, a page is tried at any depth first, since that is all of a small or a flat folder."""
        if path in self._known:
            return self._known[path]
        if self._is_absent(path):
            return Folder({}, set())
        if peeks and self._begin(path) is not None:
            seen, rest, depth = [], self._begun.pop(path), self._url(f"{path}/x").path.count("/")
            for entry in progress(rest, "files"):
                seen.append(entry)
                if entry.path.count("/") > depth:
                    self._begun[path] = itertools.chain(seen, rest)
                    break
            else:
                self._add_objects(path, seen)
        if path not in self._known:
            self._known[path] = self._one_level(path)
        return self._known[path]

    def list_all(self, path: str) -> None:
        """Learn all that lies below a folder."""
        if path in self._known:
            inner = [f"{path}/{name}" for name in self._known[path].folders]
            if sum(each not in self._known for each in inner) <= _FEW_FOLDERS:
                for each in inner:
                    self.list_all(each)
                return
        if not self._is_absent(path):
            entries = self._begun.pop(path, None) or self._objects(path)
            self._add_objects(path, progress(entries, "files"))

    def _begin(self, path: str) -> Iterator[objects.Entry] | None:
        """Read the first page. None if that was all."""
        if path not in self._begun:
            rest = self._objects(path)
            page = list(itertools.islice(rest, _PAGE))
            if len(page) < _PAGE:
                self._add_objects(path, page)
                return None
            self._begun[path] = itertools.chain(page, rest)
        return self._begun[path]

    def _objects(self, path: str) -> Iterator[objects.Entry]:
        return objects.list_all(self._listable(path))

    def _add_objects(self, path: str, entries: Iterable[objects.Entry]) -> None:
        start = len(self._url(f"{path}/x").path) - 1
        found = [(entry.path[start:], entry.size) for entry in entries]
        self.add(path, found)
        # The marker of an empty folder comes without its slash. An empty class must keep its number.
        empty = (f"{path}/{name}" for name, size in found if name and not size and not name.endswith(_OFTEN_EMPTY))
        for above in {os.path.dirname(each) for each in empty if each not in self._known}:
            for name in self._one_level(above).folders - self._known[above].folders:
                self._known[above].files.pop(name, None)
                self._known[above].folders.add(name)
                self._known[f"{above}/{name}"] = Folder({}, set())

    def _one_level(self, path: str) -> Folder:
        files, folders = objects.list_folder(url := self._listable(path))
        sizes = {os.path.basename(entry.path): entry.size for entry in files if entry.path != url.path}
        return Folder(sizes, {os.path.basename(folder.removesuffix("/")) for folder in folders})

    def _is_absent(self, folder: str) -> bool:
        """Whether the listing of a folder above it shows that there is no such folder."""
        while folder not in self._storage.archives and folder not in ("", origin_of(folder)):
            folder, _, name = folder.rpartition("/")
            if folder in self._known:
                return name not in self._known[folder].folders
        return False

    def _listable(self, path: str) -> Url:
        if is_web(path):
            raise OSError(
                errno.ENOTSUP,
                "HTTP cannot list a folder. Give the URL of a table, a list, a COCO file or a zip file, or the "
                "bucket's own URL, such as s3://bucket/folder, in place of",
                path,
            )
        return self._url(path)

    def _url(self, path: str) -> Url:
        return Url(self._storage.file(path))


def _size_of(url: Url) -> int | None:
    try:
        try:
            return objects.stat(url).size
        except PermissionError:  # a URL may be signed for GET alone, and only that reply says what is wrong
            return reads.read(reads.Part(url, 0, 1)).size
    except FileNotFoundError:
        return None

"""What a bucket or a host has. Paths are within it, as in `Url.path`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from runflat.storage.client import Call, in_use
from runflat.storage.urls import Url

_listings = itertools.count()


class Entry(NamedTuple):
    path: str
    size: int
    version: str  # its ETag, or else its time


def stat(url: Url) -> Entry:
    return Entry(url.path, *Call("stat", url).result()[0])


def list_folder(url: Url) -> tuple[list[Entry], list[str]]:
    """The files and the folders that lie directly in it."""
    files, folders = Call("list_folder", url).result()[0]
    return [Entry(*file) for file in files], folders


def list_all(url: Url) -> Iterator[Entry]:
    """The files at any depth, a page at a time."""
    listing, is_first = next(_listings), True
    with in_use():  # the server holds the listing
        while page := Call("list_page", url, listing, is_first).result()[0]:
            yield from (Entry(*file) for file in page)
            is_first = False

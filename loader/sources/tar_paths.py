"""From a folder, a pattern or a list to the paths and Urls of tar shards."""

import math
import os
import re
from collections.abc import Iterable, Iterator

from runflat.sources import paths
from runflat.sources.files import PathLike, walk
from runflat.sources.storage import is_web, is_within
from runflat.storage.urls import Url, is_url, redacted

MAX_SHARDS = 1_000_000  # of one pattern
_COMPRESSED = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.lz4")
_SUFFIXES = (".tar", *_COMPRESSED)
_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def find_shards(shards: PathLike | Iterable[PathLike]) -> list[str]:
    """In the same order on every machine. One that is named and missing stays in, to be reported."""
    given = [shards] if isinstance(shards, (str, os.PathLike)) else shards
    if isinstance(given, (set, frozenset)):
        given = sorted(given, key=os.fspath)
    if not (files := [file for item in given for file in files_of(os.fspath(item), _SUFFIXES)]):
        raise ValueError("shards is empty. Give a folder, a pattern or a list of tar files.")
    return files


def located(given: PathLike) -> str:
    """An absolute path or a Url. Unlike `paths.absolute`, it makes no root of it, since shards may be very many."""
    if isinstance(name := os.fspath(given), Url):
        return name
    if not is_url(name):
        return os.path.abspath(os.path.expanduser(name))
    known = paths.storage()
    return known.file(name) if name == redacted(name) and is_within(name, known.roots) else Url(name, known.options)


def compressed_error(path: str) -> ValueError:
    return ValueError(
        f"{path} is compressed, so a sample cannot be read without all those before it. Decompress the shards to "
        "plain .tar files, as with gunzip. Images will take hardly more room."
    )


def files_of(given: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """A folder gives those with the first suffix, or else with any."""
    if given.startswith("pipe:"):
        raise ValueError("A pipe: cannot be read by index. Give the shards' URL itself, such as s3://bucket/shards.")
    for name in [given] if not is_url(given) and os.path.exists(located(given)) else _expanded(given):
        file = located(given.beside(name) if isinstance(given, Url) else name)
        if _is_pattern(name, file):
            found = paths.glob(file if isinstance(file, Url) else name)
        elif _is_folder(file, suffixes):
            root = paths.absolute(file)
            found = [paths.join(root, shard) for shard in walk(root, suffixes)]
            # An archive may have been kept beside what was unpacked from it.
            found = [shard for shard in found if shard.lower().endswith(suffixes[0])] or found
        else:
            yield file
            continue
        if not found:
            where = "the URL and the endpoint" if isinstance(file, Url) else "the path and the working directory"
            raise FileNotFoundError(f"{file} gives no {suffixes[0]} files. Check {where}.")
        yield from map(file.beside, found) if isinstance(file, Url) else found


def _is_pattern(name: str, file: str) -> bool:
    if isinstance(file, Url):
        return "*" in file.path if is_web(file) else bool(_WILDCARD.search(file.path))
    return bool(_WILDCARD.search(name)) and not os.path.exists(file)


def _is_folder(file: str, suffixes: tuple[str, ...]) -> bool:
    """The storage is asked only where the name does not tell."""
    if not isinstance(file, Url):
        return os.path.isdir(file)
    if is_web(file) or file.lower().endswith(suffixes):
        return file.endswith("/")
    return not paths.is_file(paths.absolute(file))


def _expanded(pattern: str) -> list[str]:
    """As a shell expands {000..146} and {a,b}, but with no name twice."""
    names = [pattern]
    while any(map(_BRACES.search, names)):
        if sum(map(_name_count, names)) > MAX_SHARDS:
            raise ValueError(f"{redacted(pattern)} stands for more than {MAX_SHARDS:,} names. Correct its braces.")
        names = [each for name in names for each in _first_expanded(name)]
    return list(dict.fromkeys(names))


def _name_count(pattern: str) -> int:
    """From the innermost braces alone."""
    return math.prod(
        choices.count(",") + 1 if choices else abs(int(first) - int(last)) + 1
        for first, last, choices in _BRACES.findall(pattern)
    )


def _first_expanded(pattern: str) -> list[str]:
    if not (match := _BRACES.search(pattern)):
        return [pattern]
    first, last, choices = match.groups()
    if choices:
        parts = choices.split(",")
    else:
        width = max(len(end) if end.startswith("0") else 0 for end in (first, last))
        step = 1 if int(first) <= int(last) else -1
        parts = [str(number).zfill(width) for number in range(int(first), int(last) + step, step)]
    return [pattern[: match.start()] + part + pattern[match.end() :] for part in parts]

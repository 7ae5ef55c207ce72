"""From a folder, a glob, a brace pattern or a list of those to the paths and Urls of tar or Parquet files."""

import glob
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from runflat.sources import paths
from runflat.sources.files import PathLike, walk
from runflat.sources.storage import is_web, is_within
from runflat.storage.urls import Url, is_url, path_or_url, redacted

MAX_SHARDS = 1_000_000  # of one pattern
_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def files_of_each(given: PathLike | Iterable[PathLike], suffixes: tuple[str, ...]) -> list[list[str]]:
    """In the same order on every machine. A file that is named and missing stays in, to be reported."""
    items = [given] if isinstance(given, (str, os.PathLike)) else given
    if isinstance(items, (set, frozenset)):
        items = sorted(items, key=os.fspath)
    if not (found := [list(files_of(os.fspath(item), suffixes)) for item in items]):
        raise ValueError(f"The list of files is empty. Give a folder, a pattern or a list of {suffixes[0]} files.")
    return found


def what_to_check(file: str) -> str:
    """The advice for a file that is not there."""
    return "Check the URL and the endpoint." if isinstance(file, Url) else "Check the path and the working directory."


def located(given: PathLike) -> str:
    """An absolute path or a Url. Unlike `paths.absolute`, it makes no root of it, since shards may be very many."""
    if isinstance(name := path_or_url(given), Url):
        return name
    if not is_url(name):
        return os.path.abspath(os.path.expanduser(name))
    known = paths.storage()
    return known.file(name) if name == redacted(name) and is_within(name, known.roots) else Url(name, known.options)


def files_of(given: str, suffixes: tuple[str, ...]) -> Iterator[str]:
    """A folder gives those with the first suffix, or else with any."""
    if given.startswith("pipe:"):
        raise ValueError("A pipe: cannot be read by index. Give the shards' URL itself, such as s3://bucket/shards.")
    for name in [given] if not is_url(given) and os.path.exists(located(given)) else _expanded(given):
        file = located(given.beside(name) if isinstance(given, Url) else name)
        if _is_pattern(name, file):
            found = _glob(file if isinstance(file, Url) else name)
        elif _is_folder(file, suffixes):
            root = paths.absolute(file)
            found = [paths.join(root, shard) for shard in walk(root, suffixes)]
            # An archive may have been kept beside what was unpacked from it.
            found = [shard for shard in found if shard.lower().endswith(suffixes[0])] or found
        else:
            yield file
            continue
        if not found:
            raise FileNotFoundError(f"{file} gives no {suffixes[0]} files. {what_to_check(file)}")
        yield from map(file.beside, found) if isinstance(file, Url) else found


def _glob(pattern: str) -> list[str]:
    """The sorted absolute paths that fit, as with Python's recursive glob. In a URL, only files."""
    if not is_url(pattern):
        return sorted(map(os.path.abspath, glob.glob(os.path.expanduser(pattern), recursive=True)))
    parts = paths.absolute(pattern).split("/")
    fixed = next((n for n, part in enumerate(parts) if n > 2 and _WILDCARD.search(part)), len(parts) - 1)
    return sorted(set(_matches(paths.folder_of("/".join(parts[: fixed + 1])), parts[fixed:])))


def _matches(folder: str, parts: Sequence[str]) -> Iterator[str]:
    first, *rest = parts
    if first == "**":
        paths.list_ahead(folder)
        yield from _matches(folder, rest or ["*"])
        rest = list(parts)
    for name in paths.listing(folder).folders if rest else paths.listing(folder).files:
        if fnmatchcase(name, first) and (first.startswith(".") or not name.startswith(".")):
            yield from _matches(paths.join(folder, name), rest) if rest else [paths.join(folder, name)]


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

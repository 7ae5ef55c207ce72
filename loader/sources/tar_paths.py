"""From a folder, a pattern or a list to the paths of tar shards."""

import glob
import math
import os
import re
from collections.abc import Iterable, Iterator

from runflat.sources.files import PathLike, absolute, walk

MAX_SHARDS = 1_000_000  # of one pattern
_COMPRESSED = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.lz4")
_URL = re.compile(r"pipe:|[A-Za-z][A-Za-z0-9+.-]*://")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")


def find_shards(shards: PathLike | Iterable[PathLike]) -> list[str]:
    """Absolute paths, in the same order on every machine. One that is named and missing stays in, to be reported."""
    given = [shards] if isinstance(shards, (str, os.PathLike)) else shards
    if isinstance(given, (set, frozenset)):
        given = sorted(given, key=os.fspath)
    paths = [path for item in given for path in _paths(os.fspath(item))]
    if not paths:
        raise ValueError("shards is empty. Give a folder, a pattern or a list of tar files.")
    if not any(map(os.path.isfile, paths)):
        raise FileNotFoundError(f"No shard exists, such as {paths[0]}. Check the path and the working directory.")
    return paths


def compressed_error(path: str) -> ValueError:
    return ValueError(
        f"{path} is compressed, so a sample cannot be read without all those before it. Decompress the shards to "
        "plain .tar files, as with gunzip. Images will take hardly more room."
    )


def _paths(given: str) -> Iterator[str]:
    if _URL.match(given):
        raise ValueError(f"{given} is not a local path. Download the shards or mount their bucket, and give that path.")
    for name in [given] if os.path.exists(absolute(given)) else _expanded(given):
        if os.path.isdir(path := absolute(name)):
            found = [os.path.join(path, shard) for shard in walk(path, (".tar", *_COMPRESSED))]
            # An archive may have been kept beside what was unpacked from it.
            found = [shard for shard in found if shard.lower().endswith(".tar")] or found
        elif not os.path.exists(path) and re.search(r"[*?[]", name):
            found = sorted(map(absolute, glob.glob(os.path.expanduser(name), recursive=True)))
        else:
            found = [path]
        if not found:
            raise FileNotFoundError(f"{path} gives no .tar files. Check the path and the working directory.")
        yield from found


def _expanded(pattern: str) -> list[str]:
    """As a shell expands {000..146} and {a,b}, but with no name twice."""
    names = [pattern]
    while any(map(_BRACES.search, names)):
        if sum(map(_name_count, names)) > MAX_SHARDS:
            raise ValueError(f"{pattern} stands for more than {MAX_SHARDS:,} names. Correct its braces.")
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

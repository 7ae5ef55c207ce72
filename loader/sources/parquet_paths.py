"""Finding Parquet files, and telling their splits apart."""

import os
import re
from collections.abc import Iterable, Sequence

from runflat.sources import paths
from runflat.sources.files import PathLike
from runflat.sources.patterns import files_of_each
from runflat.sources.splits import choose, is_split, split_in

SUFFIXES = (".parquet", ".parq", ".pq")
_NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")  # as Hugging Face names them, after their split


def find_files(files: PathLike | Iterable[PathLike], split: str | None) -> list[str]:
    """Their paths or Urls. What each folder or pattern gives must be of one split."""
    found = files_of_each(files, SUFFIXES)
    if split is not None:
        found = [[file for each in found for file in each]]
    return [file for each in found for file in _of_split(each, split)]


def folder_of(files: Iterable[str]) -> str:
    """The one that has them all. Empty for those of several buckets."""
    return paths.common(list({paths.parent(str(file)) for file in files}))


def by_split(files: Sequence[str]) -> dict[str, list[str]]:
    """A name counts before a folder, and the folder that has them all counts last."""
    folder = folder_of(files)
    splits: dict[str, list[str]] = {}
    for file in files:
        numbered = _NUMBERED.match(os.path.basename(file))
        name = numbered[1] if numbered else split_in(paths.relative(file, folder))
        name = name or (last if is_split(last := os.path.basename(folder)) else "")
        splits.setdefault(name, []).append(file)
    return splits


def _of_split(files: list[str], split: str | None) -> list[str]:
    splits = by_split(files)
    folder = folder_of(files)
    files = splits[choose(split, splits, folder)]
    folders = sorted({paths.parent(file) for file in files if _NUMBERED.match(os.path.basename(file))})
    if folders[1:]:  # Hugging Face's configurations, which are often the same images at other sizes
        raise ValueError(f"{folder} has several sets of files, in {folders[:5]}. Pass one folder, or a list of them.")
    return files

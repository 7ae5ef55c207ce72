"""Finding Parquet files of one split."""

import os
from collections.abc import Iterable

from runflat.sources import paths
from runflat.sources.file_splits import NUMBERED, by_split, folder_of
from runflat.sources.files import PathLike
from runflat.sources.patterns import files_of_each
from runflat.sources.splits import choose

SUFFIXES = (".parquet", ".parq", ".pq")


def find_files(files: PathLike | Iterable[PathLike], split: str | None) -> list[str]:
    """Their paths or Urls. What each folder or pattern gives must be of one split."""
    found = files_of_each(files, SUFFIXES)
    if split is not None:
        found = [[file for each in found for file in each]]
    return [file for each in found for file in _of_split(each, split)]


def _of_split(files: list[str], split: str | None) -> list[str]:
    splits = by_split(files)
    folder = folder_of(files)
    files = splits[choose(split, splits, folder)]
    folders = sorted({paths.parent(file) for file in files if NUMBERED.match(os.path.basename(file))})
    if folders[1:]:  # Hugging Face's configurations, which are often the same images at other sizes
        raise ValueError(f"{folder} has several sets of files, in {folders[:5]}. Pass one folder, or a list of them.")
    return files

"""Which split each tar or Parquet file is of."""

import os
import re
from collections.abc import Iterable, Sequence

from runflat.sources import paths
from runflat.sources.splits import is_split, split_in

NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}\b")  # as Hugging Face names them, after their split


def folder_of(files: Iterable[str]) -> str:
    """The one that has them all. Empty for those of several buckets."""
    return paths.common(list({paths.parent(str(file)) for file in files}))


def by_split(files: Sequence[str]) -> dict[str, list[str]]:
    """A name counts before a folder, and the folder that has them all counts last."""
    folder = folder_of(files)
    splits: dict[str, list[str]] = {}
    for file in files:
        numbered = NUMBERED.match(os.path.basename(file))
        name = numbered[1] if numbered else split_in(paths.relative(file, folder))
        name = name or (last if is_split(last := os.path.basename(folder)) else "")
        splits.setdefault(name, []).append(file)
    return splits

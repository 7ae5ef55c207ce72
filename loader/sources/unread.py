"""Which of the files that no source read are annotations."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runflat.sources import paths
from runflat.sources.files import IMAGE_SUFFIXES, stem
from runflat.sources.signatures import PLACEHOLDERS, UNSUPPORTED, expect_heads, head, names_an_image, signature_of

_TEXT = (".json", ".jsonl", ".ndjson", ".xml", ".csv", ".tsv", ".txt", ".lst", ".yaml", ".yml")
_ARRAYS = (".mat", ".npy", ".npz", ".parquet", ".xls", ".xlsx")
_SAYS_SO = re.compile(r"(?<![a-z])(?<!\bno_)(annot|label|mask|segment|ground.?truth)", re.IGNORECASE)
ABOUT_THE_DATASET = re.compile(r"readme|licen[cs]e|copying|citation", re.IGNORECASE)


class Unread(NamedTuple):
    """Files of one kind, by their paths from the dataset's folder."""

    files: list[str]
    annotations: bool
    format: str  # its name, if it is a known one that no source reads

    def __str__(self) -> str:
        more = f" and {len(self.files) - 1:,} more like it" if self.files[1:] else ""
        return self.files[0] + more + (f" ({self.format}, which is not supported)" if self.format else "")


def by_kind(root: str, files: Sequence[str], stems: set[str]) -> list[Unread]:
    """Annotations come first. `stems` are the names of the dataset's images, without folder or suffix."""
    groups = defaultdict[tuple[bool, str, str], list[str]](list)
    expect_heads(paths.join(root, file) for file in files)
    for file in files:
        signature = signature_of(paths.join(root, file), stems)
        if signature and signature.layout in ("masks", "folder"):  # it goes with the folders, which say the same
            continue
        known = signature.layout if signature in UNSUPPORTED else ""
        annotates = bool(known) or _annotates(root, file, stems, signature is not None)
        groups[annotates, known, os.path.splitext(file)[1].lower()].append(file)
    found = [Unread(group, annotates, known) for (annotates, known, _), group in groups.items()]
    return sorted(found, key=lambda each: not each.annotations)


def _annotates(root: str, file: str, stems: set[str], recognised: bool) -> bool:
    """It does if its path says so, or if it is data that has an image's name, names an image, or has a signature."""
    name = os.path.basename(file).lower()
    if ABOUT_THE_DATASET.match(name) or PLACEHOLDERS.match(name):
        return False
    if not name.endswith((*_TEXT, *_ARRAYS, *IMAGE_SUFFIXES)):
        return stem(file) in stems and bool(_SAYS_SO.search(file))
    if name.endswith(IMAGE_SUFFIXES) or _SAYS_SO.search(file):
        return bool(_SAYS_SO.search(file))
    if recognised or stem(file) in stems or stem(stem(file)) in stems or name.endswith(_ARRAYS):
        return True
    return names_an_image(head(paths.join(root, file)), stems)

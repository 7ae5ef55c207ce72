"""The files that mark each layout, and the search for them in a folder."""

import errno
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from runflat.sources import paths
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, stem
from runflat.sources.text import decode_text

_HEAD = 65_536  # bytes of a file that are looked at
_DEPTH, _FOLDERS_PER_LEVEL = 6, 24
TRIES = 32  # of many files alike
PLACEHOLDERS = re.compile(r"sample.?submission", re.IGNORECASE)  # a competition's form, with made-up labels
_COCO_KEY = r'"(images|annotations)"\s*:\s*\['
_NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"


class Mark(NamedTuple):
    layout: str
    name: str  # how the file's name ends
    content: str | None = ""  # what its start holds; None for the name of an image


# A file has the first mark that fits. So these, which no source reads, come before the layouts that they resemble.
UNSUPPORTED = (
    Mark("TFRecord", r"\.tfrecords?(-\d+-of-\d+)?"),
    Mark("Label Studio's brush masks", r"task-\d+-annotation-\d+.*\.(png|npy)"),
    Mark("Label Studio's JSON", r"\.json", r'\A\s*\[.*"(annotation_id|annotator|completed_by|from_name)"'),
    Mark("Label Studio's CSV of regions", r"\.[ct]sv", r'annotation_id.*""original_width""'),
    Mark("CreateML JSON", r"\.json", r'\A\s*\[.*"coordinates"'),
    Mark("Datumaro JSON", r"\.json", r'"dm_format_version"|"items"\s*:\s*\[\s*\{\s*"id"'),
    Mark("Ultralytics NDJSON", r"\.(ndjson|jsonl)", r'"type"\s*:\s*"dataset"'),
    Mark("PaliGemma JSONL", r"\.jsonl", r'"prefix"\s*:[^\n]*"suffix"\s*:'),
    Mark("OpenAI JSONL", r"\.jsonl", r'"messages"\s*:\s*\['),
    Mark("CVAT for video", r"\.xml", r"<track\s"),
    Mark("LabelMe 3.0 XML", r"\.xml", r"<imagesize>"),
    Mark("Open Images CSV", r"\.csv", r"\AImageID,Source,LabelName"),
    Mark("KITTI", r"\.txt", rf"\A[a-z_]\S*( {_NUMBER}){{14}}"),
)
_COCO = Mark("coco", r"\.json", r"\A\s*\{.*" + _COCO_KEY)
MARKS = (
    Mark("labelme", r"\.json", r'"shapes"\s*:\s*\[|"imageData"\s*:'),
    _COCO,
    Mark("cvat", r"\.xml", r"<annotations\b"),
    Mark("voc", r"\.xml", r"<(\w+:)?annotation\b"),
    Mark("masks", r"\.ya?ml", r"^masks_dir\s*:"),
    Mark("folder", r"labels\.json", r'"labels"\s*:\s*\[[^]]*\],\s*"path"'),  # CVAT's index of its class folders
    Mark("yolo", r"\.ya?ml", r"^names\s*:|^(train|val)\s*:(?!\s*\w+\s*:\s)"),  # not a training run's settings
    Mark("yolo", r"\.data", r"^\s*(names|train)\s*="),
    Mark("yolo", r"(\.names|_darknet\.labels)"),
    Mark("yolo", r"\.txt", rf"^[ \t]*[\d.]+([ \t,;]+{_NUMBER}){{4}}"),
    Mark("csv", r"\.[ct]sv", None),
    Mark("jsonl", r"\.(jsonl|ndjson)", None),
    Mark("list", r"\.(txt|lst)", rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[\"']?[ \t,;|]+\S"),
    Mark("parquet", r"\.parquet"),
    Mark("shards", r"\.(tar|tgz|tar\.gz)"),
)
_HAS_HEAD = re.compile(
    "|".join(f"{mark.name}$" for mark in (*UNSUPPORTED, *MARKS) if mark.content != ""), re.IGNORECASE
)


def head(file: str) -> str:
    try:
        return decode_text(paths.read(file, _HEAD), "replace").replace("\r", "\n")
    except OSError as error:
        if error.errno == errno.ENOTSUP:  # as in an encrypted zip file, where no layout could be recognised
            raise
        return ""


def expect_heads(files: Iterable[str]) -> None:
    """Before `mark_of` is asked about these."""
    paths.read_ahead((file for file in files if _HAS_HEAD.search(file)), _HEAD)


def names_an_image(text: str, stems: set[str]) -> bool:
    """With its suffix, or as the first cell of a line without it."""
    cells = (line.strip('" ').rpartition("/")[2] for line in re.findall(r"^[^,;\t\n]+", text, re.MULTILINE))
    words = re.findall(r"\.\w+", text.lower())
    return not set(words).isdisjoint(IMAGE_SUFFIXES) or not stems.isdisjoint(cells)


def mark_of(file: str, stems: set[str]) -> Mark | None:
    """`stems` are the names of the images, without folder or suffix."""
    if PLACEHOLDERS.match(os.path.basename(file)):
        return None
    text = None
    for mark in (*UNSUPPORTED, *MARKS):
        if re.search(f"{mark.name}$", os.path.basename(file), re.IGNORECASE):
            if mark.content == "":
                return mark
            text = head(file) if text is None else text
            flags = re.IGNORECASE | re.MULTILINE | re.DOTALL
            if names_an_image(text, stems) if mark.content is None else re.search(mark.content, text, flags):
                return mark
    is_json_object = text and file.lower().endswith(".json") and text.lstrip().startswith("{")
    return _COCO if is_json_object and stem(file) not in stems and _has_coco_key(file) else None


def _has_coco_key(file: str) -> bool:
    """Megabytes of licences or categories may come first."""
    return paths.holds(file, _COCO_KEY.encode())


def folders_in(folder: str) -> list[str]:
    return [paths.join(folder, name) for name in list_folder(folder, ())[1]]


def near_folders(root: str, depth: int = _DEPTH) -> Iterator[str]:
    """The root and those below it, nearest first. Of many alike, such as classes, only the first few."""
    level = [root]
    yield root
    for _ in range(depth):
        level = list(filter(None, itertools.chain(*itertools.zip_longest(*map(folders_in, level)))))
        level = level[:_FOLDERS_PER_LEVEL]
        yield from level


class Survey:
    """A quick look at the upper levels of a dataset's folder."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.files: list[str] = []  # a few of each suffix in each folder
        self.stems: set[str] = set()  # of the images
        for folder in near_folders(root):
            by_suffix = defaultdict[str, list[str]](list)
            for name in list_folder(folder, ("",))[0]:
                by_suffix[name.rpartition(".")[2].lower()].append(name)
            for suffix, names in by_suffix.items():
                self.files += [paths.join(folder, name) for name in names[:: len(names) // TRIES + 1]]
                if f".{suffix}" in IMAGE_SUFFIXES:
                    self.stems.update(map(stem, names))

    @cached_property
    def marked(self) -> dict[str, list[str]]:
        """The files that mark each layout."""
        found = defaultdict[str, list[str]](list)
        expect_heads(self.files)
        for file in self.files:
            if mark := mark_of(file, self.stems):
                found[mark.layout].append(file)
        # Rows of numbers are YOLO's only in a file that has an image's name.
        if self.stems and all(file.lower().endswith(".txt") and stem(file) not in self.stems for file in found["yolo"]):
            del found["yolo"]
        return dict(found)

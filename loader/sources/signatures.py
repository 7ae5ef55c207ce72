"""The files by which each layout is recognised, and the search for them in a folder."""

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


class Signature(NamedTuple):
    layout: str
    name: str  # how the file's name ends
    content: str | None = ""  # what its start holds; None for the name of an image


# A file has the first signature that fits. So these, which no source reads, come before the layouts that they resemble.
UNSUPPORTED = (
    Signature("TFRecord", r"\.tfrecords?(-\d+-of-\d+)?"),
    Signature("Label Studio's brush masks", r"task-\d+-annotation-\d+.*\.(png|npy)"),
    Signature("Label Studio's JSON", r"\.json", r'\A\s*\[.*"(annotation_id|annotator|completed_by|from_name)"'),
    Signature("Label Studio's CSV of regions", r"\.[ct]sv", r'annotation_id.*""original_width""'),
    Signature("CreateML JSON", r"\.json", r'\A\s*\[.*"coordinates"'),
    Signature("Datumaro JSON", r"\.json", r'"dm_format_version"|"items"\s*:\s*\[\s*\{\s*"id"'),
    Signature("Ultralytics NDJSON", r"\.(ndjson|jsonl)", r'"type"\s*:\s*"dataset"'),
    Signature("PaliGemma JSONL", r"\.jsonl", r'"prefix"\s*:[^\n]*"suffix"\s*:'),
    Signature("OpenAI JSONL", r"\.jsonl", r'"messages"\s*:\s*\['),
    Signature("CVAT for video", r"\.xml", r"<track\s"),
    Signature("LabelMe 3.0 XML", r"\.xml", r"<imagesize>"),
    Signature("Open Images CSV", r"\.csv", r"\AImageID,Source,LabelName"),
    Signature("KITTI", r"\.txt", rf"\A[a-z_]\S*( {_NUMBER}){{14}}"),
)
_COCO = Signature("coco", r"\.json", r"\A\s*\{.*" + _COCO_KEY)
SIGNATURES = (
    Signature("labelme", r"\.json", r'"shapes"\s*:\s*\[|"imageData"\s*:'),
    _COCO,
    Signature("cvat", r"\.xml", r"<annotations\b"),
    Signature("voc", r"\.xml", r"<(\w+:)?annotation\b"),
    Signature("masks", r"\.ya?ml", r"^masks_dir\s*:"),
    Signature("folder", r"labels\.json", r'"labels"\s*:\s*\[[^]]*\],\s*"path"'),  # CVAT's index of its class folders
    Signature("yolo", r"\.ya?ml", r"^names\s*:|^(train|val)\s*:(?!\s*\w+\s*:\s)"),  # not a training run's settings
    Signature("yolo", r"\.data", r"^\s*(names|train)\s*="),
    Signature("yolo", r"(\.names|_darknet\.labels)"),
    Signature("yolo", r"\.txt", rf"^[ \t]*[\d.]+([ \t,;]+{_NUMBER}){{4}}"),
    Signature("csv", r"\.[ct]sv", None),
    Signature("jsonl", r"\.(jsonl|ndjson)", None),
    Signature("list", r"\.(txt|lst)", rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})[\"']?[ \t,;|]+\S"),
    Signature("parquet", r"\.parquet"),
    Signature("shards", r"\.(tar|tgz|tar\.gz)"),
)
_HAS_HEAD = re.compile(
    "|".join(f"{signature.name}$" for signature in (*UNSUPPORTED, *SIGNATURES) if signature.content != ""),
    re.IGNORECASE,
)


def head(file: str) -> str:
    try:
        return decode_text(paths.read(file, _HEAD), "replace").replace("\r", "\n")
    except OSError as error:
        if error.errno == errno.ENOTSUP:  # as in an encrypted zip file, where no layout could be recognised
            raise
        return ""


def expect_heads(files: Iterable[str]) -> None:
    """Before `signature_of` is asked about these."""
    paths.read_ahead((file for file in files if _HAS_HEAD.search(file)), _HEAD)


def names_an_image(text: str, stems: set[str]) -> bool:
    """With its suffix, or as the first cell of a line without it."""
    cells = (line.strip('" ').rpartition("/")[2] for line in re.findall(r"^[^,;\t\n]+", text, re.MULTILINE))
    words = re.findall(r"\.\w+", text.lower())
    return not set(words).isdisjoint(IMAGE_SUFFIXES) or not stems.isdisjoint(cells)


def signature_of(file: str, stems: set[str]) -> Signature | None:
    """`stems` are the names of the images, without folder or suffix."""
    if PLACEHOLDERS.match(os.path.basename(file)):
        return None
    text = None
    for signature in (*UNSUPPORTED, *SIGNATURES):
        if re.search(f"{signature.name}$", os.path.basename(file), re.IGNORECASE):
            if signature.content == "":
                return signature
            text = head(file) if text is None else text
            flags = re.IGNORECASE | re.MULTILINE | re.DOTALL
            if names_an_image(text, stems) if signature.content is None else re.search(signature.content, text, flags):
                return signature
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
    def recognised(self) -> dict[str, list[str]]:
        """The files by which each layout is recognised."""
        found = defaultdict[str, list[str]](list)
        expect_heads(self.files)
        for file in self.files:
            if signature := signature_of(file, self.stems):
                found[signature.layout].append(file)
        # Rows of numbers are YOLO's only in a file that has an image's name.
        if self.stems and all(file.lower().endswith(".txt") and stem(file) not in self.stems for file in found["yolo"]):
            del found["yolo"]
        return dict(found)

"""The files of a VOC dataset, its splits, and which XML file goes with which image."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, progress, stem, walk
from runflat.sources.splits import choose, is_split, usual_name
from runflat.sources.text import as_path, read_lines

_SUFFIXES = (*IMAGE_SUFFIXES, ".xml")
_FIRST_FILE = re.compile(rf"(.*?)(?:{'|'.join(map(re.escape, _SUFFIXES))})(?:[\s,;].*)?", re.IGNORECASE)
_CLASS_FLAG = re.compile(r"[\s,;]+(?:-1|0|1)$")
_IMAGE_SETS = re.compile(r"(|.*/)imagesets/(?:([^/]+)/)?[^/]+", re.IGNORECASE)
_MASKS = re.compile(r"(?:^|/)segmentation(?:class|object)[^/]*/", re.IGNORECASE)


class Layout(NamedTuple):
    """Paths are from the root."""

    root: str
    xmls: list[str]
    images: list[str]
    texts: list[str]


def find_files(root: str) -> Layout:
    """In VOC's own layout, only its folders count, since others hold masks with the images' names."""
    suffixes = (*_SUFFIXES, ".txt")
    files, folders = list_folder(root, (".txt",))
    own = [name for name in folders if name.lower() in ("annotations", "jpegimages", "imagesets")]
    if not {"annotations", "jpegimages"} <= set(map(str.lower, own)):
        files, own = [], [""]
    files += [name for folder in own for name in progress(walk(root, suffixes, folder), "files")]
    layout = Layout(root, [], [], [])
    kinds = {".xml": layout.xmls, ".txt": layout.texts}
    for name in files:
        kinds.get(name[-4:].lower(), layout.images).append(name)
    if own == [""]:
        layout.images[:] = [name for name in layout.images if not _MASKS.search(name)]
    return layout


def name_of(path: str) -> str:
    """Without its folder and its suffix. This runs for every file, and os.path takes five times as long."""
    return path[path.rfind(os.sep) + 1 : path.rfind(".")]


def is_list(path: str) -> bool:
    """Whether a text file lists images: it lies in ImageSets, or in the root under a split's name."""
    name = name_of(path).lower().removesuffix("_list")
    return bool(_IMAGE_SETS.fullmatch(path)) or (os.sep not in path and (is_split(name) or name == "trainval"))


def _lists(layout: Layout) -> dict[str, list[str]]:
    """By name, from ImageSets/Main or else from nearer the root. A name has several where there are several years."""
    places = defaultdict[str, list[str]](list)
    for path in filter(is_list, layout.texts):
        places[(match[2] or "").lower() if (match := _IMAGE_SETS.fullmatch(path)) else os.curdir].append(path)
    lists = defaultdict[str, list[str]](list)
    for path in places["main"] or places[""] or places[os.curdir]:
        lists[name_of(path).removesuffix("_list")].append(paths.join(layout.root, path))
    return lists


def disjoint_splits(layout: Layout) -> list[str]:
    """From the lists, or else from the XML files' folders."""
    lists = _lists(layout)
    names = [name for name in lists if _is_split_list(name, lists)]
    kinds = set(map(usual_name, names))
    if "trainval" in kinds:
        covered = {"trainval"} if {"train", "val"} <= kinds else {"train", "val"}
        names = [name for name in names if usual_name(name) not in covered]
    if not names:
        folders = dict.fromkeys(xml.rpartition(os.sep)[0] for xml in layout.xmls)
        found = dict.fromkeys(next(filter(is_split, folder.split(os.sep)), "") for folder in folders)
        names = list(filter(None, found))
        if len(names) == 1 and "" in found:  # one folder among others, such as that of the class "train"
            return []
    return sorted(names, key=lambda name: (not usual_name(name).startswith("train"), usual_name(name) != "val"))


def _is_split_list(name: str, lists: dict[str, list[str]]) -> bool:
    """It is not empty, nor that of one class, such as cat_train, which has a flag after each image."""
    if name.rpartition("_")[2] in lists.keys() - {name}:
        return False
    lines = (line for path in lists[name] for _, line in read_lines(path))
    return any("_" not in name or not _CLASS_FLAG.search(line) for line in lines)


def _folders(path: str) -> set[str]:
    return set(path.split(os.sep)[:-1])


class FilesByName:
    """Files by their names without the suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self._by_name = defaultdict[str, list[str]](list)
        for path in files:
            self._by_name[name_of(path)].append(path)
        # Frames of videos have the same names in thousands of folders, too many to compare each with each.
        self._by_folder = defaultdict[tuple[str, str], set[str]](set)
        for name, namesakes in self._by_name.items():
            for path in namesakes if namesakes[1:] else ():
                for folder in _folders(path):
                    self._by_folder[name, folder].add(path)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def nearest(self, name: str, path: str, filename: str = "") -> list[str]:
        """Those of this name that share the most folders with the path, as train/images does with train/annots."""
        if len(namesakes := self._by_name.get(name, [])) < 2:
            return namesakes
        folders = _folders(path)
        sharing = sorted(filter(None, (self._by_folder.get((name, folder)) for folder in folders)), key=len)
        if sharing and (in_all := sharing[0].intersection(*sharing[1:])):
            namesakes = sorted(in_all)

        def nearness(other: str) -> tuple[int, bool, bool]:
            others = _folders(other)
            return len(folders & others), folders == others, os.path.basename(other) == os.path.basename(filename)

        best = max(map(nearness, namesakes))
        return [other for other in namesakes if nearness(other) == best]


def listed_background(layout: Layout) -> list[str]:
    """CVAT, whose exports have a labelmap.txt, lists an image that has no objects but writes no XML file for it."""
    if "labelmap.txt" not in map(str.lower, layout.texts):
        return []
    annotated, lists = set(map(name_of, layout.xmls)), _lists(layout)
    names: set[str] = set()
    for path in (path for split in disjoint_splits(layout) for path in lists.get(split, ())):
        listed = {as_path(line.strip('"')).rpartition("/")[2] for _, line in read_lines(path)}
        if listed & annotated:  # or else nobody has annotated this split
            names |= listed - annotated
    return [image for image in layout.images if name_of(image) in names]


def in_split(draft: Draft, layout: Layout, split: str | None) -> list[str]:
    """The XML files of a split. A line of its list that names none becomes a failed sample."""
    if split == "all":
        return layout.xmls
    found, by_name = disjoint_splits(layout), FilesByName(layout.xmls)
    if split is None and found[1:]:
        raise ValueError(f'{layout.root} has the splits {found}. Choose one with split=, or merge them with "all".')
    chosen = layout.xmls if split is None else _members(draft, layout, by_name, split)
    if found:
        listed = set() if split is None else set(chosen)
        for other in found if len(listed) < len(layout.xmls) else ():
            if other != split:
                listed.update(_members(Draft(draft.origin, draft.root), layout, by_name, other, strict=False))
        if omitted := [xml for xml in layout.xmls if xml not in listed]:
            draft.problems.append(
                f"{len(omitted)} XML files, such as {paths.join(layout.root, omitted[0])}, are in none of the splits "
                f"{found}. " + ("They are loaded too." if split is None else 'Only split="all" loads them.')
            )
    return chosen


def _members(draft: Draft, layout: Layout, by_name: FilesByName, split: str, strict: bool = True) -> list[str]:
    lists, folders = _lists(layout), (paths.join(layout.root, "ImageSets", "Main"), layout.root, os.getcwd())
    places = (paths.reach(paths.join(folder, split + end)) for folder in folders for end in (".txt", ""))
    files = lists.get(split) or list(filter(paths.is_file, places))[:1]
    if not files:
        if inside := [xml for xml in layout.xmls if split in xml.split(os.sep)[:-1]]:
            return inside
        name = choose(split, dict.fromkeys([*disjoint_splits(layout), *filter(is_split, lists)]), layout.root)
        return _members(draft, layout, by_name, name)
    draft.files += [path for path in files if not is_list(paths.relative(path, layout.root))]
    chosen = [xml for path in files for xml in _listed(draft, path, by_name)]
    if strict and not chosen:
        raise ValueError(
            f"{files[0]} names none of the XML files under {layout.root}. List names such as {stem(layout.xmls[0])}."
        )
    return chosen


def _listed(draft: Draft, path: str, by_name: FilesByName) -> list[str]:
    year = match[1] if (match := _IMAGE_SETS.fullmatch(paths.relative(path, draft.root))) else ""
    chosen: list[str] = []
    for line_number, line in read_lines(path):
        line = as_path(line.strip('",; \t'))
        file = _FIRST_FILE.fullmatch(line) if "." in line else None
        name = file[1] if file else line if line.rpartition("/")[2] in by_name else _CLASS_FLAG.sub("", line)
        matches = by_name.nearest(name.rpartition("/")[2], year + name)
        if len(matches) == 1:
            chosen += matches
        elif not matches and (line.startswith("#") or not (chosen or file or re.search(r"^\S*\d\S*$", name))):
            draft.counts["title_lines"] += 1
        else:
            cause = f"{'several XML files are' if matches else 'no XML file is'} named {name!r}"
            draft.fail(draft.add(f"{path}:{line_number}"), f"{path}:{line_number}", cause)
    return chosen

"""Pascal VOC: one XML file for each image."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes, found_classes
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_folder, list_folder, progress, stem, walk
from runflat.sources.text import as_path, read_lines
from runflat.sources.voc_file import VocFile, read_voc_file, voc_objects

_SUFFIXES = (*IMAGE_SUFFIXES, ".xml")
_FIRST_FILE = re.compile(rf"(.*?)(?:{'|'.join(map(re.escape, _SUFFIXES))})(?:[\s,;].*)?", re.IGNORECASE)
_CLASS_FLAG = re.compile(r"[\s,;]+(?:-1|0|1)$")


class VOC(FileSource):
    """A Pascal VOC dataset. Samples have `image` and `path` (the file's path), `boxes`, `labels` and `difficult`.

    Args:
        root: A folder that holds images and XML files of the same names, at any depth.
        split: The name of a list in ImageSets/Main, another list file, or a folder. By default all XML files are used.
        classes: The names to keep, in label order. By default those of all XML files are sorted, so that splits agree.
    """

    def __init__(self, root: PathLike, split: PathLike | None = None, classes: Sequence[str] | None = None) -> None:
        classes = checked_classes(classes)
        root = existing_folder(root)
        draft = Draft(root, root)
        xmls, images = _find_files(root)
        chosen = xmls if split is None else _in_split(draft, os.fspath(split), xmls)
        needed = xmls if classes is None else chosen
        files = {xml: read_voc_file(os.path.join(root, xml)) for xml in progress(needed, "files")}
        if classes is None:
            classes = found_classes(draft, (found.name for file in files.values() for found in file.objects))

        by_name = _FilesByStem(images)
        # Files get renamed, and then <filename> is stale. It counts only where no names match at all.
        by_tag = not any(stem(xml) in by_name for xml in xmls)
        unnamed = [VocFile("")] * len(draft.images)  # for the split's lines that name no file
        for xml in chosen:
            file, path = files[xml], files[xml].path
            matches = by_name.nearest(stem(file.filename if by_tag else xml), xml, file.filename)
            sample = draft.add(matches[0] if matches else path)
            if file.error:
                draft.fail(sample, path, file.error)
            elif not matches:
                draft.fail(sample, path, f"no image under {root} has its name", "Add the image, or remove this file.")
            elif matches[1:]:
                draft.fail(sample, path, f"it may be of {matches[0]} or {matches[1]}", "Rename one of them.")
        if split is None:
            draft.counts["unannotated"] = len(set(images) - set(draft.images))

        objects = voc_objects(draft, unnamed + [files[xml] for xml in chosen], classes)
        objects.refuse_relative(root)
        super().__init__(draft, classes, objects=objects)


def _find_files(root: str) -> tuple[list[str], list[str]]:
    """The XML files and the images. In VOC's own layout, other folders hold masks with the images' names."""
    below = ["Annotations", "JPEGImages"]
    if not set(below) <= set(list_folder(root)[1]):
        below = [""]
    files = [name for folder in below for name in progress(walk(root, _SUFFIXES, folder), "files")]
    xmls = [name for name in files if name.lower().endswith(".xml")]
    images = [name for name in files if not name.lower().endswith(".xml")]
    if not xmls or not images:
        raise FileNotFoundError(
            f"{root} has no {'images' if xmls else 'XML files'}. Pass the folder that holds both, at any depth."
        )
    return xmls, images


def _folders(path: str) -> set[str]:
    return set(path.split(os.sep)[:-1])


class _FilesByStem:
    """Files by their names without the suffix."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._by_name = defaultdict[str, list[str]](list)
        for path in paths:
            self._by_name[stem(path)].append(path)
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


def _in_split(draft: Draft, split: str, xmls: list[str]) -> list[str]:
    """The XML files of a split. A line that names none becomes a failed sample."""
    main = os.path.join(draft.root, "ImageSets", "Main")
    places = [os.path.join(folder, split + end) for folder in (main, draft.root, os.getcwd()) for end in (".txt", "")]
    path = next(filter(os.path.isfile, places), None)
    if path is None:
        if inside := [xml for xml in xmls if split in xml.split(os.sep)[:-1]]:
            return inside
        lists = [stem(name) for name in list_folder(main, (".txt",))[0]] if os.path.isdir(main) else []
        raise FileNotFoundError(f"{draft.root} has no list or folder for the split {split!r}. Its lists: {lists[:20]}.")

    by_name = _FilesByStem(xmls)
    chosen: list[str] = []
    for line_number, line in read_lines(path):
        line = as_path(line.strip('",; \t'))
        names = [file[1]] if (file := _FIRST_FILE.fullmatch(line)) else [line, _CLASS_FLAG.sub("", line)]
        name = next((name for name in names if os.path.basename(name) in by_name), names[0])
        matches = by_name.nearest(os.path.basename(name), name)
        if len(matches) == 1:
            chosen += matches
        elif not matches and (line.startswith("#") or not (chosen or file or re.search(r"^\S*\d\S*$", names[-1]))):
            draft.counts["title_lines"] += 1
        else:
            cause = f"{'several XML files are' if matches else 'no XML file is'} named {name!r}"
            draft.fail(draft.add(f"{path}:{line_number}"), f"{path}:{line_number}", cause)
    if not chosen:
        raise ValueError(f"{path} names none of the XML files under {draft.root}. List names such as {stem(xmls[0])}.")
    return chosen

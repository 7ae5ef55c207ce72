"""Which text file has the labels of each image of a YOLO dataset."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, walk
from runflat.sources.yolo_layout import has_rows
from runflat.sources.yolo_names import is_names_file

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_LABEL_FOLDERS = ("labels", "label", "labeltxt", "annotations")


def label_files(draft: Draft, folder_name: str | None) -> list[str | None]:
    """For each image, its label file. Those that fit no image are reported."""
    finder = _Finder((folder_name.lower(),) if folder_name else _LABEL_FOLDERS)
    found = finder.match(draft.images)
    files = list(map(found.get, draft.images))
    known = {*found.values(), *draft.files}
    spare = [path for path in finder.seen() if path not in known and not _is_other_text(path)]
    unlabelled = {sample: _key(draft.images[sample]) for sample, file in enumerate(files) if file is None}
    strays: dict[str, str] = {}
    if spare or unlabelled:
        # Splits share folders, and have images of the same names, so the other images' files are set aside first.
        keys = {*unlabelled.values(), *map(_key, spare)}
        everything = walk(draft.root, (*IMAGE_SUFFIXES, ".txt"))
        namesakes = [paths.join(draft.root, path) for path in everything if _key(path) in keys]
        beside = [path for folder in finder.image_folders for path in finder.images_in(folder) if _key(path) in keys]
        known.update(finder.match(beside + [path for path in namesakes if not _is_text(path)]).values())
        predictions = paths.join(draft.root, "runs", "")
        texts = (path for path in namesakes if _is_text(path) and not path.startswith(predictions))
        strays = {_key(path): path for path in texts if path not in known and has_rows(path)}

    advice = "Move it, name its folder with labels=, or give the image an empty label file."
    if not found:
        stray = next((f"If {strays[key]} is one: {advice}" for key in unlabelled.values() if key in strays), "")
        raise FileNotFoundError(
            f"{draft.origin} has no label files for images such as {draft.images[0]}. Each needs a .txt file of its "
            "name, beside it or where 'labels' replaces 'images' in its path. "
            + (stray or "Without labels, use ImageFolder.")
        )
    for sample, key in unlabelled.items():
        if key in strays:
            draft.fail(sample, strays[key], f"it is named after {draft.images[sample]}, but lies elsewhere", advice)
    orphans = [path for path in spare if path not in known]
    draft.problems += [f"{path} has no image of its name, and is left out." for path in orphans]
    draft.files += [*found.values(), *orphans]
    return files


def _key(path: str) -> str:
    return path[path.rfind(os.sep) + 1 : path.rfind(".")].lower()


def _is_text(path: str) -> bool:
    return path.lower().endswith(".txt")


def _is_other_text(path: str) -> bool:
    return is_names_file(path) or _key(path).startswith(("readme", "license"))


class _Finder:
    def __init__(self, label_folders: tuple[str, ...]) -> None:
        self._names = label_folders
        self._listings: dict[str, tuple[list[str], list[str]]] = {}
        self._used: dict[str, str] = {}  # each folder of labels, and that of its images
        self._twins: dict[str, list[str]] = {}
        self.image_folders: list[str] = []

    def match(self, images: Iterable[str]) -> dict[str, str]:
        """The label files of those images that have one."""
        by_folder = defaultdict[str, list[str]](list)
        for image in images:
            by_folder[image[: image.rfind(os.sep)]].append(image)
        self.image_folders = list(by_folder)
        found: dict[str, str] = {}
        for folder, inside in by_folder.items():
            left = inside
            for place, sure in self._places(folder):
                # A labels folder that is merely near may belong to other images, so it only counts where no other does.
                if left and (sure or len(left) == len(inside)):
                    matches = self._match_in(place, folder, left)
                    if matches or (sure and place != folder):
                        self._used[place] = folder
                    found |= matches
                    left = [image for image in left if image not in matches]
        return found

    def _match_in(self, place: str, folder: str, images: list[str]) -> dict[str, str]:
        prefix, start = paths.join(place, ""), len(folder) + 1
        texts = {name[:-4]: prefix + name for name in self._list(place)[0] if _is_text(name)}
        found = {image: texts[name] for image in images if (name := image[start : image.rfind(".")]) in texts}
        if texts and len(found) < len(images):  # such as IMG.txt or img.jpg.txt, for img.jpg
            taken = {name.rpartition(".")[0] for name in self._list(folder)[0] if not _is_text(name)}
            others = {name.lower(): path for name, path in texts.items() if name not in taken}
            for image in images:
                if image not in found and (path := others.get(_key(image)) or others.get(image[start:].lower())):
                    found[image] = path
        return found

    def _places(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The folders that may have the labels, and whether each can only be for these images."""
        parts = folder.split(os.sep)
        for last in [n for n, part in enumerate(parts) if part.lower() in _IMAGE_FOLDERS][::-1]:
            twins = [paths.join(twin, *parts[last + 1 :]) for twin in self._label_folders(os.sep.join(parts[:last]))]
            yield from ((twin, True) for twin in twins if paths.is_folder(twin))
        yield folder, True
        yield from ((inner, True) for inner in self._label_folders(folder))
        for sibling in self._label_folders(paths.parent(folder)):
            yield paths.join(sibling, parts[-1]), False
            yield sibling, False

    def _label_folders(self, parent: str) -> list[str]:
        if parent not in self._twins:
            folders = self._list(parent)[1]
            names = [name for wanted in self._names for name in folders if name.lower() == wanted]
            self._twins[parent] = [paths.reach(paths.join(parent, name)) for name in names]
        return self._twins[parent]

    def _list(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._listings:
            readable = paths.can_list(folder)
            self._listings[folder] = list_folder(folder, (*IMAGE_SUFFIXES, ".txt")) if readable else ([], [])
        return self._listings[folder]

    def images_in(self, folder: str) -> list[str]:
        return [folder + os.sep + name for name in self._list(folder)[0] if not _is_text(name)]

    def seen(self) -> Iterator[str]:
        """The text files in the folders of labels, and in those below them that have no folder of images."""
        for place, folder in self._used.items():
            (names, inner), prefix = self._list(place), paths.join(place, "")
            yield from (prefix + name for name in names if _is_text(name))
            for name in inner:
                if prefix + name not in self._used and not paths.is_folder(paths.join(folder, name)):
                    yield from (prefix + path for path in walk(place, (".txt",), name))

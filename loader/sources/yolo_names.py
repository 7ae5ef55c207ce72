"""The names of a YOLO dataset's classes: those of the whole, and those that each folder's numbers stand for."""

import os
from collections.abc import Collection, Iterator
from typing import Any

from runflat.nesting import parse_json
from runflat.sources import paths
from runflat.sources.classes import MAX_UNNAMED_CLASSES, class_number, distinct
from runflat.sources.draft import Draft
from runflat.sources.files import list_folder, walk
from runflat.sources.name_lists import read_names
from runflat.sources.text import read_text, shown, whole_number
from runflat.sources.yolo_layout import Layout, locate

_FILES = ("notes.json", "classes.txt", "_classes.txt", "labels.txt")
_SUFFIXES = (".names", ".labels")


def is_names_file(path: str) -> bool:
    return (name := os.path.basename(path).lower()) in _FILES or name.endswith(_SUFFIXES)


class Names:
    """A folder's labels go by the nearest names file in it or above it, or else by the dataset's names."""

    def __init__(self, draft: Draft, layout: Layout, folders: Collection[str], classes: list[str] | None) -> None:
        self._draft = draft
        self._known = set(draft.files)  # such as labels.txt, where there is a labels.jpg
        self._in_folder: dict[str, list[str]] = {}
        self.declared = self._from_settings(layout)
        if self.declared:  # which settles between the root's own files, too
            self._in_folder[draft.root] = self.declared
            draft.files += self._files_in(draft.root)
        own = {folder: next(filter(None, map(self._names_in, self._above(folder))), []) for folder in folders}

        lists = [self.declared or self._names_in(draft.root)]
        if not self.declared and not (lists[0] and all(names == lists[0] for names in own.values())):
            # Those of the other splits count too, so that all splits number their classes alike.
            files = sorted(walk(draft.root, (*_FILES, *_SUFFIXES)), key=lambda path: "train" not in path.lower())
            lists += [self._names_in(os.path.dirname(paths.join(draft.root, path))) for path in files]
            lists += own.values()
        self.all = list(dict.fromkeys(name for names in lists for name in names))
        if not all(own.values()) and any(names != self.all[: len(names)] for names in lists):
            raise ValueError(
                f"{next(folder for folder in own if not own[folder])} has no names file, and those of the other "
                "folders differ. Copy the right one into it."
            )
        self.all = _counted(draft.origin, layout, self.all or classes or [])
        self.by_folder = {folder: names or self.all for folder, names in own.items()}

    def _above(self, folder: str) -> Iterator[str]:
        """Outside the root, this goes no further than from labels/train to their dataset."""
        root, start = self._draft.root, folder
        top = paths.common([root, folder])
        while folder != top and (top == root or start.count(os.sep) - folder.count(os.sep) < 3):
            yield folder
            folder = os.path.dirname(folder)
        yield from (paths.join(root, "labels"), root)
        if folder == top and start.count(os.sep) - top.count(os.sep) < 3:
            yield top

    def _files_in(self, folder: str) -> list[str]:
        names = list_folder(folder, (*_FILES, *_SUFFIXES))[0] if paths.is_folder(folder) else []
        files = (paths.reach(paths.join(folder, name)) for name in names if is_names_file(name))
        return [path for path in files if path not in self._known]

    def _names_in(self, folder: str) -> list[str]:
        if folder not in self._in_folder:
            found = {path: names for path in self._files_in(folder) if (names := _read_file(path))}
            if len({tuple(names.values()) for names in found.values()}) > 1:
                raise ValueError(
                    f"{' and '.join(found)} name the classes differently. Remove the wrong one, or give the right "
                    "one as names: in a dataset YAML."
                )
            self._draft.files += found
            # Only some files give the numbers, which may have gaps.
            names = max(found.values(), key=max, default={})
            self._in_folder[folder] = distinct((n, names.get(n, n)) for n in range(max(names, default=-1) + 1))
        return self._in_folder[folder]

    def _from_settings(self, layout: Layout) -> list[str]:
        if not (names := layout.settings.get("names")):
            return []
        if isinstance(names, str):
            if not paths.is_file(path := locate(layout, names)):
                raise FileNotFoundError(f"{layout.file}: names must be a list or a file, and there is no {path}.")
            self._draft.files.append(path)
            self._known.add(path)
            names = _read_file(path)
        return in_order(names, layout.file)


def in_order(names: Any, file: str) -> list[str]:
    """From the `names` of a dataset YAML."""
    try:
        numbered = dict(enumerate(names)) if isinstance(names, list) else {whole_number(k): names[k] for k in names}
        return distinct((number, numbered[number].strip()) for number in range(len(numbered)))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError(f"{file}: names must be a list, or numbered from 0 with no gaps: {shown(names)}.") from None


def _counted(origin: str, layout: Layout, names: list[str]) -> list[str]:
    """The names, checked against the number of classes that the settings give. Without names, the numbers serve."""
    key = "nc" if "nc" in layout.settings else "classes"
    if not (written := layout.settings.get(key)) or (key == "classes" and not isinstance(written, str)):
        return names
    try:
        count = class_number(written, MAX_UNNAMED_CLASSES + 1)
    except ValueError:
        raise ValueError(f"{origin}: {key} must be a number up to {MAX_UNNAMED_CLASSES:,}: {shown(written)}.") from None
    if names and len(names) != count:
        raise ValueError(f"{origin}: {key} is {count}, but there are {len(names)} names: {shown(names)}. Correct one.")
    return names or [str(number) for number in range(count)]


def _read_file(path: str) -> dict[int, str]:
    """A list of names, or Label Studio's notes.json."""
    if path.lower().endswith(".json"):
        try:
            notes = parse_json(read_text(path))
            categories = notes.get("categories", []) if isinstance(notes, dict) else []
            return dict(sorted((class_number(one["id"], MAX_UNNAMED_CLASSES), str(one["name"])) for one in categories))
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} must list categories, each with an id and a name: {error}. Correct it.") from None
    return read_names(path)

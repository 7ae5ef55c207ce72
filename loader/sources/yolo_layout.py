"""A YOLO dataset's settings, its splits, and the images of each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.files import (
    IMAGE_SUFFIXES,
    absolute,
    existing_file,
    find_images,
    has_images,
    list_folder,
    stem,
    walk,
)
from runflat.sources.splits import choose, identity, in_usual_order, is_split, usual_name
from runflat.sources.text import as_path, read_lines, read_text, shown

Settings = dict[str, Any]
_OTHER_KEYS = ("path", "names", "nc", "classes", "kpt_shape", "flip_idx", "download", "labels", "backup", "results")
_ROW = re.compile(r"^[ \t]*[\d.]+([ \t,;]+[-\d.eE]+){4}", re.MULTILINE)
_CVAT_FOLDER = re.compile(r"obj_(.+)_data", re.IGNORECASE)


class Layout(NamedTuple):
    root: str
    settings: Settings  # empty for a folder that has no YAML or Darknet .data file
    file: str = ""  # that the settings are from


def read_settings(path: str) -> Layout:
    """From a dataset YAML or a .data file, or from a folder that may have one."""
    if not paths.is_folder(path):
        if not (settings := _read_file(existing_file(path))):
            raise ValueError(f"{path} is not a dataset YAML, with train or val, and names. Pass one, or a folder.")
        return Layout(paths.folder_of(path), settings, path)
    names = list_folder(path, (".yaml", ".yml", ".data"))[0]
    for suffixes in ((".yaml", ".yml"), ".data"):
        files = [paths.join(path, name) for name in names if name.lower().endswith(suffixes)]
        found = [Layout(path, settings, file) for file in files if (settings := _read_file(file))]
        if found[1:]:
            several = [os.path.basename(layout.file) for layout in found]
            raise ValueError(f"{path} has several dataset files: {several}. Pass one of them.")
        if found:
            return found[0]
    return Layout(path, {})


def _read_file(path: str) -> Settings:
    """Empty unless the file describes a dataset."""
    content = _read_darknet(path) if _is_darknet(path) else _read_yaml(path)
    if not isinstance(content, dict):
        return {}
    settings = {key.lower() if key.lower() in _OTHER_KEYS else key: value for key, value in content.items()}
    marks = ("names", "classes") if _is_darknet(path) else ("names",)
    return settings if any(key in marks or is_split(key) for key in settings) else {}


def _is_darknet(path: str) -> bool:
    return path.lower().endswith(".data")


def _read_darknet(path: str) -> Settings:
    try:
        pairs = [re.split(r"\s*[=:]\s*", line, maxsplit=1) for _, line in read_lines(path) if line[0] not in "#;"]
    except ValueError:
        if os.path.basename(path).lower() == "obj.data":
            raise
        return {}  # other programs give this suffix to files that are not text
    return {pair[0]: pair[1].strip("\"'") for pair in pairs if pair[1:]}


def _read_yaml(path: str) -> Any:
    import yaml

    from runflat.sources.yaml_limits import check_yaml

    try:
        check_yaml(text := read_text(path))
        # This loader builds only text, lists and dicts. Others would make a class named "no" or "01" something else.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None


def splits(path: str) -> list[str]:
    """The splits that are on disk. Several names for the same images count once."""
    return _on_disk(_places(read_settings(absolute(path)), None))


def missing_splits(path: str) -> list[str]:
    """Those that its settings name, and the disk lacks. Templates name a test split whether there is one or not."""
    places = _places(read_settings(absolute(path)), None)
    return [name for name in places if usual_name(name) != "test" and not all(map(paths.exists, places[name]))]


def _on_disk(places: dict[str, list[str]]) -> list[str]:
    first: dict[frozenset[str], str] = {}
    for name, parts in places.items():
        if all(map(paths.exists, parts)) and any(map(_has_content, parts)):
            first.setdefault(frozenset(parts), name)
    return in_usual_order(first.values())


def _has_content(place: str) -> bool:
    return has_images(place) if paths.is_folder(place) else any(read_lines(place))


def _places(layout: Layout, split: str | None) -> dict[str, list[str]]:
    """The folders and lists of each split that the settings name, or else of each that the root has."""
    named = {}
    for key, entry in layout.settings.items():
        if key not in _OTHER_KEYS and isinstance(entry, (str, list)) and entry not in ("", "null", "~", []):
            places = [locate(layout, str(part)) for part in ([entry] if isinstance(entry, str) else entry)]
            if is_split(key) or key == split or all(map(_holds_images, places)):  # CVAT's subsets have any name
                named[key] = places
    found = named or {name: [place] for name, place in _found_places(layout.root, split).items()}
    return found or _deeper_places(layout.root)


def _holds_images(place: str) -> bool:
    is_list = place.lower().endswith(".txt")
    return paths.is_file(place) if is_list else "images" in place.lower().split(os.sep)[-2:] and paths.is_folder(place)


def _found_places(root: str, split: str | None) -> dict[str, str]:
    """Of images/X, X/images, X, X.txt and obj_X_data, the first that is there."""

    def inside(folder: str) -> dict[str, str]:
        return {name: paths.join(folder, name) for name in list_folder(folder, ())[1]}

    def images_in(folder: str) -> str:
        return next((path for name, path in inside(folder).items() if name.lower() == "images"), folder)

    def wanted(name: str) -> bool:
        return is_split(name) or name == split

    folders = inside(root)
    cvat = {match[1]: path for name, path in folders.items() if (match := _CVAT_FOLDER.fullmatch(name))}
    kinds = (
        {name: path for name, path in inside(images).items() if wanted(name)}
        if (images := images_in(root)) != root
        else {},
        {name: images_in(path) for name, path in folders.items() if wanted(name)},
        _lists_in(root),
        {name: path for name in (split, *cvat) if name and paths.is_file(path := paths.join(root, f"{name}.txt"))},
        cvat,
    )
    found: dict[str, str] = {}
    for kind in kinds:
        taken = set(map(identity, found))
        found |= {name: place for name, place in kind.items() if identity(name) not in taken}
    return found


def _lists_in(root: str) -> dict[str, str]:
    """The text files that have a split in their name, as autosplit_val.txt does, and are no label files."""
    names = list_folder(root, (*IMAGE_SUFFIXES, ".txt"))[0]
    images = {name.rpartition(".")[0] for name in names if not name.lower().endswith(".txt")}
    words = {}
    for name in (name for name in names if name.rpartition(".")[0] not in images):
        path, word = paths.join(root, name), next(filter(is_split, [stem(name), *stem(name).split("_")]), "")
        if word and paths.is_file(path) and paths.size(path) and not has_rows(path):
            words[path] = word
    counts = Counter(words.values())
    return {word if counts[word] == 1 else stem(path): path for path, word in words.items()}


def has_rows(path: str) -> bool:
    try:
        return bool(_ROW.search(read_text(path)))
    except (OSError, ValueError):
        return False


def _deeper_places(root: str) -> dict[str, list[str]]:
    """Folders such as data/images/train, where there are several splits."""
    places = defaultdict[str, set[str]](set)
    for folder in {image.rpartition(os.sep)[0] for image in walk(root)}:
        parts = folder.split(os.sep)
        if name := next(filter(is_split, parts), None):
            places[name].add(paths.join(root, *parts[: parts.index(name) + 1]))
    return {name: sorted(places[name]) for name in sorted(places)} if len(places) > 1 else {}


def locate(layout: Layout, entry: str) -> str:
    """Where a path in the settings leads."""
    guesses = list(_guesses(layout, os.path.expanduser(as_path(entry))))
    return next(filter(paths.exists, guesses), guesses[0])


def _guesses(layout: Layout, path: str) -> Iterator[str]:
    """Paths are often written from another root, such as "../train", "data/train.txt" or one on another machine.

    So their first folders are dropped one by one, but never the one that says which split this is.
    """
    parts = path.split("/")
    marked = (n for n, part in enumerate(parts) if any(map(is_split, part.split("_"))))
    # A bare "images" could be the end of every split's path.
    last = len(parts) - 1 - (parts[-1].lower() == "images" and not paths.is_absolute(path))
    base = os.path.expanduser(as_path(str(layout.settings.get("path", ""))))
    guesses = [paths.join(base, path), path, path.removeprefix("../")]
    guesses += ["/".join(parts[start:]) for start in range(max(1, len(parts) - 32), max(marked, default=last) + 1)]
    if _is_darknet(layout.file):  # which is run from the folder above cfg and data
        guesses.append(paths.join("..", path))
    return (paths.normalised(paths.join(layout.root, each)) for each in guesses)


def add_images(draft: Draft, layout: Layout, split: str | None) -> None:
    """Add the images of one split. It need not be named where only one is there."""
    places = _places(layout, split)
    draft.files += filter(None, [layout.file])
    lists = list(_lists_in(layout.root).values())
    draft.files += dict.fromkeys(filter(paths.is_file, lists + [part for name in places for part in places[name]]))
    if split is None and not places:
        inner = [name for name in list_folder(draft.root, ())[1] if name.lower() == "images"]
        chosen = [paths.join(draft.root, *inner[:1])]
    else:
        chosen = places[_chosen_split(draft, places, split)]
    for place in chosen:
        if paths.is_folder(place):
            prefix = paths.join(place, "")
            draft.images += [prefix + image for image in find_images(place)]
        else:
            draft.images += _listed_images(draft, layout, place)
    if not draft.images:
        raise ValueError(
            f"{draft.origin} lists no images. {' '.join(draft.problems[:1]) or 'Name a folder or a list.'}"
        )
    draft.look_for_images("Its lists must give paths from their own folder, or from the dataset's.")


def _chosen_split(draft: Draft, places: dict[str, list[str]], split: str | None) -> str:
    absent = {name: place for name in places for place in places[name] if not paths.exists(place)}
    if split is None:
        name = choose(None, _on_disk(places) or list(places)[:1], draft.origin)
        if absent and name not in absent:
            draft.problems.append(f"Of the splits in {draft.origin}, only {name!r} is on disk, so that one is loaded.")
    else:
        name = choose(split, places, draft.origin)
    if name in absent:
        if refusal := paths.refusal(absent[name]):
            raise FileNotFoundError(f"The split {name!r} of {draft.origin} is not read. {refusal}")
        present = [other for other in places if other not in absent]
        raise FileNotFoundError(f"{draft.origin} has no split {name!r} at {absent[name]}. Those on disk: {present}.")
    return name


def _listed_images(draft: Draft, layout: Layout, path: str) -> Iterator[str]:
    folders: dict[str, str] = {}  # where each that the list names really is
    for line_number, line in read_lines(path):
        image = as_path(line.strip('",; \t'))
        written, _, name = image.rpartition("/")
        if not name.lower().endswith(IMAGE_SUFFIXES):
            draft.problems.append(f"{path}:{line_number}: {shown(line)} names no image, and is left out.")
        elif written in folders:
            yield folders[written] + name
        else:
            plain = paths.normalised(paths.join(os.path.dirname(path), image))
            if found := next(filter(paths.is_file, (plain, *_guesses(layout, image))), None):
                folders[written] = found.removesuffix(name)
            yield found or plain

"""Where a YOLO dataset keeps its images, its label files and the names of its classes."""

import os
from collections.abc import Iterator
from typing import Any

from runflat.sources.classes import distinct
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, existing_file, find_images, list_folder, without_suffix
from runflat.sources.text import as_path, read_lines, read_text, shown, whole_number

Settings = dict[str, Any]  # of a dataset YAML
_SPLITS = ("train", "val", "valid", "test")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names")


def read_settings(path: str) -> tuple[str, Settings]:
    """The dataset's folder and its YAML's content, which is empty for a folder that has none."""
    if not os.path.isdir(path):
        if not _describes_dataset(settings := _read_yaml(existing_file(path))):
            raise ValueError(f"{path} is not a dataset YAML, with train or val, and names. Pass one, or a folder.")
        return os.path.dirname(path), settings
    found = {name: _read_yaml(os.path.join(path, name)) for name in list_folder(path, (".yaml", ".yml"))[0]}
    names = [name for name in found if _describes_dataset(found[name])]
    if names[1:]:
        raise ValueError(f"{path} has several dataset files: {names}. Pass one of them.")
    return path, found[names[0]] if names else {}


def _describes_dataset(settings: object) -> bool:
    return isinstance(settings, dict) and any(
        isinstance(settings.get(key), (str, list, dict)) for key in (*_SPLITS, "names")
    )


def _read_yaml(path: str) -> Any:
    import yaml

    from runflat.sources.yaml_limits import check_yaml

    try:
        check_yaml(text := read_text(path))
        # This loader builds only text, lists and dicts. Others would make a class named "no" or "01" something else.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None


def splits_on_disk(path: str) -> list[str]:
    """Those that have images of their own. Several names for the same images count once."""
    splits = _splits(*read_settings(path), None)
    return list({tuple(places): name for name, places in splits.items() if all(map(os.path.exists, places))}.values())


def _splits(root: str, settings: Settings, split: str | None) -> dict[str, list[str]]:
    """The folders and lists of each split that the YAML names; or without one, of each that has a folder."""
    names = [name for name in (*_SPLITS, split) if name]
    if listed := [name for name in names if settings.get(name) not in (None, "", "null")]:
        return {name: _locate(root, settings, settings[name]) for name in listed}
    return {name: [folder] for name in names if (folder := _split_folder(root, name))}


def add_images(draft: Draft, settings: Settings, split: str | None) -> None:
    """Add the images of one split. It need not be named where only one is there."""
    splits = _splits(draft.root, settings, split)
    present = [name for name, places in splits.items() if all(map(os.path.exists, places))]
    if split is None and len({tuple(splits[name]) for name in present}) > 1:
        raise ValueError(f"{draft.origin} has the splits {present}. Choose one with split=.")
    if split is None and not splits:
        inner = os.path.join(draft.root, "images")
        places = [inner if os.path.isdir(inner) else draft.root]
    elif (name := split or next(iter(present or splits))) in present:
        places = splits[name]
        if split is None and len(present) < len(splits):
            draft.problems.append(f"Of the splits in {draft.origin}, only {name!r} is on disk, so that one is loaded.")
    else:
        where = f" at {next(place for place in splits[name] if not os.path.exists(place))}" if name in splits else ""
        raise FileNotFoundError(f"{draft.origin} has no split {name!r}{where}. Those on disk: {present}.")
    for place in places:
        if os.path.isdir(place):
            draft.images += [os.path.join(place, image) for image in find_images(place)]
        else:
            draft.images += _listed_images(draft, place)
    if not draft.images:
        raise ValueError(
            f"{draft.origin} lists no images. {' '.join(draft.problems[:1]) or 'Name a folder or a list.'}"
        )
    draft.look_for_images("Its lists must give paths from their own folder.")


def _split_folder(root: str, name: str) -> str | None:
    folders = (os.path.join(root, *parts) for parts in (("images", name), (name, "images"), (name,)))
    return next(filter(os.path.isdir, folders), None)


def _locate(root: str, settings: Settings, entry: object) -> list[str]:
    """`path` is often that of another machine, and Roboflow writes "../train" for a folder beside the YAML."""
    if isinstance(entry, list):
        return [place for part in entry for place in _locate(root, settings, part)]
    base, entry = os.path.expanduser(as_path(str(settings.get("path", "")))), os.path.expanduser(as_path(str(entry)))
    guesses = ((base, entry), (entry,), (entry.removeprefix("../"),))
    places = [os.path.normpath(os.path.join(root, *parts)) for parts in guesses]
    return [next(filter(os.path.exists, places), places[0])]


def _listed_images(draft: Draft, path: str) -> Iterator[str]:
    for line_number, line in read_lines(path):
        if line.lower().endswith(IMAGE_SUFFIXES):
            yield os.path.normpath(os.path.join(os.path.dirname(path), as_path(line)))
        else:
            draft.problems.append(f"{path}:{line_number}: {shown(line)} names no image, and is left out.")


def label_files(draft: Draft) -> list[str | None]:
    """For each image, the text file of its name: where "labels" replaces the last "images", or else beside it."""
    by_folder: dict[str, dict[str, str]] = {}
    files = []
    for image in draft.images:
        folder, name = os.path.split(image)
        if folder not in by_folder:
            by_folder[folder] = _texts_for(folder)
        files.append(by_folder[folder].get(without_suffix(name)))
    if not any(files):
        raise FileNotFoundError(
            f"{draft.origin} has no label files for images such as {draft.images[0]}. Each needs a .txt file of its "
            "name, beside it or where 'labels' replaces 'images' in its path. Without labels, use ImageFolder."
        )
    for folder, texts in by_folder.items():
        names = {without_suffix(name) for name in list_folder(folder)[0]} if texts and os.path.isdir(folder) else set()
        for name, path in texts.items():
            if name not in names and os.path.basename(path) not in _NAME_FILES:
                draft.problems.append(f"{path} has no image of its name in {folder}, and is left out.")
    return files


def _texts_for(folder: str) -> dict[str, str]:
    before, images, after = (folder + os.sep).rpartition(f"{os.sep}images{os.sep}")
    twin = os.path.join(before + os.sep, "labels", after) if images else os.path.join(os.path.dirname(folder), "labels")
    # A "labels" folder next to one of another name may belong to other images, so files beside these come first.
    for place in filter(os.path.isdir, (twin, folder) if images else (folder, twin)):
        if names := list_folder(place, (".txt",))[0]:
            return {without_suffix(name): os.path.join(place, name) for name in names}
    return {}


def class_names(draft: Draft, settings: Settings, label_file: str) -> list[str] | None:
    """From the YAML, or from a file such as classes.txt near the labels."""
    names = settings.get("names")
    if not names:
        folders = (os.path.dirname(label_file), os.path.join(draft.root, "labels"), draft.root)
        places = (os.path.join(folder, name) for folder in folders for name in _NAME_FILES)
        path = next(filter(os.path.isfile, places), None)
        return None if path is None else distinct(enumerate(line for _, line in read_lines(path)))
    try:
        numbered = dict(enumerate(names)) if isinstance(names, list) else {whole_number(k): names[k] for k in names}
        return distinct((number, numbered[number].strip()) for number in range(len(numbered)))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError(
            f"{draft.origin}: names must be a list, or numbered from 0 with no gaps: {shown(names)}."
        ) from None

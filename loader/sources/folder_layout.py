"""Where in its folder a dataset starts, and which of the folders there are splits."""

import itertools
import os
import re

from runflat.sources import paths
from runflat.sources.files import has_images, list_folder
from runflat.sources.image_folder import are_splits
from runflat.sources.signatures import TRIES, folders_in
from runflat.sources.splits import is_split, split_in
from runflat.sources.unread import ABOUT_THE_DATASET

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".7z", ".rar")
_ANNOTATIONS = re.compile(r"(mask|annotation|label|ground.?truth)s?$", re.IGNORECASE)


def split_folders(path: str) -> dict[str, str]:
    """The folder that holds each split's class folders. A dataset without splits has one, with an empty name."""
    if len(folders_in(path := unwrapped(path))) > TRIES:  # these are classes, and all of them will be read
        paths.list_ahead(path)
    folders = filled(path)
    if not are_splits(path, [os.path.basename(folder) for folder in folders]):
        return {"": path}
    folders = [folder for folder in folders if _may_be_split(folder)] or folders
    splits = {split_in(name := os.path.basename(folder)) or name: unwrapped(folder) for folder in folders}
    if len(splits) < len(folders):  # as with train_a and train_b
        return {os.path.basename(folder): unwrapped(folder) for folder in folders}
    return splits


def _may_be_split(folder: str) -> bool:
    """Beside the splits there may be masks, or a second copy of the whole dataset."""
    name = os.path.basename(folder)
    inner = list_folder(folder, ())[1]
    return not _ANNOTATIONS.search(name) and bool(split_in(name) or sum(map(is_split, inner)) < 2)


def top(folder: str) -> str:
    """Below the folders that hold nothing but the next one, as archives leave them."""
    files, folders = list_folder(folder, ("",))
    files = [name for name in files if not ABOUT_THE_DATASET.match(name) and not name.lower().endswith(_ARCHIVES)]
    if files or len(folders) != 1 or is_split(folders[0]):
        return folder
    return top(paths.join(folder, folders[0]))


def filled(folder: str, most: int | None = None) -> list[str]:
    """The folders in it that have images."""
    return list(itertools.islice(filter(has_images, folders_in(folder)), most))


def unwrapped(folder: str) -> str:
    """Archives leave a dataset in a folder of its own. That is no class if it holds only folders, or is "images"."""
    while not list_folder(folder)[0] and len(inside := filled(folder, 2)) == 1:
        name = os.path.basename(inside[0])
        if split_in(name) and name != os.path.basename(folder) and not split_in(os.path.basename(folder)):
            break
        if list_folder(inside[0])[0] and name.lower() not in ("images", os.path.basename(folder).lower()):
            break
        folder = inside[0]
    return folder

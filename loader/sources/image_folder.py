import os
from collections.abc import Collection, Mapping, Sequence

from runflat.sources import paths
from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.files import (
    PathLike,
    broken_links,
    existing_folder,
    has_images,
    list_folder,
    no_images,
    progress,
    walk,
)
from runflat.sources.splits import is_split, split_in
from runflat.storage.urls import StorageOptions

UNLABELLED = "no_label"  # where CVAT puts the images that have no class
_NOT_CLASSES = ("images", "imgs", "jpegimages")


class ImageFolder(FileSource):
    """Images in one folder for each class. Samples are dicts of `image` and `path` (the file's path) and `label`.

    Args:
        root: The folder that holds the class folders. If it holds only images, samples have no label.
        classes: The folders' names in label order, by default sorted. Pass `train.classes` to a validation set.
            It is needed for names that may mean something else, such as train and val, or numbers up to 10 and beyond.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
    """

    @paths.opens
    def __init__(
        self,
        root: PathLike,
        classes: Sequence[str] | None = None,
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        classes = checked_classes(classes)
        root = existing_folder(root)
        draft = Draft(root, root)
        paths.list_ahead(root)
        loose, folders = list_folder(root)
        above = frozenset([os.path.realpath(root)])
        found = {folder: list(walk(root, below=folder, above=above)) for folder in progress(folders, "folders")}
        if UNLABELLED in found and UNLABELLED not in (classes or ()) and folders[1:]:
            folders.remove(UNLABELLED)
            draft.problems.append(
                f"{len(found.pop(UNLABELLED))} images lie in {paths.join(root, UNLABELLED)}, and are left out. "
                "If that is a class, name it in classes=."
            )
        labelled = any(found.values())
        if not labelled and not loose:
            raise no_images(root)
        if labelled and len(loose) > sum(map(len, found.values())):
            raise ValueError(
                f"{root} has {len(loose)} images of its own and fewer in folders such as "
                f"{next(name for name in found if found[name])!r}, so it is unclear whether those are classes. "
                "Move the loose images into a class folder, or the folders out."
            )
        if labelled and loose:
            draft.problems.append(
                f"{len(loose)} images lie in {root} itself, such as {loose[0]!r}. They have no class, and are left out."
            )

        # An empty folder keeps its number, or a class with no validation images would shift the rest.
        if classes is None and labelled:
            _refuse_broken_links(root)
            _refuse_other_meanings(root, found)
        classes = classes if classes is not None else folders if labelled else []
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in folders if found[name] and name not in numbers]:
            raise ValueError(f"{root} has folders that are not in classes: {unknown[:10]}. Add or move them.")
        draft.images = [name for names in found.values() for name in names] or loose
        labels = [numbers[name] for name, names in found.items() for _ in names]
        super().__init__(draft, classes, labels=labels if labelled else None)


def are_splits(root: str, folders: Collection[str]) -> bool:
    """They are if most are named like splits, or if one is and holds only folders. A train may be a class."""
    exact = (name for name in folders if is_split(name))
    named = [name for name in folders if split_in(name)]
    return 2 * len(named) > len(folders) or any(not list_folder(paths.join(root, name))[0] for name in exact)


def is_among_classes(folder: str) -> bool:
    """Whether it is one of several folders of images that are not splits."""
    if os.path.basename(folder).lower() in _NOT_CLASSES or not paths.can_list(root := paths.parent(folder)):
        return False
    filled = [name for name in list_folder(root, ())[1] if has_images(paths.join(root, name))]
    return len(filled) > 1 and not are_splits(root, filled)


def class_folders(root: str) -> list[str]:
    """With numbers in their own order, and not that of text."""
    _refuse_broken_links(root)
    return in_number_order([name for name in list_folder(root)[1] if name != UNLABELLED])


def in_number_order(names: Sequence[str]) -> list[str]:
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else list(names)


def _refuse_broken_links(root: str) -> None:
    if links := broken_links(root):
        raise FileNotFoundError(
            f"{links[0]} is a broken link. If it led to a class, the others would get wrong numbers. Mend or remove "
            "it, or name all classes with classes=."
        )


def _inner(images: Sequence[str]) -> set[str]:
    return {name.split(os.sep)[1] for name in images if name.count(os.sep) > 1}


def _refuse_other_meanings(root: str, found: Mapping[str, list[str]]) -> None:
    filled = [name for name in found if found[name]]
    if are_splits(root, filled):
        doubt = f"The folders {filled[:5]} in {root} look like splits, not classes. Pass one of them as the root"
    elif holder := next((name for name in filled if name.lower() in _NOT_CLASSES), None):
        doubt = (
            f"The folder {holder!r} in {root} does not look like a class. If the labels are in other files, use "
            "sources.open. For images without labels, pass that folder as the root"
        )
    elif len(inner := _inner(found[filled[0]])) > 1 and all(_inner(found[name]) == inner for name in filled):
        doubt = (
            f"Each class in {root}, such as {filled[0]!r}, has the folders {sorted(inner)[:5]} in it. If those are "
            "classes or splits, pass the folder that holds them as the root"
        )
    elif (numbers := in_number_order(list(found))) != list(found):
        in_order = "sorted(os.listdir(root), key=int)"
        moved = next(name for name, other in zip(found, numbers, strict=True) if name != other)
        raise ValueError(
            f"The class folders in {root} are numbers. Sorted as text, as torchvision does, folder {moved} would get "
            f"the label {list(found).index(moved)}. Pass classes={in_order}, or leave out key=int for that order."
        )
    else:
        return
    raise ValueError(f"{doubt}; or if the folders are the classes, name them with classes=.")

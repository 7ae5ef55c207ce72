import os
from collections.abc import Sequence

from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_folder, list_folder, progress, walk


class ImageFolder(FileSource):
    """Images in one folder for each class. Samples are dicts of `image` and `path` (the file's path) and `label`.

    Args:
        root: The folder that holds the class folders. If it holds only images, samples have no label.
        classes: The folders' names in label order, by default sorted. Pass `train.classes` to a validation set.
    """

    def __init__(self, root: PathLike, classes: Sequence[str] | None = None) -> None:
        classes = checked_classes(classes)
        root = existing_folder(root)
        draft = Draft(root, root)
        loose, folders = list_folder(root)
        above = frozenset([os.path.realpath(root)])
        found = {folder: list(walk(root, below=folder, above=above)) for folder in progress(folders, "folders")}
        labelled = any(found.values())
        if not labelled and not loose:
            raise FileNotFoundError(f"{root} has no images. Their names must end in {', '.join(IMAGE_SUFFIXES)}.")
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
        classes = classes if classes is not None else folders if labelled else []
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in folders if found[name] and name not in numbers]:
            raise ValueError(f"{root} has folders that are not in classes: {unknown[:10]}. Add or move them.")
        draft.images = [name for names in found.values() for name in names] or loose
        labels = [numbers[name] for name, names in found.items() for _ in names]
        super().__init__(draft, classes, labels=labels if labelled else None)

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runflat.sources.files import IMAGE_SUFFIXES, existing_folder, list_folder, walk_images
from runflat.sources.packed import PackedStrings

logger = logging.getLogger("runflat")


class ImageFolder:
    """Images in one folder for each class. Samples have `image` and `path` (both the file's path) and `label`.

    Classes are numbered in sorted order, or in that of `classes`, so that a validation set can keep the training
    set's numbers. If the root has images and no class folders, samples have no label.
    """

    sample_facts = {"container": "dict", "stage": "encoded"}  # noqa: RUF012

    def __init__(self, root: str | os.PathLike[str], classes: Sequence[str] | None = None) -> None:
        if classes is not None and (isinstance(classes, (str, set, Mapping)) or len(set(classes)) < len(classes)):
            raise ValueError(f"classes must be a list of different names, in the order of their numbers: {classes!r}.")
        self.root = existing_folder(root)
        loose, folders = list_folder(self.root)
        above = frozenset([os.path.realpath(self.root)])
        found = {folder: list(walk_images(self.root, folder, above)) for folder in folders}
        labelled = any(found.values())
        if not labelled and not loose:
            raise FileNotFoundError(f"{self.root} has no images. Their names must end in {', '.join(IMAGE_SUFFIXES)}.")
        if labelled and len(loose) > sum(map(len, found.values())):
            raise ValueError(
                f"{self.root} has {len(loose)} images of its own and fewer in folders such as "
                f"{next(name for name in found if found[name])!r}, so it is unclear whether those are classes. "
                "Move the loose images into a class folder, or the folders out."
            )
        if labelled and loose:
            logger.warning(
                "runflat: %d images lie in %s itself, such as %r. They have no class, and are left out.",
                *(len(loose), self.root, loose[0]),
            )

        # An empty folder keeps its number, or a class with no validation images would shift the rest.
        self.classes = list(classes) if classes is not None else folders if labelled else []
        numbers = {name: number for number, name in enumerate(self.classes)}
        if unknown := [name for name in folders if found[name] and name not in numbers]:
            raise ValueError(f"{self.root} has folders that are not in classes: {unknown[:10]}. Add or move them.")
        self._names = PackedStrings([name for names in found.values() for name in names] or loose)
        labels = [numbers[name] for name, names in found.items() for _ in names]
        self.labels = np.array(labels, np.int64) if labelled else None

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.key(index)
        if self.labels is None:
            return {"image": path, "path": path}
        return {"image": path, "label": self.labels.item(index), "path": path}

    def key(self, index: int) -> str:
        return f"{self.root}{os.sep}{self._names[index]}"

    def __repr__(self) -> str:
        return f"ImageFolder({self.root!r}): {len(self)} images, {len(self.classes)} classes"

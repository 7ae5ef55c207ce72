"""Pascal VOC's layout for segmentation, which CVAT and LabelMe write too."""

import os
from collections.abc import Collection, Mapping, Sequence

from runflat.sources import paths
from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_file, existing_folder, list_folder, stem, walk
from runflat.sources.mask_classes import classes_and_values
from runflat.sources.mask_pairs import add_samples, listed, paired
from runflat.sources.mask_values import NO_FILE, Values
from runflat.sources.splits import choose, usual_name
from runflat.storage.urls import StorageOptions


class VOCSegmentation(FileSource):
    """Masks in Pascal VOC's layout. Samples have `path`, and `image` and `mask`, which are paths until `Decode`.

    Args:
        root: The folder that holds JPEGImages and SegmentationClass.
        split: The name of a list in ImageSets/Segmentation, or another .txt file. It is needed if there are several.
            "all" takes every image. Images that have no mask are left out, but those that CVAT lists are background.
        classes: The names of the ids, with the background. By default those of labelmap.txt or class_names.txt.
        values: The id of each number or colour in the masks, or a list of them in class order. 255 is the id of
            pixels to ignore. By default the colours of labelmap.txt; without it, masks hold ids.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
    """

    @paths.opens
    def __init__(
        self,
        root: PathLike,
        split: PathLike | None = None,
        classes: Sequence[str] | None = None,
        values: Values | None = None,
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        classes = checked_classes(classes)
        root = existing_folder(root)
        images, masks = _inside(root, "JPEGImages"), masks_folder(root)
        if not (images and masks):
            raise FileNotFoundError(
                f"{root} has no folder {'JPEGImages' if masks else 'SegmentationClass'}. "
                "Pass the folder that holds both JPEGImages and SegmentationClass. In CVAT, export with 'Save images'."
            )
        draft = Draft(root, images)
        lists, listing = _split_lists(root), None
        if split is not None and os.fspath(split).lower().endswith(".txt"):
            listing = existing_file(split)
        elif split != "all" and (lists or split is not None):
            listing = lists[choose(None if split is None else os.fspath(split), lists, root)]

        pairs = paired(draft, masks)
        _report_unlisted(draft, pairs, lists.values())
        background = _listed_background(draft, pairs, lists)
        pairs = listed(draft, listing, pairs) if listing else pairs
        if not any(pairs.values()):
            raise FileNotFoundError(f"No image of {listing or images} has a mask of its name in {masks}.")
        pairs |= {name: [NO_FILE] for name in background if name in pairs}
        draft.counts["unannotated"] = sum(not found for found in pairs.values())  # VOC has images for its other tasks
        files = add_samples(draft, {name: found for name, found in pairs.items() if found}, masks)
        classes, values = classes_and_values(draft, masks, files, classes, values)
        if (objects := _inside(root, "SegmentationObject")) and (names := list(walk(objects, (".png", ".npy")))):
            draft.files += (paths.join(objects, name) for name in names)
            draft.unread.append(f"{os.path.basename(objects)}: {len(names)} masks of single objects")
        super().__init__(draft, classes, masks=files, values=values)


def _report_unlisted(draft: Draft, pairs: dict[str, list[str]], lists: Collection[str]) -> None:
    draft.files += lists
    in_lists = {name for path in lists for name in listed(Draft(path, draft.root), path, pairs)}
    if lists and (omitted := [found[0] for name, found in pairs.items() if found and name not in in_lists]):
        draft.problems.append(f'{len(omitted)} masks, such as {omitted[0]}, are in no list. Only split="all" has them.')


def _listed_background(draft: Draft, pairs: dict[str, list[str]], lists: Mapping[str, str]) -> set[str]:
    """CVAT, whose exports have a labelmap.txt, lists an image that has no objects but writes no mask for it."""
    names: set[str] = set()
    if "labelmap.txt" in map(str.lower, list_folder(draft.origin, (".txt",))[0]):
        for path in map(lists.__getitem__, disjoint_splits(draft.origin)):
            in_list = listed(Draft(path, draft.root), path, pairs)
            if any(in_list.values()):  # or else nobody has annotated this split
                names.update(name for name, found in in_list.items() if not found)
    return names


def disjoint_splits(root: str) -> list[str]:
    """Without trainval, where train and val have its images."""
    names = list(_split_lists(root))
    has_parts = {"train", "val"} <= set(map(usual_name, names))
    return [name for name in names if not (has_parts and usual_name(name) == "trainval")]


def masks_folder(root: str) -> str | None:
    """Older versions of LabelMe put arrays in SegmentationClass, and the images of them in a folder beside it."""
    return _inside(root, "SegmentationClassPNG") or _inside(root, "SegmentationClass")


def _split_lists(root: str) -> dict[str, str]:
    """The path of each split's list."""
    if not (folder := _inside(root, "ImageSets", "Segmentation")):
        return {}
    files = (paths.join(folder, name) for name in list_folder(folder, (".txt",))[0])
    return {stem(path): path for path in files if paths.size(path)}


def _inside(folder: str, *names: str) -> str | None:
    """In any letter case."""
    for name in names:
        if not (found := [each for each in list_folder(folder, ())[1] if each.lower() == name.lower()]):
            return None
        folder = paths.join(folder, found[0])
    return folder

"""The ways in which datasets arrange their folders of images and masks."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runflat.sources import paths, voc_segmentation
from runflat.sources.base import FileSource
from runflat.sources.files import absolute, list_folder, stem
from runflat.sources.mask_folder import MaskFolder
from runflat.sources.mask_pairs import LABEL_STUDIO, masks_among
from runflat.sources.mask_values import Values
from runflat.sources.splits import choose, is_split, usual_name


class _Layout(NamedTuple):
    """Patterns for the paths of the two folders, in any letter case. A * is the name of a split."""

    images: str
    masks: str
    any_name: bool = False  # otherwise one of the splits must have a usual name, such as train
    listed: bool = False  # whether a file such as train.txt lists the images of each split's folder


_IMAGES = "(?:images?|imgs?|img_dir|JPEGImages)"
_MASKS = "(?:masks?|ann_dir|segmentations?|gt|ground_?truth|annotations?|labels?)"
# The first that fits is taken.
_LAYOUTS = (
    _Layout("leftImg8bit/*", "gt(?:Fine|Coarse)/*"),  # Cityscapes
    _Layout("imgsFine/leftImg8bit/*", "gtFine/*", any_name=True),  # as CVAT writes it
    _Layout("leftImg8bit", "gt(?:Fine|Coarse)"),
    _Layout("*", "*annot", any_name=True, listed=True),  # CamVid, as SegNet and CVAT have it
    _Layout("701_StillsRaw_full", "LabeledApproved_full"),  # CamVid's own
    _Layout(f"*(?:[-_]{_IMAGES})?", f"*[-_]{_MASKS}"),  # train and train_labels
    _Layout(f"{_IMAGES}/*", f"{_MASKS}/*"),  # ADE20K and MMSegmentation
    _Layout(f"*/{_IMAGES}", f"*/{_MASKS}"),
    _Layout(_IMAGES, _MASKS),
    _Layout("*", "*"),  # Roboflow, with x_mask.png beside x.jpg
    _Layout("", ""),
)
_Listing = Callable[[str], tuple[list[str], list[str]]]


def splits(root: str) -> list[str]:
    """The names of splits that share no image: [""] if the dataset has none, and [] if it is no dataset of masks."""
    root = absolute(root)
    return (voc_segmentation.disjoint_splits(root) or [""]) if _is_voc(root) else list(_readers(root))


def read(root: str, split: str, classes: Sequence[str] | None = None, values: Values | None = None) -> FileSource:
    """One of the `splits`, or any list of VOC's."""
    if _is_voc(root := absolute(root)):
        return voc_segmentation.VOCSegmentation(root, split or None, classes, values)
    if not (readers := _readers(root)):
        raise FileNotFoundError(f"{root} has no masks in a known layout. Name the two folders with MaskFolder.")
    return readers[choose(split or None, readers, root)](classes=classes, values=values)


def _is_voc(root: str) -> bool:
    masks = paths.is_folder(root) and voc_segmentation.masks_folder(root)
    return bool(masks and _first_images(masks, list_folder))


def _readers(root: str) -> dict[str, Callable[..., FileSource]]:
    """What makes the source of each split."""
    if not paths.is_folder(root):
        return {}
    listing = functools.cache(list_folder)
    for layout in _LAYOUTS:
        if pairs := _pairs(root, layout, listing):
            lists = {stem(name): paths.join(root, name) for name in list_folder(root, (".txt",))[0]}
            if "" in pairs and len(names := list(filter(is_split, lists))) > 1:  # they share out one folder
                pairs = dict.fromkeys(names, pairs[""])
            elif not layout.listed:
                lists = {}
            return {name: functools.partial(MaskFolder, *pair, split=lists.get(name)) for name, pair in pairs.items()}
    return {}


def _pairs(root: str, layout: _Layout, listing: _Listing) -> dict[str, tuple[str, str]]:
    """The folders of images and of masks of each split that has both."""
    mask_folders = _matches(root, layout.masks, layout.any_name, listing)
    pairs = {}
    for split, images in _matches(root, layout.images, layout.any_name, listing) if mask_folders else ():
        same = [folder for name, folder in mask_folders if name == split]
        for masks in same or [folder for name, folder in mask_folders if usual_name(name) == usual_name(split)]:
            if split not in pairs and _has_masks(_first_images(masks, listing), beside_images=masks == images):
                pairs[split] = images, masks
    return pairs


def _matches(root: str, pattern: str, any_name: bool, listing: _Listing) -> list[tuple[str, str]]:
    """The split and the path of each folder that fits. Of several, the one that the pattern names first is first."""
    found = [("", root)]
    for part in filter(None, pattern.split("/")):
        form = re.compile(part.replace("*", "(.+?)"), re.IGNORECASE)
        found = [
            (match[1] if "*" in part else split, paths.join(folder, match[0]))
            for split, folder in found
            for match in sorted(filter(None, map(form.fullmatch, listing(folder)[1])), key=_preference)
        ]
        if "*" in part and not (any_name or any(is_split(split) or split == "default" for split, _ in found)):
            return []
    return found


def _preference(match: re.Match[str]) -> bool:
    """A folder of masks comes before one of labels, and gtFine before gtCoarse."""
    return not re.search("mask|fine", match[0], re.IGNORECASE)


def _first_images(folder: str, listing: _Listing, depth: int = 3) -> list[str]:
    """The names in the first folder that has any, of the first few on each level."""
    files, folders = listing(folder)
    below = (_first_images(paths.join(folder, name), listing, depth - 1) for name in folders[: 3 if depth else 0])
    return files or next(filter(None, below), [])


def _has_masks(names: list[str], beside_images: bool) -> bool:
    """Beside the images, at least half of those must have one: a photo's name may end in "mask" too."""
    if not (names and beside_images) or LABEL_STUDIO.match(names[0]):
        return bool(names)
    masks = [name for name, has_image in masks_among(names).items() if has_image]
    return 3 * sum(not name.lower().endswith((".jpg", ".jpeg")) for name in masks) >= len(names)

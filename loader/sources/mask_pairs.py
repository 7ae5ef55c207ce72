"""Which mask belongs to which image, by their names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, find_images, progress, walk, without_suffix
from runflat.sources.text import as_path, read_lines, shown

_MASK_WORD = "masks?|seg|segmentation|labels?|gt|annotation"
_IMAGE_WORD = "images?|img|rgb|sat|leftImg8bit"
# x_L is CamVid's. x_mask_1 is a second mask of x, which must not pass unnoticed.
_MASK_ENDING = re.compile(rf"[-_. ]({_MASK_WORD}|mask_\d|(?-i:L)|gt(Fine|Coarse)(_[a-z]+)?)$", re.IGNORECASE)
_ROLE = re.compile(rf"(?<![^/])({_MASK_WORD}|{_IMAGE_WORD})[-_. ]?(?=[^/]*$)|[-_. ]({_IMAGE_WORD})$", re.IGNORECASE)
_CITYSCAPES = re.compile(r"_gt(?:Fine|Coarse)(_[a-z]+\.\w+)$", re.IGNORECASE)
LABEL_STUDIO = re.compile(r"task-\d+-annotation-\d+-by-")


def paired(draft: Draft, masks: str, ending: str | None = None) -> dict[str, list[str]]:
    """Each image under the draft's root, with the paths of the masks that have its name."""
    images = draft.root
    image_names = find_images(images)
    names = _outside(list(progress(walk(masks, (*IMAGE_SUFFIXES, "_polygons.json")), "masks")), masks, images)
    if any(LABEL_STUDIO.match(os.path.basename(name)) for name in names):
        raise ValueError(
            f"{masks} has Label Studio's brush masks, which are not supported: there is one for each region, and it "
            "does not name its image. Export the project as 'Brush labels to COCO', and read that with COCO."
        )
    mask_names = of_one_kind(draft, masks, names, ending)
    if images == masks:
        of_any_kind = masks_among(names, ending)
        mask_names = [name for name in mask_names if name in of_any_kind]
        image_names = [name for name in image_names if name not in of_any_kind]
    else:
        image_names = _outside(image_names, images, masks)

    owners = Owners(image_names, ending)
    by_stem = defaultdict(list)
    for name in mask_names:
        if (owner := owners.of(name)) is None:
            draft.problems.append(f"{paths.join(masks, name)} has no image of its name, and is left out.")
        else:
            by_stem[owner].append(paths.join(masks, name))
    return {name: by_stem[without_suffix(name)] for name in image_names}


def masks_among(names: Collection[str], ending: str | None = None) -> dict[str, bool]:
    """The masks in a folder that has the images too, and whether each has one. x_L is an image if x_L_mask is there."""
    stems = {name: without_suffix(name) for name in names}
    short = {name: shorter for name, stem in stems.items() if (shorter := _without_ending(stem, ending)) != stem}
    have_masks = set(short.values())
    masks = [name for name in short if stems[name] not in have_masks]
    owners = Owners(stems.keys() - set(masks), ending)
    return {name: owners.of(name) is not None for name in masks}


def add_samples(draft: Draft, pairs: Mapping[str, list[str]], masks: str) -> list[str]:
    """Returns the path of each sample's mask."""
    mask_files = [""] * len(draft.images)
    for name, found in pairs.items():
        sample = draft.add(name)
        mask_files.append(found[0] if found else "")
        if not found:
            advice = f"Add {without_suffix(name)}.png there, or remove the image."
            draft.fail(sample, paths.join(draft.root, name), f"it has no mask in {masks}", advice)
        elif found[1:]:
            draft.fail(sample, paths.join(draft.root, name), f"its mask may be {found[0]} or {found[1]}", "Keep one.")
    return mask_files


def _outside(names: list[str], folder: str, other: str) -> list[str]:
    """The names that are not in the other folder, which may lie inside this one."""
    inner = paths.join(paths.relative(other, folder), "")
    return [name for name in names if not name.startswith(inner)]


def of_one_kind(draft: Draft, folder: str, names: list[str], ending: str | None) -> Collection[str]:
    """The names with the ending. Cityscapes has several files for each image, of which one is the mask."""
    kinds = {name: match[1] for name in names if (match := _CITYSCAPES.search(name))}
    if ending is None and kinds:
        ids = {without_suffix(kind).lower() for kind in kinds.values()} & {"_labelids", "_labeltrainids"}
        if not ids:
            raise ValueError(
                f"{folder} has no _labelIds masks. Choose from {sorted(set(kinds.values()))} with ending=."
            )
        ending = min(ids)
    chosen = dict.fromkeys(name for name in names if without_suffix(name).lower().endswith((ending or "").lower()))
    if not chosen:
        like = f"whose names end in {ending!r}" if ending else f"with names that end in {', '.join(IMAGE_SUFFIXES)}"
        raise FileNotFoundError(f"{folder} has no masks {like}.")
    others = [name for name in kinds if name not in chosen]
    draft.files += (paths.join(folder, name) for name in others)
    for kind, count in sorted(Counter(map(kinds.__getitem__, others)).items()):
        draft.unread.append(f"{os.path.basename(folder)}: {count} files that end in {kind}")
    return chosen


def _without_ending(stem: str, ending: str | None) -> str:
    if ending and stem.lower().endswith(ending.lower()) and not _CITYSCAPES.search(f"{stem}.png"):
        return stem[: -len(ending)].rstrip("-_. ")
    return _MASK_ENDING.sub("", stem)


class Owners:
    """Finds the image of a mask: by its exact name, or else without letter case and words such as "image"."""

    def __init__(self, images: Collection[str], ending: str | None) -> None:
        self._stems = set(map(without_suffix, images))
        self._ending = ending
        self._by_bare_name: dict[str, str | None] = {}

    def of(self, mask: str) -> str | None:
        """The image's name without its suffix."""
        if (stem := without_suffix(mask)) in self._stems:
            return stem
        for name in (short := _without_ending(stem, self._ending), without_suffix(stem)):
            if name in self._stems:
                return name
        for name in () if self._by_bare_name else self._stems:
            bare = _ROLE.sub("", name).lower()
            self._by_bare_name[bare] = None if bare in self._by_bare_name else name
        return self._by_bare_name.get(_ROLE.sub("", short).lower())


def listed(draft: Draft, path: str, pairs: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The pairs whose images a split's list names. A line that names none becomes a failed sample."""
    draft.files.append(path)
    by_name = defaultdict(list)
    for image in pairs:
        for name in (image, without_suffix(image)):
            by_name[name].append(image)
    chosen = Counter[str]()
    for line_number, line in read_lines(path):
        # The path of the mask may follow.
        first = as_path(line.split('"')[1] if line.startswith('"') else re.split(r"[\s,;]", line)[0])
        line = as_path(line.strip('",; \t'))
        parts = (text.split("/") for text in (line, first))
        names = ("/".join(part[start:]) for part in parts for start in range(len(part))[-20:])
        if name := next((name for name in names if name in by_name), ""):
            chosen.update(by_name[name])
        elif line.startswith("#") or not (chosen or re.search(r"[\d.]\w*$", first)):
            draft.counts["title_lines"] += 1
        else:
            place = f"{path}:{line_number}"
            draft.fail(draft.add(place), place, f"no image in {draft.root} is named {shown(line)}")
    draft.counts["duplicates"] = chosen.total() - len(chosen)
    return {name: pairs[name] for name in chosen}

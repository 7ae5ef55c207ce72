"""The images of a COCO file: where they lie, and each of them once."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from runflat.sources import paths
from runflat.sources.coco_file import Id, key_of
from runflat.sources.draft import Draft
from runflat.sources.text import as_path, image_size

# An absolute path, a URL, a path that leaves the folder, or Label Studio's images/<project>/.
_FROM_ELSEWHERE = re.compile(r"/|\w+:/|\.\./|images/\d+/$")
_PROBES = 8


class Images(NamedTuple):
    sample_of: dict[Id, int]
    sizes: list[tuple[int, int]]
    ids: list[object]  # each sample's first


def read_images(draft: Draft, records: Sequence[object], merges: bool) -> Images:
    images = [record if isinstance(record, dict) else {} for record in records]
    written = (image.get("file_name") or image.get("coco_url") for image in images)
    names = _located(draft.root, [as_path(name) if isinstance(name, str) else "" for name in written])
    found = Images({}, [], [])
    sample_named: dict[str, int] = {}
    for position, (image, name) in enumerate(zip(images, names, strict=True)):
        place = f"{draft.origin}, image {image['id']!r}" if "id" in image else f"{draft.origin}, images[{position}]"
        size = image_size(image.get("height"), image.get("width"))
        if (sample := sample_named.get(name)) is None or not (
            merges or found.sample_of.get(key_of(image.get("id"))) == sample
        ):
            sample = draft.add(name or place)
            sample_named[name or place] = sample
            found.sizes.append(size)
            found.ids.append(image.get("id"))
        elif any(size) and any(found.sizes[sample]) and size != found.sizes[sample]:
            draft.fail(sample, place, f"{name} is listed before, with another size", "Give each image its own name.")
        else:
            found.sizes[sample] = max(size, found.sizes[sample])
            draft.counts["duplicates"] += 1
        if not name:
            draft.fail(sample, place, "it has no file_name")
        if not isinstance(image.get("id"), (int, float, str)):
            draft.fail(sample, place, "it has no id that is a number or text")
        elif (first := found.sample_of.setdefault(key_of(image["id"]), sample)) != sample:
            cause = f"{draft.images[first]} and {draft.images[sample]} share this id"
            for each in (first, sample):  # the annotations may be of either
                draft.fail(each, place, cause, "Give each image an id of its own.")
    return found


def _located(root: str, names: list[str]) -> list[str]:
    """A folder of another machine loses its first parts until its images are found, unless two would become one."""
    files_in: dict[str, list[str]] = {}
    for name in names:
        if "/" in name:
            files_in.setdefault(name[: name.rindex("/") + 1], []).append(os.path.basename(name))
    moves = {folder: _local_folder(root, folder, files) for folder, files in files_in.items()}
    if all(folder == local for folder, local in moves.items()):
        return names
    moved = {folder + file: local + file for folder, local in moves.items() for file in files_in[folder]}
    origins: dict[str, set[str]] = {}
    for name in names:
        origins.setdefault(moved.get(name, name), set()).add(name)
    return [moved[name] if name in moved and len(origins[moved[name]]) == 1 else name for name in names]


def _local_folder(root: str, folder: str, files: Sequence[str]) -> str:
    parts = [part + "/" for part in folder.replace("?d=", "").split("/") if part not in ("", "..")]
    if _FROM_ELSEWHERE.match(folder):
        ends = ["".join(parts[start:]) for start in range(max(len(parts) - 16, 0), len(parts))]
        # LVIS takes its validation images from both val2017 and train2017.
        candidates = [*ends, "", "images/", *(f"../{end}" for end in ends[-1:])]
    elif parts[:1] == [os.path.basename(root) + "/"]:
        candidates = ["".join(parts[1:])]
    else:
        return folder
    for candidate in (folder, *candidates):
        if any(paths.is_file(paths.join(root, candidate, file)) for file in files[:: len(files) // _PROBES + 1]):
            return candidate
    return folder

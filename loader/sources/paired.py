"""Folders whose files belong together by their names."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from runflat.sources import paths
from runflat.sources.base import FileSource
from runflat.sources.classes import checked_classes
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, PathLike, existing_folder, progress, walk, without_suffix
from runflat.sources.mask_classes import classes_and_values
from runflat.sources.mask_pairs import Owners, masks_among, of_one_kind
from runflat.sources.mask_values import Values
from runflat.storage.urls import StorageOptions, redacted
from runflat.transforms.roles import USUAL_ROLES

_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
_PATTERNS = 'If names differ, put * for the part that they share, as in image="rgb/rgb_*.jpg", depth="gt/depth_*.png".'


class Paired(FileSource):
    """Files of one name in several folders, such as `Paired(image="rgb", depth="depth")`.

    Samples have `path`, and the path of each field's file. `T.Fields` tells `Decode` how to read the further ones.

    Args:
        image: The folder of images, each of which is a sample. Files go together if their paths within their folders
            are the same but for the suffix. Where names differ, add a pattern with * for what they share: with
            "LR/*x4.png" and "HR", 0001x4.png goes with 0001.png.
        mask: The folder or pattern of masks. As in `MaskFolder`, x_mask.png and the like go with x.jpg too.
        classes, values: What the pixels of `mask` stand for, as in `MaskFolder`.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
        **folders: A folder or pattern for each further field. Its files are images or .npy arrays.
    """

    @paths.opens
    def __init__(
        self,
        image: PathLike,
        *,
        mask: PathLike | None = None,
        classes: Sequence[str] | None = None,
        values: Values | None = None,
        storage_options: StorageOptions | None = None,
        **folders: PathLike,
    ) -> None:
        if not folders and mask is None:
            raise ValueError('Paired needs a further folder, as in Paired(image="rgb", depth="depth").')
        if taken := sorted(folders.keys() & USUAL_ROLES.known):
            raise ValueError(f"The field {taken[0]} has a meaning of its own. Give that folder another name.")
        given = {"image": image, **({} if mask is None else {"mask": mask}), **folders}
        places = {field: _Place.of(place) for field, place in given.items()}
        draft = Draft(places["image"].folder, places["image"].folder)
        files = _files_in(draft, places)
        names = files.pop("image")
        for path in names:
            draft.add(path.removeprefix(paths.join(draft.root, "")))
        columns = {field: _partners(draft, names, field, places[field], files[field]) for field in files}
        masks, classes = columns.pop("mask", None), checked_classes(classes)
        if masks is not None:
            classes, values = classes_and_values(draft, places["mask"].folder, masks, classes, values)
        draft.files += (path for column in columns.values() for path in column if path)
        super().__init__(draft, classes or [], masks=masks, values=values, further_files=columns)
        self.sample_facts |= {f"file:{field}": "present" for field in folders}


class _Place(NamedTuple):
    """A folder, and what the names of a field's files have before and after the shared part."""

    folder: str
    start: str = ""
    end: str = ""

    @classmethod
    def of(cls, given: PathLike) -> "_Place":
        if "*" not in redacted(os.fspath(given)):
            return cls(existing_folder(given))
        folder, pattern = os.path.split(redacted(os.fspath(given)))
        pattern = pattern.removesuffix(".*")
        if "*" in folder or pattern.count("*") != 1:
            raise ValueError(f"{given} must have one *, in the file's name. Folders within are searched without one.")
        start, end = pattern.split("*")
        return cls(existing_folder(paths.folder_of(paths.absolute(given))), start, end)

    def shared_name(self, path: str) -> str | None:
        """From a path within the folder. None if it does not fit the pattern."""
        folder, name = os.path.split(path)
        end = self.end
        if end.lower().endswith(_SUFFIXES):  # then only files with that suffix count, in any letter case
            end, suffix = os.path.splitext(f"*{end}")
            if not name.lower().endswith(suffix.lower()):
                return None
            end = end[1:]
        stem = without_suffix(name)
        if stem.startswith(self.start) and (rest := stem[len(self.start) :]).endswith(end):
            return paths.join(folder, rest.removesuffix(end))
        return None


def _files_in(draft: Draft, places: Mapping[str, _Place]) -> dict[str, dict[str, str]]:
    """For each field, the shared name of each path. A file that fits several goes to the one that says most of it."""
    claims: dict[str, tuple[tuple[int, int], str, str]] = {}
    for field, place in places.items():
        detail = len(place.folder), len(place.start + place.end)
        listing: Collection[str] = list(progress(walk(place.folder, _SUFFIXES), "files"))
        if field == "mask" and not (place.start or place.end):
            if place.folder == draft.root:
                listing, detail = masks_among(listing), (len(place.folder), 1)
            listing = of_one_kind(draft, place.folder, list(listing), None)
        for file in listing:
            if (name := place.shared_name(file)) is None:
                continue
            claim = claims.setdefault(path := paths.join(place.folder, file), (detail, field, name))
            if claim[0] == detail and claim[1] != field:
                raise ValueError(f"{path} fits both {claim[1]} and {field}. {_PATTERNS}")
            claims[path] = max(claim, (detail, field, name))
    files: dict[str, dict[str, str]] = {field: {} for field in places}
    for path, (_, field, name) in claims.items():
        files[field][path] = name
    if empty := next((field for field in places if not files[field]), None):
        folder, start, end = places[empty]
        raise FileNotFoundError(f"{folder} has no files for {empty} that are named {start}*{end}. Check the path.")
    return files


def _partners(
    draft: Draft, images: Mapping[str, str], field: str, place: _Place, files: Mapping[str, str]
) -> list[str]:
    """The path of each image's file. An image with none, or with several, becomes a failed sample."""
    known = dict.fromkeys(images.values())
    by_name = defaultdict(list)
    # The names of masks have conventions of their own. Owners takes names with a suffix.
    owners = Owners([f"{name}.png" for name in known], None) if field == "mask" else None
    for path, name in files.items():
        if (owner := owners.of(f"{name}.png") if owners else name) in known:
            by_name[owner].append(path)
        else:
            draft.problems.append(f"{path} has no image of its name, and is left out.")
    if not by_name:
        raise ValueError(
            f"No file of {field} has the name of an image: they are named like {next(iter(files))} and "
            f"{next(iter(images))}. {_PATTERNS}"
        )
    for sample, (path, name) in enumerate(images.items()):
        if not (found := by_name[name]):
            draft.fail(sample, path, f"it has no {field} in {place.folder}", "Add that file, or remove the image.")
        elif found[1:]:
            draft.fail(sample, path, f"its {field} may be {found[0]} or {found[1]}", "Keep one, or give a pattern.")
    return [next(iter(by_name[name]), "") for name in images.values()]

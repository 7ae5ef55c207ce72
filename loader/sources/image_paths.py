"""Finding the images that a table names without their folder or their suffix."""

import functools
import re
from collections.abc import Callable
from urllib.parse import unquote

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.files import IMAGE_SUFFIXES, list_folder, stem, without_suffix
from runflat.sources.splits import splits_in, usual_name

_FOLDERS = 30  # of those in one folder
_LABEL_STUDIO = re.compile(r"(?:https?://[^/]+)?/data/(?:upload/(?:\d+/)?|local-files/\?d=)(.+)")


def locate_images(draft: Draft, place: Callable[[int], str], search: bool, split: str | None) -> None:
    """Complete the draft's paths. With `search`, they may start from one folder below the root."""
    usable = draft.probes()
    if all(paths.is_file(paths.join(draft.root, draft.images[sample])) for sample in usable):
        return

    @functools.cache
    def by_stem(folder: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        folder = paths.join(draft.root, folder)
        for name in list_folder(folder)[0] if paths.can_list(folder) else ():
            found.setdefault(without_suffix(name), []).append(name)
        return found

    def suffixes(name: str) -> list[str]:
        """Those that make the name an image's."""
        if name.lower().endswith(IMAGE_SUFFIXES):
            return []
        folder, slash, last = name.rpartition("/")
        return [file[len(last) :] for file in by_stem(folder + slash).get(last, ())]

    def fits(folder: str) -> bool:
        names = (paths.join(folder, draft.images[sample]) for sample in usable)
        return any(paths.is_file(paths.join(draft.root, name)) or suffixes(name) for name in names)

    if not fits(""):
        draft.images = [unquote(m[1]) if (m := _LABEL_STUDIO.fullmatch(name)) else name for name in draft.images]
    if search and not fits(""):
        own = _splits_in(stem(draft.origin))
        found = list(filter(fits, _folders(draft.root, {usual_name(split)} if split else own)))
        if split and not found:  # a column may set rows of the training folder aside
            found = list(filter(fits, _folders(draft.root, own or {"train"})))
        if found[1:]:
            raise ValueError(f"The images of {draft.origin} may be in any of the folders {found}. Choose with root=.")
        if found:
            draft.images = [paths.join(found[0], name) for name in draft.images]
    for sample, name in enumerate(draft.images):
        if (endings := suffixes(name)) and not paths.is_file(paths.join(draft.root, name)):
            draft.images[sample] += endings[0]
            if endings[1:]:
                draft.fail(sample, place(sample), f"{name!r} may end in any of {endings}", "Write its suffix.")


def _splits_in(name: str) -> set[str]:
    return set(map(usual_name, splits_in(name)))


def _folders(root: str, splits: set[str]) -> list[str]:
    """Those one and two levels down, but for masks and other splits, whose files often have the same names."""

    def below(folder: str) -> list[str]:
        names = list_folder(paths.join(root, folder), ())[1] if paths.can_list(paths.join(root, folder)) else []
        return [
            paths.join(folder, name)
            for name in names[:_FOLDERS]
            if not re.search(r"masks?$", name.lower()) and not (splits and _splits_in(name) - splits)
        ]

    return [folder for upper in below("") for folder in (upper, *below(upper))]

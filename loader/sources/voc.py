"""Pascal VOC: one XML file for each image."""

import os
from collections.abc import Sequence

from runflat.sources import paths
from runflat.sources.base import FileSource, collector_paused
from runflat.sources.classes import checked_classes, found_classes
from runflat.sources.draft import Draft
from runflat.sources.files import PathLike, existing_folder, progress, stem
from runflat.sources.text import class_name, read_text, shown
from runflat.sources.voc_file import VocFile, read_voc_file, voc_objects
from runflat.sources.voc_layout import (
    FilesByName,
    Layout,
    disjoint_splits,
    find_files,
    in_split,
    is_list,
    listed_background,
    name_of,
)
from runflat.storage.urls import StorageOptions

_NAMES_FILES = ("labelmap.txt", "label_list.txt", "labels.txt", "classes.txt")


class VOC(FileSource):
    """A Pascal VOC dataset. Samples have `image` and `path` (the file's path), `boxes`, `labels` and `difficult`.

    Rotated boxes and polygons give the upright box around them.

    Args:
        root: A folder that holds images and XML files of the same names, at any depth.
        split: The name of a list in ImageSets/Main, another list file, or a folder. It is needed where there are
            several splits. "all" takes every XML file.
        classes: The names to keep, in label order. By default those of all XML files are sorted, so that splits agree.
        storage_options: For a URL, obstore's options, such as `endpoint` or `skip_signature`.
    """

    @paths.opens
    def __init__(
        self,
        root: PathLike,
        split: PathLike | None = None,
        classes: Sequence[str] | None = None,
        *,
        storage_options: StorageOptions | None = None,
    ) -> None:
        with collector_paused():
            self._index(existing_folder(root), None if split is None else os.fspath(split), checked_classes(classes))

    def _index(self, root: str, split: str | None, classes: list[str] | None) -> None:
        draft, layout = Draft(root, root), find_files(root)
        if not layout.xmls or not layout.images:
            missing = "images" if layout.xmls else "XML files"
            raise FileNotFoundError(f"{root} has no {missing}. Pass the folder that holds both, at any depth.")
        background = listed_background(layout)
        layout.xmls.extend(background)  # each stands for its own XML file, which says nothing
        chosen = in_split(draft, layout, split)
        needed, prefix = layout.xmls if classes is None else chosen, paths.join(root, "")
        empty = {image: VocFile(prefix + image) for image in background}
        paths.read_ahead(prefix + xml for xml in needed if xml not in empty)
        files = {xml: empty.get(xml) or read_voc_file(prefix + xml) for xml in progress(needed, "files")}
        if classes is None:
            classes = found_classes(draft, set[str]().union(*(file.names for file in files.values())))
        unnamed = [VocFile("")] * len(draft.images)  # for the split's lines that name no file
        _add_images(draft, layout, chosen, files)

        draft.files += [*(xml for xml in chosen if xml not in empty), *filter(is_list, layout.texts)]
        _read_names_files(draft, layout, classes)
        if tags := sorted(set[str]().union(*{files[xml].unread for xml in chosen})):
            draft.unread.append(f"XML files: {', '.join(f'<{tag}>' for tag in tags[:20])}")
        objects = voc_objects(draft, unnamed + [files[xml] for xml in chosen], classes)
        objects.refuse_relative(root)
        super().__init__(draft, classes, objects=objects)


def splits(root: str) -> list[str]:
    """The splits on disk that share no images. So trainval is one only where train or val is missing."""
    return disjoint_splits(find_files(existing_folder(root)))


def _add_images(draft: Draft, layout: Layout, chosen: list[str], files: dict[str, VocFile]) -> None:
    by_name = FilesByName(layout.images)
    # Files get renamed, and then <filename> is stale. It counts only where no names match at all.
    by_tag = not any(name_of(xml) in by_name for xml in layout.xmls)
    for xml in chosen:
        file, path = files[xml], files[xml].path
        matches = by_name.nearest(stem(file.filename) if by_tag else name_of(xml), xml, file.filename)
        sample = draft.add(matches[0] if matches else path)
        if file.error:
            draft.fail(sample, path, file.error)
        elif not matches:
            draft.fail(sample, path, f"no image under {draft.root} has its name", "Add the image, or remove this file.")
        elif matches[1:]:
            draft.fail(sample, path, f"it may be of {matches[0]} or {matches[1]}", "Rename one of them.")

    used = set(draft.images)
    spare = [image for image in layout.images if image not in used]
    if spare and len(chosen) < len(layout.xmls):  # some are of the other splits
        others = set(layout.xmls).difference(chosen)
        names = {stem(files[xml].filename) if by_tag and xml in files else name_of(xml) for xml in others}
        spare = [image for image in spare if name_of(image) not in names]
    if spare:
        draft.counts["unannotated"] = len(spare)
        draft.unread.append(f"{len(spare)} images with no XML file, such as {spare[0]}")


def _read_names_files(draft: Draft, layout: Layout, classes: list[str]) -> None:
    """The classes do not depend on these, so that a folder has the same labels with and without one."""
    for path in (path for path in layout.texts if path.lower() in _NAMES_FILES):
        try:
            lines = read_text(paths.join(layout.root, path), errors="replace").split("\n")
        except (OSError, ValueError) as error:
            draft.problems.append(str(error))
            continue
        names = [class_name(line.split(":")[0]) for line in lines if line.strip() and not line.startswith("#")]
        draft.files.append(path)
        if (names := [name for name in names if name != "background" or name in classes]) != classes:
            draft.unread.append(f"{path}: its list of classes, {shown(names)}, which classes= would apply")

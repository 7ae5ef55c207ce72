"""What `runflat check` understood of a dataset on disk, as data and in words."""

import contextlib
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from runflat.cli.census import Census, Counts
from runflat.cli.datasets import Opened, Request, in_words, open_all
from runflat.cli.terminal import Terminal
from runflat.sources import paths, unread
from runflat.sources.base import FileSource
from runflat.sources.files import IMAGE_SUFFIXES, stem, walk
from runflat.sources.layouts import Part
from runflat.sources.splits import split_in, usual_name

Findings = dict[str, Any]  # as --json gives them
_OWN_RECORDS = re.compile(r"failures-.*\.jsonl|target\.json")  # of a quarantine folder inside the dataset
_SHOWN = 10
_COMMON_SIZES = 3


def findings(request: Request, opened: Opened, census: Census, ignored: Sequence[str]) -> Findings:
    names = _names(opened.parts, request.path)
    files = _unread_files(request, opened, ignored)

    def is_ignored(part: Part) -> bool:
        if paths.is_file(part.path) or part.layout == "folder":
            return _matches(paths.relative(part.path, request.path), ignored)
        return bool(ignored) and not any(group.annotations for group in files)

    refused = [
        (part, error) for part, error in opened.refused if not is_ignored(part) and not _lacks_labels(part, error)
    ]
    return {
        "layout": opened.parts[0].layout,
        "splits": [_split(*each) for each in zip(names, opened.parts, opened.sources, census.counts, strict=True)],
        "class_differences": _class_differences(names, opened),
        "identical_files": _identical_files(opened, census),
        "unread_fields": list(dict.fromkeys(line for source in opened.sources for line in source.unread)),
        "unread_files": [file for group in files if not group.annotations for file in group.files],
        "unread_annotations": [file for group in files if group.annotations for file in group.files],
        "unread_kinds": [{"files": str(group), "annotations": group.annotations} for group in files],
        "unread_splits": [
            {"split": part.split, "layout": part.layout, "error": in_words(error), "fails": (part, error) in refused}
            for part, error in opened.refused
        ],
    }


def is_whole(found: Findings) -> bool:
    """Whether all annotations were read."""
    return not found["unread_annotations"] and not any(each["fails"] for each in found["unread_splits"])


def _lacks_labels(part: Part, error: Exception) -> bool:
    """A test split often has none. Annotation files that it does have are reported as unread."""
    return usual_name(part.split) == "test" and isinstance(error, FileNotFoundError)


def _names(parts: Sequence[Part], root: str) -> list[str]:
    """The split's name, with the layout or the file where that does not tell the parts apart."""
    names = []
    for part in parts:
        twins = [other for other in parts if other.split == part.split and other.layout == part.layout]
        more = [part.layout] * (part.layout != parts[0].layout) + [paths.relative(part.path, root)] * len(twins[1:2])
        names.append((part.split or "all") + (f" ({', '.join(more)})" if more else ""))
    return names


def _split(name: str, part: Part, source: FileSource, counts: Counts) -> Findings:
    has_objects = "boxes" in source.fields
    # With masks alone, a class is in the images whose masks have its number.
    images = counts.images if has_objects or "label" in source.fields else counts.mask_ids
    return {
        "name": name,
        "split": part.split or None,
        "layout": part.layout,
        "samples": len(source),
        "fields": list(source.fields),
        "background": counts.background if has_objects else None,
        "classes": [
            {"label": label, "name": each, "images": images[label]}
            | ({"objects": counts.objects[label]} if has_objects else {})
            for label, each in enumerate(source.classes)
        ],
        "sizes": [{"width": size[0], "height": size[1], "images": count} for size, count in counts.sizes.most_common()],
        "mask_ids": [{"id": value, "images": counts.mask_ids[value]} for value in sorted(counts.mask_ids)],
    }


def _class_differences(names: Sequence[str], opened: Opened) -> list[Findings]:
    """Each split against the first of its kind. COCO's keypoints, say, are of another kind than its instances."""
    first: dict[object, tuple[str, list[str]]] = {}
    differences = []
    for name, part, source in zip(names, opened.parts, opened.sources, strict=True):
        if not (own := source.classes):
            continue
        other_name, others = first.setdefault((part.layout, source.fields), (name, own))
        numbers = {each: number for number, each in enumerate(others)}
        if own != others:
            differences.append(
                {
                    "split": name,
                    "compared_with": other_name,
                    "missing": sorted(set(others) - set(own), key=numbers.__getitem__),
                    "extra": [each for each in own if each not in numbers],
                    "renumbered": [each for number, each in enumerate(own) if numbers.get(each, number) != number],
                }
            )
    return differences


def _identical_files(opened: Opened, census: Census) -> list[Findings]:
    found = []
    for group in census.identical():
        files = []
        splits, labels = set(), defaultdict[str, set[tuple[str, ...]]](set)
        for index in group:
            number = census.dataset.locate(index)[0]
            part, classes = opened.parts[number], opened.sources[number].classes
            names = [classes[label] for label in census.labels[index]]
            files.append({"path": census.dataset.key(index), "split": part.split or None, "labels": names})
            splits |= {usual_name(part.split)} - {""}
            labels[part.layout] |= {tuple(sorted(names))} - {()}
        two_labels = any(len(each) > 1 for each in labels.values())
        if len(splits) > 1 or two_labels:
            found.append({"two_splits": len(splits) > 1, "two_labels": two_labels, "files": files})
    return found


def _unread_files(request: Request, opened: Opened, ignored: Sequence[str]) -> list[unread.Unread]:
    if not paths.is_folder(request.path):
        return []
    read = _read_files(opened)
    stems = {stem(file) for file in read if file.lower().endswith(IMAGE_SUFFIXES)}
    files = [file for file in walk(request.path, ("",)) if paths.join(request.path, file) not in read]
    files = [file for file in files if not _OWN_RECORDS.fullmatch(os.path.basename(file))]
    unread_stems = {stem(file) for file in files if file.lower().endswith(IMAGE_SUFFIXES)}
    files = [file for file in files if not _matches(file, ignored)]
    if request.split:  # those that name the split, or else one of its images, which a source lists first
        wanted = usual_name(request.split)
        images = {stem(file) for source in opened.sources for file in islice(source.files(), len(source))}
        files = [
            file for file in files if (usual_name(own) == wanted if (own := split_in(file)) else stem(file) in images)
        ]
    groups = unread.by_kind(request.path, files, stems | unread_stems)
    if request.split and any(group.annotations for group in groups):
        # A name can mislead, so they may still be another split's. To open those takes time, so it comes last.
        with contextlib.suppress(OSError, ValueError):
            read = _read_files(open_all(request._replace(split=None)))
        files = [file for file in files if paths.join(request.path, file) not in read]
        groups = unread.by_kind(request.path, files, stems | unread_stems)
    return groups


def _read_files(opened: Opened) -> set[str]:
    return {paths.normalised(file) for source in opened.sources for file in source.files()}


def _matches(file: str, patterns: Sequence[str]) -> bool:
    """By its path or its name, or by that of a folder that it is in."""
    return any(fnmatch.fnmatch(f"/{file}/", f"*/{os.path.normpath(pattern)}/*") for pattern in patterns)


def show(terminal: Terminal, found: Findings) -> None:
    for split in found["splits"]:
        _show_split(terminal, split)
    for each in found["class_differences"]:
        ways = {"missing": "It lacks", "extra": "It also has", "renumbered": "It has other numbers for"}
        details = " ".join(f"{words} {_some(each[name])}." for name, words in ways.items() if each[name])
        terminal.say()
        terminal.say(f"The classes of {each['split']} differ from those of {each['compared_with']}.", "bold yellow")
        terminal.say(f"{details} Give both the same classes=, as sources.open does.", indent=2)
    for name, words in (("two_splits", "in two splits"), ("two_labels", "with two labels")):
        if groups := [group["files"] for group in found["identical_files"] if group[name]]:
            terminal.say()
            terminal.say(f"{len(groups):,} x identical files {words}", "bold yellow")
            for files in groups[:_SHOWN]:
                terminal.say(_some([_file_in_words(file) for file in files], " = "), indent=2)
    others = [each["files"] for each in found["unread_kinds"] if not each["annotations"]]
    if lines := [*found["unread_fields"], *others]:
        terminal.say()
        terminal.say("Not read", "bold")
        terminal.say("\n".join(lines), indent=2)
    for each in found["unread_splits"]:
        terminal.say()
        name = f"The split {each['split']!r} ({each['layout']})" if each["split"] else f"The {each['layout']} layout"
        terminal.say(f"{name} cannot be read", "bold red" if each["fails"] else "bold")
        terminal.say(each["error"], indent=2)
    if lines := [each["files"] for each in found["unread_kinds"] if each["annotations"]]:
        terminal.say()
        terminal.say("Annotation files that were not read", "bold red")
        terminal.say("\n".join(lines), indent=2)
        terminal.say("Name their layout with --format, or pass over them with --ignore PATTERN.", "dim", indent=2)


def _show_split(terminal: Terminal, split: Findings) -> None:
    targets = ", ".join(name for name in split["fields"] if name not in ("image", "path", "annotated_size"))
    terminal.say()
    terminal.say(f"{split['name']}: {split['samples']:,} samples, with {targets or 'no labels'}", "bold")
    if sizes := sorted((size["width"] * size["height"], size["width"], size["height"]) for size in split["sizes"]):
        common = (f"{size['width']} x {size['height']} ({size['images']:,})" for size in split["sizes"][:_COMMON_SIZES])
        (_, *least), (_, *most) = sizes[0], sizes[-1]
        rest = f" and {len(sizes) - _COMMON_SIZES:,} more, from {least[0]} x {least[1]} to {most[0]} x {most[1]}"
        terminal.say(f"sizes: {', '.join(common)}{rest if sizes[_COMMON_SIZES:] else ''}", indent=2)
    if split["mask_ids"]:
        terminal.say("mask ids: " + ", ".join(f"{x['id']} ({x['images']:,})" for x in split["mask_ids"]), indent=2)
    if split["background"]:
        terminal.say(f"images with no object: {split['background']:,}", indent=2)
    if split["classes"]:
        heads = [name for name in ("label", "images", "objects") if name in split["classes"][0]]
        terminal.table(["class", *heads], ([x["name"], *(f"{x[head]:,}" for head in heads)] for x in split["classes"]))


def _file_in_words(file: Findings) -> str:
    facts = [*filter(None, [file["split"]]), *file["labels"]]
    return f"{file['path']} ({', '.join(facts)})"


def _some(names: Sequence[str], joint: str = ", ") -> str:
    return joint.join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN:,} more" if names[_SHOWN:] else "")

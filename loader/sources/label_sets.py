"""The labels of whole images: one for each, or a set."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from runflat.sources.cells import parsed
from runflat.sources.classes import read_labels
from runflat.sources.draft import Draft
from runflat.sources.text import class_name, is_blank, is_number, shown

# True or a separator for several labels in a cell; False for one; None to refuse what may be either.
MultiLabel = bool | str | None
NO_LABEL = "null"  # stands for a cell that is not there, while an empty one may be an empty set

_IF_JOINED = "Pass multi_label=True (or their separator) if they are, or multi_label=False if each is one class."
_BITS = {"0": False, "0.0": False, "False": False, "1": True, "1.0": True, "True": True}


class ImageLabels(NamedTuple):
    classes: list[str]
    labels: list[int] | None = None
    sets: list[list[int]] | None = None


def read_cells(
    draft: Draft, cells: Sequence[str], place: Callable[[int], str], classes: list[str] | None, multi_label: MultiLabel
) -> ImageLabels:
    """From a cell for each sample. Any further cells are those of other splits, and count only for the classes."""
    if not isinstance(multi_label, (bool, str, type(None))) or multi_label == "":
        raise ValueError(f"multi_label must be True, False or a separator such as '|', not {multi_label!r}.")
    count, tally = len(draft.images), Counter(cells)
    given = set(map(class_name, classes or ()))
    lists = {cell: names for cell in tally if cell not in given and (names := _written_list(cell)) is not None}
    # Label Studio writes {"choices": [...]} only for several, so another split may have none of those.
    listed = sum(tally[cell] for cell in lists if multi_label is False or cell[0] != "{")
    if not multi_label and 2 * listed <= tally.total() - tally[""] - tally[NO_LABEL]:
        advice = _IF_JOINED if multi_label is None else None
        classes, labels = numbered(draft, cells[:count], range(count), place, classes, cells[count:], if_joined=advice)
        return ImageLabels(classes, labels)

    separator = multi_label if isinstance(multi_label, str) else None if lists else _separator(tally.keys() - given)
    parts = {cell: [cell] if cell in given else _split(cell, separator) for cell in tally} | lists
    if width := _vector_width(parts, tally):
        if classes is not None and len(classes) != width:
            raise ValueError(f"The labels of {draft.origin} have a 0 or 1 for {width} classes, not {len(classes)}.")
        classes = classes or [str(number) for number in range(width)]
        for cell, bits in parts.items():
            fits = len(bits) == width and _BITS.keys() >= set(bits)
            parts[cell] = [class_name(classes[n]) for n in range(width) if _BITS[bits[n]]] if fits else [NO_LABEL]
    for sample, cell in enumerate(cells[:count]):
        if NO_LABEL in parts[cell]:
            form = f"a 0 or 1 for each of {width} classes" if width else "a list of labels"
            draft.fail(sample, place(sample), f"{shown(cell)} is not {form}")
    others = [name for cell in cells[count:] for name in parts[cell]]
    return read_sets(draft, [parts[cell] for cell in cells[:count]], place, classes, multi_label, others)


def read_sets(
    draft: Draft,
    sets: Sequence[Sequence[str]],
    place: Callable[[int], str],
    classes: list[str] | None,
    multi_label: MultiLabel,
    others: Sequence[str] = (),
) -> ImageLabels:
    """From the class names or numbers of each sample. They stay sets even if each has one, so that splits agree."""
    owners = [sample for sample, names in enumerate(sets) for _ in names]
    names = [name for names in sets for name in names]
    classes, numbers = numbered(draft, names, owners, lambda entry: place(owners[entry]), classes, others)
    found: list[list[int]] = [[] for _ in sets]
    for sample, number in zip(owners, numbers, strict=True):
        found[sample].append(number)
    if multi_label is not False:
        return ImageLabels(classes, sets=found)
    for sample, labels in enumerate(found):
        if len(labels) != 1:
            draft.fail(sample, place(sample), f"it has {len(labels)} labels", "Keep one, or pass multi_label=True.")
    return ImageLabels(classes, [labels[0] if labels else 0 for labels in found])


def numbered(
    draft: Draft,
    labels: Sequence[str],
    owners: Sequence[int],
    place: Callable[[int], str],
    classes: list[str] | None,
    others: Sequence[str],
    *,
    leave_out: bool = False,
    if_joined: str | None = None,
) -> tuple[list[str], list[int]]:
    """As `read_labels`, where the `others` count for the classes but belong to no sample."""
    count = len(labels)
    if others:
        labels, owners = [*labels, *others], [*owners, *[-1] * len(others)]
    classes, numbers = read_labels(
        draft, labels, owners, lambda n: place(n) if n < count else "", classes, leave_out, if_joined=if_joined
    )
    draft.errors.pop(-1, None)
    return classes, numbers[:count]


def _written_list(cell: str) -> list[str] | None:
    """The entries of a list as JSON, Python, NumPy or Label Studio write it. None for any other cell."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    try:
        value = parsed(re.sub(r"^\{(.[^:]*)\}$", r"[\1]", cell.replace(",)", ")")))  # also a set, or a tuple of one
    except ValueError:
        words = re.findall(r"'[^']*'|\S+", cell[1:-1])  # NumPy puts no commas
        if not all(is_number(word) or word[0] == word[-1] == "'" for word in words):
            return None
        value = [word.strip("'").removesuffix(".") for word in words]
    if isinstance(value, dict):
        value = value.get("choices")
    if not isinstance(value, list) or any(entry is None or isinstance(entry, (list, dict)) for entry in value):
        return [NO_LABEL]
    return [class_name(entry) for entry in value]


def _separator(cells: Collection[str]) -> str:
    return next((mark for mark in "|;," if any(mark in cell for cell in cells)), " ")


def _split(cell: str, separator: str | None) -> list[str]:
    if is_blank(cell):
        return [NO_LABEL] if cell == NO_LABEL else []
    if cell[0] + cell[-1] == "[]":
        cell = cell[1:-1]
    # A cell's spaces of all kinds are plain ones by now.
    parts = [cell] if separator is None else cell.split(separator.strip() or " ")
    return [name for part in parts if (name := part.strip(' "'))]


def _vector_width(parts: Mapping[str, list[str]], tally: Counter[str]) -> int:
    """The number of classes, if the cells have a 0 or 1 for each of them. Otherwise 0."""
    widths = Counter[int]()
    for cell, names in parts.items():
        if names and names != [NO_LABEL]:
            widths[len(names) if _BITS.keys() >= set(names) else 0] += tally[cell]
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    # Beside a "0" or a "1", "0 1" is a set of two classes.
    return width if (width > 2 and 2 * count > widths.total()) or (width == 2 and count == widths.total()) else 0

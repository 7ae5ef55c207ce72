"""Several rows of one image, each with a label."""

from collections.abc import Callable, Sequence

from runflat.sources.draft import Draft
from runflat.sources.label_sets import ImageLabels, MultiLabel


def merged(
    draft: Draft, found: ImageLabels, multi_label: MultiLabel, place: Callable[[int], str], rest: Sequence[object]
) -> tuple[ImageLabels, Sequence[int]]:
    """With `multi_label`, an image gets the labels of all its rows. Returns the rows that stay in the draft.

    `rest` is what else each row gives, such as a caption. Rows that differ in it stay samples of their own.
    """
    rows = range(len(draft.images))
    if multi_label is False or len(set(draft.images)) == len(rows):
        return found, rows
    if not multi_label or found.sets is None:
        _refuse_other_labels(draft, found.sets or found.labels or (), place)
        return found, rows

    labels: dict[str, set[int]] = {}
    first: dict[tuple[str, str], int] = {}
    for row, image in enumerate(draft.images):
        labels.setdefault(image, set()).update(found.sets[row])
        first.setdefault((image, repr(rest[row])), row)
    errors = {draft.images[row]: draft.errors[row] for row in sorted(draft.errors, reverse=True)}
    kept = list(first.values())
    draft.images = [draft.images[row] for row in kept]
    draft.errors = {sample: errors[image] for sample, image in enumerate(draft.images) if image in errors}
    return found._replace(sets=[sorted(labels[image]) for image in draft.images]), kept


def _refuse_other_labels(draft: Draft, labels: Sequence[object], place: Callable[[int], str]) -> None:
    """A row may be repeated as it is, to draw its image more often."""
    first: dict[str, int] = {}
    for row, label in enumerate(labels):
        if row not in draft.errors and label != labels[other := first.setdefault(draft.images[row], row)]:
            raise ValueError(
                f"{place(other)} and {place(row)} give {draft.images[row]!r} different labels. Pass multi_label=True "
                "if an image has the labels of all its rows, or multi_label=False if each row is a sample."
            )

"""From the labels in a file to class numbers."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from runflat.sources.draft import Draft
from runflat.sources.joined_labels import joined_label
from runflat.sources.objects import LEFT_OUT
from runflat.sources.text import class_name, is_blank, is_number, plain, shown, whole_number

# Without names, a larger number is more likely an id or a typing error than one of so many classes.
MAX_UNNAMED_CLASSES = 100_000


def checked_classes(classes: Sequence[str] | None) -> list[str] | None:
    if classes is None:
        return None
    if callable(classes):  # in the place where torchvision's datasets take their transform
        raise TypeError("classes must be a list of names. A source takes no transform: give it to the DataLoader.")
    if isinstance(classes, (str, set, Mapping)) or len(set(classes)) < len(classes):
        raise ValueError(f"classes must be a list of different names, in the order of their numbers: {classes!r}.")
    return [str(name) for name in classes]


def numbers_in(classes: Sequence[str], names: Iterable[str]) -> list[int]:
    numbers = {class_name(name): number for number, name in enumerate(classes)}
    return [numbers.get(class_name(name), LEFT_OUT) for name in names]


def distinct(names: Iterable[tuple[object, object]]) -> list[str]:
    """From ids and names. A name that comes again gets its id, so that the list can be passed on as `classes`."""
    found: dict[str, None] = {}
    for class_id, written in names:
        name = class_name(written)
        found[f"{name} ({class_id})" if name in found else name] = None
    return list(found)


def class_number(label: object, limit: int) -> int:
    if not 0 <= (value := whole_number(label)) < limit:
        raise ValueError(f"class {value} is not between 0 and {limit - 1}")
    return value


def read_labels(
    draft: Draft,
    labels: Sequence[str],
    owners: Sequence[int],
    place: Callable[[int], str],
    classes: list[str] | None,
    leave_out: bool = False,
    *,
    if_joined: str | None = "Keep one label for each, or pass classes= if these are the names.",
) -> tuple[list[str], list[int]]:
    """The classes, and a number for each label. Labels are names or numbers; one that is neither fails its owner.

    The majority decides between the two, so that one bad line cannot renumber the rest. With `leave_out`, the
    labels are those of objects, and a name that is not in `classes` is no failure. Otherwise, labels that seem to be
    several each are refused with the advice `if_joined`, unless that is None.
    """
    given = set(map(class_name, classes or ()))
    tally = Counter({label: count for label, count in Counter(labels).items() if label in given or not is_blank(label)})

    def mostly(test: Callable[[str], bool]) -> bool:
        return 2 * sum(count for label, count in tally.items() if test(label)) >= tally.total() > 0

    numbered = mostly(is_number) and not mostly(given.__contains__)
    if if_joined and not leave_out and (joined := joined_label(tally, given)):
        raise ValueError(f"Labels of {draft.origin}, such as {shown(joined)}, seem to be several values. {if_joined}")
    if classes is None and not numbered and {"2", "10"} <= tally.keys():
        raise ValueError(
            f"The labels of {draft.origin} are names and numbers. Sorted as names, '10' would come before '2'. "
            "Give their order with classes=."
        )
    causes = {}
    if numbered:
        limit = max(MAX_UNNAMED_CLASSES, len(labels)) if classes is None else len(classes)
        numbers = {}
        for label in tally:
            try:
                numbers[label] = class_number(label, limit)
            except ValueError as error:
                causes[label] = f"the labels are class numbers, but {error}"
        classes = classes or [str(number) for number in range(max(numbers.values(), default=-1) + 1)]
    else:
        classes = found_classes(draft, tally) if classes is None else classes
        numbers = dict(zip(tally, numbers_in(classes, tally), strict=True))
        if not leave_out:
            causes = {label: f"{shown(label)} is not in classes" for label in tally if label not in given and given}

    for row, label in enumerate(labels):
        if label in causes:
            draft.fail(owners[row], place(row), causes[label], "Correct it, or name all classes with classes=.")
        elif label not in numbers:
            draft.fail(owners[row], place(row), f"the label is missing ({label!r})", "Add one, or remove the line.")
    return classes, [numbers.get(label, 0) for label in labels]


def found_classes(draft: Draft, names: Iterable[str]) -> list[str]:
    """The names in sorted order. Those that look alike may be meant to, so they are only reported."""
    classes = sorted(set(names))
    first: dict[str, str] = {}
    for name in classes:
        if (twin := first.setdefault(plain(name) or name, name)) != name:
            draft.problems.append(f"{draft.origin} has both {twin!r} and {name!r}, which count as two classes.")
    return classes

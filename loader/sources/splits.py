"""The names of splits, and the choice of one."""

import re
from collections.abc import Collection, Iterable

_NAME = re.compile(r"(train|val|test)(?:ing|id|idation)?([-_]?\d*)", re.IGNORECASE)


def is_split(name: str) -> bool:
    """Whether it is train, val or test in one of their spellings, perhaps with a year or number."""
    return bool(_NAME.fullmatch(name))


def usual_name(name: str) -> str:
    """Validation, valid and val2017 are all "val". Any other name only loses its case."""
    return (match[1] if (match := _NAME.fullmatch(name)) else name).lower()


def identity(name: str) -> tuple[str, str]:
    """The same for all spellings of one split, such as val and valid, but not for val2014 and val2017."""
    return usual_name(name), _digits(name)


def splits_in(path: str) -> list[str]:
    """Those that it names as words, or as in trainset and TestImages."""
    words = re.split(r"(?:set|data|images?|labels?)?(?:[\W_]+|$)", path, flags=re.IGNORECASE)
    return list(filter(is_split, words))


def split_in(path: str) -> str | None:
    """The first split that a path names, such as val2017 in annotations/instances_val2017.json."""
    return next(iter(splits_in(path)), None)


def in_usual_order(names: Iterable[str]) -> list[str]:
    order = {"train": 0, "val": 1, "test": 2}
    return sorted(names, key=lambda name: order.get(usual_name(name), len(order)))


def choose(split: str | None, found: Collection[str], origin: str) -> str:
    """The one of the splits `found` that `split` means. It need not be named where there is only one."""
    matches = list(found) if split is None else matching(split, found)
    if len(matches) > 1:
        raise ValueError(f"{origin} has the splits {matches}. Choose one with split=.")
    if not matches:
        raise FileNotFoundError(f"{origin} has no split {split!r}. Its splits: {list(found)}.")
    return matches[0]


def matching(split: str, found: Collection[str]) -> list[str]:
    """The splits that a name may mean: "val" finds "val2017", but "val2014" does not."""
    if split in found:
        return [split]
    return [name for name in found if usual_name(name) == usual_name(split) and _digits(split) in name]


def _digits(name: str) -> str:
    return "".join(filter(str.isdigit, name))

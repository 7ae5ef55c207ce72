"""Telling several labels in one cell from a class name that has spaces or commas."""

import re
from collections import Counter
from collections.abc import Collection

from runflat.sources.text import is_number

_COMPARED = 300  # of the most frequent labels, each with each
_NOT_IN_NAMES = re.compile(r"""[|;]|,\S|^[\[({]\s*["'\d{\[\]]|^\[[^, ]*[, ].*\]$""")
_DECIMAL_COMMA = re.compile(r"\d+,0+")


def joined_label(tally: Counter[str], classes: Collection[str]) -> str | None:
    """A label that may be several, if there is one. A name in `classes` never is."""
    labels = [label for label, _ in tally.most_common() if label not in classes and not label.isalnum()]
    whole = {*tally, *classes}
    by_comma = {label: parts for label in labels if len(parts := set(re.split(" ?, ?", label))) > 1}
    by_space = {label: parts for label in labels if len(parts := set(label.split())) > 1}

    # "sun rain", where "sun" and "rain" are labels too
    found = [label for label, parts in (*by_comma.items(), *by_space.items()) if parts <= whole]
    # "sun|rain", a list, or "3 7". Among class numbers, one such cell is a bad record and costs only its sample.
    marked = [label for label in labels if _NOT_IN_NAMES.search(label) and not _DECIMAL_COMMA.fullmatch(label)]
    numeric = [label for label in labels if _has_numbers(label)]
    if sum(tally[label] for label in {*marked, *numeric}) > 1 or not any(map(is_number, tally)):
        found += marked + [label for label in numeric if all(map(is_number, label.split()))]
    if 2 * sum(map(tally.__getitem__, numeric)) >= tally.total():
        found += numeric
    if found or classes:
        return next(iter(found), None)

    # "sun, rain" and "rain, fog": most share a part. The synonyms in "tench, Tinca tinca" belong to one class.
    uses = Counter(part for label in tally for part in by_comma.get(label, [label]))
    shared = [label for label, parts in by_comma.items() if any(uses[part] > 1 for part in parts)]
    if 2 * len(shared) > len(by_comma):
        return shared[0]
    # "clear forest road" and "clear forest": many add words to another.
    common = list(by_space.items())[:_COMPARED]
    longer = [label for label, parts in common if any(other < parts for _, other in common)]
    return longer[0] if 5 * len(longer) > len(common) else None


def _has_numbers(label: str) -> bool:
    """Such as "3 7", "3 cat" or "cat 0.9", but not "Boeing 747"."""
    first, *rest = label.split() or [""]
    numbers = [word for word in rest if is_number(word)]
    return bool(rest) and (is_number(first) or len(numbers) > 1 or not all(map(str.isdecimal, numbers)))

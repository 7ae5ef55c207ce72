"""Which keypoints a flip swaps, as far as their names say it."""

import re
from collections.abc import Iterable, Sequence

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+")
_PARTS = "eye|ear|brow|sho|elb|wri|hip|kne|ank|hand|foot|heel|toe|arm|leg|thumb|paw|wing"
# The side may be joined to the rest, as in "leftear", "earleft" and "lwrist". But "leg" is no left "eg".
_JOINED = re.compile(rf"^(left|right|[lr](?={_PARTS}))(?=.)|(?<=.)(left|right)$")
_OTHER_SIDE = {"left": "right", "l": "r"}
_SIDES = {*_OTHER_SIDE, *_OTHER_SIDE.values()}


def keypoint_pairs(name_lists: Iterable[Sequence[str]]) -> list[tuple[int, int]] | None:
    """The (left, right) pairs, from the names of each class. None unless all classes have the same, and some."""
    found = {_pairs(names) for names in name_lists}
    return (list(found.pop()) or None) if len(found) == 1 else None


def _pairs(names: Sequence[str]) -> tuple[tuple[int, int], ...]:
    """None at all if a name that may have a side is left over."""
    worded = [_words(str(name)) for name in names]
    positions = {words: position for position, words in enumerate(worded)}
    mirrored = [tuple(_OTHER_SIDE.get(word, word) for word in words) for words in worded]
    pairs = [
        (left, positions[twin]) for left, twin in enumerate(mirrored) if twin != worded[left] and twin in positions
    ]
    paired = {position for pair in pairs for position in pair}
    rest = {words for position, words in enumerate(worded) if position not in paired}
    # Names that differ only in l and r, such as FL and FR, have sides of a kind that is not known here.
    unsided = {" ".join(words).replace("l", "r") for words in rest}
    if len(paired) + len(unsided) < len(names) or len(paired) < 2 * len(pairs) or any(map(_SIDES.intersection, rest)):
        return ()
    return tuple(pairs)


def _words(name: str) -> tuple[str, ...]:
    return tuple(part for word in _WORD.findall(name) for part in _JOINED.split(word.lower()) if part)

"""Files such as classes.txt, in which a name's place is its number."""

import re
from collections.abc import Sequence

from runflat.sources.text import plain, read_lines, shown

_TITLES = ("classes", "classname", "classnames", "labelname", "labelnames")
_LIKE_A_TITLE = re.compile(r"\b(classes|labels|names|categories)\b|^(class|name|category|label)$", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d+)[\s:,;]+(.+)")


def read_names(path: str) -> dict[int, str]:
    """By their numbers, from a file with a name on each line, perhaps after its number."""
    lines = [(number, line.rstrip(",;")) for number, line in read_lines(path) if not line.startswith("# ")]
    if numbered := _by_number([line for _, line in lines]):
        return numbered
    names = listed_names(path, lines)
    return _by_number(names) or dict(enumerate(names))


def listed_names(path: str, lines: Sequence[tuple[int, str]]) -> list[str]:
    """From the lines that are not blank, with their numbers. Taken for a name, a title would shift all the others."""
    names = [line for _, line in lines]
    if names[1:] and (plain(names[0]) in _TITLES or names[0].endswith(":") > names[1].endswith(":")):
        del names[0]
    elif names[1:] and _first_stands_out(lines):
        raise ValueError(
            f"{path}:{lines[0][0]}: {shown(names[0])} may be a title or the first class. Remove it if it is a "
            'title. Otherwise start each line with its number, as in "0: name".'
        )
    if len(names) == 1:
        return [name.strip(" '\"") for name in re.split(r"[,;\t]", names[0].strip("[]"))]
    return names


def _first_stands_out(lines: Sequence[tuple[int, str]]) -> bool:
    """By a word such as "classes" that no other line has, by a gap after it, or as "Animals" above "owl"."""
    numbers, (first, *others) = zip(*lines, strict=True)
    if _LIKE_A_TITLE.search(first) and not any(map(_LIKE_A_TITLE.search, others)):
        return True
    is_heading = first.istitle() and first.endswith("s") and all(map(str.islower, others))
    return len(lines) > 2 and (is_heading or numbers[1] - numbers[0] > numbers[2] - numbers[1])


def _by_number(lines: list[str]) -> dict[int, str]:
    """Empty unless the lines are different names after the numbers from 0, in any order."""
    names = {match[1]: match[2] for match in map(_NUMBERED.fullmatch, lines) if match}
    numbered = {n: names[str(n)] for n in range(len(lines)) if str(n) in names}
    return numbered if len(set(numbered.values())) == len(lines) else {}

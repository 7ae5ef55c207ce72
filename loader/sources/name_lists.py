"""Files such as classes.txt, in which a name's place is its number."""

import re
from collections.abc import Sequence

from runflat.sources.text import plain, shown

_TITLES = ("classes", "classname", "classnames", "labelname", "labelnames")
_LIKE_A_TITLE = re.compile(r"\b(classes|labels|names|categories)\b", re.IGNORECASE)


def listed_names(path: str, lines: Sequence[tuple[int, str]]) -> list[str]:
    """From the lines that are not blank, with their numbers. Taken for a name, a title would shift all the others."""
    names = [line for _, line in lines]
    if names[1:] and (plain(names[0]) in _TITLES or names[0].endswith(":") > names[1].endswith(":")):
        del names[0]
    elif names[2:]:
        is_apart = lines[1][0] - lines[0][0] > lines[2][0] - lines[1][0]
        if is_apart or (_LIKE_A_TITLE.search(names[0]) and not any(map(_LIKE_A_TITLE.search, names[1:]))):
            raise ValueError(
                f"{path}:{lines[0][0]}: {shown(names[0])} may be a title or the first class. Remove it if it is a "
                'title. Otherwise start each line with its number, as in "0: name".'
            )
    if len(names) == 1:
        return [name.strip(" '\"") for name in re.split(r"[,;\t]", names[0].strip("[]"))]
    return names

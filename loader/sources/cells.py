"""The values in a table's cells."""

import re
from collections.abc import Callable
from typing import Any

from runflat.nesting import parse_json
from runflat.sources.text import flag, is_blank, number, shown, whole_number

Parser = Callable[[Any], object]

_PYTHON_WORDS = {"(": "[", ")": "]", "None": "null", "True": "true", "False": "false"}
_PYTHON = re.compile(r"""(?s)"(?:[^"\\]|\\.)*"?|'((?:[^'\\]|\\.)*)'?|[()]|None|True|False""")


def strict(kind: Parser) -> Parser:
    """As they are, bool("0") is true and int(2.5) is 2."""
    parsers: dict[Parser, Parser] = {bool: flag, int: _integer, float: number}
    return parsers.get(kind, kind)


def _integer(value: object) -> int:
    if not -(2**63) <= (whole := whole_number(value)) < 2**63:
        raise ValueError(f"{shown(value)} is too large for an array of integers")
    return whole


def is_empty(cell: object) -> bool:
    return is_blank(cell) or cell in ([], {}, "[]", "{}")


def parsed(text: str) -> Any:
    """From JSON, or from the Python that pandas writes for a list or a dict. Raises only ValueError."""
    try:
        return parse_json(text)
    except ValueError:
        return parse_json(_PYTHON.sub(_as_json, text))


def _as_json(match: re.Match[str]) -> str:
    if match[1] is None:
        return _PYTHON_WORDS.get(match[0], match[0])
    return '"' + match[1].replace("\\'", "'").replace('"', '\\"') + '"'


def listed(cell: object) -> list[Any]:
    """A cell's values. CSV holds a list as its text."""
    if isinstance(cell, str) and cell.startswith("["):
        try:
            cell = parsed(cell)
        except ValueError:
            raise ValueError(f"{shown(cell)} is not a JSON list") from None
    return cell if isinstance(cell, list) else [] if is_blank(cell) else [cell]

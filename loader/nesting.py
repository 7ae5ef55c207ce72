"""How deeply data from a file may be nested. Much deeper, and Python can no longer print or pickle it."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Node = TypeVar("Node")
MAX_NESTING = 100
TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"


def check_nesting(top: Node, inner: Callable[[Node], Iterable[Node]]) -> None:
    """`inner` gives the containers that lie directly in one."""
    level = [top]
    for _ in range(MAX_NESTING):
        if not (level := [part for whole in level for part in inner(whole)]):
            return
    raise ValueError(TOO_DEEP)


def parse_json(text: str | bytes) -> Any:
    """Raises only ValueError."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    brackets = text.count("[") + text.count("{") if isinstance(text, str) else text.count(b"[") + text.count(b"{")
    if brackets > MAX_NESTING and isinstance(value, (list, dict)):
        check_nesting(value, _containers_in)
    return value


def _containers_in(value: list[Any] | dict[str, Any]) -> list[Any]:
    return [part for part in (value.values() if isinstance(value, dict) else value) if type(part) in (list, dict)]

"""Refuses YAML that is too deep, or that its aliases and merge keys would blow up, before anything is built from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from runflat.nesting import MAX_NESTING, TOO_DEEP

MAX_EXPANSION = 1_000_000  # the values and characters that aliases may add


@dataclass
class _Extent:
    """Of a value, with its aliases written out."""

    anchor: str | None = None
    size: int = 1
    depth: int = 0


def check_yaml(text: str) -> None:
    """Raises YAMLError, as a loader would."""
    unfinished = [_Extent()]
    anchored: dict[str | None, _Extent] = {}
    added = 0
    for event in _events(text):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(_Extent(event.anchor, depth=1))
            if len(unfinished) - 1 > MAX_NESTING:
                raise _refusal(TOO_DEEP, event)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            value = unfinished.pop()
        elif isinstance(event, yaml.ScalarEvent):
            value = _Extent(event.anchor, 1 + len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise _refusal(f"the alias *{event.anchor} is undefined, or lies within its own value", event)
            value = anchored[event.anchor]
            if (added := added + value.size) > MAX_EXPANSION:
                raise _refusal(f"its aliases add more than {MAX_EXPANSION:,} values and characters", event)
            if len(unfinished) - 1 + value.depth > MAX_NESTING:
                raise _refusal(TOO_DEEP, event)
        else:
            continue
        anchored[value.anchor] = value
        unfinished[-1].size += value.size
        unfinished[-1].depth = max(unfinished[-1].depth, value.depth + 1)


def _events(text: str) -> Iterator[yaml.Event]:
    try:
        yield from yaml.parse(text, yaml.BaseLoader)
    except (ValueError, OverflowError) as error:  # as for the escape "\UFFFFFFFF"
        raise yaml.YAMLError(f"a number in an escape or a directive is too large ({error})") from None


def _refusal(problem: str, event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)

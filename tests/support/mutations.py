"""Ways to damage a valid file that keep most of its structure. RUNFLAT_FUZZ=100 runs 100 times as many examples."""

import copy
import os
import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# None of these is a path that leads out of the test's folder.
WORDS = [
    *("", " ", "\n", "\t", ",", ";", '"', "'", "#", ":", "[", "]", "{", "}", "<", ">", "&", "\0", "\x0b", "\x85", "猫"),
    *("0", "1", "-1", "0.5", "1,000", "1e39", "1e999", "nan", "-inf", "²", "9" * 12, "9" * 30, "9" * 400, "9" * 5000),
    *("null", "true", "x", "[]", "{}", "[[1]]", "[" * 2000),
]
VALUES = [
    *(None, True, 0, 1, -1, 3, 0.5, 2**31 - 1, 2**63, 10**30, 10**400, 1e39, float("nan"), float("inf")),
    *("", "x", "1", "None", "\0", "\ud800", "\x1b[2J", [], [[]], [None], ["x"], [1, 2], [[1, 2, 3, 4]], {}, {"x": 1}),
]
_TOKEN = re.compile(r"[\w.]+|\s+|.", re.DOTALL)


def fuzz(examples):
    return settings(
        max_examples=examples * int(os.environ.get("RUNFLAT_FUZZ", 1)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def _place(draw, parts):
    return draw(st.sampled_from(range(len(parts))))


@st.composite
def edited_text(draw, text, words=()):
    """Words and numbers replaced, added, removed or moved, and lines removed or repeated."""
    for _ in range(draw(st.integers(1, 3))):
        by_line = draw(st.integers(0, 4)) == 4
        parts = (text.splitlines(keepends=True) if by_line else _TOKEN.findall(text)) or [""]
        at = _place(draw, parts)
        new = draw(st.sampled_from(["", *parts] if by_line else [*WORDS, *words, *words, *sorted(set(parts))]))
        parts[at] = draw(st.sampled_from([new, new, new + parts[at]]))
        text = "".join(parts)
    return text


@st.composite
def edited_data(draw, data):
    """JSON with values replaced, removed, repeated or wrapped, at any depth."""
    holder = [copy.deepcopy(data)]
    for _ in range(draw(st.integers(1, 3))):
        places = list(_places(holder))
        parent, key = places[_place(draw, places)]
        way = draw(st.sampled_from(["replace", "replace", "replace", "copy", "remove", "wrap"]))
        if way == "remove" and parent is not holder:
            del parent[key]
        elif way == "wrap":
            parent[key] = [parent[key]]
        elif way == "copy":
            other, other_key = places[_place(draw, places)]
            parent[key] = copy.deepcopy(other[other_key])
        else:
            parent[key] = copy.deepcopy(draw(st.sampled_from(VALUES)))
    return holder[0]


def _places(data):
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from _places(data[key])


@st.composite
def edited_bytes(draw, data, start=0, end=None, keep_length=False):
    """As disks and downloads damage them: flipped, zeroed, overwritten, lost or cut off, from within a range."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.sampled_from(range(start, max(min(end or len(data), len(data)), start + 1))))
        old = data[at : at + draw(st.sampled_from([1, 1, 1, 2, 4, 30, 512, len(data)]))]
        choices = [bytes(len(old)), b"\xff" * len(old), data[: len(old)], *([] if keep_length else [b""])]
        flipped = bytes(byte ^ 1 << draw(st.integers(0, 7)) for byte in old[:1]) + old[1:]
        data[at : at + len(old)] = draw(st.sampled_from([flipped, flipped, *choices]))
    return bytes(data)

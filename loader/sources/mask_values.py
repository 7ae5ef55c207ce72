"""What the pixels of a source's masks stand for. It is settled once, so that a value means the same in every sample."""

import contextlib
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runflat.sources import paths
from runflat.sources.draft import Draft
from runflat.sources.text import shown
from runflat.transforms.codecs import formats, masks
from runflat.transforms.codecs.mask_ids import IGNORE, Meaning, Stored, Value, class_ids, distinct
from runflat.transforms.errors import AnnotationError

# The id of each number or colour, or those in class order. A colour is (r, g, b), (r, g, b, a) or "#rrggbb".
Values = Mapping[Any, int] | Sequence[Any]
HEX_COLOUR = re.compile(r"#(?:[0-9a-f]{2}){3,4}", re.IGNORECASE)
NO_FILE = ""  # in place of the path of a mask that is all background
_PROBES, _PROBED_PIXELS = 64, 100_000_000


def meaning_of(draft: Draft, files: Sequence[str], classes: int, values: Values | None) -> Meaning:
    """For the masks at these paths, one for each sample of the draft. `classes` is their number, or 0."""
    if values is not None:
        return Meaning(classes, _checked_values(values, classes))
    return Meaning(classes, None, _id_of_white(some_masks(draft, files)) if classes == 2 else IGNORE)


def background_id(classes: Sequence[str], meaning: Meaning) -> int:
    """That of the class of this name, or else the id that a black mask would give."""
    if "background" in classes:
        return classes.index("background")
    return next((meaning.values[black] for black in (0, (0, 0, 0)) if meaning.values and black in meaning.values), 0)


def some_masks(draft: Draft, files: Sequence[str]) -> Iterator[Stored]:
    """A few from all over the source. One that cannot be read is reported when its sample is loaded."""
    pixels = 0
    usable = [path for sample, path in enumerate(files) if path != NO_FILE and sample not in draft.errors]
    probes = [paths.join(draft.root, name) for name in usable[:: (len(usable) - 1) // _PROBES + 1 or 1]]
    paths.read_ahead(probes)
    for path in probes:
        with contextlib.suppress(OSError, ValueError):
            if pixels < _PROBED_PIXELS and paths.is_file(path):
                mask = masks.read_stored(paths.read(path), path, formats.MAX_PIXELS)
                pixels += len(mask.pixels) * mask.pixels.shape[1]
                yield mask


def ids_in(mask: Stored, meaning: Meaning) -> set[Value]:
    """Empty if the mask cannot be read in this way."""
    try:
        return set(distinct(class_ids(mask, "", meaning)))
    except AnnotationError:
        return set()


def _id_of_white(probes: Iterator[Stored]) -> int | None:
    """Of two classes, 255 is the second where nine in ten masks hold nothing else but 0. Beside 1, it is ignored."""
    seen: list[set[Value]] = []
    for mask in probes:
        if found := ids_in(mask, Meaning(2)) - {0}:
            seen.append({IGNORE} if mask.is_one_bit else found)
    if 10 * seen.count({IGNORE}) >= 9 * len(seen):
        return 1
    return IGNORE if {1, IGNORE} in seen else None


def _checked_values(values: Values, classes: int) -> dict[Value, int]:
    try:
        if isinstance(values, (str, set)):
            raise TypeError
        pairs = values.items() if isinstance(values, Mapping) else ((value, n) for n, value in enumerate(values))
        table = {_value(value): operator.index(class_id) for value, class_id in pairs}
    except TypeError:
        raise ValueError(
            "values must map numbers or colours to class ids, as in {0: 0, 128: 1} or {(0, 0, 0): 0, '#ff0000': 1}, "
            f"or list them in class order. It is {shown(values)}."
        ) from None
    if len(table) < len(values) or len({len(value) if isinstance(value, tuple) else 1 for value in table}) != 1:
        raise ValueError(f"values must be all different, and all numbers, all RGB or all RGBA: {shown(values)}.")
    if classes and not isinstance(values, Mapping) and len(table) != classes:
        raise ValueError(f"values lists {len(table)} values for {classes} classes. List one each, or map them to ids.")
    if beyond := [n for n in table.values() if n != IGNORE and not 0 <= n < (classes or 2**31)]:
        raise ValueError(f"values has the id {beyond[0]}, which is neither a class's number nor 255, for ignore.")
    return table


def _value(value: Any) -> Value:
    if isinstance(value, str) and HEX_COLOUR.fullmatch(value):
        return tuple(bytes.fromhex(value[1:]))
    if hasattr(value, "__len__") and len(value) in (3, 4):
        return tuple(map(operator.index, value))
    return operator.index(value)

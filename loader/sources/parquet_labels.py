"""From the values in Parquet files to class numbers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from runflat.sources.classes import MAX_UNNAMED_CLASSES, class_number, distinct, found_classes, numbers_in
from runflat.sources.draft import Draft
from runflat.sources.objects import LEFT_OUT, BoxFormat, corners
from runflat.sources.text import class_name, is_blank, is_number, shown

NONE = -1  # Hugging Face's label for a sample that has none
Names = tuple[str, ...] | None


class Numbering:
    """Its methods raise ValueError for a value that is no class."""

    def __init__(
        self,
        draft: Draft,
        names: Sequence[Names],
        paths: Sequence[str],
        classes: list[str] | None,
        values: Iterable[Any],
    ) -> None:
        """`names` and `paths` have an entry for each file. The `values` are read only if nothing names the classes."""
        lists = list(dict.fromkeys(names))
        if lists[1:] and (classes is None or None in lists):
            raise ValueError(
                f"{paths[0]} and {paths[names.index(lists[1])]} differ in their class names. Name all classes with "
                "classes= if both have names, and the numbers of each file will be matched by name."
            )
        written = [each and distinct(enumerate(each)) for each in lists]
        self.classes: list[str] = classes or list(written[0] or ()) or _found(draft, values)
        self._numbers = {class_name(name): number for number, name in enumerate(self.classes)}
        self._tables = [(each, numbers_in(self.classes, each)) if each else None for each in written]
        self._table_of = [lists.index(each) for each in names]
        for table in filter(None, self._tables):
            if set(table[1]) == {LEFT_OUT}:
                raise ValueError(f"No class of {draft.origin}, such as {table[0][0]!r}, is in classes. Leave it out.")

    def number(self, value: Any, file: int, *, leave_out: bool = False) -> int:
        if is_missing(value) and value not in self._numbers:
            raise ValueError(f"the label is missing ({value!r})")
        if table := self._tables[self._table_of[file]]:
            value, number = table[0][at := class_number(int(value), len(table[0]))], table[1][at]
        elif isinstance(value, str) and (class_name(value) in self._numbers or not is_number(value)):
            number = self._numbers.get(class_name(value), LEFT_OUT)
        else:
            number = class_number(value if isinstance(value, str) else int(value), len(self.classes))
        if number == LEFT_OUT and not leave_out:
            raise ValueError(f"{shown(value)} is not in classes")
        return number

    def label(self, value: Any, file: int) -> Any:
        """Multi-hot for a list."""
        if not isinstance(value, list):
            return self.number(value, file)
        row = np.zeros(len(self.classes), np.float32)
        row[[self.number(each, file) for each in value]] = 1
        return row

    def objects(self, objects: Any, names: tuple[str, str], box_format: BoxFormat, file: int) -> dict[str, Any]:
        boxes, values = (within(objects, name) for name in names)
        if len(boxes) != len(values) or any(box is None or len(box) != 4 for box in boxes):
            raise ValueError("each object must have a class, and a box of four numbers")
        labels = np.array([self.number(value, file, leave_out=True) for value in values], np.int64)
        with np.errstate(over="ignore"):  # Decode reports what is not finite
            found = corners(boxes, box_format).astype(np.float32)
        return {"boxes": found[labels != LEFT_OUT], "labels": labels[labels != LEFT_OUT], "annotated_size": (0, 0)}


def within(objects: Any, name: str) -> list[Any]:
    """One field of all the objects, which are a dict of lists or a list of dicts."""
    return list(objects[name] or ()) if isinstance(objects, dict) else [each and each[name] for each in objects or ()]


def is_missing(value: Any) -> bool:
    return value == NONE or is_blank(value)


def _found(draft: Draft, values: Iterable[Any]) -> list[str]:
    seen = {each for value in values for each in (value if isinstance(value, list) else [value])}
    names = {class_name(each if isinstance(each, str) else int(each)) for each in seen if not is_missing(each)}
    if not all(map(str.isdecimal, (name.removeprefix("-") for name in names))):
        return found_classes(draft, names)
    numbers = [int(name) for name in names if len(name) < 20 and int(name) < MAX_UNNAMED_CLASSES]
    return [str(number) for number in range(max(numbers, default=-1) + 1)]

"""A stream's items on their way to the workers."""

import hashlib
import pickle
from typing import Any

import numpy as np

from runflat.workers import pickling

Items = dict[int, bytes]  # pickles, by their number in the stream
FIRST_ITEMS = 5
_class_pickles: dict[type, bytes] = {}


def digest(item: bytes) -> bytes:
    """What an item is known by from epoch to epoch, since its place may change."""
    return hashlib.blake2b(item, digest_size=16).digest()


class ItemPickler(pickling.Pickler):
    """Pickles a class from a script or notebook once, and not for each item, and keeps it the trainer's class."""

    def pickle(self, item: Any) -> bytes:
        """Call it as soon as the item is read, since a reader may fill the same buffer again."""
        self.globals_ref.clear()  # or a function in this item would share its globals with one in the last
        try:
            self.dump(item)
        except BaseException as error:
            self.parts()  # or the next item would start with half of this one
            if not isinstance(error, Exception):
                raise
            self.dump(_Unsendable(f"The item cannot be sent to a worker: {error}"))
        return b"".join(self.parts())

    def reducer_override(self, value: Any) -> Any:
        if value is np.ndarray or not isinstance(value, type):
            return super().reducer_override(value)
        if value not in _class_pickles:
            if value.__module__ == "builtins" or super().reducer_override(value) is NotImplemented:
                return super().reducer_override(value)
            _class_pickles[value] = b"".join(pickling.dump_in_parts(value))
        pickling.trainer_classes[id(value)] = value
        return _carried_class, (id(value), _class_pickles[value])


def _carried_class(number: int, data: bytes) -> type:
    kind = pickling.trainer_classes.get(number) or pickle.loads(data)
    if id(kind) != number:  # a copy, in a worker
        pickling.trainer_classes[number], pickling.trainer_ids[id(kind)] = kind, number
        _class_pickles[kind] = data  # which also keeps it alive
    return kind


class _Unsendable:
    def __init__(self, message: str) -> None:
        self._message = message

    def __reduce__(self) -> tuple[Any, ...]:
        return _refuse, (self._message,)


def _refuse(message: str) -> None:
    raise TypeError(message)

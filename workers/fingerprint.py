"""Whether a job has changed, found out without pickling it."""

import functools

import numpy as np

from runflat.workers.object_graph import MAX_ITEMS, PLAIN, walk


class Fingerprint:
    """The attributes of a job's objects. Of an array or a long list, only the length and the first items count."""

    def __init__(self, job: object) -> None:
        self._objects = list(walk({"job": job}, follow_globals=False))  # held, so that their ids stay theirs
        self.summary = [(path, _summary(value)) for path, value in self._objects]

    def matches(self, other: "Fingerprint") -> bool:
        return self.summary == other.summary


def _summary(value: object) -> object:
    kind = type(value)
    if issubclass(kind, PLAIN):
        return kind, value
    if isinstance(value, np.ndarray):
        return id(value), value.shape, np.asarray(value).flat[:MAX_ITEMS].tobytes()
    size = len(value) if isinstance(value, (list, tuple, dict, set)) else None
    # The loader makes its own wrappers anew for each pass, so they go by what is in them.
    is_wrapper = kind is functools.partial or kind.__module__.startswith("runflat.")
    by_content = is_wrapper or (kind in (list, tuple, dict) and (size or 0) <= MAX_ITEMS)
    return kind if by_content else id(value), size

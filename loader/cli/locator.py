"""Where a sample that failed is now. Removing one bad file moves all the indices after it."""

import contextlib
import os
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

from runflat.dataset import key_of, path_in
from runflat.failures.failure import FATAL_KINDS, Failure
from runflat.sources import paths
from runflat.storage.urls import is_url


def _real(folder: str) -> str:
    return folder if is_url(folder) else os.path.realpath(folder)


def _may_exist(path: str) -> bool:
    """A URL outside the target is not asked for."""
    return bool(paths.refusal(path)) or paths.exists(path)


class Unsure(Exception):
    """There is no telling which sample it is. The message goes on from the sample's name."""


class SampleLocator:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.has_keys = bool(self._key(0))

    def find(self, failure: Failure) -> Failure | None:
        """With its present index and key. None if it was removed."""
        if not self.has_keys:
            return self._by_index(failure)
        if failure.key is None:
            raise Unsure("names no file, as this dataset's samples do. Give the run's loader, as file.py:name.")
        if self._key(failure.index) == failure.key:
            return failure
        folder, name = os.path.split(failure.key)
        folder = _real(folder)
        if not _may_exist(folder) and os.path.dirname(folder) in self._parents and name not in self._names:
            return None  # with its whole class
        if (names := self._folders.get(folder) or self._after_move(folder)) is None:
            raise Unsure("lies in no folder of this dataset. Is it the one that the run used?")
        return replace(failure, index=names[name], key=self._key(names[name])) if name in names else None

    def _by_index(self, failure: Failure) -> Failure | None:
        """Only the sample itself can show that the index has gone to another."""
        if isinstance(failure.index, int) and failure.index >= len(self._dataset):
            raise Unsure("is past the dataset's end, so its indices have changed. Run runflat check.")
        path = failure.key
        if path and failure.kind not in FATAL_KINDS:
            with contextlib.suppress(Exception):  # replay will meet it again
                # A dataset that names no file cannot have read one that is not there.
                path = path_in(self._dataset[failure.index]) or (path if _may_exist(path) else None)
        if path != failure.key:
            raise Unsure("has lost its index to another sample. Run runflat check.")
        return failure

    def _after_move(self, folder: str) -> dict[str, int] | None:
        """The names in the folder whose path ends most like this one's."""
        if _may_exist(folder):  # so nothing was moved, and that would be another split with the same names
            return None
        parts = folder.split(os.sep)
        for start in range(1, len(parts)):
            ending = os.sep + os.path.join(*parts[start:])
            if alike := [other for other in self._folders if other.endswith(ending)]:
                return None if alike[1:] else self._folders[alike[0]]
        return None

    def _key(self, index: Any) -> str:
        listed = isinstance(self._dataset, (list, tuple)) and index in range(len(self._dataset))
        return key_of(self._dataset, index, self._dataset[index] if listed else None) or ""

    @cached_property
    def _names(self) -> set[str]:
        return set().union(*self._folders.values())

    @cached_property
    def _parents(self) -> set[str]:
        return set(map(os.path.dirname, self._folders))

    @cached_property
    def _folders(self) -> dict[str, dict[str, int]]:
        """The index of each name, by its folder's real path."""
        given: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for index in range(len(self._dataset)):
            folder, name = os.path.split(self._key(index))
            given[folder].setdefault(name, index)
        real: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for folder, names in given.items():
            real[_real(folder)] |= names
        return dict(real)

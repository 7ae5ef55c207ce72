"""Failures on disk, as JSON Lines. Each loader appends to a file of its own, so any number can share a folder."""

import contextlib
import dataclasses
import json
import operator
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

from runflat import checks
from runflat.failures.failure import Failure, Step, checked, identity
from runflat.log import logger
from runflat.nesting import parse_json

FORMAT_VERSION = 1


class RecordWriter:
    def __init__(self, folder: str | os.PathLike[str], replacing: str | None = None) -> None:
        """With `replacing`, the records go to the file of that name, in place of what it held."""
        self._folder = checks.folder("quarantine_dir", folder)
        self._path = self._folder / replacing if replacing else None
        if self._path:
            self._path.unlink(missing_ok=True)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return RecordWriter, (self._folder,)  # a copy appends to a file of its own

    def open(self) -> None:
        """A run with no failures leaves an empty folder, which `read_quarantine` takes."""
        with contextlib.suppress(OSError):  # `write` says so, if it comes to matter
            self._folder.mkdir(parents=True, exist_ok=True)

    def write(self, failure: Failure) -> None:
        line = json.dumps(as_record(failure), default=repr, skipkeys=True) + "\n"  # in ASCII, which keeps any file name
        self._path = (
            self._path or self._folder / f"failures-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:12]}.jsonl"
        )
        try:
            self.open()
            with self._path.open("a") as file:
                file.write(line)
        except OSError as error:  # a full disk is no reason to stop training
            logger.error("runflat: cannot write to %s: %s. The failure is in loader.quarantine.", self._path, error)
            self._path = None  # it may end in half a line


def as_record(failure: Failure) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, **vars(failure), "step": failure.step._asdict()}


def read_quarantine(folder: str | os.PathLike[str]) -> list[Failure]:
    """The failures that all loaders wrote to `folder`, their `quarantine_dir`: the latest of each sample and cause.

    Failures with no `key` are kept apart for each loader, since the same index may be of another dataset.
    """
    if not Path(checks.local("The quarantine folder", folder)).is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Give the loader's quarantine_dir.")
    latest: dict[Hashable, Failure] = {}
    epochs: defaultdict[Hashable, set[int]] = defaultdict(set)
    for path in sorted(Path(folder).glob("failures-*.jsonl")):
        for failure in _read(path):
            same = identity(failure.index), failure.key or path, failure.cause
            epochs[same].add(failure.epoch)
            if same not in latest or failure.epoch >= latest[same].epoch:
                latest[same] = failure
    return [_counted(failure, len(epochs[same])) for same, failure in latest.items()]


def _counted(failure: Failure, count: int) -> Failure:
    return failure if failure.count == count else dataclasses.replace(failure, count=count)


def _read(path: Path) -> Iterator[Failure]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = parse_json(line)
                if (version := operator.index(record.pop("version"))) <= FORMAT_VERSION:
                    yield _failure(record)
            except (ValueError, TypeError, KeyError, AttributeError):
                if line.endswith(b"\n"):  # if not, its writer was killed, or is still writing
                    logger.warning("runflat: line %d of %s is not a quarantine record, and is left out.", number, path)
                continue
            if version > FORMAT_VERSION:
                raise ValueError(f"{path} has records of version {version}. Upgrade runflat to read them.")


def _failure(record: dict[str, Any]) -> Failure:
    index = tuple(record["index"]) if isinstance(record["index"], list) else record["index"]
    record.update(index=index, step=Step(**record["step"]))
    return checked(Failure(**record))

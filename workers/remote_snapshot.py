"""A snapshot as plain bytes, for a pool on another machine."""

import contextlib
import os
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.workers import mapped_files
from runflat.workers.errors import WorkerError
from runflat.workers.job_pickler import name_of
from runflat.workers.segment import Segment
from runflat.workers.snapshot import Header, Snapshot


class RemoteSnapshot(NamedTuple):
    """The job stays pickled on the way, so no process but a worker runs the user's code."""

    header: Header
    body: NDArray[np.uint8]
    segments: list[NDArray[np.uint8]]  # what the job's own segments hold now
    fingerprints: dict[str, bytes]  # of the mapped files, by path

    @classmethod
    def of(cls, snapshot: Snapshot) -> "RemoteSnapshot":
        if snapshot.shared:
            raise WorkerError(
                f"{name_of(snapshot.job, snapshot.shared)} is shared between the processes of this machine, and "
                "workers on Ray cannot share it. Pass a plain copy, create it in the worker, or use runflat.DataLoader."
            )
        first, *others = snapshot.segments
        header, start = Header.read(first.fd)
        try:
            fingerprints = {path: mapped_files.fingerprint(path)[1] for path in header.files}
        finally:
            mapped_files.check_unchanged(header.files)
        segments = [_contents(segment) for segment in others[: header.descriptors]]
        return cls(header._replace(inheritance=None), _contents(first)[start:], segments, fingerprints)

    def unpack(self) -> Snapshot:
        """A snapshot in this machine's memory. The trainer's folders count only if they are here too."""
        path = [folder for folder in self.header.path if not folder or os.path.exists(folder)]
        header = self.header._replace(
            path=list(dict.fromkeys(path + sys.path)),
            directory=self.header.directory if os.path.isdir(self.header.directory) else os.getcwd(),
            files={name: _local_id(name, fingerprint) for name, fingerprint in self.fingerprints.items()},
        )
        job: Any = None  # only a pool that forks its caller looks at it
        return Snapshot(job, [header.with_parts([self.body.data]), *map(_segment, self.segments)])


def _local_id(path: str, expected: bytes) -> mapped_files.FileId:
    with contextlib.suppress(OSError):
        file_id, fingerprint = mapped_files.fingerprint(path)
        if fingerprint == expected:
            return file_id
    raise WorkerError(
        f"{path} is missing here, or is not the file that the dataset maps. Put the same file at that path on "
        "every node, or load the array without mapping it."
    )


def _contents(segment: Segment) -> NDArray[np.uint8]:
    return np.frombuffer(segment.mapping(segment.size) if segment.size else b"", np.uint8)


def _segment(contents: NDArray[np.uint8]) -> Segment:
    segment = Segment(len(contents))
    segment.write(contents.data, 0)
    return segment

"""A snapshot as plain bytes, for a pool on another machine."""

import os
import pickle
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.workers.segment import Segment, aligned
from runflat.workers.snapshot import Header, Snapshot


class RemoteSnapshot(NamedTuple):
    """The job stays pickled on the way, so no process but a worker runs the user's code."""

    header: Header
    body: NDArray[np.uint8]
    shared: list[NDArray[np.uint8]]  # what the job's own segments hold now

    @classmethod
    def of(cls, snapshot: Snapshot) -> "RemoteSnapshot":
        first, *shared = map(_contents, snapshot.segments)
        end = 8 + int.from_bytes(first[:8].tobytes(), "little")
        return cls(pickle.loads(first[8:end].tobytes()), first[aligned(end) :], shared)

    def unpack(self) -> Snapshot:
        """A snapshot in this machine's memory. The trainer's folders count only if they are here too."""
        path = [folder for folder in self.header.path if not folder or os.path.exists(folder)]
        directory = self.header.directory if os.path.isdir(self.header.directory) else os.getcwd()
        header = pickle.dumps(self.header._replace(path=list(dict.fromkeys(path + sys.path)), directory=directory))
        first = _segment(self.body, aligned(8 + len(header)))
        first.write(len(header).to_bytes(8, "little") + header, 0)
        job: Any = None  # only a pool that forks its caller looks at it
        return Snapshot(job, [first, *map(_segment, self.shared)])


def _contents(segment: Segment) -> NDArray[np.uint8]:
    return np.frombuffer(segment.mapping(segment.size) if segment.size else b"", np.uint8)


def _segment(contents: NDArray[np.uint8], offset: int = 0) -> Segment:
    segment = Segment(offset + len(contents))
    segment.write(contents.data, offset)
    return segment

"""A job frozen in shared memory, for workers to load and for restarted workers to load again."""

import copy
import io
import itertools
import mmap
import os
import pickle
import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from runflat.workers import inheritance, mapped_files, pickling, sharing
from runflat.workers.inheritance import Inheritance
from runflat.workers.job import Job
from runflat.workers.job_pickler import JobPickler
from runflat.workers.segment import Segment, aligned

_COMPARE_CHUNK = 1 << 18
_numbers = itertools.count(1)


class Header(NamedTuple):
    """What the first bytes of a snapshot say."""

    path: list[str]
    arguments: list[str]
    directory: str
    modules: list[str]
    preparation: bytes  # pickled
    sizes: list[int]  # of the pickle, then of each buffer
    files: dict[str, mapped_files.FileId]
    descriptors: int  # how many the job has. They follow the snapshot's own, and the resource tracker's may follow them
    inheritance: Inheritance | None  # None on another machine

    @classmethod
    def read(cls, fd: int) -> tuple["Header", int]:
        """The header, and where the pickle begins."""
        size = int.from_bytes(os.pread(fd, 8, 0), "little")
        return pickle.loads(os.pread(fd, size, 8)), aligned(8 + size)

    @classmethod
    def enter(cls, fd: int) -> tuple["Header", int]:
        """As `read`, and take on the trainer's import path, arguments, directory and environment."""
        header, start = cls.read(fd)
        sys.path[:], sys.argv[:] = header.path, header.arguments  # some modules parse arguments on import
        os.chdir(header.directory)
        if header.inheritance:
            header.inheritance.apply()
        return header, start

    def with_parts(self, parts: list[memoryview]) -> Segment:
        """A segment that holds this header and then the parts."""
        data = pickle.dumps(self)
        parts = [memoryview(len(data).to_bytes(8, "little") + data), *parts]
        *offsets, size = itertools.accumulate((aligned(len(part)) for part in parts), initial=0)
        segment = Segment(size)
        for offset, part in zip(offsets, parts, strict=True):
            segment.write(part, offset)
        return segment

    def spans(self, start: int) -> list[slice]:
        """Where the pickle and each buffer lie."""
        offsets = itertools.accumulate(map(aligned, self.sizes), initial=start)
        return [slice(offset, offset + size) for offset, size in zip(offsets, self.sizes, strict=False)]


class Snapshot:
    """A job as it was at one moment. Its arrays exist once, however many workers there are."""

    def __init__(self, job: Job, segments: list[Segment] | None = None) -> None:
        """Without segments, the job can only run where it already is: in this process or a fork of it."""
        self.number = next(_numbers)
        self.remote_number = self.number  # stays the same if nothing changes but what other machines do not get
        self.job = job
        self.segments = segments or []
        # Held for a restarted worker, which needs a lock or a file even if the dataset has let go of it since.
        self.shared: list[object] = []
        self.needed: list[object] = []

    def renewed(self) -> "Snapshot":
        """The same bytes, for workers to load afresh."""
        snapshot = copy.copy(self)
        snapshot.number = snapshot.remote_number = next(_numbers)
        return snapshot

    @classmethod
    def take(cls, job: Job, previous: "Snapshot | None" = None) -> "Snapshot":
        """Freeze the job, or return `previous` if nothing has changed since."""
        pickler = JobPickler()
        parts = [memoryview(pickler.dump_job(job)), *pickler.buffers]
        fds = pickler.sharing.fds
        header = Header(
            path=sys.path,
            arguments=sys.argv,
            directory=os.getcwd(),
            modules=sorted(pickler.modules),
            preparation=pickle.dumps(job.preparation()),
            sizes=[len(part) for part in parts],
            files=pickler.files.ids,
            descriptors=len(fds),
            inheritance=Inheritance.take(),
        )
        if previous and not _holds(previous.segments, header, parts, fds):
            previous = None
        if previous and Header.read(previous.segments[0].fd)[0] == header:
            return previous

        if (tracker := inheritance.tracker_fd()) is not None:
            fds = [*fds, tracker]
        snapshot = cls(job, [header.with_parts(parts), *(Segment(fd=os.dup(fd)) for fd in fds)])
        snapshot.shared, snapshot.needed = pickler.shared, pickler.needed
        if previous:
            snapshot.remote_number = previous.remote_number
        return snapshot


def load(fds: list[int]) -> Job:
    """In a worker: the job of the snapshot with these descriptors, which stay the caller's."""
    header, start = Header.enter(fds[0])
    for fd in fds[1 + header.descriptors :]:
        inheritance.use_tracker(fd)
    memory = memoryview(mmap.mmap(fds[0], 0, access=mmap.ACCESS_COPY))  # a write stays in this worker
    data, *buffers = (memory[span] for span in header.spans(start))
    unpickler = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
    try:
        with sharing.receiving(fds[1:]):
            job: Job = unpickler.load()
    finally:  # afterwards, so that no file can slip in between; and a wrong one may be why the load failed
        mapped_files.check_unchanged(header.files)
    copies = unpickler.load()
    pickling.trainer_classes.update(copies)
    pickling.trainer_ids.clear()
    pickling.trainer_ids.update({id(kind): number for number, kind in copies.items()})
    return job


def _holds(segments: list[Segment], header: Header, parts: list[memoryview], fds: list[int]) -> bool:
    """Whether the segments hold this very job, whatever its inheritance."""
    first, *others = segments
    old, start = Header.read(first.fd)
    if old._replace(inheritance=header.inheritance) != header:
        return False
    if not all(os.path.sameopenfile(segment.fd, fd) for segment, fd in zip(others, fds, strict=False)):
        return False
    stored = np.frombuffer(first.mapping(), np.uint8)
    return all(_same(stored[span], part) for span, part in zip(old.spans(start), parts, strict=True))


def _same(stored: NDArray[np.uint8], part: memoryview) -> bool:
    chunks = (slice(start, start + _COMPARE_CHUNK) for start in range(0, len(part), _COMPARE_CHUNK))
    return all(stored[chunk].tobytes() == part[chunk].tobytes() for chunk in chunks)

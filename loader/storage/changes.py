"""Tells a shard that was replaced or removed from an outage. All of a loader's controls may lie in that shard."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from runflat.storage import reads
from runflat.storage.parts import Part


class FileChanged(OSError):
    """The storage answers, but a file is no longer what its source opened. To wait would not help."""


@contextlib.contextmanager
def told_from_an_outage(file: str, files: Iterable[str]) -> Iterator[None]:
    """Around a read of `file`. It was removed or locked if another of the `files` in its folder can be read."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        if reads.are_direct():  # only a control needs to know
            others = [each for each in files if each != file and os.path.dirname(each) == os.path.dirname(file)]
            if others and any(map(_can_be_read, dict.fromkeys((others[0], others[len(others) // 2], others[-1])))):
                raise FileChanged(str(error)) from None
        raise


def _can_be_read(file: str) -> bool:
    try:
        reads.read(Part(file, 0, 1))
    except OSError:
        return False
    return True
